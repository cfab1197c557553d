"""The annotations of an epilogue's parameters, whose instances the function gets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic

from .graph import Kind, Node, Output, Width, current
from .values import Traced, Value, compute, joined, node_of

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _Kind = TypeVar("_Kind", default=float)
else:
    from typing import TypeVar

    _Kind = TypeVar("_Kind")


class _Leaf(Value, Generic[_Kind]):
    """`name` is the operand's in Rust."""

    def __init__(self, name: str, kind: Kind, is_bits: bool = False) -> None:
        graph = current()
        is_matrix = isinstance(self, (In, InOut))
        width = graph.full if isinstance(self, Acc) else None
        self._width = Width() if is_matrix or isinstance(self, PerCol) else width
        self._name, self._kind = name, kind
        held: Kind = "float" if is_bits else "int" if kind == "bool" else kind
        form = f"old_{name}" if isinstance(self, InOut) else name
        node = graph.add(Node(form, (), held, self._width, is_free=not is_matrix, reads=(name,)))
        if kind == "bool":
            node = compute("NotEqual", (node, node_of(0, held)), "bool")
        super().__init__(node)


class Acc(_Leaf[_Kind]):
    """The product, `a @ b.mT`. `Acc[int]` is the exact one of integer inputs."""


class Scalar(_Leaf[_Kind]):
    """One value, or one for each group: a number or an array. `Scalar[int]` takes integers."""


class PerRow(_Leaf[_Kind]):
    """A value for each row, or one for all. `PerRow[int]` takes integers."""


class PerCol(_Leaf[_Kind]):
    """A value for each column, or one for all. `PerCol[int]` takes integers."""


class In(_Leaf[_Kind]):
    """A matrix that is read: of floats, or `In[int]`, `In[bool]` or `In[evt.Bits]`."""


class InOut(_Leaf[_Kind]):
    """A matrix that is updated in place. As a value it is what the matrix held before the call."""

    def store(self, value: Value | float) -> None:
        """Writes `value` to the matrix, rounded to its type."""
        graph = current()
        self._check(graph)
        if any(update.target == self._name for update in graph.updates):
            raise ValueError("this matrix has been stored to already")
        node = node_of(value)
        node = node_of(value, "int") if node.kind == "bool" else node
        joined((self._node, node))
        graph.updates.append(Output("InOut", node, None, target=self._name))


class _Handle(Traced):
    def __init__(self, name: str, kind: Kind, is_bits: bool = False) -> None:
        super().__init__()
        self._name, self._kind, self._width = name, kind, None


class Table(_Handle, Generic[_Kind]):
    """A matrix of any size, with adjacent columns. `table[row, col]` reads it, or 0 outside it."""

    def __getitem__(self, place: tuple[Value | int, Value | int]) -> Value:
        if not isinstance(place, tuple) or len(place) != 2:
            raise TypeError("a table takes a row and a column, as in table[token, evt.col_index()]")
        name, inputs = handle("table", self, Table), tuple(node_of(x, "int") for x in place)
        form = f"Lookup::new({name}, {{0}}, {{1}})"
        return Value(current().add(Node(form, inputs, self._kind, joined(inputs), reads=(name,))))


class Seed(_Handle):
    """A 64-bit seed: an integer, or an array of one that a CUDA graph reads anew each time."""


class DiagonalBlocks(_Handle):
    """A count G, which limits the product to its G diagonal blocks. Matrices are then M x N/G."""


def handle(name: str, value: Any, expected: type[_Handle]) -> str:
    """The Rust name of an operand that is no value."""
    if not isinstance(value, expected):
        found = type(value).__name__
        raise TypeError(f"`{name}`: expected an evt.{expected.__name__} parameter, found {found}")
    value._check(current())
    return value._name
