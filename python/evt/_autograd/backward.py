"""The backward pass of a call: its epilogue, and then its two products."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .._catalogue import EXACT, NIBBLES, NUMBER_KINDS, Line, Options
from .._catalogue.geometry import KEYWORD
from .._convolution import passes
from .._launch.arrays import Product
from .._launch.shapes import extent_of, product_shape, squeezed
from .._torch.tensors import DTYPES
from .._trace.adjoint import EXTREMES, Adjoint, Assembled, Gradient
from .._trace.operands import Scalar
from .._trace.program import Program
from . import product


def no_derivative(cause: str, function: str, node: str) -> ValueError:
    where = "" if node == function else f", in {function},"
    return ValueError(
        f"{cause}, but {node}{where} has no derivative: detach it or use torch.no_grad()"
    )


class Call:
    """All of a call but its tensors, which autograd must be the one to hold."""

    def __init__(
        self,
        program: Program,
        adjoint: Adjoint,
        line: Line,
        factors: Product,
        values: list[Any],
        options: Options,
        inputs: dict[str, Any],
    ) -> None:
        self.program, self.adjoint, self.names = program, adjoint, list(inputs)
        names = "fast_accumulation", "batch_invariant", "max_sms"
        self.options: dict[str, Any] = {
            name: x for name, x in zip(names, options, strict=True) if x
        }
        self.read_as = {EXACT: EXACT, **dict.fromkeys(NIBBLES, line.inputs)}.get(line.inputs[0])
        self.options |= {"read_as": self.read_as} if self.read_as else {}
        self.geometry = line.geometry
        self.options |= {KEYWORD: line.geometry.text} if line.geometry else {}
        tensors = {name: x for name, x in inputs.items() if isinstance(x, Tensor)}
        self.constants = {name: x for name, x in inputs.items() if name not in tensors}
        self.wanted = {name: x.shape for name, x in tensors.items() if x.requires_grad}
        self.extent = extent_of(line, factors, values)
        self.shapes = product_shape(line, factors, values)
        self.factors = None if factors.a is None else (factors.a.shape, factors.b.shape)
        self.blocks = 1
        #: The shape to which each vector's gradient is summed.
        self.vectors = {}
        for operand, value in zip(line.operands, values, strict=True):
            if operand.kind == "DiagonalBlocks":
                self.blocks = value
            elif operand.keyword in self.wanted and operand.kind in NUMBER_KINDS:
                self.vectors[operand.keyword] = squeezed(operand, value.detach(), self.extent).shape

    def kept(self, inputs: dict[str, Any], outputs: tuple[Tensor, ...]) -> dict[Any, Tensor]:
        """The inputs by name, and the outputs by index, that a backward pass may read."""
        adjoint, results = self.adjoint, self.program.results
        read = {key for kind, key in adjoint.read if kind in ("operand", "output")}
        read |= {*Product._fields[2:], *product.needed(self.wanted)}
        for at in adjoint.differentiable:
            if results[at].fold in EXTREMES:
                read |= {*inputs}
            elif results[at].kind == "PerRowListOut":
                read.add(adjoint.outputs.index(results[at].node.slots[0]))
        everything: dict[Any, Any] = {**inputs, **dict(enumerate(outputs))}
        return {key: x for key, x in everything.items() if key in read and isinstance(x, Tensor)}


class Backward:
    def __init__(self, call: Call, saved: dict[Any, Any], present: dict[int, Tensor]) -> None:
        self._call, self._saved, self._present = call, saved, present
        self._like = next(iter(present.values()))
        self._sources = {
            ("output" if isinstance(x, int) else "operand", x): saved[x] for x in saved
        }
        self._empty = product.without_depth(call.shapes, saved, self._like)
        self._max_sms = call.options.get("max_sms")

    def _launch(self, assembled: Assembled, **more: Any) -> Any:
        given = {name: self._sources[source] for name, source in assembled.sources.items()}
        return assembled.function(**self._empty, **given, **more, max_sms=self._max_sms)

    def _prepare(self, at: int, gradient: Tensor) -> Tensor:
        """A result's gradient, as the backward epilogue reads it."""
        call, saved = self._call, self._saved
        if at in call.adjoint.obstacles:
            cause = f"result {at} has a gradient"
            raise no_derivative(cause, call.program.name, call.adjoint.obstacles[at])
        output = call.program.results[at]
        if output.kind == "PerRowListOut":
            # A list that is longer than its row ends in the column -1, and rows that were left
            # out may hold anything.
            width, columns = (
                call.shapes[1][-2],
                saved[call.adjoint.outputs.index(output.node.slots[0])],
            )
            columns = columns.long().where((columns >= 0) & (columns < width), width)
            dense = gradient.new_zeros(*gradient.shape[:-1], width + 1)
            return dense.scatter_(-1, columns, gradient)[..., :width].contiguous()
        if output.fold in EXTREMES:
            again, count = call.adjoint.ties(at)
            inputs = {name: saved[name] for name in call.names}
            *_, self._sources["elements", at], self._sources["extreme", at] = again(
                **inputs, **call.options
            )
            return gradient / self._launch(count)[0].clamp(min=1)  # type: ignore[no-any-return]
        return gradient.contiguous()

    def _zeros(self, gradient: Gradient) -> Tensor | None:
        """For a matrix that the launch may write only in part."""
        is_whole = self._empty.keys() <= {"a", "b", *["row_groups"] * (gradient.operand == "acc")}
        if is_whole or gradient.output.fold:
            return None
        cols = self._call.shapes[1][-2]
        cols = cols // 2 if gradient.level < 0 else cols * 2**gradient.level
        dtype = DTYPES[gradient.output.element or ""]
        return self._like.new_zeros(*self._call.extent.rows, cols, dtype=dtype)

    def run(self) -> dict[str, Tensor]:
        """The gradients, by keyword."""
        for at, gradient in self._present.items():
            self._sources["gradient", at] = self._prepare(at, gradient)
        everything, too_large = frozenset(self._present), self._call.adjoint.too_large
        if len(everything) > 1 and everything not in too_large:
            try:
                return self._add(everything, {})
            except (TypeError, ValueError):
                # It has too many matrices. Any other cause is raised again below.
                too_large.add(everything)
        found: dict[str, Tensor] = {}
        for at in self._present:
            self._add(frozenset([at]), found)
        return found

    def _add(self, results: frozenset[int], found: dict[str, Tensor]) -> dict[str, Tensor]:
        """Adds what these results contribute."""
        call, is_whole = self._call, self._empty.keys() == {"a", "b"}
        row_sums, assembled, gradients = call.adjoint.backward(results, is_whole)
        for name, launch in row_sums.items():
            (self._sources["row sum", name],) = self._launch(launch)
        outs = tuple(self._zeros(each) for each in gradients if each.same_as is None)
        computed = iter(self._launch(assembled, out=outs))

        for each in gradients:
            is_new = each.same_as is None
            part = next(computed) if is_new else self._sources["gradient", each.same_as]
            for name, gradient in self._finish(each, part).items():
                found[name] = found[name] + gradient if name in found else gradient
        return found

    def _finish(self, gradient: Gradient, part: Tensor) -> dict[str, Tensor]:
        call = self._call
        if gradient.operand == "acc":
            part = part.to(DTYPES[gradient.output.element or ""])
            if call.geometry is not None:
                options = {"max_sms": self._max_sms, "read_as": call.read_as}
                return passes.of_matrix(
                    call.geometry, part, self._saved, call.factors, call.wanted, options
                )
            return product.gradients(
                part, self._saved, call.wanted, call.blocks, self._max_sms, call.read_as
            )
        operand = next(x for x in call.program.parameters if x.name == gradient.operand)
        name, shape = operand.keyword, call.wanted[operand.keyword]
        # Autograd would take a new view of a result's gradient for memory that it may keep.
        if name not in call.vectors and part.shape == shape:
            return {name: part}
        part = part.sum(-1) if operand.cls is Scalar else part
        summed = product.sum_to(part, call.vectors.get(name, shape)).reshape(shape)
        return {name: summed if gradient.same_as is None else summed.clone()}
