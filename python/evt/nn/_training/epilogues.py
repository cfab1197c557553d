"""The epilogues of training. Each takes the scales of two factors in fp8."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor

from ... import _native
from ..._trace.decorator import epilogue
from ..._trace.elementwise import activate, backward
from ..._trace.operands import Acc, In, InOut, PerCol, PerRow, Scalar, Table
from ..._trace.structured import amax, join_pairs, rope, row_index, split_pairs, sum
from ..._trace.values import Value
from .. import _epilogues
from .._activations import Activation
from .._epilogues import NO_NORM, affine

Epilogue = Callable[..., Any]


def linear(a: Tensor, b: Tensor, residual: Tensor | None = None, **operands: Any) -> Any:
    """Where it can, it uses a kernel that needs no compiler."""
    if residual is not None:
        return _epilogues.add(a, b, residual=residual, **operands)
    if a.itemsize == 1:
        return _epilogues.linear(a, b, **operands)
    if (bias := operands.pop("bias", None)) is not None:
        return _native.lin_comb_per_col_bias(a, b, bias=bias, **operands)
    return _native.scaled_acc(a, b, **operands)


@epilogue
def accumulate(acc: Acc, total: InOut, scale_a: PerRow | None, scale_b: PerCol | None) -> None:
    total.store(total + affine(acc, None, scale_a, scale_b, rms=NO_NORM))


def _amaxes(x: Value, wanted: bool) -> tuple[Any, ...]:
    return (amax(x, -1), amax(x, -2)) if wanted else ()


@cache
def activated(activation: Activation, is_gated: bool, keeps: bool, measures: bool) -> Epilogue:
    """It gives the result, the pre-activation if it `keeps` that, and the result's amaxes."""

    @epilogue
    def activate_and_keep(
        acc: Acc, bias: PerCol | None, scale_a: PerRow | None, scale_b: PerCol | None
    ) -> Any:
        z = affine(acc, bias, scale_a, scale_b, rms=NO_NORM)
        gates, ups = split_pairs(z) if is_gated else (z, None)
        h = activate(gates, activation) if ups is None else activate(gates, activation) * ups
        return h, *[z] * keeps, *_amaxes(h, measures)

    def run(a: Tensor, b: Tensor, **operands: Any) -> Any:
        if is_gated or a.itemsize == 1:
            return activate_and_keep(a, b, **operands)
        if not keeps:
            return (_native.lin_comb_per_col_bias_elt_act(a, b, activation=activation, **operands),)
        kept: Any = {"activation": activation, "aux_dtype": a.dtype}
        return _native.lin_comb_per_col_bias_elt_act_aux(a, b, **kept, **operands)

    return run


@cache
def deactivated(activation: Activation, is_gated: bool, sums: bool, measures: bool) -> Epilogue:
    """It gives the pre-activation's gradient, the bias's if it `sums`, and the first's amaxes."""

    @epilogue
    def deactivate(acc: Acc, z: In, scale_a: PerRow | None, scale_b: PerCol | None) -> Any:
        g = affine(acc, None, scale_a, scale_b, rms=NO_NORM)
        if is_gated:
            gates, ups = split_pairs(z)
            dz = join_pairs(backward(g * ups, gates, activation), g * activate(gates, activation))
        else:
            dz = backward(g, z, activation)
        return dz, *[sum(dz, -2)] * sums, *_amaxes(dz, measures)

    def run(a: Tensor, b: Tensor, z: Tensor, **operands: Any) -> Any:
        if is_gated or a.itemsize == 1:
            return deactivate(a, b, z=z, **operands)
        kept: Any = {"activation": activation, "aux": z}
        return _native.lin_comb_de_elt_act_de_per_col_bias(a, b, **kept, **operands)[: 1 + sums]

    return run


@cache
def rotation(columns: int) -> Epilogue:
    """RoPE alone, as `_epilogues.rotated` applies it."""

    @epilogue
    def rotate_alone(x: In, table: Table, period: Scalar[int]) -> Any:
        return rope(x, row_index() % period, table, end=columns)

    return rotate_alone
