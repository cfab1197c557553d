"""A random tree as an epilogue, and its results in float64 on any part of a batch."""

import math
import random
from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

import evt
import graphs
from oracle import BF16, E4M3, F32, f64

_ORDERS = ("gate_first", "up_first", "alternating")
_IDENTITIES = {"sum": 0.0, "sum_of_squares": 0.0, "amax": 0.0, "min": math.inf}
_IDENTITIES |= {"max": -math.inf, "logsumexp": -math.inf}


class Result(NamedTuple):
    """Of groups x M x N values, or of a fold of them along `axis`."""

    values: Tensor
    fold: str | None = None
    axis: int | None = None

    def folded(self, is_computed: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, int]:
        """And the most terms of each."""
        identity = _IDENTITIES[self.fold]
        terms = self.values.where(is_computed, identity).movedim(axes, tuple(range(len(axes))))
        terms = terms.flatten(0, len(axes) - 1)
        terms = torch.cat([terms, terms.new_full((1, *terms.shape[1:]), identity)])
        return getattr(graphs.FLOAT64, self.fold)(terms, 0), len(terms)


def _deferred(name: str):
    return lambda x, axis: Result(x, name, axis)


_DEFERRING = SimpleNamespace(**vars(graphs.FLOAT64) | {x: _deferred(x) for x in _IDENTITIES})


class Tree:
    def __init__(self, seed: int, draw: random.Random) -> None:
        steps, self.order = draw.choice([0, 1, 3, 8, 16]), draw.choice(_ORDERS)
        self.is_gated = steps > 0 and seed % 3 == 0
        self.x_dtype = draw.choice([BF16, BF16, torch.float16, F32])
        self.out_dtype = draw.choice([BF16, torch.float16, F32, F32, E4M3])
        self._run = run = graphs.formula(seed, steps)

        def split(x):
            return evt.split_pairs(x, self.order)

        @evt.epilogue
        def drawn(acc, alpha: evt.Scalar, s: evt.Scalar, r: evt.PerRow, c: evt.PerCol, x: evt.In):
            return run(evt, split, acc * alpha, s, r, c, x, evt.row_index(), evt.col_index())

        self.epilogue = drawn

    def operands(self, draw: random.Random, acc: Tensor, **shapes: tuple[int, ...]) -> dict:
        """`alpha` brings the product near 1, where the formula's errors stay small."""
        types = {name: draw.choice([BF16, F32]) for name in shapes} | {"x": self.x_dtype}
        greatest = float(acc.abs().max()) if acc.numel() else 0.0
        tensors = {name: torch.randn(shape).to(types[name]) for name, shape in shapes.items()}
        return tensors | {"alpha": 2.0 ** (1 - math.ceil(math.log2(greatest or 1)))}

    def results(self, acc: Tensor, alpha: float, s, r, c, x) -> list[Result]:
        """Each argument is broadcast to groups x M x N."""
        rows, cols = torch.arange(acc.shape[1])[:, None], torch.arange(acc.shape[2])
        values = torch.broadcast_tensors(acc * alpha, *map(f64, (s, r, c, x)))
        found = self._run(_DEFERRING, self._split, *values, rows, cols)
        return [each if isinstance(each, Result) else Result(each) for each in found]

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.order == "alternating":
            return x[..., ::2], x[..., 1::2]
        halves = x.tensor_split(2, -1)
        return halves if self.order == "gate_first" else halves[::-1]


def compare(name: str, found: Tensor, expected: Tensor, terms: int = 1) -> None:
    # A GPU's tanh is good to 2^-11, and a sum adds up its terms' errors.
    error, type_ = 4e-3 if found.is_cuda else 5e-5, torch.finfo(found.dtype)
    torch.testing.assert_close(
        f64(found),
        expected,
        rtol=error + type_.eps / 2,
        atol=error * terms**0.5 + type_.tiny * type_.eps,
        equal_nan=True,
        msg=lambda text: f"{name}: {text}",
    )
