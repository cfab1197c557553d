"""Seeded random epilogues, each with its formula in float64."""

import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import evt

#: The same names in PyTorch.
FLOAT64 = SimpleNamespace(
    relu=torch.relu,
    silu=functional.silu,
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    gelu=functional.gelu,
    erf=torch.erf,
    exp=torch.exp,
    log=torch.log,
    log1p=torch.log1p,
    sqrt=torch.sqrt,
    rsqrt=torch.rsqrt,
    sin=torch.sin,
    clamp=torch.clamp,
    maximum=torch.maximum,
    minimum=torch.minimum,
    where=torch.where,
    leaky_relu=functional.leaky_relu,
    sum=lambda x, axis: x.sum(axis),
    sum_of_squares=lambda x, axis: x.square().sum(axis),
    max=lambda x, axis: x.amax(() if axis is None else axis),
    min=lambda x, axis: x.amin(() if axis is None else axis),
    amax=lambda x, axis: x.abs().amax(() if axis is None else axis),
    logsumexp=lambda x, axis: x.logsumexp((0, 1) if axis is None else axis),
)

# Each keeps its result within a few units, and has a bounded slope. So rounding cannot grow much,
# and no comparison turns on it.
_STEPS: list[Callable[..., Any]] = [
    lambda m, x, y, c: (x + y) * 0.5,
    lambda m, x, y, c: c - x,
    lambda m, x, y, c: m.clamp(x * y - c, -2.0, 2.0),
    lambda m, x, y, c: m.sigmoid(y - x * c),
    lambda m, x, y, c: x / (1.5 + y * y),
    lambda m, x, y, c: -abs(x) / 3,
    lambda m, x, y, c: m.maximum(x, y),
    lambda m, x, y, c: m.minimum(x, -y),
    lambda m, x, y, c: m.relu(x),
    lambda m, x, y, c: m.silu(x),
    lambda m, x, y, c: m.tanh(x),
    lambda m, x, y, c: m.gelu(x),
    lambda m, x, y, c: m.erf(x),
    lambda m, x, y, c: m.leaky_relu(x, 0.25),
    lambda m, x, y, c: m.exp(-(x**2)),
    lambda m, x, y, c: m.log(1 + x * x),
    lambda m, x, y, c: m.sqrt(abs(x) + 1),
    lambda m, x, y, c: m.rsqrt(x * x + 1),
    lambda m, x, y, c: m.where((x > c) & ~(x < c), x, c) + m.where(x <= y, y - x, 0.0) / 4,
]
_FOLDS = ["sum", "sum_of_squares", "max", "min", "amax", "logsumexp"]


def formula(seed: int, steps: int) -> Callable[..., list[Any]]:
    """Of `evt` or `FLOAT64`, a way to split gates from ups, and the values to start from."""

    def run(module: Any, split: Callable[[Any], Any], *leaves: Any) -> list[Any]:
        draw = random.Random(seed)
        acc, *others, row, col = leaves
        mask = ((row + 2 * col) % 3 == 0) | (col // 7 > row)
        values = [module.where(mask, acc, -acc), *others]
        # No operand may be without effect.
        unused = [others[0] * others[1] - others[2] * others[3]]
        values += unused
        kept = unused[:]

        def pick() -> Any:
            value = unused[0] if unused and draw.random() < 0.5 else draw.choice(values)
            unused[:] = [each for each in unused if each is not value]
            return value

        def merged(width: Any) -> Any:
            total = width + kept.pop() if kept else width
            while unused:
                total = module.tanh(total + unused.pop())
            return total

        for step in range(steps):
            if step == steps // 2 and seed % 3 == 0:
                values = list(split(merged(values[0])))
                unused += values
            values.append(draw.choice(_STEPS)(module, pick(), pick(), draw.uniform(-1, 1)))
            unused.append(values[-1])
        # Adding the first gives each result every column.
        results = [merged(values[0])]
        results += [draw.choice(values) + values[0] for _ in range(draw.randrange(3))]
        for _ in range(draw.randrange(3)):
            fold = getattr(module, draw.choice(_FOLDS))
            results.append(fold(draw.choice(values) + values[0], axis=draw.choice([None, 0, -1])))
        return results

    return run


def traced(run: Callable[..., list[Any]]) -> Any:
    @evt.epilogue
    def drawn(acc, s: evt.Scalar, r: evt.PerRow, c: evt.PerCol, x: evt.In):
        return run(evt, evt.split_pairs, acc, s, r, c, x, evt.row_index(), evt.col_index())

    return drawn


def in_float64(run: Callable[..., list[Any]], acc: Tensor, s, r, c, x) -> list[Tensor]:
    rows, cols = torch.arange(acc.shape[0])[:, None], torch.arange(acc.shape[1])
    values = torch.broadcast_tensors(acc, s, r[:, None], c, x)
    return run(FLOAT64, lambda x: x.chunk(2, 1), *values, rows, cols)
