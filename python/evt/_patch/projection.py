"""A weight with its scales, and an input in the form that it multiplies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from . import epilogues
from .epilogues import Rms, Scaling
from .formats import Scales


class Input(NamedTuple):
    """A product's A."""

    values: Tensor
    #: Each row's sum of squares, if the product must finish an RMSNorm.
    squares: Tensor | None = None
    #: Those of 8-bit values.
    scales: Tensor | None = None

    def rows(self, chosen: Tensor) -> Input:
        squares, scales = (None if each is None else each[chosen] for each in self[1:])
        return Input(self.values[chosen], squares, scales)


def scaling_of(scales: Scales | None) -> Scaling:
    if scales is None:
        return "none"
    if scales.by_block:
        return "blocks"
    return "rows" if scales.static is None else "static"


class Projection(NamedTuple):
    #: N x K, or a batch of such for experts.
    weight: Tensor
    bias: Tensor | None = None
    scales: Scales | None = None

    def quantize(self, x: Input, rms: Rms = epilogues.NO_NORM, amax: Tensor | None = None) -> Input:
        if self.scales is None:
            return x
        if self.scales.by_block:
            values, scales = _native.quantize_blocks(x.values)
            return Input(values, x.squares, scales)
        dtype, static = self.weight.dtype, self.scales.static
        if static is not None:
            quantize: Any = epilogues.STATIC[dtype][x.squares is not None]
            norm = {"squares": x.squares, "width": rms[0], "epsilon": rms[1]}
            values = quantize(x.values, static=static, **({} if x.squares is None else norm))
            return Input(values, None, static)
        amax = _native.row_amax(x.values) if amax is None else amax
        values, scales = _native.quantize_rows(x.values, row_amax=amax, out_dtype=dtype)
        return Input(values, x.squares, scales)

    def multiply(self, epilogue: Callable[..., Any], x: Input, **operands: Any) -> Any:
        """`x` is what `quantize` gave."""
        if x.squares is not None:
            operands["squares"] = x.squares
        return epilogue(x.values, self.weight, bias=self.bias, **self._scales(x), **operands)

    def _scales(self, x: Input) -> dict[str, Tensor | None]:
        if self.scales is None:
            return {}
        if self.scales.by_block:
            return {"a_scales": x.scales, "b_scales": self.scales.weight}
        return {"scale_a": x.scales, "scale_b": self.scales.weight}


class Activation:
    """The first product of an MLP, whose result is the input of the second."""

    def __init__(self, rms: Rms, name: str, is_gated: bool, second: Scales | None) -> None:
        self.rms, self.scaling = rms, scaling_of(second)
        narrow = second.dtype if second and self.scaling != "rows" else None
        self._epilogue = epilogues.activated(rms, name, is_gated, self.scaling, narrow)

    def between(
        self, first: Projection, second: Projection, x: Input, dtype: torch.dtype, **groups: Tensor
    ) -> Input:
        if second.scales is None:
            return Input(first.multiply(self._epilogue, x, out_dtype=dtype, **groups))
        if self.scaling == "blocks":
            values, scales = first.multiply(self._epilogue, x, **groups)
            return Input(values, None, scales)
        if self.scaling == "static":
            static = second.scales.static
            return Input(first.multiply(self._epilogue, x, static=static), None, static)
        values, amax = first.multiply(self._epilogue, x, out_dtype=dtype, **groups)
        return second.quantize(Input(values), amax=amax)
