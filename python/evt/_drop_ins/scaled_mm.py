"""`torch._scaled_mm`'s call."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from .._catalogue import FLOATS, Kernel
from .._launch import Launch, View, renamed, view
from .._torch import operators
from .._torch.tensors import holds, needs_operator, place_of
from .._torch.workspace import submit
from . import FUSIONS, check_tensors, with_pytorchs_keywords

_BLOCK = 128
_TENSORS = ("a", "b", "scale_a", "scale_b", "bias", "scale_result", "out")
#: The types that each of those may have.
_BYTES, _SCALE = ("e4m3", "e5m2", "i8"), ("f32",)
_KEYWORDS = {
    "d": "out",
    "scale_d": "scale_result",
    "a.block_scaled": "scale_a",
    "b.block_scaled": "scale_b",
    "fast_accumulation": "use_fast_accum",
}


@with_pytorchs_keywords
def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`scale_result * ((scale_a * a) @ (scale_b * b) + bias)`, called as `torch._scaled_mm` is.

    Args:
        a: M x K, of an 8-bit type, with any sizes and strides.
        b: K x N. It is fastest as the transpose of a row-major N x K.
        scale_a: One value, M x 1, or block scales: M or ceil(M/128) rows of ceil(K/128).
        scale_b: One value, 1 x N, or block scales: ceil(K/128) rows of N or ceil(N/128).
        bias: N values.
        scale_result: Multiplies an fp8 result before it is rounded.
        out_dtype: The result's type; that of `out`, or else of `a`, unless given.
        use_fast_accum: Sum in the tensor cores alone. Block scales rule it out.
        out: Where to put the result. It is resized if it has no elements.
    """
    tensors = a, b, scale_a, scale_b, bias, scale_result, out
    is_direct = not (a is None or b is None or scale_a is None or scale_b is None)
    is_direct = is_direct and not needs_operator(tensors)
    if not is_direct:
        if operators.has_proxy(tensors):
            arguments = (*tensors[:6], out_dtype, use_fast_accum)
            return operators.record(scaled_mm, arguments, {"out": out})  # type: ignore[no-any-return]
        check_tensors(_TENSORS, tensors, 4)
    if out is not None:
        if out_dtype not in (None, out.dtype):
            raise ValueError(f"`out`: expected {out_dtype}, as `out_dtype` says, found {out.dtype}")
        out_dtype = out.dtype
        _fit(out, *_sizes(a.shape, b.shape)[:2])
    if is_direct:
        return _run(a, b, scale_a, scale_b, bias, scale_result, out_dtype, use_fast_accum, out)
    result: Tensor = _operator(*tensors[:6], out_dtype, bool(use_fast_accum))
    return result if out is None else out.copy_(result)


def _fit(out: Tensor, m: int, n: int) -> None:
    if out.shape != (m, n):
        if not holds(out.numel() == 0):
            raise ValueError(f"`out`: expected {m} x {n}, found the shape {list(out.shape)}")
        out.resize_(m, n)


