"""Launches whose workspace comes from PyTorch's allocator, and so is cached and counted there."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._catalogue import Kernel, Options, Place


def submit(
    kernel: Kernel, place: Place, options: Options, a: Any, b: Any, values: list[Any]
) -> None:
    """As `kernel.run`, where `place` is PyTorch's current stream."""
    allocate = None if place is None else _allocator(place[0])
    try:
        kernel.run(place, options, a, b, values, allocate)
    except MemoryError:
        # A kernel's code and counters need a little of what PyTorch has cached. Nothing has run.
        if place is None or torch.cuda.is_current_stream_capturing():
            raise
        torch.cuda.empty_cache()
        kernel.run(place, options, a, b, values, allocate)


@functools.cache
def _allocator(ordinal: int) -> Callable[[int], tuple[Tensor, int]]:
    device = torch.device("cuda", ordinal)

    def allocate(size: int) -> tuple[Tensor, int]:
        # It is freed at once, and PyTorch reuses it only after the launch, on the same stream.
        memory = torch.empty(size, dtype=torch.uint8, device=device)
        return memory, memory.data_ptr()

    return allocate
