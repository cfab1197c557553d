"""The epilogues of a layer's products. Most are traced when a model that needs them is patched.

Each takes a bias, and the scales of an input and a weight of 8 bits. `squares` says that A was
multiplied by a norm's weight, and is yet to be divided by its RMS.
"""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

import torch

from .._trace.decorator import Epilogue, epilogue
from .._trace.elementwise import activate, rsqrt
from .._trace.operands import Acc, In, PerCol, PerRow, Scalar, Table
from .._trace.structured import (
    amax,
    block_quantize,
    rope,
    row_index,
    split_pairs,
    sum_of_squares,
    top_k_softmax,
)
from .._trace.values import Value

#: An RMSNorm's width and epsilon.
Rms = tuple[int, float]
#: How a product wants its input: unquantised, or with a scale for each row, each block or for all.
Scaling = Literal["none", "rows", "blocks", "static"]
NO_NORM = (1, 0.0)


def _linear(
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
    """It does as much of the next product's quantisation, to `narrow`, as needs no whole row."""

    @epilogue
    def project(
        acc: Acc,
        bias: PerCol | None,
        scale_a: PerRow | None,
        scale_b: PerCol | None,
        squares: PerRow | None,
        static: Scalar | None,
    ) -> Any:
        z = _linear(acc, bias, scale_a, scale_b, squares=squares, rms=rms)
        if is_gated:
            gates, ups = split_pairs(z)
            y = activate(gates, activation) * ups
        else:
            y = activate(z, activation)
        y = y if static is None else y / static
        if scaling == "static":
            return y.to(narrow)
        if scaling == "blocks":
            return block_quantize(y, narrow)
        return (y, amax(y, axis=-1)) if scaling == "rows" else y

    return project


@cache
def rotated(rms: Rms, columns: int) -> Epilogue:
    """RoPE on the first `columns`. The table has a row for each token of a sequence, or of all."""

    @epilogue
    def rotate(
        acc: Acc,
        bias: PerCol | None,
        scale_a: PerRow | None,
        scale_b: PerCol | None,
        squares: PerRow | None,
        table: Table,
        period: Scalar[int],
    ) -> Any:
        z = _linear(acc, bias, scale_a, scale_b, squares=squares, rms=rms)
        return rope(z, row_index() % period, table, end=columns)

    return rotate


@cache
def routed(rms: Rms, top: int) -> Epilogue:
    @epilogue
    def route(acc: Acc, squares: PerRow | None) -> Any:
        return top_k_softmax(_linear(acc, None, squares=squares, rms=rms), top)[1:]

    return route


@epilogue
def weigh(
    acc: Acc,
    bias: PerCol | None,
    scale_a: PerRow | None,
    scale_b: PerCol | None,
    weights: PerRow | None = None,
) -> Any:
    y = _linear(acc, bias, scale_a, scale_b, rms=NO_NORM)
    return y if weights is None else y * weights


@epilogue
def add(
    acc: Acc, bias: PerCol | None, scale_a: PerRow | None, scale_b: PerCol | None, residual: In
) -> Any:
    return _linear(acc, bias, scale_a, scale_b, rms=NO_NORM) + residual


@cache
def added_for_norm(offset: float) -> Epilogue:
    """The sum, and the half of the next RMSNorm that needs no whole row."""

    @epilogue
    def add_for_norm(
        acc: Acc,
        bias: PerCol | None,
        scale_a: PerRow | None,
        scale_b: PerCol | None,
        residual: In,
        gamma: PerCol,
    ) -> Any:
        y = _linear(acc, bias, scale_a, scale_b, rms=NO_NORM) + residual
        return y, y * (gamma + offset if offset else gamma), sum_of_squares(y, axis=-1)

    return add_for_norm


def _static_quantizer(dtype: torch.dtype) -> Epilogue:
    @epilogue
    def quantize(x: In, static: Scalar) -> Any:
        return (x / static).to(dtype)

    return quantize


def _static_norm(dtype: torch.dtype) -> Epilogue:
    """A measured scale is as good for values that lack their RMS, but a static one is not."""

    @epilogue
    def normalize(x: In, static: Scalar, squares: PerRow, width: Scalar, epsilon: Scalar) -> Any:
        return (x * rsqrt(squares / width + epsilon) / static).to(dtype)

    return normalize


#: For each type of 8 bits, a quantiser with a static scale, and one that first finishes a norm.
STATIC = {
    dtype: (_static_quantizer(dtype), _static_norm(dtype))
    for dtype in (torch.float8_e4m3fn, torch.int8)
}
