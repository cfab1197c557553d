"""A product's tail: all that follows it and that one epilogue can compute.

Each value of a tail has the product's elements in their order, or half as many after a gate. Its
last axis is the columns, and the others, however they are folded, count groups and rows.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .._launch.arrays import element_of
from . import pointwise
from .nodes import (
    Shape,
    Size,
    Unfit,
    arguments,
    aten,
    count,
    family,
    is_contiguous,
    is_inlined,
    is_movable,
    is_view,
    padded,
    same,
    same_shape,
    value_of,
    writes,
)
from .products import Product
from .terms import Operand, Term, apply, as_kind, fold, kind_of

#: More than any tail that is worth taking, so that a search ends soon.
_MOST_NODES, _MOST_ABSORBED = 128, 48
RESHAPES = {aten.reshape, aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze}
RESHAPES |= {aten.expand, aten.alias}
_CONSTANTS = {aten.full: "fill_value", aten.scalar_tensor: "s"}
_FOLDS: dict[Any, str] = {
    aten.sum.default: "sum",
    aten.sum.dim_IntList: "sum",
    aten.mean.default: "sum",
    aten.mean.dim: "sum",
    aten.amax.default: "max",
    aten.max.default: "max",
    aten.amin.default: "min",
    aten.min.default: "min",
    aten.argmax.default: "argmax",
    aten.argmin.default: "argmin",
}


@dataclass
class Reduction:
    """A reduction, of which evt does the part that lies within each matrix."""

    source: Node
    #: The axes of `source` that go.
    axes: list[int]
    step: str
    #: The matrix's axis that evt reduces: -1, -2 or "all".
    axis: int | str
    #: If it keeps a result for each group, how many of the axes of `source` count those.
    split: int | None


@dataclass
class Groups:
    """The matrices that evt sees: the first `split` axes of `shape` count them."""

    shape: Shape
    split: int

    @property
    def count(self) -> Size:
        return count(self.shape[: self.split])

    @property
    def rows(self) -> Size:
        return count(self.shape[self.split : -1])


class Tail:
    """The longest tail of a product that has none of the `refused` nodes."""

    def __init__(self, product: Product, refused: Collection[Node] = ()) -> None:
        self.product, whole = product, value_of(product.node)
        self._device, self.columns = whole.device, whole.shape[-1]
        #: None for one matrix. A product that is no batch becomes one if its tail needs that.
        self.groups = Groups(whole.shape, 1) if whole.ndim == 3 else None
        #: Where gates and ups lie, if anything splits the columns.
        self.order: str | None = None
        #: All its nodes, in the graph's order.
        self.nodes = {product.node: None}
        self.reductions: dict[Node, Reduction] = {}
        #: The nodes ahead of its operands that it computes too.
        self.absorbed: set[Node] = set()
        #: Why it has not taken each of these users of its values.
        self.stops: dict[Node, str] = {}
        #: The views that are both gates and ups, until a later node picks one.
        self._pairs: dict[Node, tuple[Term, str]] = {}
        self._leaves: dict[tuple[Node, torch.dtype, str], Term] = {}
        self.terms: dict[Node, Term] = {}
        self.terms[product.node] = product.term(lambda x, dtype: self._resolve(x, dtype, whole))
        #: The node before which the fused operator must stand.
        self.anchor = self._grow(refused)

    def _grow(self, refused: Collection[Node]) -> Node:
        """The fused operator runs before the first user that is not in the tail.

        So it can read nothing that depends on such a user, which rules out cycles, and what else it
        reads from further on must be able to move up.
        """
        node, anchor, last = self.product.node.next, None, self.product.node
        pending, late = set(last.users), set[Node]()
        while pending and node.op != "output" and not writes(node):
            is_user, is_late = node in pending, not late.isdisjoint(node.all_input_nodes)
            pending.discard(node)
            if is_user and node not in refused:
                before = self.groups, self.order, dict(self._leaves), set(self.absorbed)
                try:
                    if is_late:
                        raise Unfit("it needs a value that comes only after the launch")
                    self._take(node)
                    self.nodes[node], last = None, node
                    pending.update(() if node in self.reductions else node.users)
                except Unfit as reason:
                    self.groups, self.order, self._leaves, self.absorbed = before
                    self.stops[node] = str(reason)
            if node not in self.nodes:
                reads_tail = any(each in self.nodes for each in node.all_input_nodes)
                anchor = anchor or (node if reads_tail else None)
                if reads_tail or is_late or (anchor and not is_movable(node)):
                    late.add(node)
            elif node in self.reductions:
                late.add(node)
            node = node.next
        return anchor if anchor is not None and anchor < last else last.next

    def _take(self, node: Node) -> None:
        source = node.all_input_nodes[0]
        if len(self.nodes) == _MOST_NODES:
            raise Unfit("the tail is too long")
        if source in self._pairs:
            self._pick(node, source)
        elif is_view(node) or family(node) is aten.glu:
            self._view(node, source)
        elif node.target in _FOLDS:
            self.reductions[node] = self._reduction(node, source)
        elif pointwise.is_known(node):
            value = value_of(node)
            for each in node.all_input_nodes:
                is_ours = each in self.terms
                if each in self._pairs or (
                    is_ours and not same_shape(value_of(each).shape, value.shape)
                ):
                    raise Unfit("it broadcasts the product, or mixes two shapes of it")
            # A later node, or the caller, may rely on the strides.
            if not is_contiguous(value):
                raise Unfit("its result is not contiguous")
            self.terms[node] = pointwise.translate(node, lambda x, to: self._resolve(x, to, value))
        else:
            raise Unfit("an epilogue has no such operation")

    def _view(self, node: Node, source: Node) -> None:
        term, whole, kind = self.terms[source], value_of(source), family(node)
        given, half = arguments(node), self.columns // 2
        can_split = same(whole.shape[-1], self.columns) and same(2 * half, self.columns)
        splits_columns = can_split and given.get("dim") in (-1, whole.ndim - 1)
        # `view.dtype` reads the bits as another type.
        if kind in RESHAPES and "dtype" not in given:
            shape = value_of(node).shape
            if shape and same(count(shape), whole.numel()):
                if same(shape[-1], whole.shape[-1]):
                    self.terms[node] = term
                    return
                if can_split and same_shape(shape[-2:], (half, 2)):
                    self._pairs[node] = term, "alternating"
                    return
        elif kind in (aten.split, aten.split_with_sizes) and splits_columns:
            parts = node.meta["val"]
            if len(parts) == 2 and same(parts[0].shape[-1], half):
                self._pairs[node] = term, "gate_first"
                return
        elif kind is aten.slice and splits_columns and same(value_of(node).shape[-1], half):
            start, step = (
                x.meta["val"] if isinstance(x, Node) else x
                for x in (given["start"] or 0, given["step"])
            )
            for order, stride, second in (("gate_first", 1, half), ("alternating", 2, 1)):
                for at, first in enumerate((0, second)):
                    if same(step, stride) and (
                        same(start, first) or same(start + self.columns, first)
                    ):
                        self.terms[node] = self._part(term, order, at)
                        return
        elif kind is aten.glu and splits_columns and is_contiguous(value_of(node)):
            left, right = (self._part(term, "gate_first", at) for at in range(2))
            self.terms[node] = apply("mul", left, apply("sigmoid", right))
            return
        raise Unfit("it rearranges the product")

    def _pick(self, node: Node, source: Node) -> None:
        term, order = self._pairs[source]
        if node.target is operator.getitem:
            self.terms[node] = self._part(term, order, node.args[1])
            return
        given = arguments(node) if family(node) in (aten.select, aten.unbind) else {}
        at = given.get("index")
        if not given or given["dim"] not in (-1, value_of(source).ndim - 1) or isinstance(at, Node):
            raise Unfit("it rearranges the product")
        if at is None:
            self._pairs[node] = term, order
        else:
            self.terms[node] = self._part(term, order, at)

    def _part(self, term: Term, order: str, at: Any) -> Term:
        if self.order not in (None, order):
            raise Unfit("the columns have been split in another way")
        self.order = order
        return apply(("gates", "ups")[at], term, order)

    def _reduction(self, node: Node, source: Node) -> Reduction:
        shape, step, result = value_of(source).shape, _FOLDS[node.target], value_of(node)
        is_index, asked = step.startswith("arg"), arguments(node).get("dim")
        asked = [asked] if isinstance(asked, int) else asked or range(len(shape))
        axes, last = sorted(axis % len(shape) for axis in asked), len(shape) - 1
        kept = [at for at, size in enumerate(shape) if at not in axes and not same(size, 1)]
        if self.terms[source].kind != "float" or not (is_index or kind_of(result.dtype) == "float"):
            raise Unfit("an epilogue reduces only floats")
        if not is_contiguous(result):
            raise Unfit("its result is not contiguous")
        if is_index and axes != [last]:
            raise Unfit("an epilogue finds an index only along a row")
        if last in axes:
            return Reduction(source, axes, step, -1 if kept or is_index else "all", None)
        rows = [at for at in kept if at != last]
        if not rows:
            return Reduction(source, axes, step, -2, None)
        for split in self._splits(shape):
            if rows[-1] < split:
                self.groups = self.groups or Groups(shape, split)
                return Reduction(source, axes, step, -2, split)
        raise Unfit("it reduces across groups, and keeps rows")

    def _splits(self, shape: Shape) -> Iterator[int]:
        """Each count of leading axes that could be those of the groups."""
        for split in range(1, len(shape) - 1):
            if self.groups is None or same(count(shape[:split]), self.groups.count):
                yield split

    def _resolve(self, node: Node, dtype: torch.dtype, beside: Tensor) -> Any:
        """The term or the number of something that meets the value `beside`."""
        if node in self.terms:
            return self.terms[node]
        if isinstance(node.meta.get("val"), (torch.SymInt, torch.SymFloat)):
            if kind_of(dtype) != "float":
                raise Unfit(f"{node} may not fit 32 bits")
            return self._leaf(Operand(node, "Scalar", beside.shape, torch.float32))
        value = value_of(node)
        if family(node) in _CONSTANTS:
            number = arguments(node)[_CONSTANTS[family(node)]]
            if isinstance(number, (int, float)) and value.dtype.is_floating_point:
                self.absorbed.add(node)
                return pointwise.rounded(float(number), value.dtype)
        if family(node) is aten.expand:
            self.absorbed.add(node)
            return self._resolve(node.all_input_nodes[0], dtype, beside)
        operand = self._operand(node, dtype, beside)
        # Inductor would have computed these in the tail's kernel, and never stored them.
        is_private = len(node.users) == 1 and (
            operand.kind == "In" or family(node) is pointwise.CAST
        )
        if pointwise.is_known(node) and (is_private or pointwise.is_widening(node)):
            before = self.groups, dict(self._leaves), set(self.absorbed)
            try:
                self.absorbed.add(node)
                if len(self.absorbed) < _MOST_ABSORBED and family(node) is not aten.clone:
                    return pointwise.translate(node, lambda x, to: self._resolve(x, to, beside))
            except Unfit:
                self.groups, self._leaves, self.absorbed = before
        return self._leaf(operand)

    def _operand(self, node: Node, dtype: torch.dtype, beside: Tensor) -> Operand:
        value, shape = value_of(node), beside.shape
        if value.device != self._device:
            raise Unfit(f"{node} is on another device")
        *lead, width = padded(value.shape, len(shape))
        varying = [at for at, size in enumerate(lead) if not same(size, 1)]
        shared = [at for at, size in enumerate(lead) if not same(size, shape[at])]
        kind, split = "PerRow" if varying else "Scalar", None
        if not same(width, 1):
            kind = "In" if varying else "PerCol"
        if kind == "In" and shared:
            for split in self._splits(shape):
                if varying[-1] < split or shared[-1] < split <= varying[0]:
                    kind = "PerCol" if varying[-1] < split else "In"
                    self.groups = self.groups or Groups(shape, split)
                    break
            else:
                raise Unfit(f"{node} is broadcast over some batch axes, and not over others")
        return Operand(node, kind, shape, passed_type(value.dtype, kind, dtype), split)

    def _leaf(self, operand: Operand) -> Term:
        key = operand.node, operand.dtype, str(operand.shape)
        if key not in self._leaves:
            kind = kind_of(operand.dtype)
            self._leaves[key] = Term(operand.kind, (kind,), kind, operand)
        return self._leaves[key]

    def outputs(self) -> list[Node]:
        """The matrices to store."""
        needed = set[Node]()
        for node in reversed(self.nodes):
            if any(x not in self.nodes or (x in needed and self.stays(x)) for x in node.users):
                needed.add(node)
        needed.difference_update(self.reductions)
        return [node for node in self.nodes if node in needed and not self.stays(node)]

    def stays(self, node: Node) -> bool:
        """Whether Inductor gets this node of the tail from its input at no cost."""
        return is_view(node) or (pointwise.is_widening(node) and self._is_never_stored(node))

    def _is_never_stored(self, node: Node) -> bool:
        return all(
            self._is_never_stored(user) if is_view(user) else is_inlined(user)
            for user in node.users
        )

    def results(self) -> dict[Node, Term]:
        """The last steps of the recipe, by the nodes that they replace. It changes `terms`."""
        results = {}
        for node in self.outputs():
            term, dtype = self.terms[node], value_of(node).dtype
            element = element_of(dtype)
            # What else uses it must agree with what is stored, as in `y == y.max()`.
            if term.kind == "float" and dtype.itemsize < 4:
                term.round_to(element)
                term = term.arguments[0]
            results[node] = apply("store", term, element)
        for node, reduction in self.reductions.items():
            dtype = value_of(node).dtype if self.is_complete(node) else torch.float32
            term = as_kind(self.terms[reduction.source], "float")
            results[node] = fold(reduction.step, term, reduction.axis, element_of(dtype))
        return results

    def is_complete(self, node: Node) -> bool:
        """Whether evt's result for this reduction needs no more than a view."""
        if family(node) is aten.mean:
            return False
        return not self.axes_left(node)

    def axes_left(self, node: Node) -> list[int]:
        """The axes of a reduction's source that evt's result still has, and that must go."""
        reduction = self.reductions[node]
        shape = value_of(reduction.source).shape
        if reduction.axis == -2 and reduction.split is None:
            return [0] if self.groups else []
        end = 0 if reduction.axis == "all" else reduction.split or len(shape) - 1
        return [at for at in reduction.axes if at < end and not same(shape[at], 1)]


def passed_type(own: torch.dtype, kind: str, used_as: torch.dtype) -> torch.dtype:
    """A vector of a type that evt does not read is converted first."""
    is_narrow = own in (torch.bool, torch.int8, torch.uint8, torch.int16)
    if kind != "In" and is_narrow:
        return torch.int32
    if kind != "In" and own in (torch.int64, torch.float64) and kind_of(used_as) == "float":
        return torch.float32
    kind_of(own)
    return own
