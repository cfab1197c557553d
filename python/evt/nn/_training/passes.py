"""A linear layer and an MLP, for autograd."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._torch.passes import backward_pass, whole_in_graph, without_autocast
from ..._torch.tensors import wants_gradient
from .. import _epilogues
from .._activations import Activation, activate
from .._recipe import Settings
from .._weights import Weights
from . import epilogues
from .precision import Precision
from .stage import Stage

#: A row of cosines and sines for each token, and how many of the first columns are rotated.
Rotation = tuple[Tensor, int]


def _tensors(weights: Weights) -> tuple[Tensor, ...]:
    return *weights[0], *weights[1]


def _added(residual: Tensor | None) -> dict[str, Any]:
    return {} if residual is None else {"residual": residual, "out_dtype": residual.dtype}


@whole_in_graph
def linear(
    x: Tensor,
    weights: Weights,
    settings: Settings,
    residual: Tensor | None = None,
    rotation: Rotation | None = None,
) -> Any:
    """`x` is a matrix in the type to compute in."""
    precision = Precision(x.dtype, settings)
    stage = Stage(precision, 0, weights, wants_gradient([x]))
    return _Linear.apply(precision, stage, rotation, x, residual, *_tensors(weights))  # type: ignore[no-untyped-call]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        precision: Precision,
        stage: Stage,
        rotation: Rotation | None,
        x: Tensor,
        residual: Tensor | None,
        *tensors: Tensor,
    ) -> Any:
        epilogue: epilogues.Epilogue = epilogues.linear
        operands = _added(residual)
        if rotation is not None:
            epilogue = _epilogues.rotated(_epilogues.NO_NORM, rotation[1])
            operands = {"table": rotation[0], "period": rotation[0].shape[0]}
        with without_autocast(x):
            y, kept = stage.forward(tensors, epilogue, x, **operands)
        ctx.save_for_backward(*kept)
        ctx.call = precision, stage, rotation
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        precision, stage, rotation = ctx.call
        with backward_pass("a fused linear layer", dy):
            g = dy.contiguous()
            if rotation is not None:
                cos, sin = rotation[0].chunk(2, -1)
                back = {"table": torch.cat([cos, -sin], -1), "period": cos.shape[0]}
                g = epilogues.rotation(rotation[1])(g, **back)
            dx, found = stage.backward([*ctx.saved_tensors], g)
            precision.end_step()
        return None, None, None, dx, dy if ctx.needs_input_grad[4] else None, *found


@whole_in_graph
def mlp(
    x: Tensor,
    first: Weights,
    second: Weights,
    activation: Activation,
    is_gated: bool,
    settings: Settings,
    residual: Tensor | None = None,
    ends: Tensor | None = None,
) -> Any:
    """With `ends` the weights are experts', and the rows are in groups: in fp8, of whole blocks."""
    precision = Precision(x.dtype, settings)
    one = Stage(precision, 0, first, wants_gradient([x]), ends)
    other = Stage(precision, 1, second, wants_gradient([x, *_tensors(first)]), ends)
    call = _Call(precision, (one, other), activation, is_gated, ends is not None)
    return _TrainedMLP.apply(call, x, residual, *_tensors(first), *_tensors(second))  # type: ignore[no-untyped-call]


class _Call:
    def __init__(
        self,
        precision: Precision,
        stages: tuple[Stage, Stage],
        activation: Activation,
        is_gated: bool,
        has_groups: bool,
    ) -> None:
        self.precision, self.stages = precision, stages
        self.activation, self.is_gated = activation, is_gated
        self.measures = precision.scaling == "row"
        self.has_second_derivative = precision.scaling is None and not (is_gated or has_groups)


class _TrainedMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, residual: Tensor | None, *tensors: Tensor) -> Any:
        first, second = call.stages
        keeps, later = second.needs_input, tensors[first.count :]
        epilogue = epilogues.activated(call.activation, call.is_gated, keeps, call.measures)
        with without_autocast(x):
            (h, *rest), of_first = first.forward(tensors[: first.count], epilogue, x)
            z, amax = rest[0] if keeps else None, tuple(rest[keeps:])
            y, of_second = second.forward(later, epilogues.linear, h, amax, **_added(residual))
        inputs = (x, *tensors) if call.has_second_derivative else ()
        ctx.save_for_backward(z, *of_first, *of_second, *inputs)
        ctx.call, ctx.counts = call, (len(of_first), len(of_second))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        call: _Call = ctx.call
        (first, second), (z, *saved), (one, other) = call.stages, ctx.saved_tensors, ctx.counts
        d_residual = dy if ctx.needs_input_grad[2] else None
        if torch.is_grad_enabled() and call.has_second_derivative:
            dx, *found = _with_history(call, saved[one + other :], dy)
            return None, dx, d_residual, *found
        of_first, of_second, sums = saved[:one], saved[one : one + other], first.needs_bias
        epilogue = epilogues.deactivated(call.activation, call.is_gated, sums, call.measures)
        operands = {} if z is None else {"z": z}
        # These are the largest tensors of a layer, and the first stage needs none of them.
        ctx.maybe_clear_saved_tensors()
        del z, saved
        with backward_pass("a fused MLP", dy):
            results, later = second.backward(of_second, dy.contiguous(), epilogue, **operands)
            operands.clear()
            dx, earlier = None, [None] * first.count
            if results is not None:
                dz, *rest = results
                d_bias, amax = rest[0] if sums else None, tuple(rest[sums:])
                dx, earlier = first.backward(of_first, dz, amax=amax, d_bias=d_bias)  # type: ignore[assignment]
            call.precision.end_step()
        return None, dx, d_residual, *earlier, *later


def _with_history(call: _Call, inputs: Sequence[Tensor], dy: Tensor) -> Any:
    """Gradients that have derivatives of their own, from PyTorch's operators."""
    count = call.stages[0].count

    def formula(x: Tensor, *tensors: Tensor) -> Tensor:
        tensors = tuple(each.to(x.dtype) for each in tensors)
        h = activate(torch.nn.functional.linear(x, *tensors[:count]), call.activation)
        return torch.nn.functional.linear(h, *tensors[count:])

    y, pull_back, *_ = torch.func.vjp(formula, *inputs)
    return pull_back(dy.to(y.dtype))
