"""A graph as the body of a Rust function, which builds a tree.

A tree uses each node once. Stores and reductions pass their value on, so they are chained onto it.
A value with several other uses is shared, around the least expression that holds them all.
"""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from .graph import Node, Output

#: As in `evt/src/node/backend.rs`.
_MOST_SHARED = 32
_LONGEST_TUPLE = 8
#: A longer expression gets a name.
_LONGEST_INLINE = 56
#: A shared value whose type names more nodes has it erased.
_LARGEST_TYPE = 24
#: rustc's time grows with the cube of a type's depth.
_DEEPEST_STAGE = 32
_PRODUCT, _SUM, _DIFFERENCE = (f"{{0:r}} {sign} {{1:r}}" for sign in "*+-")


class _Text(NamedTuple):
    text: str
    is_infix: bool = False

    def __format__(self, spec: str) -> str:
        return f"({self.text})" if spec == "r" and self.is_infix else self.text


def reachable(roots: Iterable[Node]) -> list[Node]:
    """Each node after its inputs."""
    order: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order[node] = None
        elif node not in order:
            pending += [(node, True), *((each, False) for each in reversed(node.inputs))]
    return list(order)


class Tree:
    """`outputs` have their names in Rust, and `width_of` names a node's width."""

    def __init__(self, outputs: dict[Output, str], width_of: Callable[[Node], str]) -> None:
        self._outputs, self._width_of = outputs, width_of
        self._sinks: dict[Node, str] = defaultdict(str)
        written = []
        for output, name in outputs.items():
            node = output.node
            if output not in node.slots:
                # A store would tie a value that fits any width to its own.
                if node.width is None or (node.is_free and node.constant is not None):
                    node = Node("{0:r}", (node,), node.kind, None)
                self._sinks[node] += f".reduce({name})" if output.fold else f".store({name})"
            written.append(node)
        self._forms = {node: node for node in reachable(written)}
        self._contract()
        self._place_shares(written, self._stages())
        self._choose_erased()
        self._names: dict[Node, str] = {}
        self._count = 0

    def _users(self) -> dict[Node, list[Node]]:
        users = defaultdict(list)
        for node, form in self._forms.items():
            for each in form.inputs:
                users[each].append(node)
        return users

    def _contract(self) -> None:
        """Makes one instruction of each product of floats and the sum that alone uses it."""
        users = self._users()

        def is_spare(node: Node) -> bool:
            is_lone = len(users[node]) == 1 and node not in self._sinks
            return node.form == _PRODUCT and node.kind == "float" and is_lone

        for node in list(self._forms):
            if node.form not in (_SUM, _DIFFERENCE) or not any(map(is_spare, node.inputs)):
                continue
            at = 0 if is_spare(node.inputs[0]) else 1
            forms = "{0:r}.fma({1}, -{2:r})", "(-{0:r}).fma({1}, {2})"
            form = "{0:r}.fma({1}, {2})" if node.form == _SUM else forms[at]
            factors = sorted(node.inputs[at].inputs, key=lambda each: each.constant is not None)
            inputs = (*factors, node.inputs[1 - at])
            self._forms[node] = replace(node, form=form, inputs=inputs, is_infix=False)
            del self._forms[node.inputs[at]]

    def _stages(self) -> set[Node]:
        """The nodes at which a long chain is cut: each is shared, and erased, at the top."""
        depths: dict[Node, int] = {}
        for node, form in self._forms.items():
            depths[node] = 1 + max((depths[x] % _DEEPEST_STAGE for x in form.inputs), default=0)
        return {node for node, depth in depths.items() if depth == _DEEPEST_STAGE}

    def _place_shares(self, written: list[Node], stages: set[Node]) -> None:
        """Finds each node's dominator. None is the tuple of the roots."""
        users = self._users()
        self._roots = [node for node in dict.fromkeys(written) if not users[node]]
        lineage: dict[Node, list[Node | None]] = {}
        self._shared_at: dict[Node | None, list[Node]] = defaultdict(list)
        for node in reversed(self._forms):
            paths = [lineage[user] for user in users[node]] or [[None]]
            common = [steps[0] for steps in zip(*paths, strict=False) if len(set(steps)) == 1]
            is_stage = node in stages and bool(users[node])
            common = [None] if is_stage else common
            lineage[node] = [*common, node]
            if is_stage or (len(users[node]) > 1 and (not node.is_free or node in self._sinks)):
                self._shared_at[common[-1]].insert(0, node)

    def _choose_erased(self) -> None:
        """Each use of a shared value repeats its type, so types could grow exponentially."""
        shared = {node for nodes in self._shared_at.values() for node in nodes}
        self._erased: set[Node] = set()
        sizes: dict[Node, int] = {}
        for node, form in self._forms.items():
            uses = (sizes[each] for each in form.inputs if each not in self._erased)
            sizes[node] = 1 + sum(uses) + sum(sizes[each] for each in self._shared_at[node])
            if node in shared and sizes[node] > _LARGEST_TYPE:
                self._erased.add(node)

    def body(self) -> str:
        block: list[str] = []
        result = self._scoped(None, self._shared_at[None], block, 0)
        return "\n".join([*block, result.text])

    def _scoped(self, node: Node | None, shared: list[Node], block: list[str], depth: int) -> _Text:
        """The node's expression, inside a `share` for each of `shared`."""
        if not shared:
            return (
                self._tuple(self._roots, block, depth)
                if node is None
                else self._own(node, block, depth)
            )
        if depth == _MOST_SHARED:
            raise ValueError(
                f"an epilogue reuses too many values; {_MOST_SHARED - 8} are sure to fit"
            )
        value = self._use(shared[0], block, depth)
        name = self._names[shared[0]] = self._name()
        inner: list[str] = []
        if shared[0] in self._erased:
            erase = f"erase::<{self._width_of(shared[0])}>" if shared[0].width else "erase_per_row"
            inner.append(f"let {name} = {name}.{erase}();")
        body = self._scoped(node, shared[1:], inner, depth + 1).text
        if inner or len(body) > _LONGEST_INLINE:
            body = "{\n" + textwrap.indent("\n".join([*inner, body]), "    ") + "\n}"
        return _Text(f"{value:r}.share(|{name}| {body})")

    def _own(self, node: Node, block: list[str], depth: int) -> _Text:
        form = self._forms[node]
        inputs = [self._use(each, block, depth) for each in form.inputs]
        slots = [self._outputs.get(slot, "None") for slot in node.slots]
        text = _Text(form.form.format(*inputs, *slots, width=self._width_of(node)), form.is_infix)
        return _Text(f"{text:r}{self._sinks[node]}") if node in self._sinks else text

    def _use(self, node: Node, block: list[str], depth: int) -> _Text:
        if node in self._names:
            return _Text(self._names[node])
        text = self._scoped(node, self._shared_at[node], block, depth)
        if len(text.text) <= _LONGEST_INLINE or self._roots == [node]:
            return text
        name = self._name()
        block.append(f"let {name} = {text.text};")
        return _Text(name)

    def _tuple(self, nodes: list[Node], block: list[str], depth: int) -> _Text:
        items = [self._use(node, block, depth).text for node in nodes]
        while len(items) > _LONGEST_TUPLE:
            items[-_LONGEST_TUPLE:] = [f"({', '.join(items[-_LONGEST_TUPLE:])})"]
        return _Text(f"({', '.join(items)})" if items[1:] else items[0])

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"
