"""One linear map, in both passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ..._routines.tiles import Factor
from .._weights import Weights
from . import epilogues
from .epilogues import Epilogue
from .precision import GRADIENT, INPUT, WEIGHT, Amaxes, Precision


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


class Stage:
    """It holds no tensor of the call's but `ends`: autograd must, for hooks and checkpoints."""

    def __init__(
        self,
        precision: Precision,
        number: int,
        weights: Weights,
        needs_input: bool,
        ends: Tensor | None = None,
    ) -> None:
        parts, biases, self._whole, self._totals = weights
        self._precision, self._number, self._ends = precision, number, ends
        self._dtype, self._widths = parts[0].dtype, [part.shape[-2] for part in parts]
        self._needs = [torch.is_grad_enabled() and x.requires_grad for x in (*parts, *biases)]
        self.needs_input, self.count = needs_input, len(self._needs)
        self.needs_weight = any(self._needs[: len(parts)])
        self.needs_bias = any(self._needs[len(parts) :])

    def _weight(self, parts: Sequence[Tensor]) -> Tensor:
        return _joined(parts) if self._whole is None else self._whole

    def forward(
        self,
        tensors: Sequence[Tensor],
        epilogue: Epilogue,
        x: Tensor,
        amax: Amaxes = (),
        **operands: Any,
    ) -> tuple[Any, list[Tensor | None]]:
        """`tensors` are the weights and the biases. It also gives what `backward` needs."""
        precision, number = self._precision, self._number
        parts, biases = tensors[: len(self._widths)], tensors[len(self._widths) :]
        a, a_t = precision.sides(x, number, INPUT, (True, self.needs_weight), amax)
        b, b_t = precision.sides(self._weight(parts), number, WEIGHT, (True, self.needs_input))
        operands |= {"bias": _joined(biases) if biases else None, "row_groups": self._ends}
        operands.setdefault("out_dtype", precision.dtype)
        result = precision.multiply(epilogue, a, b, True, **operands)
        # A copy of the weights would outlive their sharding, so the backward pass joins them anew.
        is_copied = self.needs_input and b.values.dtype != self._dtype
        kept = [*(a_t if self.needs_weight else [None] * 2), *(b_t if is_copied else [None] * 2)]
        return result, [*kept, *(parts if self.needs_input and not is_copied else ())]

    def backward(
        self,
        kept: list[Any],
        dy: Tensor,
        epilogue: Epilogue = epilogues.linear,
        amax: Amaxes = (),
        d_bias: Tensor | None = None,
        **operands: Any,
    ) -> tuple[Any, list[Tensor | None]]:
        """What `epilogue` makes of the input's gradient, and the weights' and biases' gradients.

        It empties `kept` as it goes, so that each tensor's memory can serve the next.
        """
        precision, wanted = self._precision, (self.needs_input, self.needs_weight)
        g, g_t = precision.sides(dy, self._number, GRADIENT, wanted, amax)
        found: list[Tensor | None] = [None] * len(self._widths)
        if self.needs_weight:
            found = list(self._of_weights(g_t, Factor(*kept[:2])))
        kept[:2], g_t, result = [None] * 2, None, None
        if self.needs_input:
            b = Factor(*kept[2:4]) if kept[2] is not None else Factor(self._weight(kept[4:]).mT)
            operands |= {"row_groups": self._ends, "out_dtype": precision.dtype}
            result = precision.multiply(epilogue, g, b, False, **operands)
        kept.clear()
        if self.needs_bias:
            d_bias = dy.sum(0, dtype=torch.float32) if d_bias is None else d_bias
            found += d_bias.split(self._widths)
        found += [None] * (self.count - len(found))
        return result, [x if needs else None for x, needs in zip(found, self._needs, strict=True)]

    def _of_weights(self, g_t: Factor, x_t: Factor) -> Iterator[Tensor | None]:
        def multiply(epilogue: Epilogue, a: Factor, **operands: Any) -> Any:
            return self._precision.multiply(
                epilogue, a, x_t, False, depth_groups=self._ends, **operands
            )

        needs = self._needs[: len(self._widths)]
        if all(needs) and all(total is None for total in self._totals):
            whole = multiply(epilogues.linear, g_t, out_dtype=self._dtype)
            yield from whole.split(self._widths, -2) if len(needs) > 1 else [whole]
            return
        starts = [0, *accumulate(self._widths)]
        for at, total in enumerate(self._totals):
            rows, scales = slice(starts[at], starts[at + 1]), g_t.scales
            is_shared = scales is None or self._precision.scaling == "delayed"
            part = Factor(g_t.values[rows], scales if is_shared else scales[rows])  # type: ignore[index]
            if not needs[at]:
                yield None
            elif total is None:
                yield multiply(epilogues.linear, part, out_dtype=self._dtype)
            else:
                yield multiply(epilogues.accumulate, part, total=total)
