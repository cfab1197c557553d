"""The tensors in which GPTQ, AWQ and compressed-tensors keep a weight of 4 or 8 bits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from .bits import pack, unpack

Layout = Literal["gptq", "gptq_v2", "awq", "compressed-tensors"]
_INDEX_TYPES = (torch.int16, torch.int32, torch.int64)
_AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)


class Codes(NamedTuple):
    """A weight, with a row for each of N and its codes unpacked."""

    codes: Tensor
    scales: Tensor
    zero_points: Tensor | None
    g_idx: Tensor | None


def keys(layout: str) -> tuple[str, ...]:
    """The names of the fields of `Codes`, and of any more that a checkpoint has."""
    if layout == "compressed-tensors":
        return "weight_packed", "weight_scale", "weight_zero_point", "weight_g_idx", "weight_shape"
    if layout not in ("gptq", "gptq_v2", "awq"):
        expected = "'gptq', 'gptq_v2', 'awq' or 'compressed-tensors'"
        raise ValueError(f"`layout`: expected {expected}, found {layout!r}")
    return "qweight", "scales", "qzeros", "g_idx"


def read(tensors: Mapping[str, Tensor], prefix: str, layout: str, bits: int) -> Codes:
    names = [prefix + key for key in keys(layout)]
    for name in names[:2]:
        if name not in tensors:
            raise ValueError(f"`{name}`: expected it in a checkpoint of {layout}, found none")
    words, scales, zeros, g_idx, *shape = (tensors.get(name) for name in names)
    assert words is not None and scales is not None
    for name, tensor in ((names[0], words), (names[2], zeros)):
        if tensor is not None and (tensor.dtype != torch.int32 or tensor.ndim != 2):
            raise ValueError(f"`{name}`: expected a matrix of int32, found {_describe(tensor)}")
    if scales.ndim != 2 or not scales.is_floating_point():
        raise ValueError(f"`{names[1]}`: expected a matrix of floats, found {_describe(scales)}")
    for name, tensor in zip(names[3:], (g_idx, *shape), strict=True):
        if tensor is not None and (tensor.ndim != 1 or tensor.dtype not in _INDEX_TYPES):
            raise ValueError(f"`{name}`: expected a vector of integers, found {_describe(tensor)}")
    if shape and shape[0] is not None and len(shape[0]) != 2:
        raise ValueError(f"`{names[4]}`: expected N and K, found {_describe(shape[0])}")
    if layout == "awq" and bits != 4:
        raise ValueError(f"`bits`: expected the 4 that AWQ's layout has, found {bits}")

    # With N first, all layouts pack zero points down it, and all but AWQ pack codes along K.
    if layout != "compressed-tensors":
        words, scales, zeros = words.T, scales.T, None if zeros is None else zeros.T
    count, (n, groups), order = 32 // bits, scales.shape, _AWQ_ORDER if layout == "awq" else None
    k = words.shape[1] * (1 if order else count) if g_idx is None else len(g_idx)
    k = int(shape[0][-1]) if shape and shape[0] is not None else k
    down = -(-n // count)
    expected = [(names[0], words, (down, k) if order else (n, -(-k // count)))]
    for name, tensor, sides in [*expected, (names[2], zeros, (down, groups))]:
        if tensor is not None and tensor.shape != sides:
            raise ValueError(
                f"`{name}`: expected {sides[0] * sides[1]} words of {bits} bits, for {n} rows and "
                f"{groups} groups as `{names[1]}` has; found {_describe(tensors[name])}"
            )
    codes = unpack(words.T, 4, n, order).T if order else unpack(words, bits, k)
    zeros = None if zeros is None else unpack(zeros.T, bits, n, order).T
    if zeros is not None and layout == "gptq":
        zeros = (zeros + 1) & (2**bits - 1)
    # compressed-tensors fills it with -1 until an order is chosen.
    is_unset = g_idx is not None and bool((g_idx == -1).all())
    return Codes(codes, scales, zeros, None if is_unset else g_idx)


def write(weight: Codes, layout: str, bits: int) -> dict[str, Tensor]:
    """The inverse of `read`."""
    (codes, scales, zeros, g_idx), order = weight, _AWQ_ORDER if layout == "awq" else None
    if zeros is not None:
        zeros = pack(((zeros - int(layout == "gptq")) & (2**bits - 1)).T, bits, order).T
    words = pack(codes.T, bits, order).T if order else pack(codes, bits)
    matrices = [words, scales, zeros]
    if layout != "compressed-tensors":
        matrices = [None if each is None else each.T for each in matrices]
    entries = zip(keys(layout), [*matrices, g_idx, torch.tensor(codes.shape)], strict=False)
    return {key: tensor.contiguous() for key, tensor in entries if tensor is not None}


def _describe(tensor: Tensor) -> str:
    return f"{list(tensor.shape)} of {str(tensor.dtype).removeprefix('torch.')}"
