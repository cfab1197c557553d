"""From a program, the epilogues that differentiate it.

The *forward* one is the program, and also stores what the derivative needs of the product: a bit
for each comparison, and the one value from which all else follows. The *backward* one runs on a
product of the same shape whose K is 0. So it has the same batches, groups and edges, and its `acc`
is a zero of the right width.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from .._functions import define
from . import operands
from .decorator import TracedFunction
from .derivatives import FLAT, NoDerivative, pull_back
from .elementwise import exp, where
from .graph import Graph, Kind, Node, Output, Width, current, tracing
from .parameters import Parameter
from .program import Program
from .rust import reachable
from .saving import dominator, identity, needs, needs_all_bits
from .structured import join_pairs, split_pairs
from .values import Result, Value, node_of

#: The folds whose gradient goes to the elements that equal the result. Those are computed again if
#: one gets a gradient, since most are only statistics.
EXTREMES = ("Max", "Min", "AbsMax")
_MOST_MASKS = 4
_PAIRINGS = ("gates", "ups", "pairs")
#: It begins no name in Rust.
_ROW_SUM = "+"
_AXES = {"ScalarOut": operands.Scalar, "PerRowOut": operands.PerRow, "PerColOut": operands.PerCol}
_ACC = Parameter("acc", "acc", operands.Acc, "float", False, False, None, False)

#: Where a backward epilogue's operand comes from: a kind of source, and a keyword or an index.
Source = tuple[str, Any]


class Types(NamedTuple):
    """What a call settles."""

    #: Of each result.
    results: tuple[str, ...]
    #: For each operand whose gradient is wanted, by its name in Rust: that of a matrix's gradient.
    wanted: tuple[tuple[str, str], ...]
    saved: str
    #: The width of each table.
    heads: tuple[tuple[str, int], ...]


class Assembled(NamedTuple):
    function: Callable[..., Any]
    #: By its keywords.
    sources: dict[str, Source]


class Gradient(NamedTuple):
    """All or part of an operand's."""

    operand: str
    #: How often the product's width is doubled in it.
    level: int
    output: Output
    #: The result whose gradient it is as well, if it needs no arithmetic.
    same_as: int | None


class Backward(NamedTuple):
    #: The launches that come first, in order, by the names of their results.
    row_sums: dict[str, Assembled]
    #: It returns each of `gradients` that has no `same_as`.
    launch: Assembled
    gradients: list[Gradient]