def _run(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    device, place = a.device, place_of("a", a)
    left, right = view("a", a, device, _BYTES), view("b", b, device, _BYTES)
    m, n, k = _sizes(left[2], right[2])
    if k == 0:
        # The product is 0 whatever the scales are, and those of no elements are often NaN.
        scale_a, scale_b = torch.ones_like(scale_a), torch.ones_like(scale_b)
        if bias is None and scale_result is not None:
            scale_result = torch.ones_like(scale_result)
    rows, cols = view("scale_a", scale_a, device, _SCALE), view("scale_b", scale_b, device, _SCALE)
    row_scales, col_scales = _vector(rows, (m, 1)), _vector(cols, (1, n))
    a_blocks = b_blocks = None
    if row_scales is None or col_scales is None:
        row_scales = col_scales = None
        by_rows = _one_row_each(scale_a, scale_b, m, n, k)
        a_blocks = rows if by_rows is scale_a else view("scale_a", by_rows, device, _SCALE)
        b_blocks = _transposed(cols)
    if out is None:
        out = a.new_empty(m, n, dtype=out_dtype)
    else:
        torch.autograd.graph.increment_version(out)
    result = view("out", out, device, FLOATS)
    is_bare = a_blocks is not None and bias is None and scale_result is None and result[1] == "bf16"
    arguments: list[View | None] = [result, None]
    if not is_bare:
        added = None if bias is None else view("bias", bias, device, FLOATS)
        arguments = [
            result,
            row_scales,
            col_scales,
            None if added is None else _vector(added, (n, 1)) or added,
            None if scale_result is None else view("scale_result", scale_result, device, _SCALE),
        ]
    try:
        launch = Launch(
            _kernel(is_bare, left[1], right[1], result[1], a_blocks is not None),
            place,
            (bool(use_fast_accum), False, None),
            (left, a_blocks),
            (_transposed(right), b_blocks),
            arguments,
        )
        submit(launch)
    except ValueError as error:
        raise renamed(error, _KEYWORDS) from None
    return out


@functools.cache
def _kernel(is_bare: bool, a: str, b: str, out: str, block_scaled: bool) -> Kernel:
    fusion = FUSIONS["scaled_acc" if is_bare else "rowwise_scaled"]
    return fusion.choose((a, b), block_scaled, {0: out}).kernel


def _sizes(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, int, int]:
    if len(a) != 2:
        raise ValueError(f"`a`: expected M x K, found the shape {list(a)}")
    if len(b) != 2 or b[0] != a[1]:
        raise ValueError(f"`b`: expected {a[1]} x N, found the shape {list(b)}")
    return a[0], b[1], a[1]


def _transposed(matrix: View) -> View:
    address, element, shape, strides = matrix
    return address, element, (shape[1], shape[0]), (strides[1], strides[0])


def _vector(scales: View, full: tuple[int, int]) -> View | None:
    """Scales that are one value or of the shape `full`, as a vector."""
    address, element, shape, strides = scales
    if shape == full:
        axis = 0 if full[1] == 1 else 1
        return address, element, (shape[axis],), (strides[axis],)
    return (address, element, (), ()) if shape in ((), (1,), (1, 1)) else None


def _one_row_each(scale_a: Tensor, scale_b: Tensor, m: int, n: int, k: int) -> Tensor:
    """Checks both inputs' block scales, and gives A's with a row for each of its rows."""
    down, across, deep = (-(-size // _BLOCK) for size in (m, n, k))
    for name, scales, vector, blocks in (
        ("scale_a", scale_a, (m, 1), ((m, deep), (down, deep))),
        ("scale_b", scale_b, (1, n), ((deep, n), (deep, across))),
    ):
        if scales.shape not in blocks and scales.shape != vector and scales.numel() != 1:
            expected = f"one value, {vector}, or block scales of {blocks[0]} or {blocks[1]}"
            raise ValueError(f"`{name}`: expected {expected}, found {tuple(scales.shape)}")
    if scale_a.shape[1:] != (deep,) or scale_b.shape[:-1] != (deep,):
        raise ValueError("`scale_a` and `scale_b`: expected block scales for both, found one")
    return scale_a if scale_a.shape[0] == m else scale_a.repeat_interleave(_BLOCK, 0)[:m]


def _fake(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    return a.new_empty(_sizes(a.shape, b.shape)[:2], dtype=out_dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        ctx.save_for_backward(*(*arguments, None, None)[:6])
        return _operator(*arguments)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from .._autograd.product import of_scaled_mm

        found = of_scaled_mm(gradient, *ctx.saved_tensors)
        return tuple(found[at] if needs else None for at, needs in enumerate(ctx.needs_input_grad))


_operator = operators.define(
    "evt",
    "scaled_mm",
    "(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
    "Tensor? scale_result=None, ScalarType? out_dtype=None, bool use_fast_accum=False) -> Tensor",
    _run,
    _fake,
    _Differentiable.apply,
)
