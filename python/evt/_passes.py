"""What every backward pass of evt's has in common."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)


def backward_pass(name: str, gradient: Tensor) -> AbstractContextManager[Any]:
    """What the forward pass saved has no history, so a second derivative would lack terms."""
    if torch.is_grad_enabled():
        raise NotImplementedError(f"{name} has no second derivative: leave out `create_graph`")
    return without_autocast(gradient)
