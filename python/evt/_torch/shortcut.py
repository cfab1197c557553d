"""What `binding/src/shortcut` needs of PyTorch, to repeat an eager call without its Python."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda  # type: ignore[attr-defined]

from .._launch import INTERCEPTOR
from .tensors import PLAIN, allows_tf32, is_watched

_AUTOCAST_CODES = {torch.bfloat16: 1, torch.float16: 2}


def context() -> int | None:
    """All beside its arguments that a call depends on, or None if something must see the call."""
    if is_watched() or INTERCEPTOR.get() is not None:
        return None
    state = torch.is_grad_enabled() | allows_tf32() << 5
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


def _if_built(name: str) -> Any:
    """A build for the CPU alone lacks it."""
    return getattr(torch._C, name, None)


TORCH = SimpleNamespace(
    tensor_types=PLAIN,
    dtype_type=torch.dtype,
    exchange_api=Tensor.__dlpack_c_exchange_api__,
    current_device=_if_built("_cuda_getDevice"),
    current_stream=_if_built("_cuda_getCurrentRawStream"),
    empty_on_cpu=_empty_strided_cpu,
    empty_on_current_gpu=_empty_strided_cuda,
    empty_on_gpu=empty_on_gpu,
    raw_allocator=[_if_built(f"_cuda_cudaCachingAllocator_raw_{x}") for x in ("alloc", "delete")],
    increment_version=torch._C._increment_version,
)