class Adjoint:
    def __init__(self, program: Program, types: Types) -> None:
        self._program, self._types, self._wanted = program, types, dict(types.wanted)
        self._nodes = reachable(each.node for each in program.results)
        self._acc = next((x for x in self._nodes if x.form == "acc"), None)
        self._active = self._find_active()
        #: Each operand of a backward epilogue, by its name in Rust.
        self._leaves: dict[str, tuple[Parameter, Width | None, Source]] = {
            x.name: (x._replace(keyword=x.name), program.widths[x.name], ("operand", x.keyword))
            for x in program.parameters
            if x.cls is not operands.Acc
        }
        self.backward, self.ties = cache(self._backward), cache(self._ties)

        #: The results that depend on a wanted operand, and what stops the gradient of any of them.
        self.differentiable = [at for at, x in enumerate(program.results) if self._is_active(x)]
        self.obstacles: dict[int, str] = {}
        #: The sets of results whose gradients no one launch could take.
        self.too_large: set[frozenset[int]] = set()
        needed: list[Node] = []
        for at in self.differentiable:
            with tracing(program.graph):
                try:
                    needed += [node for _, _, node in self._derive([at])]
                except NoDerivative as node:
                    self.obstacles[at] = str(node)
        self._results = [
            x if x in x.node.slots else replace(x, element=element)
            for x, element in zip(program.results, types.results, strict=True)
        ]
        self.outputs = [*self._results]
        self._saved: dict[tuple[Any, ...], int] = {}
        self._save(needed)
        self.forward = self._of_product(self.outputs)

        #: What a backward pass may read: operands by keyword, and outputs by index.
        self.read: set[Source] = set()
        for at in set(self.differentiable) - set(self.obstacles):
            row_sums, last, _ = self.backward(frozenset([at]), True)
            self.read |= {x for each in (*row_sums.values(), last) for x in each.sources.values()}

    def _find_active(self) -> set[Node]:
        active: set[Node] = set()
        for node in self._nodes:
            is_reached = any(x in self._wanted for x in node.reads) or active & {*node.inputs}
            if is_reached and node.kind == "float" and node.operation not in FLAT:
                active.add(node)
        return active

    def _is_active(self, output: Output) -> bool:
        return output.node in self._active and output.element not in ("i8", "u8", "i32", "i64")

    def _leaf(
        self,
        source: Source,
        cls: type,
        width: Width | None,
        kind: Kind = "float",
        bits: bool = False,
    ) -> Value:
        known = [name for name, leaf in self._leaves.items() if leaf[2] == source]
        # No parameter of a user's has such a name at this position.
        name = known[0] if known else f"operand_{100 + len(self._leaves)}"
        value: Any = cls(name, kind, bits)
        if value._width is not None:
            value._width.match(width or current().full)
        parameter = Parameter(name, name, cls, kind, bits, False, None, False)
        self._leaves[name] = parameter, value._width, source
        return value  # type: ignore[no-any-return]

    def _zero(self, level: int) -> Value:
        zero = Value(Node("acc", (), "float", current().full, is_free=True, reads=("acc",)))
        return split_pairs(zero)[0] if level < 0 else join_pairs(zero, zero) if level else zero

    def _seed(self, at: int) -> Value:
        """The gradient of a result's elements."""
        output = self._program.results[at]
        x, width, cls = Value(output.node), output.node.width, _AXES.get(output.kind, operands.In)
        if output.kind == "PerBlockOut":
            raise NoDerivative("evt.block_quantize")
        g = self._leaf(("gradient", at), cls, width)
        if output.fold == "SumOfSquares":
            return (g + g) * x
        if output.fold == "LogSumExp":
            return g * exp(x - self._leaf(("output", at), cls, width))
        if output.fold in EXTREMES:
            elements, is_extreme = self._extremes(at)
            return where(
                is_extreme, where(elements < 0, -g, g) if output.fold == "AbsMax" else g, 0.0
            )
        return g

    def _extremes(self, at: int) -> tuple[Value, Value]:
        output = self._program.results[at]
        x = self._leaf(("elements", at), operands.In, output.node.width)
        extreme = self._leaf(("extreme", at), _AXES[output.kind], output.node.width)
        return x, (abs(x) if output.fold == "AbsMax" else x) == extreme

    def _derive(self, present: Iterable[int]) -> list[tuple[str, int, Node]]:
        """Each wanted operand's gradient, at each width at which it is used, before any sum.

        Among them are the terms of any sum along a row that a launch before must make.
        """
        level_of, heads = self._program.level, dict(self._types.heads)
        gradients: dict[Node, dict[int, list[Value]]] = defaultdict(lambda: defaultdict(list))
        for at in sorted(present):
            node = self._program.results[at].node
            gradients[node][level_of(node.width)].append(self._seed(at))
        found = []
        for node in reversed(self._nodes):
            for level, terms in gradients.pop(node, {}).items():
                g = _sum(terms)
                g = g + self._zero(level) if g._node.width is None else g
                for name in (x for x in node.reads if x in self._wanted):
                    if node.inputs:
                        raise NoDerivative(f"the table `{self._leaves[name][2][1]}`")
                    found.append((name, level, g._node))
                if node.operation == "top_k_softmax":
                    found.append(
                        (name := f"{_ROW_SUM}{self._nodes.index(node)}", 0, (g * Value(node))._node)
                    )
                    g = g - self._leaf(("row sum", name), operands.PerRow, None)
                for at, each in enumerate(node.inputs):
                    if each in self._active:
                        part = pull_back(node, at, g, heads)
                        gradients[each][level_of(part._node.width)].append(part)
        return found

    def _save(self, roots: list[Node]) -> None:
        """Adds to the outputs what `roots` need of the product."""
        if self._acc is None:
            return
        masks, values = needs(self._nodes, self._acc, roots, True)
        is_exact = len(masks) > _MOST_MASKS
        masks, values = needs(self._nodes, self._acc, roots, False) if is_exact else (masks, values)
        kinds = [each.cls for each in self._program.parameters]
        in_bits = self._program.graph.order is None and operands.DiagonalBlocks not in kinds
        with tracing(self._program.graph):
            for mask in masks:
                element, node = "u8" if in_bits else "bool", node_of(Value(mask), "int")
                self._keep(mask, Output("Out", node, element, is_bits=in_bits))
            # A ranking would not survive a rounding of its input.
            for ranking in [x for x in values if x.operation == "top_k_softmax"]:
                self._keep(ranking, Output("Out", ranking, "f32"))
                values.remove(ranking)
            if values:
                node = dominator(self._nodes, self._acc, values)
                exact = "f32" if is_exact or needs_all_bits(node, roots) else self._types.saved
                stored = node if node.kind == "float" else node_of(Value(node), "int")
                self._keep(node, Output("Out", stored, exact if node.kind == "float" else "i32"))
        for at in self.differentiable:
            output = self._program.results[at]
            if output.kind == "PerRowListOut" and output.node.slots[0] not in self.outputs:
                self.outputs.append(output.node.slots[0])

    def _keep(self, node: Node, output: Output) -> None:
        def serves(other: Output) -> bool:
            is_same = other.kind == "Out" and other.node is output.node
            return is_same and other.element in (output.element, "f32")

        if not any(map(serves, self.outputs)):
            self.outputs.append(output)
        self._saved[identity(node)] = next(at for at, x in enumerate(self.outputs) if serves(x))

    def _from_saved(self, roots: list[Node]) -> list[Node]:
        """The same values, with what was saved in place of all that follows from the product."""
        made: dict[Node, Node] = {}
        for node in reachable(roots):
            inputs = tuple(made[each] for each in node.inputs)
            if (at := self._saved.get(identity(node))) is not None:
                bits = self.outputs[at].is_bits
                made[node] = self._leaf(
                    ("output", at), operands.In, node.width, node.kind, bits
                )._node
            elif inputs == node.inputs:
                made[node] = node
            else:
                made[node] = replace(node, inputs=inputs)
        return [made[each] for each in roots]

    def _backward(self, present: frozenset[int], is_whole: bool) -> Backward:
        """For the results that have a gradient.

        Unless the product `is_whole`, what lies outside its groups must not be passed on.
        """
        with tracing(self._program.graph) as graph:
            derived, row_sums, gradients = self._derive(present), {}, []
            nodes = self._from_saved([node for _, _, node in derived])
            for (name, level, _), node in zip(derived, nodes, strict=True):
                if name.startswith(_ROW_SUM):
                    row_sums[name] = self._of_zero(graph, [Output("PerRowOut", node, "f32", "Sum")])
                else:
                    gradient = self._gradient(name, level, node)
                    gradients.append(gradient if is_whole else gradient._replace(same_as=None))
            outputs = [each.output for each in gradients if each.same_as is None]
            return Backward(row_sums, self._of_zero(graph, outputs), gradients)

    def _gradient(self, name: str, level: int, node: Node) -> Gradient:
        cls = operands.In if name == "acc" else self._leaves[name][0].cls
        if cls is not operands.In:
            kind = "PerRowOut" if cls is operands.PerRow else "PerColOut"
            return Gradient(name, level, Output(kind, node, "f32", "Sum"), None)
        kind, at = self._leaves[node.form][2] if node.form in self._leaves else ("", None)
        output = Output("Out", node, self._wanted[name])
        return Gradient(name, level, output, at if kind == "gradient" else None)

    def _ties(self, at: int) -> tuple[Callable[..., Any], Assembled]:
        """For an extreme: what gives its elements and itself, and what counts the ties."""
        output = self._program.results[at]
        again = [Output("Out", output.node, "f32"), replace(output, element="f32")]
        with tracing(self._program.graph) as graph:
            count = Output(output.kind, node_of(self._extremes(at)[1], "float"), "f32", "Sum")
            return self._of_product([*self._results, *again]), self._of_zero(graph, [count])

    def _of_product(self, outputs: list[Output]) -> Callable[..., Any]:
        program = self._program
        is_one = program.returns == "one" and len(outputs) == 1
        declared = [(each, program.widths[each.name]) for each in program.parameters]
        function = _assemble(program.name, program.graph, declared, outputs, is_one)
        return (lambda **given: (function(**given),)) if is_one else function

    def _of_zero(self, graph: Graph, outputs: list[Output]) -> Assembled:
        if not outputs:
            return Assembled(lambda **_: (), {})
        nodes = reachable(each.node for each in outputs)
        read, levels = (
            {x for node in nodes for x in node.reads},
            [self._program.level(x.node.width) for x in outputs],
        )
        # A tree must read its product, and has a second width only by a node that makes one.
        at = levels.index(max(levels, key=abs))
        if "acc" not in read or (levels[at] and not any(x.operation in _PAIRINGS for x in nodes)):
            padded = Value(outputs[at].node) + self._zero(levels[at])
            outputs[at] = replace(outputs[at], node=padded._node)
        leaves = {
            name: leaf
            for name, leaf in self._leaves.items()
            if name in read or leaf[0].cls is operands.DiagonalBlocks
        }
        declared = [(_ACC, None), *(leaf[:2] for leaf in leaves.values())]
        function = _assemble(f"{self._program.name}_backward", graph, declared, outputs, False)
        return Assembled(function, {name: leaf[2] for name, leaf in leaves.items()})


def _sum(terms: list[Value]) -> Value:
    """Gates and ups are joined once, and not each with zeros."""
    pairs = [each._node for each in terms if each._node.operation == "pairs"]
    if len(pairs) > 1:
        sides = ([x.inputs[at] for x in pairs if x.inputs[at].constant != 0] for at in (0, 1))
        joined = join_pairs(*(_sum([*map(Value, side)]) if side else 0.0 for side in sides))  # type: ignore[arg-type]
        terms = [joined, *(each for each in terms if each._node not in pairs)]
    return sum(terms[1:], terms[0])


def _assemble(
    name: str,
    graph: Graph,
    declared: Sequence[tuple[Parameter, Width | None]],
    outputs: list[Output],
    is_one: bool,
) -> Callable[..., Any]:
    """An epilogue whose results are made of the nodes of `graph`."""

    def function(*given: Any) -> Any:
        for operand, (_, width) in zip(given, declared, strict=True):
            if width is not None:
                operand._width.match(width)
        results = [Result(each) for each in outputs]
        return results[0] if is_one else results

    function.__name__ = name
    parameters = [x._replace(is_optional=False, is_keyword_only=False) for x, _ in declared]
    return define(TracedFunction(function, parameters, graph).fusion)
