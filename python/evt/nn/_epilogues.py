"""The epilogues of a layer's products. Most are traced when a model that needs them is patched.

Each takes a bias, and the scales of an input and a weight of 8 bits. `squares` says that A was
multiplied by a norm's weight, and is yet to be divided by its RMS.
"""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

import torch

from .._trace.decorator import Epilogue, epilogue
from .._trace.elementwise import activate, rsqrt, where
from .._trace.operands import Acc, In, PerCol, PerRow, Scalar, Table
from .._trace.structured import (
    block_quantize,
    block_sum,
    col_index,
    rope,
    row_index,
    split_pairs,
    sum_of_squares,
)
from .._trace.values import Value

#: An RMSNorm's width and epsilon.
Rms = tuple[int, float]
#: How a product wants its input: unquantised, or with a scale for each row, each block or for all.
Scaling = Literal["none", "rows", "blocks", "static"]
NO_NORM = (1, 0.0)


def affine(
    acc: Value, bias: Value | None, *scales: Value | None, squares: Value | None = None, rms: Rms
) -> Value:
    inverse_rms = None if squares is None else rsqrt(squares / rms[0] + rms[1])
    for factor in (inverse_rms, *scales):
        acc = acc if factor is None else acc * factor
    return acc if bias is None else acc + bias


@cache
def activated(
    rms: Rms, activation: str, is_gated: bool, scaling: Scaling, narrow: torch.dtype | None = None
) -> Epilogue:
    """It quantises to `narrow` for the next product, by blocks or with a static scale."""

    @epilogue
    def project(
        acc: Acc,
        bias: PerCol | None,
        scale_a: PerRow | None,
        scale_b: PerCol | None,
        squares: PerRow | None,
        static: Scalar | None,
    ) -> Any:
        z = affine(acc, bias, scale_a, scale_b, squares=squares, rms=rms)
        if is_gated:
            gates, ups = split_pairs(z)
            y = activate(gates, activation) * ups
        else:
            y = activate(z, activation)
        y = y if static is None else y / static
        if scaling == "static":
            return y.to(narrow)
        return block_quantize(y, narrow) if scaling == "blocks" else y

    return project


@cache
def rotated(rms: Rms, columns: int, head: Rms = NO_NORM) -> Epilogue:
    """RoPE on the first `columns`. The table has a row for each token of a sequence, or of all.

    With `gamma`, each of their heads first has an RMSNorm of its own.
    """

    @epilogue
    def rotate(
        acc: Acc,
        bias: PerCol | None,
        scale_a: PerRow | None,
        scale_b: PerCol | None,
        squares: PerRow | None,
        table: Table,
        period: Scalar[int],
        gamma: PerCol | None,
    ) -> Any:
        z = affine(acc, bias, scale_a, scale_b, squares=squares, rms=rms)
        if gamma is not None:
            inverse_rms = rsqrt(block_sum(z * z, max(head[0], 8)) / head[0] + head[1])
            z = where(col_index() < columns, z * inverse_rms * gamma, z)
        return rope(z, row_index() % period, table, end=columns)

    return rotate


@epilogue
def linear(acc: Acc, bias: PerCol | None, scale_a: PerRow | None, scale_b: PerCol | None) -> Any:
    return affine(acc, bias, scale_a, scale_b, rms=NO_NORM)


@epilogue
def add(
    acc: Acc, bias: PerCol | None, scale_a: PerRow | None, scale_b: PerCol | None, residual: In
) -> Any:
    return affine(acc, bias, scale_a, scale_b, rms=NO_NORM) + residual


@cache
def added_for_norm(offset: float, narrow: torch.dtype | None) -> Epilogue:
    """The sum, and the half of the next RMSNorm that needs no whole row: in blocks, if `narrow`."""

    @epilogue
    def add_for_norm(
        acc: Acc,
        bias: PerCol | None,
        scale_a: PerRow | None,
        scale_b: PerCol | None,
        residual: In,
        gamma: PerCol,
    ) -> Any:
        y = affine(acc, bias, scale_a, scale_b, rms=NO_NORM) + residual
        weighted = y * (gamma + offset if offset else gamma)
        handed = (weighted,) if narrow is None else block_quantize(weighted, narrow)
        return y, sum_of_squares(y, axis=-1), *handed

    return add_for_norm
