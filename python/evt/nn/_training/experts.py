"""A mixture of experts, for autograd. No step waits for the device, or adds with atomics."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..._routines import BLOCK
from ..._routines.experts import combine_experts, group_by_expert
from ..._torch.passes import backward_pass, whole_in_graph
from .._recipe import Settings
from .._weights import Weights
from .passes import mlp


@whole_in_graph
def mixture(
    x: Tensor,
    chosen: Tensor,
    weights: Tensor,
    gate_up: Weights,
    down: Weights,
    activation: str,
    settings: Settings,
) -> Any:
    """For each row of `x`, the weighted sum of the results of the experts that it has `chosen`."""
    tokens, ends, positions = group_by_expert(chosen, len(down[0][0]))
    if settings is not None:
        tokens, ends, positions = _in_whole_blocks(tokens, ends, positions, chosen)
    rows = _Gather.apply(x, tokens, positions)  # type: ignore[no-untyped-call]
    y = mlp(rows, gate_up, down, activation, True, settings, None, ends)
    return _Combine.apply(y, weights, tokens, positions)  # type: ignore[no-untyped-call]


def _in_whole_blocks(
    tokens: Tensor, ends: Tensor, positions: Tensor, chosen: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The same groups, each padded with rows of the first token that no choice has.

    No block of scales then holds two experts' rows, or rows that were never written, and the
    weights' gradient takes half the time.
    """
    counts = ends.diff(prepend=ends.new_zeros(1))
    padding = -counts % BLOCK
    shifts = padding.cumsum(0, dtype=torch.int32)
    moved = positions + (shifts - padding)[chosen.clamp(0, len(ends) - 1)]
    moved = moved.where(positions >= 0, -1)
    # A whole number of blocks, with a last row for the position -1 to write.
    rows = (tokens.shape[0] // BLOCK + len(ends) + 1) * BLOCK if tokens.shape[0] else 0
    padded = tokens.new_zeros(rows)
    padded[moved] = torch.arange(chosen.shape[0], dtype=tokens.dtype, device=tokens.device)[:, None]
    return padded, ends + shifts, moved


class _Gather(torch.autograd.Function):
    """The weights' gradient needs the rows in order, so they are copied."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        ctx.save_for_backward(positions)
        return x.index_select(0, tokens)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (positions,) = ctx.saved_tensors
        with backward_pass("a mixture", gradient):
            return (
                combine_experts(gradient, positions, gradient.new_ones(positions.shape)),
                None,
                None,
            )


class _Combine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, weights: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        ctx.save_for_backward(y if ctx.needs_input_grad[1] else None, weights, tokens, positions)
        return combine_experts(y, positions, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        y, weights, tokens, positions = ctx.saved_tensors
        with backward_pass("a mixture", gradient):
            # A choice that is no expert has the position -1, which is the one after the last row.
            picked, of_rows = (
                gradient.index_select(0, tokens),
                weights.new_zeros(tokens.shape[0] + 1),
            )
            of_rows[positions] = weights
            d_weights = None
            if y is not None:
                sums = torch.nn.functional.pad((y * picked).sum(-1, dtype=torch.float32), (0, 1))
                d_weights = sums[positions]
            return picked.mul_(of_rows[:-1, None]), d_weights, None, None
