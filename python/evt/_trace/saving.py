"""What a derivative needs of the product. `nodes` are the program's, each after its inputs."""

from __future__ import annotations

from typing import Any

from .derivatives import FLAT
from .graph import Node
from .rust import reachable

#: Their results change by far more than a rounding of their input does, if that is large.
_SENSITIVE = {"Exp", "math::exp2", "math::sin", "math::cos", "math::powf", "%", *FLAT}


def _after(first: Node, roots: list[Node]) -> set[Node]:
    """All that `roots` compute from it."""
    found: set[Node] = set()
    for node in reachable(roots):
        if first in node.inputs or found.intersection(node.inputs):
            found.add(node)
    return found


def needs_all_bits(saved: Node, roots: list[Node]) -> bool:
    return any(node.operation in _SENSITIVE for node in _after(saved, roots))


def identity(node: Node) -> tuple[Any, ...]:
    """What is equal for the comparisons that two derivations make alike."""
    is_made = node.kind == "bool" or node.constant is not None
    return (node.form, *map(identity, node.inputs)) if is_made else (node,)


def needs(
    nodes: list[Node], acc: Node, roots: list[Node], with_masks: bool
) -> tuple[list[Node], list[Node]]:
    """The comparisons, and the program's other values, that `roots` take from the product."""
    follows, own = {acc, *_after(acc, roots)}, set(nodes)
    masks: dict[tuple[Any, ...], Node] = {}
    values, seen, pending = [], set(), [*roots]
    while pending:
        if (node := pending.pop()) in follows and node not in seen:
            seen.add(node)
            if node.kind == "bool" and with_masks:
                masks.setdefault(identity(node), node)
            elif node in own and node.kind != "bool":
                values.append(node)
            else:
                pending += node.inputs
    return list(masks.values()), values


def dominator(nodes: list[Node], acc: Node, values: list[Node]) -> Node:
    """The last number that lies on every path from the product to any of `values`."""
    above: dict[Node, set[Node]] = {acc: {acc}}
    for node in nodes:
        if paths := [above[each] for each in node.inputs if each in above]:
            above[node] = {node} | set.intersection(*paths)
    common = set.intersection(*(above[each] for each in values))
    return next(x for x in reversed(nodes) if x in common and x.kind != "bool")
