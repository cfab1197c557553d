"""What `binding/src/shortcut` needs of PyTorch, to repeat an eager call without its Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda  # type: ignore[attr-defined]

from ._launch import INTERCEPTOR
from ._tensors import PLAIN, is_watched

_AUTOCAST_CODES = {torch.bfloat16: 1, torch.float16: 2}


def context() -> int | None:
    """All beside its arguments that a call depends on, or None if something must see the call."""
    if is_watched() or INTERCEPTOR.get() is not None:
        return None
    state = int(torch.is_grad_enabled())
    if torch._C._is_any_autocast_enabled():
        for shift, kind in ((1, "cpu"), (3, "cuda")):
            if torch.is_autocast_enabled(kind):
                state |= _AUTOCAST_CODES.get(torch.get_autocast_dtype(kind), 3) << shift
    return state


def empty_on_gpu(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, ordinal: int
) -> Tensor:
    if torch._C._cuda_getDevice() != ordinal:
        return torch.empty_strided(shape, strides, dtype=dtype, device=f"cuda:{ordinal}")
    # Inductor's programs allocate in this way, which goes round the dispatcher.
    return _empty_strided_cuda(shape, strides, dtype)  # type: ignore[no-any-return]


def _allocator(tensor: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    like = tuple(tensor.shape), tensor.stride(), tensor.dtype
    if tensor.is_cuda:
        return empty_on_gpu, (*like, tensor.get_device())
    return _empty_strided_cpu, like


TORCH = SimpleNamespace(
    tensor_types=PLAIN,
    dtype_type=torch.dtype,
    # A build for the CPU alone lacks it.
    current_stream=getattr(torch._C, "_cuda_getCurrentRawStream", None),
    allocator=_allocator,
    increment_version=torch._C._increment_version,
)
