"""A plain convolution and its two gradients.

Each is bilinear, and its own gradients are the other two.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from .._catalogue.geometry import FORWARD, KEYWORD, TRANSPOSED, WEIGHT, Geometry, Shape, parse
from .._functions import with_shortcut
from .._torch.passes import without_autocast
from .._torch.tensors import wants_gradient
from .._trace.decorator import Epilogue, epilogue
from .._trace.operands import Acc, PerCol
from . import layouts


@functools.cache
def plain_epilogue(is_integer: bool) -> Epilogue:
    """What a convolution has if it is given none."""

    def convolution(acc: Acc, bias: PerCol | None = None) -> Any:
        return acc if bias is None else acc + bias

    def integer_convolution(acc: Acc[int], bias: PerCol[int] | None = None) -> Any:
        return acc if bias is None else acc + bias

    return epilogue(integer_convolution if is_integer else convolution)


def _launch(arrays: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    text, a, b, bias = arrays
    geometry = parse(text)
    matrix: Tensor = plain_epilogue(False)(a, b, bias=bias, **{KEYWORD: text}, **options)
    if geometry.kind == WEIGHT:
        return matrix.view(a.shape[1], *geometry.taps, b.shape[1] // geometry.groups).movedim(-1, 1)
    sizes = geometry.outputs(a.shape[2:])
    if geometry.layouts[2] == "nhwc":
        return layouts.image_of_matrix(matrix, a.shape[0], sizes)
    return matrix.view(a.shape[0], matrix.shape[1], *sizes)


_launch_quickly = with_shortcut("evt", "convolution_pass", _launch, {})


def run(
    geometry: Geometry, a: Tensor, b: Tensor, bias: Tensor | None, options: dict[str, Any]
) -> Tensor:
    """One pass on wide floats, with autograd. A weight's gradient has its channels last."""
    result: Tensor
    if wants_gradient((a, b, bias)):
        result = _Pass.apply(geometry, options, a, b, bias)  # type: ignore[no-untyped-call]
    else:
        result = _launch_quickly(geometry.text, a, b, bias, **options)
    return result


def gradients(
    geometry: Geometry,
    d: Tensor,
    factors: tuple[Any, Any],
    shapes: tuple[Shape, Shape],
    layout: str,
    options: dict[str, Any],
) -> tuple[Tensor | None, Tensor | None]:
    """Those of A and B, from the result's. Each reads the other factor, and is None if that is."""
    (a, b), forward = factors, geometry._replace(kind=FORWARD, layouts=("", "", layout))
    weight = forward._replace(kind=WEIGHT, layouts=("", "", "nhwc"))
    if geometry.kind == FORWARD:
        passes = (forward.transposed(shapes[0][2:]), d, b), (weight, d, a)
    elif geometry.kind == TRANSPOSED:
        passes = (forward, d, b), (weight, a, d)
    else:
        passes = (forward, b, d), (forward.transposed(shapes[1][2:]), a, d)
    of_a, of_b = (
        None if x is None or y is None else run(own, x, y, None, options) for own, x, y in passes
    )
    return of_a, of_b


def of_matrix(
    geometry: Geometry,
    d: Tensor,
    saved: Mapping[str, Any],
    shapes: Any,
    wanted: Collection[str],
    options: dict[str, Any],
) -> dict[str, Tensor]:
    """The same by keyword, from the gradient that a backward epilogue leaves."""
    a, b = (saved[name].to(d.dtype) if other in wanted else None for name, other in ("ab", "ba"))
    image = layouts.image_of_matrix(d, shapes[0][0], geometry.outputs(shapes[0][2:]))
    found = zip("ab", gradients(geometry, image, (a, b), shapes, "nhwc", options), strict=True)
    return {name: gradient for name, gradient in found if gradient is not None}


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        geometry: Geometry,
        options: dict[str, Any],
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
    ) -> Tensor:
        ctx.geometry, ctx.shapes, ctx.layout = geometry, (a.shape, b.shape), layouts.usual(a, b)
        ctx.options = {name: x for name, x in options.items() if name != "out_dtype"}
        ctx.dtypes = a.dtype, None if bias is None else bias.dtype
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        # As a view of the launch's matrix, it could not be changed in place.
        return run(geometry, a, b, bias, options).detach()

    @staticmethod
    def backward(ctx: Any, d: Tensor) -> tuple[Tensor | None, ...]:
        with without_autocast(d):
            own = d.to(ctx.dtypes[0])
            found = gradients(
                ctx.geometry, own, ctx.saved_tensors, ctx.shapes, ctx.layout, ctx.options
            )
            axes = [0, *range(2, d.ndim)]
            of_bias = d.sum(axes, dtype=ctx.dtypes[1]) if ctx.needs_input_grad[4] else None
        return None, None, *found, of_bias
