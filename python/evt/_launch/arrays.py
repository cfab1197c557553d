"""What a call knows of any framework's arrays, numbers and element types."""

from __future__ import annotations

import importlib.util
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from .._catalogue import Line, Options

HAS_TORCH = importlib.util.find_spec("torch") is not None
Array = Any
"""A `torch.Tensor`, or a `_dlpack.Borrowed`, which has the same few attributes."""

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
    "bool": "bool",
}
#: The other way. PyTorch's own `dtype` objects join the names if it is installed.
ELEMENTS: dict[Any, str] = {name: element for element, name in TYPE_NAMES.items()}
#: What passes to a kernel as it is. PyTorch's symbolic numbers join these if it is installed.
NUMBER_TYPES: list[type] = [float, int, bool]
#: An int64 size is clamped to this range, so that one that makes no sense does not wrap into sense.
SIZE_RANGE = -1, 2**31 - 1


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
    gather_rows: Array = None
    #: For each column of a packed B, the column of A that it multiplies.
    b_order: Array = None


class Framework(Protocol):
    """Whose arrays a call works on."""

    def adopt(self, name: str, array: Any, writes: bool) -> Array:
        """The caller's array, as this framework's."""

    def preferred_input(self) -> str | None:
        """The type to which A and B are to be cast, if any."""

    def cast(self, name: str, array: Array, element: str) -> Array:
        """A copy of A or B in the preferred type, or of int64 sizes in int32."""

    def empty(self, name: str, shape: Sequence[int], element: str, transposed: bool) -> Array:
        """A new output, which is column-major if `transposed`."""

    def needs_resize(self, array: Array) -> bool:
        """Whether this output has no elements, and can be given some."""

    def launch(self, line: Line, product: Product, values: list[Any], options: Options) -> None:
        """Runs the line, or records that it is to run."""

    def give_back(self, array: Array) -> Any:
        """An output, as the caller gets it."""


def is_array(value: object) -> bool:
    # `torch.compile` cannot look up an attribute of a symbolic number.
    return not isinstance(value, (float, int)) and hasattr(value, "__dlpack__")


def as_number(value: Any) -> Any:
    """`value` as one of `NUMBER_TYPES`, or None if it is not a real number."""
    if type(value) in NUMBER_TYPES:
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    # NumPy's bool is no `Real`, and `torch.compile` shows any NumPy number as an array.
    is_numpys = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    return as_number(value.item()) if is_numpys and type(value.item()) in NUMBER_TYPES else None


def element_of(dtype: Any) -> str:
    """evt's name for any framework's type, or the framework's own if evt lacks the type."""
    if dtype in ELEMENTS:
        return ELEMENTS[dtype]
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    return ELEMENTS.get(name, name)


def wrong_type(name: str, elements: Iterable[str], dtype: Any) -> TypeError:
    *others, last = (TYPE_NAMES[element] for element in elements)
    expected = f"{', '.join(others)} or {last}" if others else last
    return TypeError(f"`{name}`: expected {expected}, found {dtype}")
