"""`torch.nn.functional`'s convolutions, under any epilogue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .._torch.operators import record
from .._torch.tensors import allows_tf32_convolutions
from .call import convolve

Sizes = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_DOC = """`torch.nn.functional.{name}`, and then `epilogue`, in one launch.

The epilogue is any of evt's that takes a product. A row is an output pixel and a column an output
channel. Its matrices are passed and returned as images, and `bias` is its operand of that name.
`padding` may also have a pair, before and after, for each axis.

Args:
    epilogue: A traced function or a fusion, or a `functools.partial` of one.
    input_zero_point: What stands for zero in an `input` of integers, and so in its padding.
    input_layout: 'nchw4', 'nchw32' or 'nchw64', for an `input` that has a last axis of channels.
    weight_layout: The same, or 'reordered32' or 'reordered64' for what `reorder_filter` gives.
    out_layout: Of every matrix: one of the first three, 'nchw' or 'nhwc'. By default, `input`'s.
    keywords: The epilogue's operands, and options such as `out_dtype` and `read_as`.
"""


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _call(
    function: Callable[..., Any],
    tensors: tuple[Any, ...],
    sizes: tuple[Any, ...],
    epilogue: Any,
    options: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    """`sizes` and `options` are as `arguments.Settings` has them."""
    if isinstance(epilogue, functools.partial) and not epilogue.args:
        epilogue, keywords = epilogue.func, {**epilogue.keywords, **keywords}
    fusion = None if epilogue is None else getattr(epilogue, "_fusion", False)
    if fusion is False:
        found = type(epilogue).__name__
        raise TypeError(
            f"`epilogue`: expected one of evt's, as `@evt.epilogue` makes, found {found}"
        )
    settings = (
        function.__name__,
        *map(_hashable, sizes),
        fusion,
        *options,
        allows_tf32_convolutions(),
    )
    if any(isinstance(each, torch.fx.Proxy) for each in tensors):
        return record(_replay, (tensors, settings, keywords), {})
    if torch.compiler.is_dynamo_compiling():
        from .traced import convolve_in_graph

        return convolve_in_graph(tensors, settings, tuple(keywords), tuple(keywords.values()))
    return convolve(*tensors, *settings, **keywords)


def _replay(tensors: tuple[Any, ...], settings: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """What `torch.fx` records."""
    return convolve(*tensors, *settings, **keywords)


def _named(name: str, function: _Function) -> _Function:
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "evt", _DOC.format(name=name)
    # Compilers limit how often one code object is specialised, so each function gets its own.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def _forward(name: str) -> Callable[..., Any]:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        epilogue: Callable[..., Any] | None = None,
        input_zero_point: int = 0,
        input_layout: str | None = None,
        weight_layout: str | None = None,
        out_layout: str | None = None,
        **keywords: Any,
    ) -> Any:
        sizes = stride, padding, 0, dilation, groups
        options = input_zero_point, input_layout, weight_layout, out_layout
        return _call(function, (input, weight, bias), sizes, epilogue, options, keywords)

    return _named(name, function)


def _transposed(name: str) -> Callable[..., Any]:
    def function(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
        *,
        epilogue: Callable[..., Any] | None = None,
        input_layout: str | None = None,
        weight_layout: str | None = None,
        out_layout: str | None = None,
        **keywords: Any,
    ) -> Any:
        sizes = stride, padding, output_padding, dilation, groups
        options = 0, input_layout, weight_layout, out_layout
        return _call(function, (input, weight, bias), sizes, epilogue, options, keywords)

    return _named(name, function)


conv1d, conv2d, conv3d = (_forward(f"conv{rank}d") for rank in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _transposed(f"conv_transpose{rank}d") for rank in (1, 2, 3)
)
