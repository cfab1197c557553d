"""What flows through a layer: its shape, its type under autocast, and unfused activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from .. import _tensors

_UNFUSED: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu_erf": functional.gelu,
    "relu": functional.relu,
    "silu": functional.silu,
}


def activate(x: Tensor, activation: str) -> Tensor:
    if activation not in _UNFUSED:
        raise ValueError(f"`activation`: expected one of {list(_UNFUSED)}, found {activation!r}")
    return _UNFUSED[activation](x)


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """The type in which autocast would have a linear layer read `x` and answer, if it is on."""
    if not isinstance(x, Tensor):
        traced = isinstance(x, torch.fx.Proxy)
        remedy = ": make the layer a leaf of torch.fx's tracer, or use torch.export" * traced
        raise TypeError(f"`x`: expected a tensor, found {type(x).__name__}{remedy}")
    return _tensors.autocast_dtype(x) if _is_cast(x) else None


def autocast(tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
    return tensor.to(dtype) if dtype is not None and _is_cast(tensor) else tensor


def _is_cast(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64


def check_features(x: Tensor, features: int) -> None:
    if x.ndim == 0 or x.shape[-1] != features:
        raise ValueError(f"`x`: expected {features} features, found the shape {list(x.shape)}")


def matrix(x: Tensor, features: int) -> Tensor:
    check_features(x, features)
    # A tracer would keep a count of the rows as a constant, but -1 needs features to divide by.
    return x.reshape(-1, features) if features else x[None].flatten(0, -2)


def unflatten(y: Tensor, x: Tensor) -> Tensor:
    return y.view(*x.shape[:-1], y.shape[-1])
