"""From arrays to the addresses that a kernel takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._catalogue import IMAGE_KINDS, NIBBLES, Kernel, Line, Options, Place
from .._catalogue.geometry import WEIGHT, Geometry, matrix_of
from .arrays import ELEMENTS, Array, Product, is_array, wrong_type
from .shapes import VECTOR_AXES, fit, product_shape

View = tuple[int, str, tuple[int, ...], tuple[int, ...]]

#: The keywords of what accompanies A and B, by the names that Rust's errors give them.
COMPANIONS = {
    "a.block_scaled": "a_scales",
    "b.block_scaled": "b_scales",
    "a.valid_rows": "valid_rows",
    "a.row_groups": "row_groups",
    "a.depth_groups": "depth_groups",
    "a.group_shapes": "group_shapes",
    "a.gather_rows": "gather_rows",
}
#: The types of each of `Product`'s fields. Those of A and B have already chosen the line.
_PRODUCT_ELEMENTS = ((), (), ("f32",), ("f32",), *[("i32", "i64")] * 5, ("i32",))


def view(name: str, array: Array, device: Any, elements: Sequence[str]) -> View:
    """`elements` is for the message, should evt lack the array's type. The kernel checks others."""
    if array.device != device:
        raise wrong_device(name, device, array.device)
    element = ELEMENTS.get(array.dtype)
    if element is None:
        raise wrong_type(name, elements, array.dtype)
    return array.data_ptr(), element, array.shape, array.stride()


def wrong_device(name: str, expected: Any, found: Any) -> ValueError:
    return ValueError(f"`{name}`: expected an array on {expected}, found one on {found}")


class Launch(NamedTuple):
    """A kernel, and the arguments of its `run`."""

    kernel: Kernel
    place: Place
    options: Options
    a: Any
    b: Any
    values: list[Any]


#: What gets each launch of this thread, in place of its kernel.
INTERCEPTOR: ContextVar[Callable[[Launch], None] | None] = ContextVar("interceptor", default=None)


@contextmanager
def intercepted(interceptor: Callable[[Launch], None]) -> Iterator[None]:
    token = INTERCEPTOR.set(interceptor)
    try:
        yield
    finally:
        INTERCEPTOR.reset(token)


def submit(launch: Launch, allocate: Callable[[int], tuple[object, int]] | None = None) -> None:
    if (interceptor := INTERCEPTOR.get()) is not None:
        interceptor(launch)
    else:
        launch.kernel.run(*launch[1:], allocate)


def run(
    line: Line,
    device: Any,
    place: Place,
    product: Product,
    values: list[Any],
    options: Options,
    submit: Callable[[Launch], None] = submit,
) -> None:
    """Launches on arrays that are all of `device`. Values that are not arrays pass as they are."""
    if line.geometry is None and _has_extra_axes(line, product, values):
        # These names keep any copies alive until the launch is queued.
        product, values = fit(line, product, values)
    a, b, a_scales, b_scales, *of_a, b_order = [
        None if array is None else view(name, array, device, elements)
        for name, array, elements in zip(Product._fields, product, _PRODUCT_ELEMENTS, strict=True)
    ]
    if a is None:
        shapes = zip(line.inputs, product_shape(line, product, values), strict=True)
        a, b = [(0, element, shape, (0,) * len(shape)) for element, shape in shapes]
    arguments = [
        view(operand.keyword, value, device, operand.elements)
        if value is not None and is_array(value)
        else value
        for operand, value in zip(line.operands, values, strict=True)
    ]
    left, right = (a, a_scales, *of_a), (b, b_scales, *[None] * len(of_a), b_order)
    if line.geometry is not None:
        product, left, right = _convolved(line, line.geometry, product, device)
        arguments = [
            (*x, line.geometry.layouts[2]) if operand.kind in IMAGE_KINDS and x is not None else x
            for operand, x in zip(line.operands, arguments, strict=True)
        ]
    try:
        submit(Launch(line.kernel, place, options, left, right, arguments))
    except ValueError as error:
        keywords = {operand.name: operand.keyword for operand in line.operands}
        raise renamed(error, COMPANIONS | keywords) from None


def _convolved(
    line: Line, geometry: Geometry, product: Product, device: Any
) -> tuple[Product, tuple[Any, ...], tuple[Any, ...]]:
    """A and B for a kernel, and the tensors that those are of, which may be copies."""
    tensors, inputs = [], list[tuple[Any, ...]]()
    for side, (name, tensor) in enumerate(zip("ab", product, strict=False)):
        is_filter, layout = side == 1 and geometry.kind != WEIGHT, geometry.layouts[side]
        shape, strides = matrix_of(tensor.shape, tensor.stride(), is_filter)
        if layout:
            tensor, strides = tensor.contiguous(), None
        elif strides is None and tensor.is_contiguous() and line.inputs[side] not in NIBBLES:
            layout = "nchw"
        elif strides is None:
            tensor = tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        matrix = shape, strides or (shape[1], 1)
        if side == 0 and geometry.kind == WEIGHT:
            matrix = matrix[0][::-1], matrix[1][::-1]
        own = (*view(name, tensor, device, ())[:2], *matrix, layout or "nhwc")
        patches = [*[None] * 7, geometry.for_kernel(tensor.shape)] if side == geometry.side else []
        tensors.append(tensor)
        inputs.append((own, *patches))
    return Product(*tensors), inputs[0], inputs[1]


def _has_extra_axes(line: Line, product: Product, values: list[Any]) -> bool:
    for operand, value in zip(line.operands, values, strict=True):
        if value is not None and is_array(value):
            axes = value.ndim
            if axes > 3 or (axes > 1 and operand.kind in VECTOR_AXES):
                return True
    return product.a is not None and product.a.ndim > 3


def renamed(error: ValueError, keywords: dict[str, str]) -> ValueError:
    """The same error, with the arguments that it quotes called as the caller knows them."""
    pieces = str(error).split("`")
    pieces[1::2] = [keywords.get(name, name) for name in pieces[1::2]]
    return ValueError("`".join(pieces))
