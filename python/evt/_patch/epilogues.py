"""The epilogues of a layer's products. Each is traced when a model that needs it is patched."""

from __future__ import annotations

from functools import cache
from typing import Any

from .._trace.decorator import Epilogue, epilogue
from .._trace.elementwise import activate, rsqrt
from .._trace.operands import Acc, In, PerCol, PerRow, Scalar, Table
from .._trace.structured import rope, row_index, split_pairs, sum_of_squares, top_k_softmax
from .._trace.values import Value

#: An RMSNorm's width and epsilon.
Rms = tuple[int, float]


def _linear(
    acc: Value, bias: Value | None, squares: Value | None = None, rms: Rms = (1, 0)
) -> Value:
    """With `squares`, A was multiplied by a norm's weight, and is yet to be divided by its RMS."""
    z = acc if squares is None else acc * rsqrt(squares / rms[0] + rms[1])
    return z if bias is None else z + bias


@cache
def projected(rms: Rms, activation: str) -> Epilogue:
    @epilogue
    def project(acc: Acc, bias: PerCol | None, squares: PerRow | None) -> Any:
        return activate(_linear(acc, bias, squares, rms), activation)

    return project


@cache
def rotated(rms: Rms, columns: int) -> Epilogue:
    """RoPE on the first `columns`. The table has a row for each token of a sequence, or of all."""

    @epilogue
    def rotate(
        acc: Acc, bias: PerCol | None, squares: PerRow | None, table: Table, period: Scalar[int]
    ) -> Any:
        return rope(_linear(acc, bias, squares, rms), row_index() % period, table, end=columns)

    return rotate


@cache
def gated(rms: Rms, activation: str) -> Epilogue:
    @epilogue
    def gate(acc: Acc, bias: PerCol | None, squares: PerRow | None) -> Any:
        gates, ups = split_pairs(_linear(acc, bias, squares, rms))
        return activate(gates, activation) * ups

    return gate


@cache
def routed(rms: Rms, top: int) -> Epilogue:
    @epilogue
    def route(acc: Acc, squares: PerRow | None) -> Any:
        return top_k_softmax(_linear(acc, None, squares, rms), top)[1:]

    return route


@epilogue
def weigh(acc: Acc, bias: PerCol | None, weights: PerRow) -> Any:
    return _linear(acc, bias) * weights


@epilogue
def add(acc: Acc, bias: PerCol | None, residual: In) -> Any:
    return _linear(acc, bias) + residual


@cache
def added_for_norm(offset: float) -> Epilogue:
    """The sum, and the half of the next RMSNorm that needs no whole row."""

    @epilogue
    def add_for_norm(acc: Acc, bias: PerCol | None, residual: In, gamma: PerCol) -> Any:
        y = _linear(acc, bias) + residual
        return y, y * (gamma + offset if offset else gamma), sum_of_squares(y, axis=-1)

    return add_for_norm
