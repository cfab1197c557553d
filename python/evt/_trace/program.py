"""One tracing of a function: the operands of its launch, and its Rust for any types."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from .._catalogue import FLOATS, NIBBLES, Operand
from .._catalogue.instances import check_head
from . import operands
from .graph import Graph, Node, Output, Width, current, tracing
from .parameters import Parameter
from .rust import Tree, reachable
from .values import Result, Value, node_of

#: As in `evt/src/operand/signature.rs`.
_MOST_OPERANDS = 24
#: As in `gpu-kernels/src/spec/launch/layout.rs`.
_MOST_MATRICES = 13
_WIDTHS = {-1: "Half", 0: "Full", 1: "Double"}
_MATRIX_TYPES = {"float": FLOATS, "int": ("i8", "u8", "i32"), "bool": ("bool",)}
_VECTOR_TYPES = {"float": FLOATS, "int": ("i32", "i64")}
#: Marks an operand whose type or presence the call settles, and a result that `out_dtype` does.
OPEN = "T"


class Program:
    """The function, run with None for the operands that are `absent`."""

    def __init__(
        self,
        function: Callable[..., Any],
        parameters: Sequence[Parameter],
        absent: frozenset[str],
        earlier: Graph | None = None,
    ) -> None:
        """The function may also use the nodes of an `earlier` graph."""
        self.name = function.__name__
        self.parameters = [each for each in parameters if each.keyword not in absent]
        with tracing(earlier) as graph:
            self.graph = graph
            given = {x.keyword: x.cls(x.name, x.kind, x.is_bits) for x in self.parameters}
            returned = function(
                *(given.get(x.keyword) for x in parameters if not x.is_keyword_only),
                **{x.keyword: given.get(x.keyword) for x in parameters if x.is_keyword_only},
            )
            self.returns = "tuple" if isinstance(returned, (tuple, list)) else "one"
            items = returned if self.returns == "tuple" else [] if returned is None else [returned]
            self.results = [_output(item) for item in items]
        self.widths: dict[str, Width | None] = {
            x.name: given[x.keyword]._width for x in self.parameters
        }
        names = ["out"] if self.returns == "one" else [f"out{at}" for at in range(len(items))]
        self._outputs = {each: each.target for each in graph.updates}
        self._outputs |= zip(self.results, names, strict=False)
        self._nodes = reachable(each.node for each in self._outputs)
        self.size = sum(bool(node.inputs) for node in self._nodes)
        self._check_uses()
        self._settle_widths()
        self._body = Tree(self._outputs, lambda node: _WIDTHS[self.level(node.width)]).body()

        #: The Rust parameters that no caller sees, and their arguments.
        self._hidden: dict[str, Any] = {}
        if any(", order)" in node.form for node in self._nodes):
            self._hidden["order: Gate"] = graph.order
        if any(node.spanner == "top_k_softmax" for node in self._nodes):
            self._hidden["top: TopK"] = [graph.top]
        #: Those that are absent too, and then the results.
        self.operands = [self._input(each) for each in parameters if each.cls is not operands.Acc]
        self._given = [at for at, each in enumerate(self.operands) if each.keyword not in absent]
        self._given += range(len(self.operands), len(self.operands) + len(items))
        self.operands += [self._result(at, each) for at, each in enumerate(self.results)]
        self._check_resources([self.operands[at] for at in self._given])

    def _check_resources(self, given: list[Operand]) -> None:
        if len(given) + len(self._hidden) > _MOST_OPERANDS:
            raise ValueError(f"an epilogue has at most {_MOST_OPERANDS} operands and results")
        matrices = [each for each in given if each.kind in ("In", "InOut", "Out")]
        if sum(each.parts for each in matrices if not each.is_bits) > _MOST_MATRICES:
            raise ValueError(
                f"an epilogue has at most {_MOST_MATRICES} matrices; gates and ups count as two"
            )
        if any(each.is_bits and each.parts == 2 for each in matrices):
            raise ValueError("a mask of evt.Bits cannot hold gates and ups: use bool")

    def _check_uses(self) -> None:
        stored = {update.target for update in self.graph.updates}
        read = {name for node in self._nodes for name in node.reads}
        for each in self.parameters:
            if each.cls is operands.InOut and each.name not in stored:
                raise ValueError(
                    f"`{each.keyword}` is never written: call {each.keyword}.store(value)"
                )
        if not self._outputs:
            raise ValueError("the function returns nothing, and updates nothing")
        if len(self._outputs) < len(stored) + len(self.results):
            raise ValueError("a list or the scales of blocks can be returned only once")
        for each in self.parameters:
            if each.name not in read | stored and each.cls is not operands.DiagonalBlocks:
                raise ValueError(
                    f"`{each.keyword}` has no effect on any result, so it would be ignored"
                )
        blocks = [each for each in self.parameters if each.cls is operands.DiagonalBlocks]
        if blocks and (blocks[1:] or "acc" not in read):
            raise ValueError(
                f"`{blocks[-1].keyword}`: diagonal blocks need the product, and one count"
            )
        for node in self._nodes:
            if node.spanner == "block_quantize" and node.slots[0] not in self._outputs:
                raise ValueError("the scales that evt.block_quantize gives must be returned")

    def _settle_widths(self) -> None:
        """What nothing ties to the product is as wide as it at the most."""
        widths = [node.width for node in self._nodes] + list(self.widths.values())
        known = sorted((x for x in widths if x is not None), key=lambda x: -x.root()[1])
        for width in known:
            if width.root()[0] is not self.graph.full.root()[0]:
                width.match(self.graph.full)
        levels = {0, *map(self.level, known)}
        if not (levels <= {-1, 0} or levels <= {0, 1}):
            raise ValueError(
                "an epilogue's values have two widths at the most: the product's, and either half "
                "or twice that"
            )
        self.is_gated, self._paired = -1 in levels, max(levels) if len(levels) > 1 else None
        for node in self._nodes:
            if node.spanner and self._parts(node.width) == 2:
                raise ValueError(f"evt.{node.spanner} cannot take a value that holds gates and ups")
            if 128 % node.span and self._paired is not None:
                what = f"evt.{node.spanner} cannot look along {node.span} columns"
                raise ValueError(f"beside gates and ups, {what}")
        if math.lcm(*(node.span for node in self._nodes)) > 256:
            raise ValueError("an epilogue cannot look along both 96 or 192 columns and 128 or 256")

    def level(self, width: Width | None) -> int:
        """How often the product's width is doubled."""
        return 0 if width is None else width.root()[1] - self.graph.full.root()[1]

    def _parts(self, width: Width | None) -> int:
        return 2 if self.level(width) == self._paired else 1

    def _input(self, parameter: Parameter) -> Operand:
        kind, is_matrix = (
            parameter.cls.__name__,
            parameter.cls in (operands.In, operands.InOut, operands.Table),
        )
        elements = (_MATRIX_TYPES if is_matrix else _VECTOR_TYPES)[parameter.kind]
        elements = ("u8",) if parameter.is_bits else ("i64", "u64") if kind == "Seed" else elements
        return Operand(
            name=parameter.name,
            keyword=parameter.keyword,
            doc="",
            kind="Scalar" if kind == "Seed" else kind,
            is_output=kind == "InOut",
            optional=parameter.is_optional,
            element=elements[0],
            elements=elements,
            is_bits=parameter.is_bits,
            parts=self._parts(self.widths.get(parameter.name)),
            generic=OPEN if is_matrix or parameter.is_optional else "",
            default=parameter.default,
        )

    def _result(self, at: int, output: Output) -> Operand:
        element = output.element or "bf16"
        return Operand(
            name=self._outputs[output],
            keyword="out" if self.returns == "one" else f"out[{at}]",
            doc="",
            kind=output.kind,
            is_output=True,
            optional=False,
            element=element,
            elements=("u8" if element in NIBBLES else element,) if output.element else FLOATS,
            is_bits=output.is_bits,
            parts=self._parts(output.node.width),
            columns=output.columns,
            generic="" if output.element else OPEN,
        )

    def typed(self, traits: dict[int, str], usual: str) -> tuple[Operand, ...]:
        """The operands with the types of a call. `usual` is that of a result that has none yet."""
        result = list(self.operands)
        for at in self._given:
            operand = result[at]
            is_open_result = operand.generic and operand.kind == "Out"
            trait = traits.get(at, usual if is_open_result else "given")
            if trait == "given" or trait == operand.element in NIBBLES:
                continue
            element, _, columns = trait.partition(" x ")
            if element not in operand.elements:
                raise TypeError(f"`{operand.keyword}` must be {' or '.join(operand.elements)}")
            width = int(columns) if columns else operand.columns
            result[at] = replace(operand, element=element, elements=(element,), columns=width)
        for name, start, end in self.graph.rotations:
            table = next((each for each in result if each.name == name), None)
            if table is None:
                continue
            check_head(table.keyword, table.columns)
            if start % table.columns or (end or 0) % table.columns:
                raise TypeError(f"rope's `start` and `end` must be multiples of {table.columns}")
        return tuple(result)

    def arrange(self, values: list[Any]) -> list[Any]:
        """The arguments of the Rust function, from the values of `operands`."""
        return [*(values[at] for at in self._given), *self._hidden.values()]

    def function(self, name: str, typed: Sequence[Operand]) -> str:
        """The Rust function, for operands that `typed` gave."""
        declared, prologue = [], []
        widths = self.widths | {self._outputs[each]: each.node.width for each in self.results}
        folds = {name: output.fold for output, name in self._outputs.items()}
        read = {name for node in self._nodes for name in node.reads}
        for each in self.parameters:
            if each.cls is operands.Acc:
                declared.append("acc: AccFetch" + ("<i32>" if each.kind == "int" else ""))
            elif each.cls is operands.DiagonalBlocks:
                prologue.append(f"let acc = {each.name}.of(acc);")
            elif each.cls is operands.InOut and each.name in read:
                prologue.append(f"let old_{each.name} = {each.name}.load();")
        for operand in (typed[at] for at in self._given):
            width = _WIDTHS[self.level(widths[operand.name])]
            rule = "#[columns(top)] " if operand.kind == "PerRowListOut" else ""
            rust = _rust_type(operand, width, folds.get(operand.name, ""))
            declared.append(f"{rule}{operand.name}: {rust}")
        signature = "".join(f"    {each},\n" for each in (*declared, *self._hidden))
        body = textwrap.indent("\n".join([*prologue, self._body]), "    ")
        return f"pub fn {name}(\n{signature}) -> impl Epilogue {{\n{body}\n}}\n"


