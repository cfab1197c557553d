"""A linear layer and cross-entropy, whose logits are never all in memory."""

from __future__ import annotations

import math
from typing import Any, Literal

import torch
from torch import Tensor, distributed
from torch._compile import _disable_dynamo

from .._launch.arrays import as_number
from .._routines import require, require_shape
from .._torch.passes import without_autocast
from .._torch.tensors import WIDE, autocast_dtype, check, wants_gradient
from ..nn._trained import is_transformed
from ..nn._weights import main_grad
from .passes import Forward, Function, Loss, gathered

_REDUCTIONS = ("mean", "sum", "none")


def _check_tensors(x: Any, weight: Any, target: Any, bias: Any) -> None:
    require("x", x, WIDE)
    require("weight", weight, WIDE, 2)
    require("target", target, (torch.int64, torch.int32), 0)
    require_shape("weight", weight, len(weight), x.shape[-1])
    require_shape("target", target, *x.shape[:-1])
    if weight.numel() == 0:
        raise ValueError(f"`weight`: expected a class and a feature, found {list(weight.shape)}")
    if bias is not None:
        require("bias", bias, WIDE)
        require_shape("bias", bias, len(weight))
    if autocast_dtype(x) is None and weight.dtype != x.dtype:
        raise TypeError(
            f"`weight`: expected the {x.dtype} of `x`, or autocast, found {weight.dtype}"
        )
    check({"x": x, "weight": weight, "target": target, "bias": bias}.items())


def _number(name: str, value: Any, least: float, most: float) -> float:
    if (number := as_number(value)) is None or not least <= number <= most or math.isinf(number):
        raise ValueError(f"`{name}`: expected a number from {least} to {most}, found {value!r}")
    return float(number)


@_disable_dynamo
def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    label_smoothing: float = 0.0,
    soft_cap: float | None = None,
    z_loss: float = 0.0,
    group: Any = None,
    chunk_size: int | None = None,
) -> Tensor:
    """`cross_entropy(linear(x, weight, bias), target)` in float32, without holding the logits.

    Args:
        x: ... x K. float32 follows PyTorch's tf32 switch, unless autocast is on.
        weight: A row of K for each class.
        target: Each token's class. One that is out of range is an error, or on a GPU gives NaN.
        bias: A value for each class.
        ignore_index: The target of a token that does not count. A mean of no tokens is 0.
        reduction: "none" gives each token's loss.
        label_smoothing: The share of the target that is spread over all classes.
        soft_cap: Makes each logit `soft_cap * tanh(logit / soft_cap)`.
        z_loss: The factor of `logsumexp(logits)²`, which is added to each token's loss.
        group: A process group whose ranks divide the classes, in their order. Each has the same
            `x` and `target`, and gets the whole loss and the whole gradient of `x`.
        chunk_size: Spends memory on this many tokens' logits, so as to compute none twice. The
            weight's gradient is then rounded once for each chunk.
    """
    if is_transformed():
        raise NotImplementedError("linear_cross_entropy has no rules for torch.func or tangents")
    _check_tensors(x, weight, target, bias)
    if reduction not in _REDUCTIONS:
        raise ValueError(f"`reduction`: expected one of {_REDUCTIONS}, found {reduction!r}")
    if not isinstance(as_number(ignore_index), int):
        raise TypeError(f"`ignore_index`: expected an int, found {ignore_index!r}")
    smoothing, z_loss = (
        _number("label_smoothing", label_smoothing, 0, 1),
        _number("z_loss", z_loss, 0, math.inf),
    )
    cap = None if soft_cap is None else _number("soft_cap", soft_cap, 1e-6, math.inf)
    total = main_grad(weight)
    if chunk_size is not None:
        if type(chunk_size) is not int or chunk_size < 1:
            raise ValueError(f"`chunk_size`: expected a positive count, found {chunk_size!r}")
        if reduction == "none" or total is not None:
            cause = '`reduction` is "none"' if total is None else "the weight has a `main_grad`"
            raise ValueError(f"`chunk_size`: expected None, as {cause}")

    rows, labels = x.reshape(-1, x.shape[-1]).to(autocast_dtype(x) or x.dtype), target.flatten()
    classes: Any = len(weight)
    first: Any = 0
    if group is not None:
        counts = gathered(labels.new_full((), classes), group)
        classes, first = counts.sum(), counts[: distributed.get_rank(group)].sum()
    is_counted = labels != ignore_index
    is_wrong = is_counted & ((labels < 0) | (labels >= classes))
    if labels.is_cpu and is_wrong.any():
        found = int(labels[is_wrong][0])
        raise ValueError(
            f"`target`: expected {ignore_index} or 0 to {int(classes) - 1}, found {found}"
        )
    own = (labels - first).clamp(-1, len(weight)).int()
    loss = Loss(own, is_counted, classes, smoothing, cap, z_loss, group, chunk_size, total)
    with without_autocast(x):
        if wants_gradient([x, weight, bias]):
            losses = Function.apply(loss, rows, weight, bias)  # type: ignore[no-untyped-call]
        else:
            losses = Forward(
                loss, rows, weight.to(rows.dtype), bias, (False,) * 3, rows.dtype
            ).losses
    losses = torch.where(is_counted, losses, 0.0) + torch.where(is_wrong, torch.nan, 0.0)
    if reduction == "none":
        return losses.view(target.shape)
    return losses.sum() / is_counted.sum().clamp(min=1) if reduction == "mean" else losses.sum()
