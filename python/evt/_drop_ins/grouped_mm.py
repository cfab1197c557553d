"""The calls of `torch._grouped_mm` and `torch._scaled_grouped_mm`."""

from __future__ import annotations

from typing import Any, overload

import torch
from torch import Tensor

from .. import _native
from .._launch import renamed
from .._launch.arrays import element_of
from .._torch import operators
from .._torch.tensors import autocast_dtype, needs_operator, precision_of
from . import FUSIONS, check_tensors, with_pytorchs_keywords

#: What follows `a` and `b` in each of the two calls.
_PLAIN = ("offs", "bias", "out_dtype")
_SCALED = ("scale_a", "scale_b", "offs", "bias", "scale_result", "out_dtype", "use_fast_accum")


@overload
def grouped_mm(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor: ...
@overload
def grouped_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor: ...
@with_pytorchs_keywords
def grouped_mm(a: Tensor, b: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """A product for each of G groups, in one launch.

    With 8-bit inputs it is called as `torch._scaled_grouped_mm` is: `(a, b, scale_a, scale_b,
    offs, bias, scale_result, out_dtype, use_fast_accum)`. With others it is called as
    `torch._grouped_mm` is: `(a, b, offs, bias, out_dtype)`. `offs` holds where each group ends,
    as int32 or int64; groups may have any size, or none.

        a          b          offs divides   result     scale_a   scale_b   bias
        M x K      G x K x N  M              M x N      M         G x N     N or G x N
        G x M x K  G x K x N  (is None)      G x M x N  G x M     G x N     N or G x N
        M x K      K x N      K              G x M x N  G M       G N       N or G x N
        G x M x K  K x N      N              M x N      G x M     N         None

    The result is bfloat16 for 8-bit inputs and otherwise of their type, unless `out_dtype` is
    given. What lies after the last group is not written. Without scales it has a derivative, and
    follows autocast as `torch.mm` does.
    """
    if operators.has_proxy((a, b, *arguments, *keywords.values())):
        return operators.record(grouped_mm, (a, b, *arguments), keywords)  # type: ignore[no-any-return]
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        check_tensors("ab", (a, b), 2)
    given = _bind(a.dtype.itemsize == 1, arguments, keywords)
    *rest, out_dtype, fast = [given.get(name) for name in _SCALED]
    is_direct = not needs_operator((a, b, *rest))
    if not is_direct:
        check_tensors(("a", "b", *_SCALED), (a, b, *rest), 2)
    low = autocast_dtype(a)
    if low is not None:
        fusion = FUSIONS["scaled_acc" if given.get("bias") is None else "lin_comb_per_col_bias"]
        inputs = element_of(a.dtype), element_of(b.dtype)
        traits = {} if out_dtype is None else {0: element_of(out_dtype)}
        if fusion.under_autocast(inputs, element_of(low), traits) != inputs:
            a, b = a.to(low), b.to(low)
    run: Any = _run if is_direct else _observed
    result: Tensor = run(a, b, *rest, out_dtype, bool(fast))
    return result


def _bind(is_scaled: bool, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    names = _SCALED if is_scaled else _PLAIN
    given = dict(zip(names, arguments, strict=False))
    problem = f"got {2 + len(arguments)} by position" if len(arguments) > len(names) else None
    for name, value in keywords.items():
        if name not in names or name in given:
            problem = f"got {'a second' if name in given else 'the unexpected'} argument `{name}`"
        given[name] = value
    if problem is None and is_scaled and not ("scale_a" in given and "scale_b" in given):
        problem = "needs both `scale_a` and `scale_b`"
    if problem is not None:
        raise TypeError(
            f"grouped_mm {problem}: with {'8-bit' if is_scaled else 'wider than 8-bit'} inputs "
            f"it takes (a, b, {', '.join(names)})"
        )
    return given


def _observed(*arguments: Any) -> Any:
    # `torch.func` differentiates a `Function` only if it is applied above the dispatcher.
    is_transformed = torch._C._are_functorch_transforms_active()
    if is_transformed and any(isinstance(x, Tensor) and x.requires_grad for x in arguments):
        return _Differentiable.apply(*arguments)  # type: ignore[no-untyped-call]
    return _operator(*arguments)


def _empty_result(a: Tensor, b: Tensor, offs: Tensor | None, dtype: torch.dtype | None) -> Tensor:
    for name, matrix in (("a", a), ("b", b)):
        if matrix.ndim not in (2, 3):
            raise ValueError(f"`{name}`: expected 2 or 3 axes, found {matrix.ndim}")
    if b.shape[-2] != a.shape[-1]:
        raise ValueError(f"`b`: expected the K = {a.shape[-1]} of `a`, found {b.shape[-2]}")
    if (offs is None) != (a.ndim == b.ndim == 3) or (offs is not None and offs.ndim != 1):
        raise ValueError("`offs`: expected a vector if `a` or `b` has 2 axes, and otherwise None")
    if offs is not None and a.ndim != b.ndim:
        name, count = ("a", a.shape[0]) if a.ndim == 3 else ("b", b.shape[0])
        if count not in (1, offs.shape[0]):
            raise ValueError(
                f"`offs`: expected {count} items, one for each matrix of `{name}`, "
                f"found {offs.shape[0]}"
            )
    groups = [] if a.ndim != b.ndim else [a.shape[0] if offs is None else offs.shape[0]]
    dtype = dtype or (torch.bfloat16 if a.dtype.itemsize == 1 else a.dtype)
    return a.new_empty([*groups, a.shape[-2], b.shape[-1]], dtype=dtype)


def _run(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    offs: Tensor | None,
    bias: Tensor | None,
    scale_result: Tensor | None,
    out_dtype: torch.dtype | None,
    use_fast_accum: bool,
) -> Tensor:
    result = _empty_result(a, b, offs, out_dtype)
    names = {"row_groups": "offs", "depth_groups": "offs", "scale_d": "scale_result"}
    given: dict[str, Any] = {
        "a": a,
        "b": b.mT,
        "out": result,
        "scale_a": scale_a,
        "scale_b": scale_b,
    }
    given["depth_groups" if a.ndim == b.ndim == 2 else "row_groups"] = offs
    # A product of no terms is 0 whatever its scales are, and those of no elements are often NaN.
    if a.ndim == b.ndim == 2 and offs is not None and a.dtype.itemsize == 1:
        is_empty = (offs.diff(prepend=offs.new_zeros(1)) == 0)[:, None]
        for name, scales, axis in (("scale_a", scale_a, -2), ("scale_b", scale_b, -1)):
            if scales is not None:
                by_groups = _by_groups(name, scales, len(result), result.shape[axis])
                given[name] = by_groups.masked_fill(is_empty, 1)
    elif a.shape[-1] == 0:
        for name, scales in (("scale_a", scale_a), ("scale_b", scale_b)):
            given[name] = None if scales is None else torch.ones_like(scales)
    if a.shape[-1] == 0 and bias is None and scale_result is not None:
        scale_result = torch.ones_like(scale_result)
    if a.ndim > b.ndim:
        # Groups of columns are the groups of rows of the transposed product.
        if bias is not None:
            raise ValueError("`bias`: expected None, as `offs` divides the columns")
        swap = {"a": "b", "b": "a", "scale_a": "scale_b", "scale_b": "scale_a"}
        given = {swap.get(name, name): value for name, value in given.items()} | {"out": result.mT}
        names |= swap
    try:
        if a.dtype.itemsize == 1:
            _native.rowwise_scaled(
                **given, bias=bias, scale_d=scale_result, fast_accumulation=use_fast_accum
            )
        else:
            fusion = _native.scaled_acc if bias is None else _native.lin_comb_per_col_bias
            given |= {"bias": bias, "read_as": precision_of(a) if a.dtype == b.dtype else None}
            fusion(**{name: value for name, value in given.items() if value is not None})
    except ValueError as error:
        raise renamed(error, names) from None
    return result


def _by_groups(name: str, scales: Tensor, groups: int, size: int) -> Tensor:
    """The scales of groups along K, with a row for each group."""
    if scales.shape in ((groups * size,), (groups * size, 1), (1, groups * size)):
        return scales.reshape(groups, size)
    rows = scales.flatten(1) if scales.ndim == 3 else torch.atleast_2d(scales)
    rows = rows.mT if rows.shape == (size, 1) else rows
    if rows.ndim != 2 or rows.shape[0] not in (1, groups) or rows.shape[1] not in (1, size):
        raise ValueError(
            f"`{name}`: expected {size} values for each of {groups} groups, "
            f"found the shape {list(scales.shape)}"
        )
    return rows.expand(groups, size)


def _fake(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    _, _, offs, _, _, out_dtype, _ = rest
    return _empty_result(a, b, offs, out_dtype)


class _Differentiable(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _operator(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, _, _, offs, bias, *_ = inputs
        ctx.save_for_backward(a, b, offs)
        ctx.bias_shape = None if bias is None else bias.shape

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        a, b, offs = ctx.saved_tensors
        needs_a, needs_b, _, _, _, needs_bias, *_ = ctx.needs_input_grad
        if a.dtype.itemsize == 1:
            raise NotImplementedError("grouped_mm has derivatives only for unscaled `a` and `b`")
        gradient = gradient.to(a.dtype).contiguous()
        # In every layout, each of these products is one of the other layouts.
        d_a = _product(gradient, b.mT, offs) if needs_a else None
        d_b = _product(a.mT, gradient, offs) if needs_b else None
        if offs is not None:
            d_a = _zero_after_groups(d_a, offs, -2 if b.ndim == 3 else -1)
            d_b = _zero_after_groups(d_b, offs, -1 if a.ndim == 3 else -2)
        d_bias = _bias_gradient(gradient, offs, ctx.bias_shape) if needs_bias else None
        return d_a, d_b, None, None, None, d_bias, None, None, None


def _product(a: Tensor, b: Tensor, offs: Tensor | None, dtype: torch.dtype | None = None) -> Any:
    """The unscaled call, which autocast leaves alone."""
    run = _observed if needs_operator((a, b, offs)) else _run
    return run(a, b, None, None, offs, None, None, dtype, False)


def _bias_gradient(gradient: Tensor, offs: Tensor | None, shape: torch.Size) -> Tensor:
    if gradient.ndim == 3:
        sums = gradient.sum(1, dtype=torch.float32)
    else:
        # A row of ones sums each group's rows in a fixed order, and no row after the last group.
        ones = gradient.new_ones(1, gradient.shape[0])
        sums = _product(ones, gradient, offs, torch.float32)[:, 0]
    # A bias may have been a column, or have had an axis of 1 for the rows.
    if len(shape) == 3:
        return sums.sum_to_size(shape[0], shape[1] * shape[2]).reshape(shape)
    return sums.sum(0)[:, None] if shape == (sums.shape[1], 1) else sums.sum_to_size(shape)


def _zero_after_groups(gradient: Tensor | None, offs: Tensor, axis: int) -> Tensor | None:
    """What no group covers had no effect, and nothing has written its gradient."""
    if gradient is None or gradient.ndim == 3:
        return gradient
    unused = torch.arange(gradient.shape[axis], device=offs.device) >= offs[-1:].sum()
    return gradient.masked_fill(unused if axis == -1 else unused[:, None], 0)


_operator = operators.define(
    "evt",
    "grouped_mm",
    "(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? offs, Tensor? bias, "
    "Tensor? scale_result, ScalarType? out_dtype, bool use_fast_accum) -> Tensor",
    _run,
    _fake,
    _Differentiable.apply,
)
