"""A weight's scales: the forms that checkpoints give them, and the two that kernels read.

`weight_scale` is one factor, or one for each row. `weight_scale_inv` has one for each 128 columns
of each row or of each 128 rows.
"""

from __future__ import annotations

import torch
from torch import Tensor

BY_ROW, BY_BLOCK = "weight_scale", "weight_scale_inv"
BLOCK = 128


def _blocks(size: int) -> int:
    return -(-size // BLOCK)


def factors(key: str, scale: Tensor) -> Tensor:
    """The float32 numbers that `scale` stands for."""
    # Formats and libraries that lack e8m0 store its bytes, which mean 2^(byte - 127).
    if scale.dtype == torch.uint8:
        scale = scale.view(torch.float8_e8m0fnu)
    # int64 is the type of `torch.tensor(1)`. Narrower integers hold packed or biased exponents.
    if not scale.is_floating_point() and scale.dtype != torch.int64:
        raise ValueError(f"`{key}`: expected floats, or exponents in uint8, found {scale.dtype}")
    return scale.detach().float()


def read(key: str, name: str, scale: Tensor, n: int, k: int, merged: bool) -> tuple[str, Tensor]:
    """The name and the factors under which a layer keeps a scale of an N x K weight.

    Writers use either name for either kind, so `name` decides only where the shape fits both.
    `merged` says that the weight is a gate's rows and then as many of an up projection's.
    """
    scale, down, deep = factors(key, scale), _blocks(n), _blocks(k)
    by_row, by_block = [(), (1,), (1, 1), (n,), (n, 1)], [(down, deep), (n, deep)]
    # ModelOpt keeps the two axes that it reduced.
    if scale.shape == (down, 1, deep, 1):
        return BY_BLOCK, scale.reshape(down, deep)
    if scale.shape in by_block and (name == BY_BLOCK or scale.shape not in by_row):
        return BY_BLOCK, scale
    if scale.shape in by_row:
        return BY_ROW, scale
    if merged and scale.shape in [(2,), (2, 1)]:
        return BY_ROW, scale.reshape(2, 1).repeat_interleave(n // 2, 0)
    if merged and scale.shape == (2 * _blocks(n // 2), deep):
        return BY_BLOCK, torch.cat([each_row(half, n // 2) for half in scale.chunk(2)])
    raise ValueError(
        f"`{key}`: expected a shape in {by_row}, or in {by_block} for blocks of 128x128 or 1x128, "
        f"found {tuple(scale.shape)}"
    )


def _as_matrix(scale: Tensor) -> Tensor:
    return scale if scale.ndim == 2 else scale.reshape(-1, 1)


def each_row(scale: Tensor, n: int) -> Tensor:
    scale = _as_matrix(scale)
    if len(scale) in (1, n):
        return scale.expand(n, -1).contiguous()
    return scale.repeat_interleave(BLOCK, 0)[:n]


def cut_at(name: str, scale: Tensor, n: int, row: int) -> Tensor:
    """The same scales of N rows, in a shape that shares none between the two sides of `row`."""
    return scale if name == BY_BLOCK and row % BLOCK == 0 else each_row(scale, n)


def shaped_like(key: str, scale: Tensor, own: Tensor, n: int) -> Tensor:
    """The same scales of N rows in the shape of `own`, which must be as fine or finer."""
    rows, columns = _as_matrix(own).shape
    matrix = each_row(scale, n) if rows == n else _as_matrix(scale)
    if len(matrix) not in (1, rows) or matrix.shape[1] not in (1, columns):
        raise ValueError(
            f"`{key}`: expected scales that fit the layer's {list(own.shape)}, found "
            f"{list(scale.shape)}: make the layer with from_state_dict"
        )
    return matrix.expand(rows, columns).reshape(own.shape).contiguous()
