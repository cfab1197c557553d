"""The record of what a function did with its operands."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal

#: The most operations in one epilogue. Compiling takes longer with each.
MOST_OPERATIONS = 256

Kind = Literal["bool", "int", "float"]
#: Each converts to those after it without being asked.
KINDS: tuple[Kind, ...] = ("bool", "int", "float")


class Width:
    """An unknown count of columns: `2 ** shift` times that of `parent`, if it has one."""

    def __init__(self, parent: Width | None = None, shift: int = 0) -> None:
        self.parent, self.shift = parent, shift

    def root(self) -> tuple[Width, int]:
        width, shift = self, 0
        while width.parent is not None:
            width, shift = width.parent, shift + width.shift
        return width, shift

    def match(self, other: Width) -> bool:
        """Makes the two equal, unless they are known to differ."""
        (mine, up), (theirs, down) = self.root(), other.root()
        if mine is not theirs:
            mine.parent, mine.shift = theirs, down - up
        return mine is not theirs or up == down


@dataclass(eq=False)
class Node:
    """One node of the tree."""

    #: Its Rust, with a field for each input and then each of `slots`. The spec `r` marks a place
    #: where an operator's expression needs parentheses.
    form: str
    inputs: tuple[Node, ...]
    kind: Kind
    #: None if it is the same in every column.
    width: Width | None
    #: Whether its text is an operator's.
    is_infix: bool = False
    #: Whether using it again costs nothing, so that it need not be shared.
    is_free: bool = False
    #: If it looks along a row, the function that made it. It cannot take gates and ups.
    spanner: str = ""
    #: How many columns it looks along.
    span: int = 1
    #: The outputs that it writes itself.
    slots: tuple[Output, ...] = ()
    #: The names of the operands that it reads.
    reads: tuple[str, ...] = ()
    constant: float | None = None
    #: What picks its derivative, and the constants that that needs.
    operation: str = ""
    details: tuple[Any, ...] = ()


@dataclass(eq=False)
class Output:
    """Something that a launch can write."""

    #: As `Operand.kind`.
    kind: str
    node: Node
    #: None leaves a matrix's type to the call.
    element: str | None
    fold: str = ""
    #: The columns of a block, or the length of a list.
    columns: int = 0
    is_bits: bool = False
    #: The `InOut` that it updates.
    target: str = ""


@dataclass
class Graph:
    """Its nodes are in the order of their making, so each follows its inputs."""

    #: The width of the product.
    full: Width = field(default_factory=Width)
    nodes: dict[object, Node] = field(default_factory=dict)
    updates: list[Output] = field(default_factory=list)
    #: Where gates and ups lie, once something has asked.
    order: str | None = None
    #: How many values a row's softmax keeps, likewise.
    top: int | None = None
    #: The table, first column and end of each rotation.
    rotations: list[tuple[str, int, int | None]] = field(default_factory=list)
    streams: int = 0
    operations: int = 0

    def add(self, node: Node) -> Node:
        """The node, or the same one if it has been made before."""
        is_unique = node.slots or (not node.inputs and node.width is not None)
        key = node if is_unique else (node.form, node.inputs)
        if key not in self.nodes and node.inputs:
            self.operations += 1
            if self.operations > MOST_OPERATIONS:
                raise ValueError(f"an epilogue has at most {MOST_OPERATIONS} operations")
        return self.nodes.setdefault(key, node)

    def constant(self, number: float, kind: Kind) -> Node:
        if kind == "int" and not -(2**31) <= number < 2**31:
            raise ValueError(f"an epilogue's integers have 32 bits, which cannot hold {number}")
        text = f"{int(number)}_i32" if kind == "int" else literal(number)
        return self.add(Node(text, (), kind, None, text[0] == "-", True, constant=number))


def single(number: float) -> float:
    """The nearest f32."""
    try:
        return float(struct.unpack("f", struct.pack("f", number))[0])
    except (OverflowError, struct.error):
        return math.inf if number > 0 else -math.inf


def literal(number: float) -> str:
    """The shortest Rust for the nearest f32."""
    number = single(number)
    if not math.isfinite(number):
        return {"inf": "f32::INFINITY", "-inf": "f32::NEG_INFINITY"}.get(str(number), "f32::NAN")
    shortened = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return f"{next(each for each in shortened if single(each) == number)!r}_f32"


_CURRENT: ContextVar[Graph | None] = ContextVar("graph", default=None)


@contextmanager
def tracing(earlier: Graph | None = None) -> Iterator[Graph]:
    """A new graph, which may also use the nodes of an `earlier` one."""
    graph = Graph() if earlier is None else replace(earlier, nodes={**earlier.nodes}, operations=0)
    token = _CURRENT.set(graph)
    try:
        yield graph
    finally:
        _CURRENT.reset(token)


def current() -> Graph:
    graph = _CURRENT.get()
    if graph is None:
        raise TypeError("this works only on traced values, while an @evt.epilogue function runs")
    return graph
