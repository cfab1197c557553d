"""Codes of 4 or 8 bits in words of int32."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def pack(codes: Tensor, bits: int, order: Sequence[int] | None = None) -> Tensor:
    """Packs the last axis, padded with zeros. Place `i` of a word holds its code `order[i]`."""
    count = 32 // bits
    codes = functional.pad(codes.to(torch.uint8), (0, -codes.shape[-1] % count))
    codes = codes.unflatten(-1, (-1, count))
    codes = codes if order is None else codes[..., list(order)]
    codes = codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes
    return codes.contiguous().flatten().view(torch.int32).view(codes.shape[:-1])


def unpack(words: Tensor, bits: int, count: int, order: Sequence[int] | None = None) -> Tensor:
    """The first `count` codes that `pack` was given, in uint8."""
    codes = words.contiguous().flatten().view(torch.uint8).view(*words.shape, 4)
    codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2) if bits == 4 else codes
    codes = codes if order is None else codes[..., [order.index(at) for at in range(len(order))]]
    return codes.flatten(-2)[..., :count]
