"""Puts one operator in place of a product and its tail."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node
from torch.fx.node import map_arg

from .launch import FUSED_TAIL
from .nodes import Shape, Size, Unfit, aten, count, family, padded, same, value_of
from .pointwise import CAST
from .recipe import trace
from .tails import Tail
from .terms import Operand, write

_FINISHERS = {"sum": aten.sum.dim_IntList, "max": aten.amax.default, "min": aten.amin.default}


def rewrite(tail: Tail, builder_type: type[Builder]) -> str:
    """Gives the recipe. If it raises `Unfit`, the graph is as it was."""
    results = tail.results()
    recipe, operands = write(list(results.values()))
    try:
        trace(recipe)
    except ValueError as reason:
        raise Unfit(str(reason)) from None

    anchor = tail.anchor
    _hoist([each for node in tail.nodes for each in node.all_input_nodes], tail)
    with anchor.graph.inserting_before(anchor):
        builder = builder_type(tail)
        fused = builder.launch(recipe, operands)
        replacements = {
            node: builder.result(node, builder.call(operator.getitem, fused, at))
            for at, node in enumerate(results)
        }
    for node, replacement in replacements.items():
        node.replace_all_uses_with(replacement)
    _erase_unused({*tail.nodes, *tail.absorbed})
    # The views that remain must follow what they now read.
    for node in tail.nodes:
        if not node._erased and node < anchor:
            anchor.prepend(node)
    return recipe


def _hoist(inputs: list[Node], tail: Tail) -> None:
    """Moves up all that the tail reads from beyond its anchor."""
    found = set[Node]()
    while inputs:
        node = inputs.pop()
        if node > tail.anchor and node not in found and node not in tail.nodes:
            found.add(node)
            inputs += node.all_input_nodes
    for node in sorted(found):
        tail.anchor.prepend(node)


def _erase_unused(nodes: Iterable[Node]) -> None:
    for node in sorted(nodes, reverse=True):
        if not node.users:
            node.graph.erase_node(node)


class Builder(ABC):
    """Adds the nodes around the operator: mostly views, between the tail's shapes and evt's."""

    def __init__(self, tail: Tail) -> None:
        self._tail = tail
        self._mode = value_of(tail.product.node).fake_mode  # type: ignore[attr-defined]

    @abstractmethod
    def launch(self, recipe: str, operands: list[Operand]) -> Node:
        """The operator, which gives a list."""

    @abstractmethod
    def result(self, node: Node, stored: Node) -> Node:
        """What stands for `node`, from evt's result."""

    def call(self, target: Any, *arguments: Any, **keywords: Any) -> Node:
        node = self._tail.anchor.graph.call_function(target, arguments, keywords)
        with self._mode, enable_python_dispatcher():
            values = map_arg(arguments, lambda each: each.meta["val"])
            node.meta["val"] = target(*values, **keywords)
        for key in ("stack_trace", "nn_module_stack"):
            if key in self._tail.product.node.meta:
                node.meta[key] = self._tail.product.node.meta[key]
        return node

    def reshape(self, node: Node, sizes: list[Any]) -> Node:
        own = value_of(node).shape
        wanted = [each.meta["val"] if isinstance(each, Node) else each for each in sizes]
        is_done = len(own) == len(sizes) and all(map(same, own, wanted))
        return node if is_done else self.call(aten.reshape.default, node, sizes)

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return node if value_of(node).dtype == dtype else self.call(CAST.default, node, dtype)

    def scalar(self, operand: Operand) -> Node:
        if not isinstance(operand.node.meta["val"], torch.Tensor):
            device = value_of(self._tail.product.a).device
            return self.call(
                aten.full.default, [], operand.node, dtype=operand.dtype, device=device
            )
        return self.reshape(self.cast(operand.node, operand.dtype), [])


