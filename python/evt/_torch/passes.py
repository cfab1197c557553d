"""What every backward pass of evt's has in common."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def whole_in_graph(function: _Function) -> _Function:
    """Dynamo leaves it whole, and AOTAutograd then traces it as ordinary Python.

    This imports PyTorch's compiler, which takes a second, so its users wait for a call.
    """
    torch.compiler.allow_in_graph(function)
    return function


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)


def backward_pass(name: str, gradient: Tensor) -> AbstractContextManager[Any]:
    """What the forward pass saved has no history, so a second derivative would lack terms."""
    if torch.is_grad_enabled():
        raise NotImplementedError(f"{name} has no second derivative: leave out `create_graph`")
    return without_autocast(gradient)
