"""Quantising a matrix together with its transpose."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._torch.tensors import WIDE, wants_gradient
from . import BLOCK, require

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
#: In the order of `Span`, in `evt/src/routine.rs`.
_SPANS = ("tensor", "row", "block", "square")
#: TMA's unit of strides, in bytes.
_ALIGNMENT = 16


class Factor(NamedTuple):
    """A product's A or B."""

    values: Tensor
    scales: Tensor | None = None


def _round_up(size: int, unit: int) -> int:
    return (size + unit - 1) // unit * unit


def _allocate(
    like: Tensor, rows: int, cols: int, dtype: torch.dtype, span: str
) -> tuple[Tensor, Tensor]:
    """In the layouts that a product reads fastest."""
    batch, down, across = like.shape[:-2], (rows + BLOCK - 1) // BLOCK, (cols + BLOCK - 1) // BLOCK
    values = like.new_empty(*batch, rows, _round_up(cols, _ALIGNMENT), dtype=dtype)[..., :cols]
    shapes = {
        "tensor": (1,),
        "row": (*batch, rows),
        "block": (*batch, across, _round_up(rows, _ALIGNMENT // 4)),
        "square": (*batch, down, across),
    }
    # No launch writes the scales of no elements.
    scales = (like.new_empty if like.numel() else like.new_ones)(shapes[span], dtype=torch.float32)
    return values, scales.mT[..., :rows, :] if span == "block" else scales


def _as_rows(vectors: Tensor) -> Tensor:
    return vectors.unsqueeze(-2)


def measure(x: Tensor) -> tuple[Tensor, Tensor]:
    """The amax of each row and of each column."""
    rows, cols = (x.new_zeros(*x.shape[:-2], size, dtype=torch.float32) for size in x.shape[-2:])
    if x.numel():
        _native._measure_tiles(x, rows=_as_rows(rows), cols=_as_rows(cols))
    return rows, cols


def both_ways(
    x: Tensor,
    dtype: torch.dtype,
    span: str,
    wanted: tuple[bool, bool],
    amax: tuple[Tensor, Tensor] | None = None,
    **more: Any,
) -> list[Factor | None]:
    """`x` and its transpose, where `wanted`. Each has its own `amax`, if the span needs one."""
    sides: list[Factor | None] = [None, None]
    names = ("out", "scales", "amax"), ("transposed", "transposed_scales", "transposed_amax")
    for side in (at for at in (0, 1) if wanted[at]):
        values, scales = _allocate(x, x.shape[side - 2], x.shape[-1 - side], dtype, span)
        views = (
            [values, scales] if amax is None else [values, _as_rows(scales), _as_rows(amax[side])]
        )
        more |= dict(zip(names[side], views, strict=False))
        sides[side] = Factor(values, scales)
    if x.numel() and any(wanted):
        _native._scale_tiles(x, span=_SPANS.index(span), **more)
    return sides


def quantize_both(
    x: Tensor,
    dtype: torch.dtype = torch.float8_e4m3fn,
    *,
    scaling: Literal["row", "block", "square"] | Tensor = "block",
    power_of_two: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`x` in fp8 and its scales, and then `x.mT` in fp8 and its own, from one launch.

    fp8 is multiplied only along rows, so a backward pass needs the transposes.

    Args:
        x: A matrix or a batch of them, in bfloat16, float16 or float32.
        dtype: float8_e4m3fn or float8_e5m2.
        scaling: What shares one in each result: a "row", which a launch before measures; a "block"
            of 1x128; or a "square" of 128x128. A tensor of one value is the amax for all.
        power_of_two: Whether to round the scales up to powers of two.
    """
    require("x", x, WIDE, 2)
    if wants_gradient([x]):
        raise ValueError("`x` requires a gradient, but quantize_both has no derivative: detach it")
    if x.ndim > 3:
        raise ValueError(f"`x`: expected 2 or 3 axes, found {x.ndim}")
    if dtype not in FP8:
        raise TypeError(f"`dtype`: expected float8_e4m3fn or float8_e5m2, found {dtype}")
    amax: tuple[Tensor, Tensor] | None
    if isinstance(scaling, Tensor):
        require("scaling", scaling, (torch.float32,), 0)
        if scaling.numel() != 1:
            raise ValueError(f"`scaling`: expected one value, found {scaling.numel()}")
        span, amax = "tensor", (scaling.view(1), scaling.view(1))
    elif scaling in _SPANS[1:]:
        span, amax = scaling, measure(x) if scaling == "row" else None
    else:
        raise ValueError(f"`scaling`: expected one of {_SPANS[1:]} or a tensor, found {scaling!r}")
    first, second = both_ways(x, dtype, span, (True, True), amax, power_of_two=power_of_two)
    return (*first, *second)  # type: ignore[misc]
