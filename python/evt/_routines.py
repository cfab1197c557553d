"""What a model does between its products. Each is one launch, for inference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from . import _native
from ._arrays import as_number
from ._functions import with_shortcut
from ._tensors import NARROW, WIDE

BLOCK = 128
MOST_EXPERTS, MOST_CHOSEN = 512, 32
#: The arguments of `rms_norm` after `x`.
Norm = tuple[Tensor, float] | tuple[Tensor, float, float]


def _repeatable(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` makes one launch, which later calls like its own repeat without it."""
    return with_shortcut("evt", function.__name__, lambda given, _: function(*given), {})


def _require(name: str, value: Any, dtypes: tuple[torch.dtype, ...], least_axes: int = 1) -> None:
    if not isinstance(value, Tensor) or value.dtype not in dtypes:
        found = getattr(value, "dtype", type(value).__name__)
        expected = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"`{name}`: expected a tensor of {expected}, found {found}")
    if value.ndim < least_axes:
        raise ValueError(f"`{name}`: expected {least_axes} or more axes, found {value.ndim}")


def _require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"`{name}`: expected the shape {list(shape)}, found {list(tensor.shape)}")


def _require_count(name: str, count: Any, most: int) -> None:
    if isinstance(as_number(count), float | None) or not 0 < count <= most:
        raise ValueError(f"`{name}`: expected a count from 1 to {most}, found {count!r}")


def _rows(x: Tensor) -> Tensor:
    return x[None].flatten(0, -2)


def _launch_rows(x: Tensor, y: Tensor, norm: Any, power_of_two: bool, **scales: Tensor) -> None:
    operands = {"epsilon": 0.0, "offset": 0.0, "power_of_two": power_of_two}
    if norm is not None:
        if not isinstance(norm, tuple) or len(norm) not in (2, 3):
            raise TypeError("`norm`: expected (weight, epsilon) or (weight, epsilon, offset)")
        _require("weight", norm[0], WIDE)
        _require_shape("weight", norm[0], x.shape[-1])
        operands |= dict(zip(("weight", "epsilon", "offset"), norm, strict=False))
    if (rows := _rows(x)).shape[0] > 0:
        _native._scale_rows(rows, out=_rows(y), **operands, **scales)


@_repeatable
def _rms_norm(x: Tensor, norm: Norm) -> Tensor:
    _require("x", x, WIDE)
    y = x.new_empty(x.shape)
    _launch_rows(x, y, norm, False)
    return y


def rms_norm(x: Tensor, weight: Tensor, epsilon: float, offset: float = 0.0) -> Tensor:
    """`x * rsqrt(mean(x²) + epsilon) * (weight + offset)` along the last axis, in float32.

    The result has the type of `x`. Gemma's `offset` is 1.
    """
    return _rms_norm(x, (weight, epsilon, offset))  # type: ignore[no-any-return]


@_repeatable
def _quantize(x: Tensor, dtype: Any, scale: Any, norm: Norm | None, power_of_two: bool) -> Any:
    _require("x", x, WIDE)
    if dtype not in NARROW:
        raise TypeError(f"`dtype`: expected float8_e4m3fn, float8_e5m2 or int8, found {dtype}")
    y, rows = x.new_empty(x.shape, dtype=dtype), x.shape[:-1]
    if isinstance(scale, Tensor):
        _require("scale", scale, WIDE, 0)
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
        _launch_rows(x, y, norm, power_of_two, block_scales=_rows(scales))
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


@_repeatable
def _quantize_by_amax(x: Tensor, row_amax: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix in e4m3, with scales from an amax that was measured before it was rounded."""
    y, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), torch.empty_like(row_amax)
    _launch_rows(x, y, None, False, row_scales=scales, row_amax=row_amax)
    return y, scales


@_repeatable
def _choose_experts(logits: Tensor, top: int, over_all: bool) -> tuple[Tensor, Tensor]:
    _require("logits", logits, (torch.float32,))
    if (experts := logits.shape[-1]) > MOST_EXPERTS:
        raise ValueError(f"`logits`: expected at most {MOST_EXPERTS} experts, found {experts}")
    _require_count("top", top, min(experts, MOST_CHOSEN))
    weights = logits.new_empty((*logits.shape[:-1], top))
    chosen = logits.new_empty(weights.shape, dtype=torch.int32)
    if chosen.numel() > 0:
        lists = {"chosen": _rows(chosen), "weights": _rows(weights)}
        _native._choose_experts(_rows(logits), **lists, over_all=over_all)
    return chosen, weights


def choose_experts(logits: Tensor, top: int, *, over_all: bool = False) -> tuple[Tensor, Tensor]:
    """The experts with each token's `top` greatest `logits`, greatest first, and their softmax.

    That is over the chosen experts, unless it is `over_all`. Among equals the lowest expert wins.
    The logits are float32, of at most 512 experts, and `top` is at most 32.
    """
    return _choose_experts(logits, top, over_all)  # type: ignore[no-any-return]


@_repeatable
def _group_by_expert(chosen: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    _require("chosen", chosen, (torch.int32, torch.int64))
    _require_count("experts", experts, 2**24)
    tokens, ends, positions = (
        chosen.new_empty(shape, dtype=torch.int32)
        for shape in ((chosen.numel(),), (experts,), chosen.shape)
    )
    if chosen.numel() == 0:
        return tokens, ends.zero_(), positions
    choices = _rows(chosen.contiguous())
    _native._group_by_expert(choices, tokens=tokens, ends=ends, positions=_rows(positions))
    return tokens, ends, positions


def group_by_expert(chosen: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each token's `chosen` experts, along the last axis, a row of a grouped product each.

    An expert's tokens keep their order. A choice that is no expert, such as -1, has a row after
    the last group and the position -1.

    Returns:
        Each row's token, for `gather_rows`; where each expert's rows end, for `row_groups`; and
        each choice's row, for `combine_experts`.
    """
    return _group_by_expert(chosen, experts)  # type: ignore[no-any-return]


@_repeatable
def _combine(y: Tensor, positions: Tensor, weights: Tensor, residual: Tensor | None) -> Tensor:
    _require("y", y, WIDE, 2)
    _require_shape("y", y, *y.shape[-2:])
    _require("positions", positions, (torch.int32,))
    _require("weights", weights, WIDE)
    _require_shape("weights", weights, *positions.shape)
    sums = y.new_empty((*positions.shape[:-1], y.shape[1]))
    if residual is not None:
        _require("residual", residual, (y.dtype,))
        _require_shape("residual", residual, *sums.shape)
    if sums.numel() > 0:
        lists = {"positions": _rows(positions), "weights": _rows(weights)}
        added = None if residual is None else _rows(residual)
        _native._combine_experts(y, **lists, residual=added, out=_rows(sums))
    return sums


def combine_experts(
    y: Tensor, positions: Tensor, weights: Tensor, residual: Tensor | None = None
) -> Tensor:
    """For each token, the sum of the rows of `y` at its `positions`, times its `weights`.

    It is summed in float32 in the order of the choices, and then `residual` is added, so every run
    gives the same bits. A position that is no row of `y` adds nothing.
    """
    return _combine(y, positions, weights, residual)  # type: ignore[no-any-return]
