"""The gradients of A, B and their scales, from that of their product.

`given` has a call's keywords for the product: those of `needed`, and all that accompany A and B.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._packed import PackedWeight
from .._routines import BLOCK
from .._torch.passes import backward_pass

Shape = Sequence[int]


def needed(wanted: Collection[str]) -> set[str]:
    """Which of A and B these gradients read."""
    reads = {"a": "b", "b": "a", "a_scales": "ab", "b_scales": "ab"}
    return {name for each in wanted for name in reads.get(each, "")}


def without_depth(
    shapes: tuple[Shape, Shape], given: Mapping[str, Any], like: Tensor
) -> dict[str, Tensor]:
    """The keywords of a product with the same rows, columns and groups, and a K of 0."""
    a, b = (like.new_empty(*shape[:-1], 0, dtype=torch.bfloat16) for shape in shapes)
    found = {name: given[name] for name in ("valid_rows", "row_groups") if name in given}
    if "depth_groups" in given:
        b = b.new_empty(len(given["depth_groups"]), *b.shape[-2:])
    if "group_shapes" in given:
        found["group_shapes"] = torch.nn.functional.pad(given["group_shapes"][:, :2], (0, 1))
    return {"a": a, "b": b, **found}


def sum_to(gradient: Tensor, shape: Shape) -> Tensor:
    """`sum_to_size`, for an operand that may have more axes of 1 than its gradient has."""
    while gradient.ndim < len(shape):
        gradient = gradient[None]
    return gradient.sum_to_size(shape)


def _spread(scales: Tensor, shape: Shape) -> Tensor:
    """Scales of blocks, in a shape that broadcasts to their matrix's."""
    for axis in (-2, -1):
        if scales.shape[axis] not in (1, shape[axis]):
            scales = scales.repeat_interleave(BLOCK, axis).narrow(axis, 0, shape[axis])
    return scales


def _collect(terms: Tensor, shape: Shape) -> Tensor:
    """The adjoint of `_spread`."""
    for axis in (-2, -1):
        if shape[axis] not in (1, terms.shape[axis]):
            padding = (0, 0) * (-1 - axis) + (0, shape[axis] * BLOCK - terms.shape[axis])
            terms = torch.nn.functional.pad(terms, padding).unflatten(axis, (-1, BLOCK)).sum(axis)
    return sum_to(terms, shape)


def _widened(name: str, given: Mapping[str, Any], dtype: torch.dtype) -> Any:
    matrix, scales = given.get(name), given.get(f"{name}_scales")
    if isinstance(matrix, PackedWeight):
        return matrix.dequantize(dtype)
    if matrix is not None and scales is not None:
        matrix = matrix.float() * _spread(torch.atleast_2d(scales), torch.atleast_2d(matrix).shape)
    return None if matrix is None else matrix.to(dtype)


def gradients(
    d: Tensor,
    given: Mapping[str, Any],
    wanted: Mapping[str, Shape],
    blocks: int,
    max_sms: int | None,
    read_as: Any = None,
) -> dict[str, Tensor]:
    """For the `wanted` keywords, which have these shapes. `d` is 0 wherever it was not computed."""
    found = {}
    for name, other in ("ab", "ba"):
        scales, of_scales = given.get(f"{name}_scales"), f"{name}_scales"
        if name not in wanted and of_scales not in wanted:
            continue
        shape = wanted[name] if name in wanted else given[name].shape
        options: Any = {
            "out_dtype": d.dtype if scales is None else torch.float32,
            "max_sms": max_sms,
            "read_as": read_as,
        }
        multiply, factor = partial(_native.scaled_acc, **options), _widened(other, given, d.dtype)
        if blocks > 1:
            multiply = partial(_by_diagonal_blocks, multiply, blocks)
        wide = (_of_a if name == "a" else _of_b)(multiply, d, factor, given, shape)
        wide = torch.atleast_2d(sum_to(wide, shape))
        if of_scales in wanted:
            terms = wide * given[name].float()
            found[of_scales] = _collect(terms, torch.atleast_2d(scales).shape).reshape(scales.shape)  # type: ignore[union-attr]
        if name in wanted:
            wide = wide if scales is None else wide * _spread(torch.atleast_2d(scales), wide.shape)
            found[name] = wide.reshape(shape)
    return found


def _by_diagonal_blocks(multiply: Any, blocks: int, d: Tensor, factor: Tensor) -> Tensor:
    """`d` has the blocks one below the other or, if it is transposed, side by side."""
    factor = factor.unflatten(-1, (blocks, -1)).movedim(-2, 0)
    is_transposed = d.shape[-1] != factor.shape[-1]
    d = (
        d.unflatten(-1, (blocks, -1)).movedim(-2, 0)
        if is_transposed
        else d.unflatten(0, (blocks, -1))
    )
    product: Tensor = multiply(d, factor)
    return product.flatten(0, 1)


def _within(matrix: Tensor, rows: Tensor, cols: Tensor | None = None) -> Tensor:
    """Zeros past each batch's counts. What lies there may be NaN."""
    is_in = torch.arange(matrix.shape[-2], device=matrix.device)[:, None] < rows[..., None, None]
    if cols is not None:
        is_in = is_in & (
            torch.arange(matrix.shape[-1], device=matrix.device) < cols[..., None, None]
        )
    return torch.where(is_in, matrix, 0)


