"""All the experts of a mixture in two grouped products, with no copy and no wait for the device."""

from __future__ import annotations

import torch
from torch import Tensor

from .._routines.experts import choose_experts, combine_experts, group_by_expert
from .._torch.tensors import precision_of
from . import _epilogues
from ._projection import Activation, Input, Projection, scaling_of


def route(x: Tensor, router: Tensor, top: int, over_all: bool) -> tuple[Tensor, Tensor]:
    """One warp would take longer over a fused top k than a second launch does."""
    logits = _epilogues.linear(x, router, out_dtype=torch.float32, read_as=precision_of(x))
    return choose_experts(logits, top, over_all=over_all)


def route_for_training(
    x: Tensor, router: Tensor, top: int, over_all: bool
) -> tuple[Tensor, Tensor]:
    """The same, with a derivative."""
    logits = _epilogues.linear(x, router, out_dtype=torch.float32, read_as=precision_of(x))
    chosen, _ = choose_experts(logits.detach(), top)
    weights = (logits.softmax(-1) if over_all else logits).gather(-1, chosen.long())
    return chosen, weights if over_all else weights.softmax(-1)


def mix(
    products: tuple[Projection, Projection],
    activation: Activation,
    x: Tensor,
    chosen: Tensor,
    weights: Tensor,
    residual: Tensor | None = None,
) -> Tensor:
    """For each row of `x`, the weighted sum of the results of the experts that it has `chosen`."""
    gate_up, down = products
    tokens, ends, positions = group_by_expert(chosen, down.weight.shape[0])
    a = gate_up.prepare(x)
    if a.scales is not None and scaling_of(gate_up.scales) == "rows":
        # An epilogue's operands follow the product's rows.
        a = Input(a.values, None, a.scales[tokens])
    hidden = activation.between(gate_up, down, a, x.dtype, row_groups=ends, gather_rows=tokens)
    y = down.multiply(_epilogues.linear, hidden, row_groups=ends, out_dtype=x.dtype)
    return combine_experts(y, positions, weights, residual)
