"""Several parameters as the rows of one, which each still views.

The whole is an attribute of its parts and of no module. So it is in no state dict, a write to a
part is a write to it, and its memory goes when they are replaced, as sharding does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_WHOLE, _ROW = "_evt_whole", "_evt_row"


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    """Autocast's `cat` fails on any narrow float but its own."""
    with torch.autocast("cuda" if parts[0].is_cuda else "cpu", enabled=False):
        return torch.cat(list(parts))


def merge(parts: Sequence[Any]) -> None:
    """Does nothing unless they are plain parameters that can be joined."""
    first = parts[0]
    if any(type(part) is not nn.Parameter for part in parts) or whole_of(parts) is not None:
        return
    for part in parts:
        forget(part)
    forms = {(part.dtype, part.device, part.shape[1:], part.layout) for part in parts}
    if len(forms) > 1 or len(set(parts)) < len(parts) or first.layout != torch.strided:
        return
    with torch.inference_mode(False), torch.no_grad():
        # CUDA graphs would copy an ordinary tensor on each replay, but not a parameter.
        whole, row = nn.Parameter(concatenate(parts), requires_grad=False), 0
        for part in parts:
            part.data = whole.data[row : row + len(part)]
            vars(part).update({_WHOLE: whole, _ROW: row})
            row += len(part)


def forget(part: Any) -> None:
    for name in (_WHOLE, _ROW):
        vars(part).pop(name, None)


def whole_of(parts: Sequence[Tensor]) -> Tensor | None:
    """What `merge` made of them, if it still holds their values."""
    whole: Tensor | None = getattr(parts[0], _WHOLE, None)
    if whole is None:
        return None
    row = 0
    for part in parts:
        if part.dtype != whole.dtype or part.device != whole.device:
            return None
        is_its_part = getattr(part, _WHOLE, None) is whole and getattr(part, _ROW) == row
        if not is_its_part or not _views(part, whole, row):
            return None
        row += part.shape[0]
    return whole if row == whole.shape[0] else None


def _views(part: Tensor, whole: Tensor, row: int) -> bool:
    """A compiled graph has no guard on addresses, so it asks only as it is traced."""
    strides = whole.stride()
    address = whole.data_ptr() + row * strides[0] * whole.element_size()
    return (part.data_ptr() == address or whole.is_meta) and part.stride() == strides


# As `torch.compiler.assume_constant_result` does, which would take a second to import.
vars(_views)["_dynamo_marked_constant"] = True
