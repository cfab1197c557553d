"""Quantisers and RMSNorm, which work on whole rows."""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch import Tensor

from .. import _native
from .._torch.tensors import NARROW, WIDE, wants_gradient
from . import BLOCK, as_matrix, repeatable, require, require_shape

#: The arguments of `rms_norm` after `x`.
Norm = tuple[Tensor, float] | tuple[Tensor, float, float]


def _launch_rows(x: Tensor, y: Tensor, norm: Any, power_of_two: bool, **scales: Tensor) -> None:
    operands = {"epsilon": 0.0, "offset": 0.0, "power_of_two": power_of_two}
    if norm is not None:
        if not isinstance(norm, tuple) or len(norm) not in (2, 3):
            raise TypeError("`norm`: expected (weight, epsilon) or (weight, epsilon, offset)")
        require("weight", norm[0], WIDE)
        require_shape("weight", norm[0], x.shape[-1])
        operands |= dict(zip(("weight", "epsilon", "offset"), norm, strict=False))
    if wants_gradient([x, *operands.values(), *scales.values()]):
        raise ValueError(
            "an argument requires a gradient, but quantize and rms_norm have no derivative: "
            "detach it or use torch.no_grad()"
        )
    if (rows := as_matrix(x)).shape[0] > 0:
        _native._scale_rows(rows, out=as_matrix(y), **operands, **scales)


@repeatable
def _rms_norm(x: Tensor, norm: Norm) -> Tensor:
    require("x", x, WIDE)
    y = x.new_empty(x.shape)
    _launch_rows(x, y, norm, False)
    return y


def rms_norm(x: Tensor, weight: Tensor, epsilon: float, offset: float = 0.0) -> Tensor:
    """`x * rsqrt(mean(x²) + epsilon) * (weight + offset)` along the last axis, in float32.

    The result has the type of `x`. Gemma's `offset` is 1.
    """
    return _rms_norm(x, (weight, epsilon, offset))  # type: ignore[no-any-return]


@repeatable
def _quantize(x: Tensor, dtype: Any, scale: Any, norm: Norm | None, power_of_two: bool) -> Any:
    require("x", x, WIDE)
    if dtype not in NARROW:
        raise TypeError(f"`dtype`: expected float8_e4m3fn, float8_e5m2 or int8, found {dtype}")
    y, rows = x.new_empty(x.shape, dtype=dtype), x.shape[:-1]
    if isinstance(scale, Tensor):
        require("scale", scale, WIDE, 0)
        if scale.numel() != 1 or power_of_two:
            raise ValueError("`scale`: expected one value, which `power_of_two` cannot round")
        _launch_rows(x, y, norm, False, scale=scale.view(1))
        return y
    if scale == "row":
        scales = x.new_empty(rows, dtype=torch.float32)
        _launch_rows(x, y, norm, power_of_two, row_scales=scales.view(-1))
    elif scale == "block":
        # A block-scaled product reads a column of scales at a time.
        blocks = (x.shape[-1] + BLOCK - 1) // BLOCK
        scales = x.new_empty((blocks, *rows), dtype=torch.float32).movedim(0, -1)
        _launch_rows(x, y, norm, power_of_two, block_scales=as_matrix(scales))
    else:
        raise ValueError(f"`scale`: expected 'row', 'block' or a tensor, found {scale!r}")
    return y, scales


def quantize(
    x: Tensor,
    dtype: torch.dtype = torch.float8_e4m3fn,
    *,
    scale: Literal["row", "block"] | Tensor = "row",
    norm: Norm | None = None,
    power_of_two: bool = False,
) -> tuple[Tensor, Tensor]:
    """`x / scales` in `dtype`, and the scales. A measured one is the amax over the largest value.

    Args:
        x: Rows along the last axis, in bfloat16, float16 or float32.
        dtype: float8_e4m3fn, float8_e5m2 or int8.
        scale: "row" measures each row, for `scale_a`; "block" each 128 columns of a row, for
            `a_scales`. A tensor of one value is used as it is.
        norm: The `weight`, `epsilon` and any `offset` of an `rms_norm` to apply first.
        power_of_two: Whether to round measured scales up to powers of two.
    """
    result = _quantize(x, dtype, scale, norm, power_of_two)
    return (result, scale) if isinstance(scale, Tensor) else result


@repeatable
def quantize_by_amax(x: Tensor, row_amax: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix in e4m3, with scales from an amax that was measured before it was rounded."""
    y, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), torch.empty_like(row_amax)
    _launch_rows(x, y, None, False, row_scales=scales, row_amax=row_amax)
    return y, scales
