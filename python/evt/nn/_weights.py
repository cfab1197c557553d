"""The parameters that one trained product reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._routines import require
from ._whole import whole_of

#: The weights, whose rows follow one another; a bias for each, or none; the tensor that they view,
#: if any; and each one's `main_grad`. `torch.compile` passes only a plain tuple whole.
Weights = tuple[tuple[Tensor, ...], tuple[Tensor, ...], Tensor | None, tuple[Tensor | None, ...]]


def main_grad(weight: Tensor) -> Tensor | None:
    """Where the weight's gradient is to be added, as in Megatron and Transformer Engine."""
    total: Tensor | None = getattr(weight, "main_grad", None)
    if total is None:
        return None
    require("main_grad", total, (torch.float32,), 0)
    if total.shape != weight.shape or total.device != weight.device:
        expected, found = (f"{list(x.shape)} on {x.device}" for x in (weight, total))
        raise ValueError(f"`main_grad`: expected its weight's {expected}, found {found}")
    return total


def weights_of(parts: Sequence[Tensor], biases: Sequence[Tensor | None] = ()) -> Weights:
    given: Any = tuple(bias for bias in biases if bias is not None)
    if 0 < len(given) < len(parts):
        pairs = zip(parts, biases, strict=True)
        given = tuple(given[0].new_zeros(len(x)) if bias is None else bias for x, bias in pairs)
    whole = whole_of(parts) if len(parts) > 1 else None
    return tuple(parts), given, whole, tuple(main_grad(part) for part in parts)