class ProductBuilder(Builder):
    def __init__(self, tail: Tail) -> None:
        super().__init__(tail)
        product = tail.product
        self._width = value_of(product.b).shape[-1]
        self._all_rows = list(value_of(product.a).shape[:-1])
        groups = tail.groups
        if groups is None:
            self.rows = [self.size(size) for size in self._all_rows]
        else:
            sizes = self.sizes(groups.shape)
            self.rows = [
                self.product(sizes[: groups.split]),
                self.product(sizes[groups.split : -1]),
            ]

    def launch(self, recipe: str, operands: list[Operand]) -> Node:
        product = self._tail.product
        a = self.reshape(product.a, [*self.rows, self.size(value_of(product.a).shape[-1])])
        b, scales = self.transpose(product.b), product.block_scales
        return self.call(
            FUSED_TAIL,
            recipe,
            a,
            b,
            [self.operand(each) for each in operands],
            *((scales[0], self.transpose(scales[1])) if scales else (None, None)),
            product.fast_accumulation,
        )

    def size(self, size: Size) -> Any:
        """The number or the node for a size, or None if no input of the tail states it."""
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        product = self._tail.product
        for node in (each for member in self._tail.nodes for each in member.all_input_nodes):
            value = node.meta.get("val")
            if isinstance(value, torch.SymInt) and same(value, size):
                return node
        for node in (product.a, product.b):
            for axis, own in enumerate(value_of(node).shape):
                if same(own, size):
                    return self.call(aten.sym_size.int, node, axis)
        return None

    def sizes(self, shape: Shape) -> list[Any]:
        """Those of a value of the tail. A view may have left one of them to be inferred."""
        *lead, width = map(self.size, shape)
        if None in lead:
            known = self.product([each for each in lead if each is not None])
            rows = self.product([self.size(each) for each in self._all_rows])
            lead[lead.index(None)] = self.call(operator.floordiv, rows, known)
        if width is None:
            width = self.call(operator.floordiv, self.size(self._width), 2)
        return [*lead, width]

    def product(self, sizes: list[Any]) -> Any:
        nodes = [each for each in sizes if isinstance(each, Node)]
        known = count(each for each in sizes if not isinstance(each, Node))
        factors = nodes if nodes and known == 1 else [*nodes, known]
        return functools.reduce(lambda x, y: self.call(operator.mul, x, y), factors)

    def transpose(self, node: Node) -> Node:
        return self.call(
            aten.permute.default, node, [0, 2, 1] if value_of(node).ndim == 3 else [1, 0]
        )

    def operand(self, operand: Operand) -> Node:
        if operand.kind == "Scalar":
            return self.scalar(operand)
        node = self.cast(operand.node, operand.dtype)
        *lead, width = self.sizes(operand.shape)
        if operand.kind == "In":
            return self.reshape(node, [*(self.rows[1:] if operand.split else self.rows), width])
        if operand.kind == "PerRow":
            return self.reshape(self.call(aten.expand.default, node, [*lead, 1]), self.rows)
        if operand.split is None:
            return self.reshape(node, [width])
        each_group = [*lead[: operand.split], *padded([width], len(lead) - operand.split + 1)]
        return self.reshape(self.call(aten.expand.default, node, each_group), [self.rows[0], width])

    def result(self, node: Node, stored: Node) -> Node:
        value, reduction = value_of(node), self._tail.reductions.get(node)
        if reduction is None:
            return self.reshape(stored, self.sizes(value.shape))
        sizes = self.sizes(value_of(reduction.source).shape)
        if left := self._tail.axes_left(node):
            if reduction.axis == -1:
                stored = self.reshape(stored, sizes[:-1])
            elif reduction.split is not None:
                stored = self.reshape(stored, [*sizes[: reduction.split], sizes[-1]])
            stored = self.call(_FINISHERS[reduction.step], stored, left)
        if family(node) is aten.mean:
            stored = self.call(
                aten.div.Tensor, stored, self.product([sizes[x] for x in reduction.axes])
            )
        keeps_axes = value.ndim == len(sizes)
        kept = [
            1 if at in reduction.axes else size
            for at, size in enumerate(sizes)
            if keeps_axes or at not in reduction.axes
        ]
        return self.reshape(self.cast(stored, value.dtype), kept)
