"""What can be known of the nodes of an ATen graph, and of their sizes without adding a guard."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import SymInt, Tensor
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten, prims = torch.ops.aten, torch.ops.prims

Size = Any
"""An `int` or a `SymInt`."""
Shape = Sequence[Size]

#: The operators that Inductor inlines, beside the pointwise ones.
_INLINED = (
    *(
        prims.convert_element_type,
        prims.iota,
        aten.full,
        aten.cat,
        aten.embedding,
        aten.index,
        aten.glu,
    ),
    *(aten.sum, aten.mean, aten.amax, aten.amin, aten.max, aten.min, aten.argmax, aten.argmin),
    *(aten.var, aten.var_mean, aten.any, aten.prod, aten.constant_pad_nd),
)


class Unfit(Exception):
    """Why something is left to Inductor."""


def value_of(node: Node) -> Tensor:
    """The fake tensor that has the node's type, shape and strides."""
    value = node.meta.get("val")
    if type(value) is not torch._subclasses.FakeTensor or value.layout != torch.strided:
        raise Unfit(f"{node} is not a plain tensor")
    if any(isinstance(x, SymInt) and x.node.hint is None for x in (*value.shape, *value.stride())):
        raise Unfit(f"the size of {node} depends on data")
    return value


def family(node: Node) -> Any:
    """Its operator with no overload, such as `aten.add`, or else its target."""
    return node.target.overloadpacket if isinstance(node.target, OpOverload) else node.target


def arguments(node: Node) -> dict[str, Any]:
    """All of an operator's, by the names and in the order of its schema."""
    assert isinstance(node.target, OpOverload)
    return {
        x.name: node.args[at] if at < len(node.args) else node.kwargs.get(x.name, x.default_value)
        for at, x in enumerate(node.target._schema.arguments)
    }


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    is_operator = isinstance(node.target, OpOverload)
    return is_operator and (node.target.is_view or family(node) is aten._unsafe_view)  # type: ignore[union-attr]


def is_inlined(node: Node) -> bool:
    """Whether Inductor can compute it inside a neighbour's kernel."""
    if not isinstance(node.target, OpOverload):
        return False
    is_random = node.target.name().startswith("prims::inductor_rand")
    return torch.Tag.pointwise in node.target.tags or family(node) in _INLINED or is_random


def writes(node: Node) -> bool:
    """Whether it changes a tensor in place."""
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def is_movable(node: Node) -> bool:
    """Whether it may run earlier. Random numbers and collectives must keep their order."""
    if isinstance(node.target, OpOverload):
        is_random = torch.Tag.nondeterministic_seeded in node.target.tags
        return node.target.namespace in ("aten", "prims") and not is_random
    is_number = isinstance(node.meta.get("val"), (SymInt, torch.SymFloat))
    return is_number or node.op == "get_attr" or node.target is operator.getitem


def hint(size: Size) -> int:
    """Its value in the call that is being compiled, on which only speed may depend."""
    return int(size.node.hint if isinstance(size, SymInt) else size)


def same(left: Size, right: Size) -> bool:
    """Whether they are equal in every call that the graph serves."""
    return statically_known_true(left == right)


def same_shape(left: Shape, right: Shape) -> bool:
    """Whether they are the same but for leading axes of 1."""
    rank = max(len(left), len(right))
    return all(map(same, padded(left, rank), padded(right, rank)))


def padded(shape: Shape, rank: int) -> list[Size]:
    """As broadcasting reads it."""
    return [*[1] * (rank - len(shape)), *shape]


def count(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def is_contiguous(value: Tensor) -> bool:
    axes = enumerate(zip(value.shape, value.stride(), strict=True))
    return all(
        same(size, 1) or same(step, count(value.shape[at + 1 :])) for at, (size, step) in axes
    )
