"""The steps of a mixture of experts, between its products."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import _native
from .._catalogue import MOST_CHOSEN, MOST_EXPERTS
from .._torch.tensors import WIDE
from . import as_matrix, repeatable, require, require_count, require_shape


@repeatable
def _choose_experts(logits: Tensor, top: int, over_all: bool) -> tuple[Tensor, Tensor]:
    require("logits", logits, (torch.float32,))
    if (experts := logits.shape[-1]) > MOST_EXPERTS:
        raise ValueError(f"`logits`: expected at most {MOST_EXPERTS} experts, found {experts}")
    require_count("top", top, min(experts, MOST_CHOSEN))
    weights = logits.new_empty((*logits.shape[:-1], top))
    chosen = logits.new_empty(weights.shape, dtype=torch.int32)
    if chosen.numel() > 0:
        lists = {"chosen": as_matrix(chosen), "weights": as_matrix(weights)}
        _native._choose_experts(as_matrix(logits), **lists, over_all=over_all)
    return chosen, weights


def choose_experts(logits: Tensor, top: int, *, over_all: bool = False) -> tuple[Tensor, Tensor]:
    """The experts with each token's `top` greatest `logits`, greatest first, and their softmax.

    That is over the chosen experts, unless it is `over_all`. Among equals the lowest expert wins.
    The logits are float32, of at most 512 experts, and `top` is at most 32.
    """
    return _choose_experts(logits, top, over_all)  # type: ignore[no-any-return]


@repeatable
def _group_by_expert(chosen: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    require("chosen", chosen, (torch.int32, torch.int64))
    require_count("experts", experts, 2**24)
    tokens, ends, positions = (
        chosen.new_empty(shape, dtype=torch.int32)
        for shape in ((chosen.numel(),), (experts,), chosen.shape)
    )
    if chosen.numel() == 0:
        return tokens, ends.zero_(), positions
    choices = as_matrix(chosen.contiguous())
    _native._group_by_expert(choices, tokens=tokens, ends=ends, positions=as_matrix(positions))
    return tokens, ends, positions


def group_by_expert(chosen: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each token's `chosen` experts, along the last axis, a row of a grouped product each.

    An expert's tokens keep their order. A choice that is no expert, such as -1, has a row after
    the last group and the position -1.

    Returns:
        Each row's token, for `gather_rows`; where each expert's rows end, for `row_groups`; and
        each choice's row, for `combine_experts`.
    """
    return _group_by_expert(chosen, experts)  # type: ignore[no-any-return]


@repeatable
def _combine(y: Tensor, positions: Tensor, weights: Tensor, residual: Tensor | None) -> Tensor:
    require("y", y, WIDE, 2)
    require_shape("y", y, *y.shape[-2:])
    require("positions", positions, (torch.int32,))
    require("weights", weights, WIDE)
    require_shape("weights", weights, *positions.shape)
    sums = y.new_empty((*positions.shape[:-1], y.shape[1]))
    if residual is not None:
        require("residual", residual, (y.dtype,))
        require_shape("residual", residual, *sums.shape)
    if sums.numel() > 0:
        lists = {"positions": as_matrix(positions), "weights": as_matrix(weights)}
        added = None if residual is None else as_matrix(residual)
        _native._combine_experts(y, **lists, residual=added, out=as_matrix(sums))
    return sums


def combine_experts(
    y: Tensor, positions: Tensor, weights: Tensor, residual: Tensor | None = None
) -> Tensor:
    """For each token, the sum of the rows of `y` at its `positions`, times its `weights`.

    It is summed in float32 in the order of the choices, and then `residual` is added, so every run
    gives the same bits. A position that is no row of `y` adds nothing.
    """
    return _combine(y, positions, weights, residual)  # type: ignore[no-any-return]
