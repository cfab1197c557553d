"""Functions of rows and columns: indices, random numbers, pairs, blocks and reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Protocol

from .._catalogue import MOST_KEPT
from .._catalogue.instances import HEADS
from .._launch.arrays import element_of
from .elementwise import Number, constant, scale_functor, where
from .graph import Node, Output, Width, current, literal
from .operands import Seed, Table, handle
from .values import Result, Value, compute, joined, kind_of, named, node_of

Order = Literal["gate_first", "up_first", "alternating"]
_ORDERS = ("gate_first", "up_first", "alternating")
_AXES = {None: "ScalarOut", -1: "PerRowOut", 1: "PerRowOut", -2: "PerColOut", 0: "PerColOut"}


def _count(name: str, value: Any, allowed: range | tuple[int, ...]) -> int:
    number = constant(name, value)
    if type(number) is not int or number not in allowed:
        span = (
            f"from {allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else f"in {allowed}"
        )
        raise ValueError(f"`{name}`: expected an int {span}, found {value!r}")
    return number


def row_index() -> Value:
    """Each element's row in its matrix. Groups of rows count on from one to the next."""
    return Value(current().add(Node("RowIndex", (), "int", None, is_free=True)))


def col_index() -> Value:
    """Each element's column in the product."""
    graph = current()
    return Value(graph.add(Node("ColIndex", (), "int", graph.full, is_free=True)))


def uniform(seed: Seed, stream: int | None = None) -> Value:
    """A random number from 0 up to 1, which depends on the seed, `stream` and the element's place.

    By default the first use in an epilogue has the stream 0, the next has 1, and so on.
    """
    graph, name = current(), handle("seed", seed, Seed)
    stream = _count("stream", graph.streams if stream is None else stream, range(256))
    graph.streams = stream + 1
    form = f"Uniform::<{{width}}>::new({name}, {stream})"
    return Value(graph.add(Node(form, (), "float", Width(), reads=(name,))))


def dropout(x: Number, p: Number, seed: Seed, stream: int | None = None) -> Value:
    """`x` times 0 where `uniform < p`, and otherwise times `1 / (1 - p)`."""
    drawn = uniform(seed, stream)
    if isinstance(p, Value):
        return where(drawn < p, 0.0, 1 / (1 - p)) * x
    if not 0 <= constant("p", p) <= 1:
        raise ValueError(f"`p`: expected a probability from 0 to 1, found {p}")
    return Value(compute(f"Dropout {{ probability: {literal(p)} }}", (drawn._node,), "float")) * x


def _use_order(order: Order | None) -> None:
    graph = current()
    order = order or graph.order or "gate_first"  # type: ignore[assignment]
    if order not in _ORDERS:
        raise ValueError(f"`order`: expected one of {_ORDERS}, found {order!r}")
    if graph.order not in (None, order):
        raise ValueError(f"`order`: expected {graph.order!r}, as before, found {order!r}")
    graph.order = order


def split_pairs(x: Value, order: Order | None = None) -> tuple[Value, Value]:
    """The gates and the ups among the columns of `x`, each half as wide.

    `order` is "gate_first" (the default), "up_first" or "alternating". An epilogue has only one.
    """
    node = node_of(x)
    if node.width is None:
        raise ValueError(
            "`x`: expected a value with columns, found one that is the same along a row"
        )
    _use_order(order)
    half = Width(node.width, -1)
    gates, ups = (
        named(
            current().add(Node(f"SplitPairs::{part}({{0}}, order)", (node,), node.kind, half)), part
        )
        for part in ("gates", "ups")
    )
    return gates, ups


def join_pairs(gate: Number, up: Number, order: Order | None = None) -> Value:
    """The inverse of `split_pairs`: one value that is twice as wide."""
    graph, kind = current(), kind_of(gate, up, least="bool")
    inputs = node_of(gate, kind), node_of(up, kind)
    _use_order(order)
    double = Width(joined(inputs) or graph.full, 1)
    return named(graph.add(Node("JoinPairs::new({0}, {1}, order)", inputs, kind, double)), "pairs")


def _along_rows(
    spanner: str, span: int, form: str, inputs: tuple[Node, ...], reads: tuple[str, ...] = ()
) -> Node:
    if inputs[0].width is None:
        raise ValueError(
            "`x`: expected a value with columns, found one that is the same along a row"
        )
    return Node(
        form,
        inputs,
        "float",
        joined(inputs),
        spanner=spanner,
        span=span,
        reads=reads,
        operation=spanner,
    )


def block_quantize(
    x: Value, dtype: Any, block: int = 128, power_of_two: bool = False
) -> tuple[Value, Result]:
    """`x / scales` in `dtype`, and the scales: one for each `block` columns of a row.

    A scale is its block's amax over the largest value of `dtype`. It must be returned.
    """
    block = _count("block", block, (8, 16, 32, 64, 128, 256))
    form = f"BlockQuantize::new({{0}}, {{1}}, functor::{scale_functor(dtype, power_of_two)})"
    node = _along_rows("block_quantize", block, form, (node_of(x, "float"),))
    node.slots = (Output("PerBlockOut", node, "f32", columns=block),)
    return Value(current().add(node)).to(element_of(dtype)), Result(node.slots[0])


