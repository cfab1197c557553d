"""What a model does between its products. Each is one launch, with no derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._functions import with_shortcut
from .._launch.arrays import as_number
from .._torch.tensors import dtype_or_class

BLOCK = 128


def repeatable(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` makes one launch, which later calls like its own repeat without it."""
    return with_shortcut("evt", function.__name__, lambda given, _: function(*given), {})


def require(name: str, value: Any, dtypes: tuple[torch.dtype, ...], least_axes: int = 1) -> None:
    if not isinstance(value, Tensor) or value.dtype not in dtypes:
        expected = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"`{name}`: expected a tensor of {expected}, found {dtype_or_class(value)}")
    if value.ndim < least_axes:
        raise ValueError(f"`{name}`: expected {least_axes} or more axes, found {value.ndim}")


def require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"`{name}`: expected the shape {list(shape)}, found {list(tensor.shape)}")


def require_count(name: str, count: Any, most: int) -> None:
    if isinstance(as_number(count), float | None) or not 0 < count <= most:
        raise ValueError(f"`{name}`: expected a count from 1 to {most}, found {count!r}")


def as_matrix(x: Tensor) -> Tensor:
    return x[None].flatten(0, -2)
