"""From arrays to the addresses that a kernel takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ._catalogue import Line, Options, Place

Array = Any
"""A `torch.Tensor`, or a `_dlpack.Borrowed`, which has the same few attributes."""
View = tuple[int, str, tuple[int, ...], tuple[int, ...]]

#: evt's element types, as PyTorch, NumPy and JAX all name them.
TYPE_NAMES = {
    "f32": "float32",
    "bf16": "bfloat16",
    "f16": "float16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "u64": "uint64",
}
#: The other way. PyTorch's own `dtype` objects join the names if it is installed.
ELEMENTS: dict[Any, str] = {name: element for element, name in TYPE_NAMES.items()}

#: The keywords of what accompanies A and B, by the names that Rust's errors give them.
COMPANIONS = {
    "a.block_scaled": "a_scales",
    "b.block_scaled": "b_scales",
    "a.valid_rows": "valid_rows",
    "a.row_groups": "row_groups",
    "a.depth_groups": "depth_groups",
    "a.group_shapes": "group_shapes",
}


class Product(NamedTuple):
    """A and B, with what accompanies them."""

    a: Array = None
    b: Array = None
    a_scales: Array = None
    b_scales: Array = None
    valid_rows: Array = None
    row_groups: Array = None
    depth_groups: Array = None
    group_shapes: Array = None


class Framework(Protocol):
    """Whose arrays a call works on."""

    def adopt(self, name: str, array: Any, writes: bool) -> Array:
        """The caller's array, as this framework's."""

    def empty(self, name: str, shape: Sequence[int], element: str, transposed: bool) -> Array:
        """A new output, which is column-major if `transposed`."""

    def launch(self, line: Line, product: Product, values: list[Any], options: Options) -> None:
        """Runs the line, or records that it is to run."""

    def give_back(self, array: Array) -> Any:
        """An output, as the caller gets it."""


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def element_of(name: str, dtype: Any) -> str:
    if dtype not in ELEMENTS:
        raise TypeError(f"`{name}`: expected {', '.join(TYPE_NAMES.values())}, found {dtype}")
    return ELEMENTS[dtype]


def view(name: str, array: Array, device: Any) -> View:
    if array.device != device:
        raise ValueError(f"`{name}`: expected an array on {device}, found one on {array.device}")
    element = ELEMENTS.get(array.dtype) or element_of(name, array.dtype)
    return array.data_ptr(), element, array.shape, array.stride()


def product_shape(line: Line, product: Product, values: list[Any]) -> tuple[Any, Any]:
    """The shapes of A and B. Without them K is 0, and the first matrix to read gives M and N."""
    if product.a is not None:
        return product.a.shape, product.b.shape
    for operand, value in zip(line.operands, values, strict=True):
        if operand.kind in ("In", "Src", "InOut") and is_array(value) and len(value.shape) >= 2:
            cols = value.shape[-1] * (8 if operand.is_bits else 1) // operand.parts
            return (*value.shape[:-1], 0), (cols * (2 if line.gated else 1), 0)
    return (1, 0), (1, 0)


def run(
    line: Line, device: Any, place: Place, product: Product, values: list[Any], options: Options
) -> None:
    """Launches on arrays that are all of `device`. Values that are not arrays pass as they are."""
    a, b, a_scales, b_scales, *groups = [
        None if array is None else view(name, array, device)
        for name, array in zip(Product._fields, product, strict=True)
    ]
    if a is None:
        shapes = zip(line.inputs, product_shape(line, product, values), strict=True)
        a, b = [(0, element, shape, (0,) * len(shape)) for element, shape in shapes]
    arguments = [
        view(operand.keyword, value, device) if is_array(value) else value
        for operand, value in zip(line.operands, values, strict=True)
    ]
    try:
        line.kernel.run(
            place, options, (a, a_scales, *groups), (b, b_scales, None, None, None, None), arguments
        )
    except ValueError as error:
        keywords = {operand.name: operand.keyword for operand in line.operands}
        raise renamed(error, COMPANIONS | keywords) from None


def renamed(error: ValueError, keywords: dict[str, str]) -> ValueError:
    """The same error, with the arguments that it quotes called as the caller knows them."""
    pieces = str(error).split("`")
    pieces[1::2] = [keywords.get(name, name) for name in pieces[1::2]]
    return ValueError("`".join(pieces))
