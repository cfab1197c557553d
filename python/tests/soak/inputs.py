"""The types of A and B, and tensors with awkward strides."""

import math
import random
from typing import NamedTuple

import torch
from torch import Tensor

from oracle import BF16, E4M3, F32

F16, E5M2, I8, U8 = torch.float16, torch.float8_e5m2, torch.int8, torch.uint8
_RANGES = {I8: (-128, 128), U8: (0, 256), "s4": (-8, 8), "u4": (0, 16)}
#: What lies around a tensor's elements. It is NaN in every type of float.
_GUARD = 0xFF


class Kind(NamedTuple):
    name: str
    types: tuple
    keywords: dict
    has_blocks: bool = False
    packed_bits: int = 0
    has_gradients: bool = False

    @property
    def per_byte(self) -> int:
        return 2 if self.types[0] in ("s4", "u4") else 1

    def values(self, side: int, *shape: int) -> Tensor:
        """In float64. Every mainloop sums their products exactly."""
        if self.types[side] in _RANGES:
            return torch.randint(*_RANGES[self.types[side]], shape).double()
        return torch.randint(-3, 4, shape).double() / 4

    def encode(self, side: int, values: Tensor, axis: int = -1) -> Tensor:
        if self.per_byte == 1:
            return values.to(self.types[side])
        codes = (values.long() & 15).movedim(axis, -1)
        return (codes[..., ::2] | codes[..., 1::2] << 4).to(U8).movedim(-1, axis)


KINDS = [
    Kind("bf16", (BF16, BF16), {}, has_gradients=True),
    Kind("bf16", (BF16, BF16), {}, has_gradients=True),
    Kind("f16", (F16, F16), {}, has_gradients=True),
    Kind("tf32", (F32, F32), {"read_as": "tf32"}, has_gradients=True),
    Kind("exact", (F32, F32), {"read_as": "exact"}, has_gradients=True),
    Kind("e4m3", (E4M3, E4M3), {}),
    Kind("fast fp8", (E5M2, E4M3), {"fast_accumulation": True}),
    Kind("blocks", (E4M3, E4M3), {}, has_blocks=True),
    Kind("i8", (I8, I8), {}),
    Kind("u8", (U8, I8), {}),
    Kind("s4", ("s4", "s4"), {"read_as": "s4"}),
    Kind("u4", ("u4", "s4"), {"read_as": ("u4", "s4")}),
    Kind("w4", (BF16, None), {}, packed_bits=4),
    Kind("w8", (F16, None), {}, packed_bits=8),
]


def size(draw: random.Random, most: int) -> int:
    """Often at the edge of a slab, a tile or a k-block."""
    edge = draw.choice([8, 16, 64, 128, 192, 256, 512]) + draw.choice([-1, 0, 0, 1])
    choices = [draw.randrange(4), edge, draw.randint(4, most), 8 * draw.randint(1, most // 8)]
    return min(most, *draw.choices(choices, [1, 5, 4, 6]))


class Placed:
    """A copy of a tensor in a buffer of guard bytes. About half are as TMA wants them."""

    def __init__(self, values: Tensor, draw: random.Random, device: str) -> None:
        order, is_plain = list(range(values.ndim)), draw.random() < 0.4
        if not is_plain and draw.random() < 0.4:
            order[-2:] = order[:-3:-1]
        is_aligned, strides = is_plain or draw.random() < 0.5, [0] * values.ndim
        step, offset = (1, 0) if is_aligned else (draw.choice([1, 1, 1, 2]), draw.randrange(4))
        for axis in reversed(order):
            strides[axis] = step
            step = step * max(values.shape[axis], 1) + draw.choice([0, 0, 1, 3, 16])
            step = math.ceil(step / 16) * 16 if is_aligned else step
        self._layout = values.shape, strides, 16 + offset
        size = (step + 48) * values.element_size()
        guards = torch.full((math.ceil(size / 16) * 16,), _GUARD, dtype=U8)
        self._view(guards.view(values.dtype)).copy_(values)
        self._buffer = guards.to(device).view(values.dtype)
        self.tensor = self._view(self._buffer)

    def _view(self, buffer: Tensor) -> Tensor:
        return buffer.as_strided(*self._layout)

    def check_guards(self) -> None:
        is_guard = torch.ones(len(self._buffer), dtype=torch.bool)
        self._view(is_guard).fill_(False)
        found = self._buffer.view(U8).cpu().view(len(is_guard), -1)
        assert (found[is_guard] == _GUARD).all(), "it wrote outside a result"
