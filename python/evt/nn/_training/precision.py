"""The form in which a layer's tensors are multiplied: in 16 bits, or as a recipe says."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._routines.tiles import FP8, Factor, both_ways, measure
from .._recipe import PAST, SEEN, STEPS, TENSORS, USED, Settings
from .epilogues import Epilogue

INPUT, WEIGHT, GRADIENT = range(TENSORS)
#: Those of each row and each column, if an epilogue has measured them.
Amaxes = tuple[Tensor, ...]


class Precision:
    def __init__(self, dtype: torch.dtype, settings: Settings) -> None:
        #: Of what passes between products.
        self.dtype = dtype
        self.scaling = None if settings is None else settings[0]
        self._gradients, self._history = (dtype, None) if settings is None else settings[1:]
        # Only the backward pass writes the history. So a forward pass that is repeated has the same
        # scales, and one that only evaluates leaves no trace.
        self._step: Any = None if self._history is None else self._history[:STEPS].clone()

    def sides(
        self, x: Tensor, stage: int, role: int, wanted: tuple[bool, bool], amax: Amaxes = ()
    ) -> list[Any]:
        """`x` and its transpose as `Factor`s, where `wanted`."""
        if self.scaling is None:
            x = x.to(self.dtype)
            return [Factor(x), Factor(x.mT)]
        dtype = self._gradients if role == GRADIENT else FP8[0]
        # Both sides of a value then round alike, unless one of them is subnormal.
        more: dict[str, Any] = {"power_of_two": True}
        if self.scaling == "block":
            return both_ways(x, dtype, "square" if role == WEIGHT else "block", wanted, **more)
        if self._history is None:
            rows, cols = amax or measure(x)
            return both_ways(x, dtype, "row", wanted, (rows, cols), **more)
        at = TENSORS * stage + role
        seen, past, used = (self._step[row, at : at + 1] for row in (SEEN, PAST, USED))
        if x.numel():
            # With no past, as in the first step, the tensor is measured. The host need not know.
            _native._measure_tiles(x, all=used, unless=past)
        return both_ways(x, dtype, "tensor", wanted, (used, used), seen=seen, **more)

    def multiply(
        self, epilogue: Epilogue, a: Factor, b: Factor, is_forward: bool, **operands: Any
    ) -> Any:
        if self.scaling == "block":
            operands |= {"a_scales": a.scales, "b_scales": b.scales}
        elif self.scaling is not None:
            # As in Transformer Engine and torchao, only gradients are summed with promotion.
            operands |= {"scale_a": a.scales, "scale_b": b.scales, "fast_accumulation": is_forward}
        return epilogue(a.values, b.values, **operands)

    def end_step(self) -> None:
        if (history := self._history) is not None:
            # An overflow, as a loss scaler provokes, must not spoil the steps after it.
            steps = torch.cat([self._step[SEEN, None].nan_to_num(0.0, 0.0), history[STEPS:-1]])
            past = steps.amax(0, keepdim=True)
            history.copy_(torch.cat([torch.zeros_like(past), past, past, steps]))
