"""The loss's epilogues. A row is a class, and a column is a token."""

from __future__ import annotations

from functools import cache
from typing import Any

from .._trace.decorator import Epilogue, epilogue
from .._trace.elementwise import exp, sigmoid, where
from .._trace.operands import Acc, In, PerCol, PerRow, Scalar
from .._trace.structured import logsumexp, row_index, sum
from .._trace.values import Value


def _logit(acc: Value, bias: Value | None, cap: Value | None) -> Value:
    z = acc if bias is None else acc + bias
    # The GPU's own tanh has too few bits for a value that `cap` multiplies.
    return z if cap is None else sigmoid(z * (2 / cap)) * (2 * cap) - cap


@cache
def scores(stores: bool, sums: bool) -> Epilogue:
    @epilogue
    def score(acc: Acc, target: PerCol[int], bias: PerRow | None, cap: Scalar | None) -> Any:
        z = _logit(acc, bias, cap)
        of_target = sum(where(row_index() == target, z, 0.0), -2)
        return *[z] * stores, logsumexp(z, -2), of_target, *[sum(z, -2)] * sums

    return score


def _slope(
    z: Value,
    target: Value,
    lse: Value,
    factor: Value,
    hit: Value,
    even: Value | None,
    cap: Value | None,
) -> Value:
    """The target's is given, since 1 less its probability would not survive a rounding of `z`."""
    g = exp(z - lse) * factor
    g = g if even is None else g - even
    g = g if cap is None else g * (1 - (z * (1 / cap)) ** 2)
    return where(row_index() == target, hit, g)


@epilogue
def slopes(
    z: In,
    target: PerCol[int],
    lse: PerCol,
    factor: PerCol,
    hit: PerCol,
    even: PerCol | None,
    cap: Scalar | None,
) -> Any:
    return _slope(z, target, lse, factor, hit, even, cap)


@epilogue
def slopes_again(
    acc: Acc,
    target: PerCol[int],
    lse: PerCol,
    factor: PerCol,
    hit: PerCol,
    even: PerCol | None,
    bias: PerRow | None,
    cap: Scalar | None,
) -> Any:
    return _slope(_logit(acc, bias, cap), target, lse, factor, hit, even, cap)


@epilogue
def plus(acc: Acc, earlier: In, alpha: Scalar) -> Any:
    return acc * alpha + earlier


@epilogue
def weighted(g: In, weights: PerCol) -> Any:
    return g * weights


@epilogue
def weighted_rows(g: In, weights: PerRow) -> Any:
    return g * weights