def _grouped(multiply: Any, a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """With zeros after the last group."""
    out = a.new_zeros(a.shape[0], b.shape[-2], dtype=multiply.keywords["out_dtype"])
    return multiply(a, b, row_groups=ends, out=out)  # type: ignore[no-any-return]


def _of_a(multiply: Any, d: Tensor, b: Tensor, given: Mapping[str, Any], shape: Shape) -> Any:
    if (shapes := given.get("group_shapes")) is not None:
        b = _within(b, shapes[:, 1], shapes[:, 2])
    if "row_groups" in given:
        found = _grouped(multiply, d, b.mT, given["row_groups"])
    elif "depth_groups" in given:
        found = _grouped(multiply, b.flatten(0, -2).mT, d, given["depth_groups"]).mT
    else:
        found = multiply(d, b.mT)
    if (rows := given.get("gather_rows")) is None:
        return found
    # The row after the last takes what belongs to no row.
    rows, sums = (
        _clamped(rows, shape[0]),
        found.new_zeros(shape[0] + 1, shape[1], dtype=torch.float32),
    )
    return sums.index_add_(0, rows, sum_to(found, found.shape[-2:]).float())[:-1]


def _clamped(rows: Tensor, count: int) -> Tensor:
    return rows.where((rows >= 0) & (rows < count), count)


def _of_b(multiply: Any, d: Tensor, a: Tensor, given: Mapping[str, Any], shape: Shape) -> Any:
    a, d = torch.atleast_2d(a), torch.atleast_2d(d)
    if (rows := given.get("gather_rows")) is not None:
        a = torch.nn.functional.pad(a, (0, 0, 0, 1))[_clamped(rows, a.shape[0])]
    if (shapes := given.get("group_shapes")) is not None:
        a = _within(a, shapes[:, 0], shapes[:, 2])
    counts, ends = given.get("valid_rows"), given.get("row_groups")
    if ends is not None:
        if counts is not None:
            a = torch.where(_are_valid(a.shape[-2], ends, counts)[:, None], a, 0)
        return multiply(d.mT, a.flatten(0, -2).mT, depth_groups=ends)
    if "depth_groups" in given:
        if counts is not None:
            groups = _groups_of(a.shape[-1], given["depth_groups"])
            limits = counts.expand(len(given["depth_groups"]))[groups]
            a = torch.where(torch.arange(a.shape[-2], device=a.device)[:, None] < limits, a, 0)
        return _grouped(multiply, a.flatten(0, -2).mT, d.mT, given["depth_groups"]).mT
    a = a if counts is None else _within(a, counts.squeeze())
    if len(shape) == 2 and a.shape[:-1] == d.shape[:-1]:
        a, d = a.flatten(0, -2), d.flatten(0, -2)
    return multiply(d.mT, a.mT)


def _groups_of(count: int, ends: Tensor) -> Tensor:
    places = torch.arange(count, device=ends.device, dtype=ends.dtype)
    return torch.searchsorted(ends, places, right=True).clamp(max=len(ends) - 1)


def _are_valid(rows: int, ends: Tensor, counts: Tensor) -> Tensor:
    limits = torch.nn.functional.pad(ends[:-1], (1, 0)) + counts
    return torch.arange(rows, device=ends.device) < limits[_groups_of(rows, ends)]


def of_scaled_mm(
    gradient: Tensor,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    scale_result: Tensor | None,
) -> list[Tensor | None]:
    """The gradient of each of those that requires one."""
    with backward_pass("scaled_mm", gradient):
        given = {"a": a, "b": b.mT, "a_scales": scale_a, "b_scales": torch.atleast_2d(scale_b).mT}
        needs = [
            x is not None and x.requires_grad for x in (a, b, scale_a, scale_b, bias, scale_result)
        ]
        # The result is linear in `scale_a`, so that one's gradient also gives `scale_result`'s.
        needs[2] |= needs[5]
        wanted = {
            name: x.shape for (name, x), need in zip(given.items(), needs, strict=False) if need
        }
        found = gradients(gradient.bfloat16(), given, wanted, 1, None)
        d_b, d_scale_b = (found[x].mT if x in found else None for x in ("b", "b_scales"))
        d_scale_b = None if d_scale_b is None else d_scale_b.reshape(scale_b.shape)
        d_bias = (
            None
            if bias is None
            else sum_to(gradient.float().sum(0), [bias.numel()]).reshape(bias.shape)
        )
        linear = [found.get("a"), d_b, found.get("a_scales"), d_scale_b, d_bias]
        if scale_result is None:
            return [*linear, None]
        pairs = ((linear[2], scale_a), (d_bias, bias)) if needs[5] else ()
        terms = [(d * x.float()).sum() for d, x in pairs if d is not None and x is not None]
        d_result = torch.stack(terms).sum().reshape(scale_result.shape) if terms else None
        return [*(None if x is None else x * scale_result.reshape(()) for x in linear), d_result]
