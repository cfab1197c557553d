"""What `torch.compile` calls. Importing this imports PyTorch's compiler."""

from __future__ import annotations

from typing import Any

from .._torch.passes import whole_in_graph
from .call import convolve


@whole_in_graph
def convolve_in_graph(
    tensors: tuple[Any, ...],
    settings: tuple[Any, ...],
    names: tuple[str, ...],
    values: tuple[Any, ...],
) -> Any:
    return convolve(*tensors, *settings, **dict(zip(names, values, strict=True)))
