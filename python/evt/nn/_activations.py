"""What flows through a layer: its shape, its type, and unfused activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._catalogue import compiler
from .._catalogue.activations import ACTIVATIONS
from .._torch import tensors

Activation = str | tuple[Any, ...]
_HAS_COMPILER = compiler.kit() is not None
_UNFUSED: dict[str, Callable[..., Tensor]] = {
    "identity": lambda x: x,
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "threshold_relu": lambda x, threshold: functional.threshold(x, threshold, 0.0),
    "clamp": torch.clamp,
    "hard_swish": functional.hardswish,
    "squared_relu": lambda x: functional.relu(x).square(),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "gelu_erf": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


def activate(x: Tensor, activation: Activation) -> Tensor:
    name, *fields = activation if isinstance(activation, tuple) else (activation,)
    if name not in _UNFUSED or len(fields) != len(ACTIVATIONS[name]):
        forms = [(each, *names) if names else each for each, names in ACTIVATIONS.items()]
        raise ValueError(f"`activation`: expected one of {forms}, found {activation!r}")
    return _UNFUSED[name](x, *fields)


def result_dtype(x: Tensor) -> torch.dtype:
    """Autocast's type, or else that of `x`, or bfloat16 if that has 8 bits."""
    return autocast_dtype(x) or (x.dtype if x.dtype.itemsize > 1 else torch.bfloat16)


def can_fuse(dtype: torch.dtype, is_quantised: bool) -> bool:
    """Whether there are kernels for a layer whose result has this type.

    A product of float32 stays PyTorch's, and so follows its tf32 switch.
    """
    is_served = dtype == torch.float16 or (dtype == torch.float32 and is_quantised)
    return dtype == torch.bfloat16 or (is_served and _HAS_COMPILER)


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """The type in which autocast would have a linear layer read `x` and answer, if it is on."""
    if not isinstance(x, Tensor):
        traced = isinstance(x, torch.fx.Proxy)
        remedy = ": make the layer a leaf of torch.fx's tracer, or use torch.export" * traced
        raise TypeError(f"`x`: expected a tensor, found {type(x).__name__}{remedy}")
    return tensors.autocast_dtype(x) if _is_cast(x) else None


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