def _output(item: Any) -> Output:
    if isinstance(item, Result):
        item._check(current())
        return item._output if not item._output.fold else replace(item._output)
    if not isinstance(item, Value):
        raise TypeError(
            "expected the function to return a traced value, a reduction or a tuple of those, "
            f"found {type(item).__name__}"
        )
    node: Node = node_of(item)
    if item._stored is not None:
        return replace(item._stored)
    if node.kind == "bool":
        return Output("Out", node_of(item, "int"), "bool")
    return Output("Out", node, "i32" if node.kind == "int" else None)


def _rust_type(operand: Operand, width: str, fold: str) -> str:
    element = "Bits" if operand.is_bits else "u8" if operand.element == "bool" else operand.element
    element = NIBBLES.get(element, element)
    vector = "AnyFloat" if operand.element in FLOATS else "AnyInt"
    narrow = "" if width == "Full" else f", {width}"
    if "u64" in operand.elements:
        return "Seed"
    match operand.kind:
        case "DiagonalBlocks":
            return operand.kind
        case "PerRow" | "PerCol" if vector == "AnyFloat" and not narrow:
            return operand.kind
        case "Scalar" | "PerRow" | "PerCol":
            return f"{operand.kind}<{vector}{narrow}>"
        # Only a `Src` may be the first output too.
        case "In" if not narrow and not operand.is_bits:
            return f"Src<{element}>"
        case "Table":
            return f"Table<{element}, {operand.columns}>"
        case "PerBlockOut":
            return f"PerBlockOut<{width}, {operand.columns}>"
        case "PerRowListOut":
            return f"PerRowListOut<{element}, 8>"
        case "ScalarOut" | "PerRowOut":
            return f"{operand.kind}<{fold}>"
    return f"{operand.kind}<{fold or element}{narrow}>"
