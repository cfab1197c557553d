"""The loss and its gradients, in little more memory than the gradients take.

Logits are made transposed, with a row for each class and for a *piece* of the tokens at a time.
Each piece becomes its own gradient in place, and gives those tokens' gradient at once. The pieces
lie in the memory of the weight's gradient, each class in the row that will hold its own. So the
backward pass finds the first tokens' still there. It goes through the classes a *slice* at a time,
computes the other tokens' logits again, and overwrites the slice with its gradient.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from .. import _native
from .._torch.passes import backward_pass
from .._torch.tensors import precision_of
from . import epilogues

#: The tokens of a piece, which the workspace grows with; and of one that needs memory of its own.
_PIECE, _OWN_PIECE = 2048, 512
_SLICE_BYTES = 48 * 2**20
#: It keeps a small probability normal in float16.
_BOOST = 2.0**12
#: TMA's unit of strides, in elements of 16 bits.
_ALIGNMENT = 8


class Loss(NamedTuple):
    """All of a call that has no gradient."""

    #: Each token's class among this rank's, or one that is none of them.
    target: Tensor
    is_counted: Tensor
    #: Of all ranks.
    classes: Tensor | int
    smoothing: float
    cap: float | None
    z_loss: float
    group: Any
    chunk_size: int | None
    total: Tensor | None

    def across_ranks(self, lse: Tensor, *sums: Tensor) -> list[Tensor]:
        if self.group is None:
            return [lse, *sums]
        ranks = gathered(torch.stack([lse, *sums]), self.group)
        return [ranks[:, 0].logsumexp(0), *ranks[:, 1:].sum(0)]

    def of_tokens(self, lse: Tensor, of_target: Tensor, sums: Tensor | None = None) -> Tensor:
        loss = lse - of_target
        if sums is not None:
            loss = loss + self.smoothing * (of_target - sums / self.classes)
        return loss + self.z_loss * lse * lse if self.z_loss else loss

    def slope(
        self, tokens: slice, lse: Tensor, of_target: Tensor, weights: Tensor
    ) -> dict[str, Any]:
        """The operands of `_slope`, for tokens whose losses have these `weights`."""
        factor = 1 + 2 * self.z_loss * lse if self.z_loss else 1.0
        even = self.smoothing / self.classes
        hit = factor * (of_target - lse).expm1() + (factor - 1 + self.smoothing - even)
        hit = hit if self.cap is None else hit * (1 - (of_target / self.cap) ** 2)
        return {
            "target": self.target[tokens],
            "lse": lse,
            "factor": factor * weights,
            "hit": hit * weights,
            "even": even * weights if self.smoothing else None,
            "cap": self.cap,
        }


def gathered(own: Tensor, group: Any) -> Tensor:
    ranks = own.new_empty(distributed.get_world_size(group), *own.shape)
    distributed.all_gather(list(ranks), own, group)
    return ranks


def _padded(like: Tensor, rows: int, cols: int) -> Tensor:
    return like.new_empty(rows, cols + -cols % _ALIGNMENT)[:, :cols]


class Forward:
    """Each token's loss, and as much of the gradients as needs no weight of a token's."""

    def __init__(
        self,
        loss: Loss,
        x: Tensor,
        weight: Tensor,
        bias: Any,
        needs: tuple[bool, ...],
        dtype: torch.dtype,
    ) -> None:
        """`weight` has been cast, and `dtype` is that of its gradient."""
        tokens, classes = len(x), len(weight)
        self.dx = torch.empty_like(x) if needs[0] else None
        self.d_weight: Tensor | None = None
        self.d_bias: Any = None
        #: The first tokens' gradients of their logits.
        self.kept: Tensor | None = None
        self.is_complete = loss.chunk_size is not None
        #: Of a complete weight's gradient. In float16 a sum could overflow, and a mean underflow.
        self.unit = 2.0 ** -(tokens.bit_length() // 2)
        if needs[1] and loss.total is None:
            self.d_weight = weight.new_empty(weight.shape, dtype=dtype)
        if self.d_weight is not None and not self.is_complete:
            memory = self.d_weight.view(x.dtype)
            piece = min(_PIECE, memory.shape[1])
            room = (
                memory.shape[1] if tokens <= memory.shape[1] else memory.shape[1] // piece * piece
            )
            self.kept = memory[:, : min(room, tokens)]
        else:
            room = piece = loss.chunk_size or (_OWN_PIECE if needs[0] else _PIECE)
            is_stored = needs[0] or (self.is_complete and any(needs))
            memory = _padded(x, classes, min(room, tokens)) if is_stored else None  # type: ignore[assignment]
        self.losses, self.lse, self.of_target = x.new_empty(3, tokens, dtype=torch.float32)
        counted = loss.is_counted * _BOOST
        for turn, first in enumerate(reversed(range(0, tokens, piece))):
            at = slice(first, first + piece)
            rows, operands = x[at], {"target": loss.target[at], "bias": bias, "cap": loss.cap}
            out = [] if memory is None else [memory[:, first % room :][:, : len(rows)]]
            scores = epilogues.scores(bool(out), bool(loss.smoothing))
            folds = scores(
                weight,
                rows,
                **operands,
                read_as=precision_of(x),
                out=(*out, *[None] * (2 + bool(loss.smoothing))),
            )
            lse, of_target, *sums = loss.across_ranks(*folds[len(out) :])
            self.losses[at], self.lse[at], self.of_target[at] = (
                loss.of_tokens(lse, of_target, *sums),
                lse,
                of_target,
            )
            if out:
                g = epilogues.slopes(
                    out[0], **loss.slope(at, lse, of_target, counted[at]), out=out[0]
                )
                if self.dx is not None:
                    _native.scaled_acc(
                        g.mT, weight.mT, alpha=1 / _BOOST, read_as=precision_of(x), out=self.dx[at]
                    )
                if self.is_complete:
                    self._add(g, rows, needs[2], turn == 0)

    def _add(self, g: Tensor, rows: Tensor, needs_bias: bool, is_first: bool) -> None:
        if (out := self.d_weight) is not None:
            _product(g, rows, self.unit / _BOOST, out, not is_first)
        if needs_bias:
            sums = g.sum(1, dtype=torch.float32) / _BOOST
            self.d_bias = sums if is_first else self.d_bias + sums


def _product(g: Tensor, x: Tensor, alpha: Tensor | float, out: Tensor, adds: bool) -> None:
    if adds:
        epilogues.plus(g, x.mT, earlier=out, alpha=alpha, read_as=precision_of(x), out=out)
    else:
        _native.scaled_acc(g, x.mT, alpha=alpha, read_as=precision_of(x), out=out)


def _by_slices(
    loss: Loss,
    done: Forward,
    x: Tensor,
    weight: Tensor,
    bias: Any,
    weights: Tensor,
    needs: tuple[bool, ...],
) -> Tensor | None:
    """Writes the weight's gradient, and gives the bias's. `weights` are those of the tokens."""
    # Only their ratios go into 16 bits.
    alpha = weights.abs().amax().clamp(torch.finfo(torch.float32).tiny)
    weights, first = weights / alpha, 0 if done.kept is None else done.kept.shape[1]
    later, alpha = slice(first, None), alpha / _BOOST
    operands = loss.slope(later, done.lse[later], done.of_target[later], weights[later] * _BOOST)
    height = max(_SLICE_BYTES // (len(x) * x.itemsize) // 256, 1) * 256
    memory, target = _padded(x, min(height, len(weight)), len(x)), operands.pop("target")
    d_bias = x.new_empty(len(weight), dtype=torch.float32) if needs[2] else None
    for top in range(0, len(weight), height):
        at = slice(top, top + height)
        g, own = memory[: len(weight[at])], None if bias is None else bias[at]
        if done.kept is not None:
            epilogues.weighted(done.kept[at], weights=weights[:first], out=g[:, :first])
        if first < len(x):
            epilogues.slopes_again(
                weight[at],
                x[later],
                target=target - top,
                bias=own,
                **operands,
                read_as=precision_of(x),
                out=g[:, later],
            )
        if needs[1]:
            out: Any = done.d_weight if loss.total is None else loss.total
            _product(g, x, alpha, out[at], loss.total is not None)
        if d_bias is not None:
            d_bias[at] = g.sum(1, dtype=torch.float32) * alpha
    return d_bias


class Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Loss, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.loss, ctx.dtype, weight = loss, weight.dtype, weight.to(x.dtype)
        ctx.done = Forward(loss, x, weight, bias, ctx.needs_input_grad[1:], ctx.dtype)
        ctx.save_for_backward(x, weight, bias)
        return ctx.done.losses.clone()  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        loss, needs, (x, weight, bias) = ctx.loss, ctx.needs_input_grad[1:], ctx.saved_tensors
        with backward_pass("linear_cross_entropy", weights):
            # A backward pass uses up what the forward one left.
            done, ctx.done = ctx.done or Forward(loss, x, weight, bias, needs, ctx.dtype), None
            if len(x) == 0:
                zeros = zip((x, weight, bias), needs, strict=True)
                return None, *(torch.zeros_like(each) if need else None for each, need in zeros)
            if done.is_complete:
                # Each token that counts has the same weight.
                common = weights[loss.is_counted.int().argmax()[None]]
                d_bias = None if done.d_bias is None else done.d_bias * common
                if (d_weight := done.d_weight) is not None:
                    epilogues.weighted(d_weight, weights=common / done.unit, out=d_weight)
            else:
                d_weight, d_bias = done.d_weight, None
                if needs[1] or needs[2]:
                    d_bias = _by_slices(loss, done, x, weight, bias, weights, needs)
            if (dx := done.dx) is not None:
                epilogues.weighted_rows(dx, weights=weights, out=dx)
            if dx is not None and loss.group is not None:
                distributed.all_reduce(dx, group=loss.group)
        return None, dx, d_weight, d_bias
