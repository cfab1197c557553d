"""A call of a fusion in which some tensor requires a gradient."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._arrays import Product, element_of
from .._call import as_returned, bind
from .._catalogue import FUSIONS, Fusion, Line, Operand, Options
from .._packing import PackedWeight
from .._passes import backward_pass, without_autocast
from .._shapes import extent_of, product_shape, squeezed
from .._tensors import DTYPES, wants_gradient
from .._trace.adjoint import EXTREMES, Adjoint, Assembled, Gradient, Types
from .._trace.program import Program
from . import formulas, product

_WIDE = ("bf16", "f16", "f32")
_FACTORS = ("a", "b", "a_scales", "b_scales")
_adjoint = cache(Adjoint)


# Dynamo leaves it whole, and AOTAutograd then traces it as ordinary Python.
@torch.compiler.allow_in_graph
def differentiate(namespace: str, operator: str, names: tuple[str, ...], *values: Any) -> Any:
    """The fusion's call with these keywords."""
    fusion, given = FUSIONS[namespace, operator], dict(zip(names, values, strict=True))
    cause = f"`{next(x for x in names if wants_gradient([given[x]]))}` requires a gradient"
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(f"{fusion.name} has no derivative under torch.func")
    line, factors, bound, options, _ = bind(fusion, given)
    pairs = [(each, x) for each, x in zip(line.operands, bound, strict=True) if x is not None]
    program = _program(fusion, pairs)
    if isinstance(program, str):
        raise _no_derivative(cause, fusion.name, program)
    for operand, value in pairs:
        if operand.is_output and value is not True:
            raise ValueError(f"`{operand.keyword}`: expected no array to write, as {cause}")

    inputs = {name: x for name, x in factors._asdict().items() if x is not None}
    if isinstance(given.get("b"), PackedWeight):
        inputs = {x: inputs[x] for x in inputs if not x.startswith("b")} | {"b": given["b"]}
    keywords = {each.keyword for each in program.parameters}
    inputs |= {
        each.keyword: x for each, x in pairs if each.keyword in keywords and not each.is_output
    }
    try:
        adjoint = _adjoint(program, _types(program, line, pairs, inputs))
    except ValueError as limit:
        raise ValueError(
            f"{cause}, but the derivative of {fusion.name} is too large: {limit}"
        ) from None
    if adjoint.obstacles and len(adjoint.obstacles) == len(adjoint.differentiable):
        raise _no_derivative(cause, fusion.name, next(iter(adjoint.obstacles.values())))
    call = _Call(program, adjoint, line, factors, bound, options, inputs)
    return as_returned(fusion, _Function.apply(call, *inputs.values()))  # type: ignore[no-untyped-call]


def _no_derivative(cause: str, function: str, node: str) -> ValueError:
    where = "" if node == function else f", in {function},"
    return ValueError(
        f"{cause}, but {node}{where} has no derivative: detach it or use torch.no_grad()"
    )


def _program(fusion: Fusion, pairs: list[tuple[Operand, Any]]) -> Program | str:
    """Or the node that has no derivative."""
    if fusion.programs is None:
        return formulas.program(fusion, pairs) or fusion.name
    for operand, _ in pairs:
        if operand.kind == "InOut":
            return f"the update of `{operand.keyword}` in place"
    absent = {x.keyword for x in fusion.lines[0].operands} - {x.keyword for x, _ in pairs}
    program: Program = fusion.programs[frozenset(absent)]
    return program


def _types(
    program: Program, line: Line, pairs: list[tuple[Operand, Any]], inputs: dict[str, Any]
) -> Types:
    def wide(tensor: Tensor) -> str:
        return element if (element := element_of(tensor.dtype)) in _WIDE else "bf16"

    names = {each.keyword: each.name for each in program.parameters}
    wanted = {
        names[x]: wide(inputs[x]) for x in inputs if x in names and wants_gradient([inputs[x]])
    }
    like = wide(inputs["a"]) if "a" in inputs else "f32"
    if wants_gradient(inputs.get(name) for name in _FACTORS):
        wanted["acc"] = like
    results = [each for each, _ in pairs if each.is_output]
    is_exact = any(each.kind == "Out" and each.element == "f32" for each in results)
    return Types(
        results=tuple(each.element for each in results),
        wanted=tuple(wanted.items()),
        saved="f32" if is_exact else like,
        heads=tuple((names[x.keyword], x.columns) for x, _ in pairs if x.kind == "Table"),
    )


