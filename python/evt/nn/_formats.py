"""Quantised weights: their scales as the kernels read them, and the ways to and from floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._packed import PackedWeight, are_alike, by_groups
from . import _scales
from ._checkpoint import FP8
from ._scales import BLOCK


class Scales(NamedTuple):
    """In float32. Those of experts have one more axis, at the front."""

    #: For each row; or, if `by_block`, for each 128 columns of each row or of each 128 rows.
    weight: Tensor
    by_block: bool
    #: Of the weight, and so of the input.
    dtype: torch.dtype
    #: The one scale of every input, if inputs are not measured.
    static: Tensor | None = None


class Packing(NamedTuple):
    """All of a `PackedWeight` but its codes, whose input is not quantised."""

    weight: Tensor
    order: Tensor | None
    bits: int
    columns: int

    def of(self, codes: Tensor) -> PackedWeight:
        return PackedWeight(codes, self.weight, self.order, self.bits, self.columns)


def constant(tensor: Tensor) -> nn.Parameter:
    """CUDA graphs would copy an ordinary tensor on each replay, but not a parameter."""
    return nn.Parameter(tensor, requires_grad=False)


def sparing(fn: Any, keeps_type: Callable[[Tensor], bool]) -> Callable[[Tensor], Any]:
    """The `fn` of a module's `_apply`, which now moves some tensors without casting them."""

    def move(tensor: Tensor) -> Any:
        like = fn(tensor.new_empty(0))
        is_spared = like.dtype != tensor.dtype and keeps_type(tensor)
        return tensor.to(like.device) if is_spared else fn(tensor)

    return move


def read(name: str, scale: Tensor, weight: Tensor, static: Tensor | None, is_gated: bool) -> Scales:
    """What a checkpoint holds under `name`. A gated weight is gates and then as many ups."""
    n, k = weight.shape[-2:]
    role = _scales.BY_BLOCK if name.endswith("_inv") else _scales.BY_ROW
    each = []
    for matrix in scale if weight.ndim == 3 else [scale]:
        # One layer of transformers keeps the scales of its rows as 1 x N.
        matrix = matrix.T if role == _scales.BY_ROW and matrix.shape == (1, n) else matrix
        found, factors = _scales.read(name, role, matrix, n, k, is_gated)
        by_block = found == _scales.BY_BLOCK
        factors = _scales.cut_at(found, factors, n, n // 2 if is_gated else 0)
        each.append(factors if by_block else factors.flatten())
    stacked = torch.stack(each) if weight.ndim == 3 else each[0]
    static = None if static is None else constant(static.detach().float().reshape(1))
    return Scales(constant(stacked.contiguous()), by_block, weight.dtype, static)


def joined(parts: Sequence[Any], widths: Sequence[int]) -> Scales | Packing | None:
    """The scales of several weights as the rows of one, if one input can serve them all."""
    first: Scales | Packing = parts[0]
    if len({type(part) for part in parts}) > 1:
        return None
    if isinstance(first, Packing):
        words = [part.weight for part in parts]
        is_even = are_alike([part.of(part.weight) for part in parts])
        return first._replace(weight=constant(by_groups(torch.cat(words)))) if is_even else None
    if len({(x.by_block, x.dtype, x.static is None, x.weight.device) for x in parts}) > 1:
        return None
    statics = [x.static for x in parts if x.static is not None and not x.static.is_meta]
    if any(not torch.equal(static, statics[0]) for static in statics):
        return None
    pairs = list(zip((x.weight for x in parts), widths, strict=True))
    if first.by_block and any(len(scales) * BLOCK != rows for scales, rows in pairs):
        pairs = [(_scales.each_row(scales, rows), rows) for scales, rows in pairs]
    return first._replace(weight=constant(torch.cat([scales for scales, _ in pairs])))


def _spread(scales: Tensor, by_block: bool, n: int, k: int) -> Tensor:
    each_row = _scales.each_row(scales, n)
    return each_row.repeat_interleave(BLOCK, 1)[:, :k] if by_block else each_row


def dequantize(weight: Tensor, scales: Tensor, by_block: bool) -> Tensor:
    return weight.float() * _spread(scales, by_block, *weight.shape)


def quantize(weight: Tensor, by_block: bool, scale_dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """A matrix in e4m3, with N x 1 scales or one for each 128x128 block."""
    weight, (n, k) = weight.detach().float(), weight.shape
    if by_block:
        padded = nn.functional.pad(weight.abs(), (0, -k % BLOCK, 0, -n % BLOCK))
        amax = padded.unflatten(1, (-1, BLOCK)).unflatten(0, (-1, BLOCK)).amax((1, 3))
    else:
        amax = weight.abs().amax(1, keepdim=True)
    stored, largest = torch.finfo(scale_dtype), torch.finfo(FP8).max
    least = max(stored.tiny * stored.eps, torch.finfo(torch.float32).tiny)
    # They are rounded first, so that those that are saved are the ones that were used.
    scales = (amax / largest).clamp(least).to(scale_dtype)
    scaled = weight / _spread(scales.float(), by_block, n, k)
    return scaled.clamp(-largest, largest).to(FP8), scales