def block_sum(x: Value, block: int) -> Value:
    """For each element, the sum of `x` over its row's aligned `block` columns, such as a head's."""
    block = _count("block", block, (8, *HEADS))
    form = f"BlockSum::<_, {block}>::new({{0}})"
    return Value(current().add(_along_rows("block_sum", block, form, (node_of(x, "float"),))))


def top_k_softmax(x: Value, top: int) -> tuple[Value, Result, Result]:
    """The softmax of each row's `top` greatest, with 0 elsewhere; their columns; their weights.

    The lists are M x `top`, greatest first. A row has at most 256 columns, and `top` is at most 8.
    """
    graph, top = current(), _count("top", top, range(1, MOST_KEPT + 1))
    if graph.top not in (None, top):
        raise ValueError(f"`top`: expected {graph.top}, as before, found {top}")
    graph.top = top
    form = "TopKSoftmax::new({0}, top, {1}, {2})"
    node = _along_rows("top_k_softmax", 256, form, (node_of(x, "float"),))
    node.slots = tuple(Output("PerRowListOut", node, each, columns=top) for each in ("i32", "f32"))
    return Value(graph.add(node)), Result(node.slots[0]), Result(node.slots[1])


def rope(
    x: Value,
    positions: Value,
    cos_sin: Table[float],
    *,
    start: int = 0,
    end: int | None = None,
    adjacent: bool = False,
    head_size: int | None = None,
) -> Value:
    """Rotary position embedding of the heads in the columns from `start` up to `end`.

    A row of `cos_sin` has a position's cosines and then its sines. Pairs are a head's halves, or
    neighbours if `adjacent`. A `head_size` beyond the table's width leaves a head's rest alone.
    """
    graph, name, columns = current(), handle("cos_sin", cos_sin, Table), range(2**31)
    if cos_sin._kind != "float":
        raise TypeError("`cos_sin`: expected a table of floats")
    start = _count("start", start, columns)
    end = None if end is None else _count("end", end, range(start, 2**31))
    graph.rotations.append((name, start, end))
    layout = "adjacent_pairs" if adjacent else "split_halves"
    rotary = f"Rotary::{layout}({start}..{'u32::MAX' if end is None else end})"
    form = f"Rope::new({{0}}, {{1}}, {name}, {rotary})"
    form += "" if head_size is None else f".head_size({_count('head_size', head_size, columns)})"
    rows = node_of(positions, "int")
    if rows.width is not None:
        raise ValueError("`positions`: expected a value for each row, found one for each element")
    node = _along_rows("rope", 1, form, (node_of(x, "float"), rows), (name,))
    return named(graph.add(node), "rope", adjacent)


class _Reduce(Protocol):
    def __call__(self, x: Value, axis: int | None = None, *, dim: int | None = None) -> Result: ...


def _reduction(name: str, fold: str, doc: str, element: str = "f32") -> _Reduce:
    def function(x: Value, axis: int | None = None, *, dim: int | None = None) -> Result:
        if axis is not None and dim is not None:
            raise TypeError(f"{name} got both `axis` and `dim`")
        axis = dim if axis is None else axis
        if not (axis is None or (type(axis) is int and axis in _AXES)):
            raise ValueError(
                "`axis`: expected -1 or 1 for a result for each row, -2 or 0 for one for each "
                f"column, or None for one in all; found {axis!r}"
            )
        return Result(Output(_AXES[axis], node_of(x, "float"), element, fold))

    named: Callable[..., Any] = function
    named.__name__ = named.__qualname__ = name
    named.__doc__ = (
        f"{doc}\n\n`axis`, or `dim`, is the matrix's axis that goes: -1, -2, or None for both."
    )
    return function


sum = _reduction("sum", "Sum", "The sum.")
sum_of_squares = _reduction("sum_of_squares", "SumOfSquares", "The sum of squares.")
_max, _min = _reduction("max", "Max", ""), _reduction("min", "Min", "")
amax = _reduction("amax", "AbsMax", "The greatest magnitude, as fp8 recipes use the word.")
logsumexp = _reduction("logsumexp", "LogSumExp", "`log(sum(exp(x)))`, with no overflow.")
argmax = _reduction("argmax", "ArgMax", "The first index of the greatest value.", "i32")
argmin = _reduction("argmin", "ArgMin", "The first index of the least value.", "i32")


# Their axis is a keyword, since `max(x, 0)` is more often meant as `maximum`.
def max(x: Value, *, axis: int | None = None, dim: int | None = None) -> Result:
    """The maximum along `axis`, as for `sum`, or NaN if any value is. `maximum` takes two."""
    return _max(x, axis, dim=dim)


def min(x: Value, *, axis: int | None = None, dim: int | None = None) -> Result:
    """The minimum along `axis`, as for `sum`, or NaN if any value is. `minimum` takes two."""
    return _min(x, axis, dim=dim)
