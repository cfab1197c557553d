"""Launches whose workspace comes from PyTorch's allocator, and so is cached and counted there."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .. import _launch
from .shortcut import empty_on_gpu


def submit(launch: _launch.Launch) -> None:
    """Its place is PyTorch's current stream."""
    allocate = None if launch.place is None else _allocator(launch.place[0])
    try:
        _launch.submit(launch, allocate)
    except MemoryError:
        # A kernel's code and counters need a little of what PyTorch has cached. Nothing has run.
        if launch.place is None or torch.cuda.is_current_stream_capturing():
            raise
        torch.cuda.empty_cache()
        _launch.submit(launch, allocate)


@functools.cache
def _allocator(ordinal: int) -> Callable[[int], tuple[Tensor, int]]:
    def allocate(size: int) -> tuple[Tensor, int]:
        # It is freed at once, and PyTorch reuses it only after the launch, on the same stream.
        memory = empty_on_gpu((size,), (1,), torch.uint8, ordinal)
        return memory, memory.data_ptr()

    return allocate
