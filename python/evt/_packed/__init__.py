"""Weights of 4 or 8 bits, in the layout of `gpu-kernels/src/spec/packed.rs`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._torch.tensors import dtype_or_class
from . import layouts
from .bits import pack, unpack

_LEAST_GROUP = 32


class PackedWeight(NamedTuple):
    """A weight of N x K in 4 or 8 bits, or a batch of such. Any product takes it as its `b`.

    `a` must be bfloat16 or float16. The product is that of `dequantize(a.dtype)`. The tensors are
    in the kernels' own layout, so make one with the methods here, and save what it was made from.
    """

    codes: Tensor
    scales: Tensor
    #: For each packed column, the one that it was.
    order: Tensor | None
    bits: int
    #: K.
    columns: int

    @classmethod
    def from_codes(
        cls,
        codes: Tensor,
        scales: Tensor,
        zero_points: Tensor | None = None,
        *,
        bits: int = 4,
        group_size: int = 128,
        g_idx: Tensor | None = None,
    ) -> PackedWeight:
        """The weight `(codes - zero_points) * scales`.

        Args:
            codes: N x K integers from 0 to `2**bits - 1`, after any axis of experts.
            scales: A float for each group of each row. 16 significant bits are kept.
            zero_points: A code for each scale. By default each is `2**(bits - 1)`.
            bits: 4 or 8.
            group_size: The columns of a group: a multiple of 32, or -1 or at least K for all.
            g_idx: Each column's group, for a weight in activation order. Unless those are the
                columns' own, each call first copies `a` in their order.
        """
        _check_matrix("codes", codes, False)
        k, size = codes.shape[-1], _group_size(bits, group_size, codes.shape[-1])
        shape = (*codes.shape[:-1], -(-k // size))
        _check_matrix("scales", scales, True, shape)
        middle = torch.full(shape, 2 ** (bits - 1), dtype=torch.uint8, device=codes.device)
        zero_points = middle if zero_points is None else zero_points
        _check_matrix("zero_points", zero_points, False, shape)
        for name, values in (("codes", codes), ("zero_points", zero_points)):
            least, most = map(int, values.aminmax())
            if least < 0 or most >= 2**bits:
                raise ValueError(f"`{name}`: expected 0 to {2**bits - 1}, found {least} to {most}")
        order = None if g_idx is None else _order(g_idx.to(codes.device), k, size)
        codes = codes.to(torch.uint8) if order is None else codes.to(torch.uint8)[..., order]

        words = scales.detach().float().contiguous().view(torch.int32) & ~0xFF | zero_points.int()
        # The kernels take groups of a power of two, so any other repeats its scale.
        narrow = size if size == k else size & -size
        words = words.repeat_interleave(size // narrow, -1)[..., : -(-k // narrow)]
        return cls(_interleaved(codes, bits), by_groups(words), order, bits, k)

    @classmethod
    def from_float(cls, weight: Tensor, *, bits: int = 4, group_size: int = 128) -> PackedWeight:
        """Rounds to the nearest code, about the middle one, as compressed-tensors does.

        A group's scale is its amax over `2**(bits - 1) - 0.5`, in the type of `weight`.
        """
        _check_matrix("weight", weight, True)
        if weight.ndim == 3:
            return cls.stack([cls.from_float(x, bits=bits, group_size=group_size) for x in weight])
        k, size = weight.shape[1], _group_size(bits, group_size, weight.shape[1])
        groups = functional.pad(weight.detach().float(), (0, -k % size)).unflatten(1, (-1, size))
        middle, stored = 2 ** (bits - 1), torch.finfo(weight.dtype)
        least = max(stored.tiny * stored.eps, torch.finfo(torch.float32).tiny)
        scales = (groups.abs().amax(2) / (middle - 0.5)).clamp(least).to(weight.dtype)
        if not scales.isfinite().all():
            raise ValueError("`weight`: expected finite values, found infinity or NaN")
        codes = (groups / scales[..., None].float()).round().clamp(-middle, middle - 1) + middle
        codes = codes.flatten(1)[:, :k].to(torch.uint8)
        return cls.from_codes(codes, scales, bits=bits, group_size=group_size)

    @classmethod
    def from_state_dict(
        cls,
        tensors: Mapping[str, Tensor],
        prefix: str = "",
        *,
        layout: layouts.Layout,
        bits: int = 4,
        group_size: int = 128,
    ) -> PackedWeight:
        """Repacks the weight whose entries begin with `prefix`, such as `prefix + "qweight"`.

        A checkpoint's `quantization_config` has the other three. "gptq_v2" is for one whose
        `checkpoint_format` says so, "awq" is its version "gemm", and "compressed-tensors" is its
        format "pack-quantized".
        """
        _group_size(bits, -1, 1)
        codes, scales, zeros, g_idx = layouts.read(tensors, prefix, layout, bits)
        return cls.from_codes(codes, scales, zeros, bits=bits, group_size=group_size, g_idx=g_idx)

    @classmethod
    def concatenate(cls, weights: Sequence[PackedWeight]) -> PackedWeight:
        """One with the rows of each in turn, such as gates and then ups."""
        return _joined(weights, lambda tensors: torch.cat(tensors, -2))

    @classmethod
    def stack(cls, weights: Sequence[PackedWeight]) -> PackedWeight:
        """A batch, such as of experts."""
        return _joined(weights, torch.stack)

    def to(self, device: torch.device | str) -> PackedWeight:
        """The same weight on `device`."""
        device = torch.device(device)
        order = None if self.order is None else self.order.to(device)
        codes, scales = self.codes.to(device), by_groups(self.scales.to(device))
        return PackedWeight(codes, scales, order, self.bits, self.columns)

    def dequantize(self, dtype: torch.dtype) -> Tensor:
        """The weight in `dtype`. Each scale is rounded to it, and then each product."""
        codes, scales, zero_points, g_idx = unpacked(self)
        return (codes.to(dtype) - zero_points.to(dtype)[..., g_idx]) * scales.to(dtype)[..., g_idx]


def unpacked(weight: PackedWeight) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The codes, scales, zero points and `g_idx` from which `from_codes` would make it."""
    bits, k, words = weight.bits, weight.columns, weight.scales.contiguous()
    codes = unpack(weight.codes, bits, weight.codes.shape[-1] * 32 // bits)
    codes = codes.unflatten(-1, (-1, 4, 2, 16 // bits)).movedim(-1, -3).flatten(-4)[..., :k]
    size = _LEAST_GROUP
    while -(-k // size) > words.shape[-1]:
        size *= 2
    g_idx = torch.arange(k, device=codes.device) // size
    if weight.order is not None:
        places = weight.order.argsort()
        codes, g_idx = codes[..., places], g_idx[places]
    return codes, (words & ~0xFF).view(torch.float32), (words & 0xFF).to(torch.uint8), g_idx


def by_groups(words: Tensor) -> Tensor:
    """The same scale words, with each group's together and starting on 16 bytes."""
    rows = words.shape[-2]
    return functional.pad(words.mT, (0, -rows % 4)).contiguous()[..., :rows].mT


def are_alike(weights: Sequence[PackedWeight]) -> bool:
    """Whether they can be the rows of one weight."""
    first = weights[0]
    forms = {(x.bits, x.columns, x.scales.shape[-1], x.order is None) for x in weights}
    orders = [x.order for x in weights if x.order is not None and not x.order.is_meta]
    devices = {x.codes.device for x in weights}
    is_even = len(forms) == len(devices) == 1
    return is_even and all(first.order is not None and x.equal(first.order) for x in orders)


def _joined(weights: Sequence[PackedWeight], join: Any) -> PackedWeight:
    if not weights or not all(isinstance(each, PackedWeight) for each in weights):
        raise TypeError("`weights`: expected a sequence of one PackedWeight or more")
    if not are_alike(weights):
        raise ValueError("`weights`: expected the same bits, K, groups, g_idx and device in each")
    codes, scales = join([x.codes for x in weights]), join([x.scales for x in weights])
    return weights[0]._replace(codes=codes, scales=by_groups(scales))


def _interleaved(codes: Tensor, bits: int) -> Tensor:
    """A unit's columns count by pair, lane and half, and its bits by lane, half and pair."""
    codes = functional.pad(codes, (0, -codes.shape[-1] % (128 // bits)))
    return pack(codes.unflatten(-1, (-1, 16 // bits, 4, 2)).movedim(-3, -1).flatten(-4), bits)


def _group_size(bits: Any, size: Any, k: int) -> int:
    if type(bits) is not int or bits not in (4, 8):
        raise ValueError(f"`bits`: expected 4 or 8, found {bits!r}")
    if type(size) is int and (size == -1 or size >= k):
        return k
    if type(size) is not int or size <= 0 or size % _LEAST_GROUP:
        raise ValueError(f"`group_size`: expected a multiple of 32, or -1, found {size!r}")
    return size


def _check_matrix(name: str, x: Any, is_float: bool, shape: tuple[int, ...] | None = None) -> None:
    if not isinstance(x, Tensor) or x.is_floating_point() != is_float or x.dtype == torch.bool:
        expected, found = "floats" if is_float else "integers", dtype_or_class(x)
        raise TypeError(f"`{name}`: expected a tensor of {expected}, found {found}")
    if shape is not None and x.shape != shape:
        raise ValueError(
            f"`{name}`: expected the shape {list(shape)}, with a column for each group of "
            f"`group_size`, found {list(x.shape)}"
        )
    if x.ndim not in (2, 3) or x.numel() == 0:
        raise ValueError(f"`{name}`: expected a matrix or a batch, found the shape {list(x.shape)}")


def _order(g_idx: Tensor, k: int, size: int) -> Tensor | None:
    columns = torch.arange(k, device=g_idx.device)
    groups, order = g_idx.long().sort(stable=True)
    if not groups.equal(columns // size):
        raise ValueError(f"`g_idx`: expected {k} groups' numbers, {size} of each but the last")
    return None if order.equal(columns) else order.int()
