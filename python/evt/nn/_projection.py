"""A weight with its scales, and an input in the form that it multiplies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._routines.rows import Norm, quantize, rms_norm
from .._torch.tensors import precision_of
from . import _epilogues, _formats
from ._epilogues import Rms, Scaling
from ._formats import Packing, Scales


class Input(NamedTuple):
    """A product's A."""

    values: Tensor
    #: Each row's sum of squares, if the product must finish an RMSNorm.
    squares: Tensor | None = None
    #: Those of 8-bit values.
    scales: Tensor | None = None


def scaling_of(scales: Scales | Packing | None) -> Scaling:
    if not isinstance(scales, Scales):
        return "none"
    if scales.by_block:
        return "blocks"
    return "rows" if scales.static is None else "static"


class Projection(NamedTuple):
    #: N x K, or a batch of such for experts. With a `Packing`, it is the codes.
    weight: Tensor
    bias: Tensor | None = None
    scales: Scales | Packing | None = None

    def prepare(self, x: Tensor, norm: Norm | None = None) -> Input:
        """`x`, or its `norm`, in at most one launch."""
        scales = self.scales
        if not isinstance(scales, Scales):
            return Input(x if norm is None else rms_norm(x, *norm))
        kind: Any = (
            "block" if scales.by_block else "row" if scales.static is None else scales.static
        )
        values, found = quantize(x, self.weight.dtype, scale=kind, norm=norm)
        return Input(values, None, found)

    def multiply(self, epilogue: Callable[..., Any], x: Input, **operands: Any) -> Any:
        weight: Any = self.weight
        if x.squares is not None:
            operands["squares"] = x.squares
        if isinstance(self.scales, Packing):
            weight = self.scales.of(weight)
        elif self.scales is not None:
            a, b = ("a_scales", "b_scales") if self.scales.by_block else ("scale_a", "scale_b")
            operands[a], operands[b] = x.scales, self.scales.weight
        else:
            operands["read_as"] = precision_of(x.values)
        return epilogue(x.values, weight, bias=self.bias, **operands)

    def floats(self, dtype: torch.dtype, expert: int | None = None) -> Tensor:
        """The weight, or one expert's."""
        scales, index = self.scales, ... if expert is None else expert
        weight = self.weight[index]
        if isinstance(scales, Packing):
            return scales._replace(weight=scales.weight[index]).of(weight).dequantize(dtype)
        if scales is not None:
            weight = _formats.dequantize(weight, scales.weight[index], scales.by_block)
        return weight.to(dtype)


class Activation:
    """The first product of an MLP, whose result is the input of the second."""

    def __init__(
        self, rms: Rms, name: str, is_gated: bool, second: Scales | Packing | None
    ) -> None:
        self.scaling = scaling_of(second)
        # A scale for each row needs the whole row, so a quantiser follows.
        inner = "none" if self.scaling == "rows" else self.scaling
        narrow = second.dtype if isinstance(second, Scales) and inner != "none" else None
        self._epilogue = _epilogues.activated(rms, name, is_gated, inner, narrow)

    def between(
        self, first: Projection, second: Projection, x: Input, dtype: torch.dtype, **rows: Tensor
    ) -> Input:
        if self.scaling == "blocks":
            values, scales = first.multiply(self._epilogue, x, **rows)
            return Input(values, None, scales)
        if isinstance(second.scales, Scales) and self.scaling == "static":
            static = second.scales.static
            return Input(first.multiply(self._epilogue, x, static=static), None, static)
        return second.prepare(first.multiply(self._epilogue, x, out_dtype=dtype, **rows))