class _Call:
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
        self.options = {name: x for name, x in zip(names, options, strict=True) if x}
        tensors = {name: x for name, x in inputs.items() if isinstance(x, Tensor)}
        self.constants = {name: x for name, x in inputs.items() if name not in tensors}
        self.wanted = {name: x.shape for name, x in tensors.items() if x.requires_grad}
        self.extent = extent_of(line, factors, values)
        self.shapes = product_shape(line, factors, values)
        self.blocks = 1
        #: The shape to which each vector's gradient is summed.
        self.vectors = {}
        for operand, value in zip(line.operands, values, strict=True):
            if operand.kind == "DiagonalBlocks":
                self.blocks = value
            elif operand.keyword in self.wanted and operand.kind in ("Scalar", "PerRow", "PerCol"):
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
        everything = {**inputs, **dict(enumerate(outputs))}
        return {key: x for key, x in everything.items() if key in read and isinstance(x, Tensor)}


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *values: Any) -> tuple[Tensor, ...]:
        inputs = dict(zip(call.names, values, strict=True))
        with without_autocast(next(x for x in values if isinstance(x, Tensor))):
            outputs = tuple(call.adjoint.forward(**inputs, **call.options))
        kept, results = call.kept(inputs, outputs), outputs[: len(call.program.results)]
        ctx.call, ctx.keys = call, list(kept)
        ctx.save_for_backward(*kept.values())
        ctx.set_materialize_grads(False)
        differentiable = call.adjoint.differentiable
        ctx.mark_non_differentiable(
            *(x for at, x in enumerate(results) if at not in differentiable)
        )
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        call: _Call = ctx.call
        present = {
            at: x
            for at, x in enumerate(gradients)
            if at in call.adjoint.differentiable and x is not None
        }
        found = {}
        if present:
            with backward_pass(call.program.name, next(iter(present.values()))):
                saved = call.constants | dict(zip(ctx.keys, ctx.saved_tensors, strict=True))
                found = _Backward(call, saved, present).run()
        return None, *(found.get(name) for name in call.names)


class _Backward:
    def __init__(self, call: _Call, saved: dict[Any, Any], present: dict[int, Tensor]) -> None:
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
            raise _no_derivative(cause, call.program.name, call.adjoint.obstacles[at])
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
        call = self._call
        for at, gradient in self._present.items():
            self._sources["gradient", at] = self._prepare(at, gradient)
        is_whole = self._empty.keys() == {"a", "b"}
        row_sums, assembled, gradients = call.adjoint.backward(frozenset(self._present), is_whole)
        for name, launch in row_sums.items():
            (self._sources["row sum", name],) = self._launch(launch)
        outs = tuple(self._zeros(each) for each in gradients if each.same_as is None)
        computed = iter(self._launch(assembled, out=outs))

        declared = {each.name: each for each in call.program.parameters}
        found: dict[str, Tensor] = {}
        for each in gradients:
            part = (
                next(computed) if each.same_as is None else self._sources["gradient", each.same_as]
            )
            if each.operand == "acc":
                part = part.to(DTYPES[each.output.element or ""])
                found |= product.gradients(
                    part, self._saved, call.wanted, call.blocks, self._max_sms
                )
                continue
            name = declared[each.operand].keyword
            part = part.sum(-1) if declared[each.operand].cls.__name__ == "Scalar" else part
            part = product.sum_to(part, call.vectors.get(name, call.wanted[name]))
            part = part.reshape(call.wanted[name])
            found[name] = found[name] + part if name in found else part
        return found
