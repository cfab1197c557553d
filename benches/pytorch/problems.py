"""Shapes, random inputs, and the check of a contender's result."""

from __future__ import annotations

import random
import re
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

BF16 = torch.bfloat16
BLOCK = 128
E4M3 = torch.float8_e4m3fn
Scales = Literal["tensor", "row", "block"] | None
"""How e4m3 inputs are scaled, or None for bf16."""

DENSE = """4096x4096x4096 8192x8192x8192 8192x14336x4096 8192x8192x1024 2048x6144x4096
    4096x4096x14336 4097x2112x7168 1024x4096x4096"""
DECODE = " ".join(
    f"{m}x{weight}"
    for weight in ("6144x4096", "4096x14336", "28672x4096")
    for m in (1, 16, 64, 128, 256)
)
GATED = "8192x28672x4096 4096x4096x7168 4096x7168x2048 16384x1536x2048"
GROUPED = "8x2048x4096x7168 8x2048x4096x7168-uneven 128x256x1536x2048 128x256x1536x2048-uneven"

_CHECKED_ROWS = 16


class Shape(NamedTuple):
    """With groups, `m` is their mean count of rows."""

    m: int
    n: int
    k: int
    groups: int | None = None
    uneven: bool = False

    @classmethod
    def parse(cls, text: str) -> Shape:
        size = r"([1-9]\d*)"
        match = re.fullmatch(rf"(?:{size}x)?{size}x{size}x{size}(?(1)(-uneven)?)", text)
        if not match:
            raise ValueError(f"expected MxNxK, GxMxNxK or GxMxNxK-uneven, found {text!r}")
        groups, m, n, k, uneven = match.groups()
        return cls(int(m), int(n), int(k), int(groups) if groups else None, bool(uneven))

    def __str__(self) -> str:
        sizes = "x".join(str(size) for size in (self.groups, self.m, self.n, self.k) if size)
        return sizes + (" uneven" if self.uneven else "")

    def record(self) -> str | dict[str, int]:
        return str(self) if self.groups else {"m": self.m, "n": self.n, "k": self.k}

    def ends(self) -> list[int]:
        """Uneven groups have random multiples of 16 rows, and every fourth has none."""
        groups, draw = self.groups or 1, random.Random(0)
        if not self.uneven:
            return [self.m * (group + 1) for group in range(groups)]
        weights = [draw.expovariate(1) * (group % 4 != 1) for group in range(groups)]
        shares = (sum(weights[: group + 1]) / sum(weights) for group in range(groups - 1))
        return [int(share * groups * self.m) // 16 * 16 for share in shares] + [groups * self.m]


class Inputs(NamedTuple):
    """B is N x K, and each input's scales are laid out like it. The product is near N(0, 1)."""

    a: Tensor
    b: Tensor
    scale_a: Tensor
    scale_b: Tensor
    bias: Tensor
    scale_d: Tensor
    offs: Tensor | None
    #: Whatever else a case or a layout needs.
    operands: dict[str, Tensor]

    @classmethod
    def random(cls, shape: Shape, scales: Scales, device: str) -> Inputs:
        m, n, k = shape.m * (shape.groups or 1), shape.n, shape.k
        batch, deep = [shape.groups] if shape.groups else [], -(-k // BLOCK)
        a = torch.randn(m, k, dtype=BF16, device=device)
        b = torch.randn(*batch, n, k, dtype=BF16, device=device)
        a, b = (a.to(E4M3), b.to(E4M3)) if scales else (a / k**0.5, b)
        sizes: dict[Scales, Any] = {
            "row": ([m, 1], [*batch, n, 1]),
            "block": ([deep, m], [*batch, -(-n // BLOCK), deep]),
        }
        scale_a, scale_b = (
            torch.rand(size, device=device) + 0.5 for size in sizes.get(scales, ([], []))
        )
        # PyTorch takes A's block scales only column-major.
        scale_a = scale_a.T if scales == "block" else scale_a
        offs = torch.tensor(shape.ends(), dtype=torch.int32, device=device) if batch else None
        bias, scale_d = torch.randn(n, device=device).bfloat16(), torch.full((), 8.0, device=device)
        return cls(a, b, scale_a, scale_b / k**0.5, bias, scale_d, offs, {})

    def copy(self) -> Inputs:
        """The same values, with all that may be large at other addresses."""
        operands = {name: operand.clone() for name, operand in self.operands.items()}
        return self._replace(a=self.a.clone(), b=self.b.clone(), operands=operands)

    def sample(self, scales: Scales) -> tuple[list[int], Tensor]:
        """Some rows, the first and last among them, and those of the product in f32."""
        rows = sorted({at * (len(self.a) - 1) // _CHECKED_ROWS for at in range(_CHECKED_ROWS + 1)})
        a = _widened(self.a, self.scale_a, scales)[rows]
        if self.offs is None:
            return rows, a @ _widened(self.b, self.scale_b, scales).T
        ends, products = self.offs.tolist(), []
        for row, values in zip(rows, a, strict=True):
            group = sum(end <= row for end in ends)
            scale = self.scale_b[group] if scales else self.scale_b
            products.append(_widened(self.b[group], scale, scales) @ values)
        return rows, torch.stack(products)


def _widened(matrix: Tensor, scale: Tensor, scales: Scales) -> Tensor:
    if scales == "block":
        scale = scale if len(scale) == len(matrix) else scale.repeat_interleave(BLOCK, 0)
        scale = scale.repeat_interleave(BLOCK, 1)[: len(matrix), : matrix.shape[1]]
    return matrix.float() * scale if scales else matrix.float()


def check(outputs: Any, rows: list[int] | None, expected: Any) -> None:
    """Raises `AssertionError` unless each output, or these rows of it, is near `expected`."""
    outputs, expected = (x if isinstance(x, tuple) else (x,) for x in (outputs, expected))
    for found, wanted in zip(outputs, expected, strict=True):
        if found.ndim == 0:
            # An amax of all the rows is at least that of some, and normal values have thin tails.
            assert 0.95 * wanted <= found <= 4 * wanted, f"an amax of {found}, beside {wanted}"
            continue
        # Both sides were rounded to the output's type, and fast accumulation drops low bits.
        rtol, wanted = 2 * torch.finfo(found.dtype).eps + 0.02, wanted.float()
        picked = torch.stack([found[row].float() for row in rows]) if rows else found.float()
        # The values of a reduction lie close together, so a tenth of one would hide a lost tile.
        atol = (0.03 if found.ndim == 1 else 0.1) * float(wanted.square().mean().sqrt())
        torch.testing.assert_close(picked, wanted, rtol=rtol, atol=atol)
