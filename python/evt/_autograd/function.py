"""A call of a fusion in which some tensor requires a gradient."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import Tensor

from .._catalogue import FUSIONS, WIDE_FLOATS, Fusion, Operand
from .._functions.calls import as_returned, bind
from .._launch.arrays import element_of
from .._packed import PackedWeight
from .._torch.passes import backward_pass, whole_in_graph, without_autocast
from .._torch.tensors import wants_gradient
from .._trace.adjoint import Adjoint, Types
from .._trace.operands import Seed
from .._trace.program import Program
from . import formulas
from .backward import Backward, Call, no_derivative

_FACTORS = ("a", "b", "a_scales", "b_scales")
_adjoint = cache(Adjoint)


@whole_in_graph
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
        raise no_derivative(cause, fusion.name, program)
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
    for each in program.parameters:
        # The backward pass draws the same numbers, even if the caller has advanced the seed.
        if each.cls is Seed and isinstance(inputs[each.keyword], Tensor):
            inputs[each.keyword] = inputs[each.keyword].clone()
    try:
        adjoint = _adjoint(program, _types(program, pairs, inputs))
    except ValueError as limit:
        raise ValueError(
            f"{cause}, but the derivative of {fusion.name} is too large: {limit}"
        ) from None
    if adjoint.obstacles and len(adjoint.obstacles) == len(adjoint.differentiable):
        raise no_derivative(cause, fusion.name, next(iter(adjoint.obstacles.values())))
    call = Call(program, adjoint, line, factors, bound, options, inputs)
    return as_returned(fusion, _Function.apply(call, *inputs.values()))  # type: ignore[no-untyped-call]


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


def _types(program: Program, pairs: list[tuple[Operand, Any]], inputs: dict[str, Any]) -> Types:
    def wide(tensor: Tensor) -> str:
        return element if (element := element_of(tensor.dtype)) in WIDE_FLOATS else "bf16"

    names = {each.keyword: each.name for each in program.parameters}
    wanted = {
        names[x]: wide(inputs[x]) for x in inputs if x in names and wants_gradient([inputs[x]])
    }
    like = wide(inputs["a"]) if "a" in inputs else "f32"
    if wants_gradient(inputs.get(name) for name in _FACTORS):
        wanted["acc"] = like
    results = [each for each, _ in pairs if each.is_output]
    # float16 lacks the range for a value that is yet to be scaled.
    is_exact = like != "bf16" or any(x.kind == "Out" and x.element == "f32" for x in results)
    return Types(
        results=tuple(each.element for each in results),
        wanted=tuple(wanted.items()),
        saved="f32" if is_exact else "bf16",
        heads=tuple((names[x.keyword], x.columns) for x, _ in pairs if x.kind == "Table"),
    )


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *values: Any) -> tuple[Tensor, ...]:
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
        call: Call = ctx.call
        present = {
            at: x
            for at, x in enumerate(gradients)
            if at in call.adjoint.differentiable and x is not None
        }
        found = {}
        if present:
            with backward_pass(call.program.name, next(iter(present.values()))):
                saved = call.constants | dict(zip(ctx.keys, ctx.saved_tensors, strict=True))
                found = Backward(call, saved, present).run()
        return None, *(found.get(name) for name in call.names)
