"""Other layouts of block-scaled inputs, which are made outside the timing."""

from itertools import accumulate, pairwise

import torch
from torch import Tensor

from problems import Inputs

#: DeepGEMM's tiles have this many rows, and one cannot span two groups.
GROUP_ALIGNMENT = 128
#: TMA takes strides that are multiples of 16 bytes.
_SCALE_ALIGNMENT = 4


def with_aligned_scales(x: Inputs) -> Inputs:
    """A's scales are column-major, and TMA can read each column."""
    *batch, rows, deep = x.scale_a.shape
    room = x.scale_a.new_zeros(*batch, deep, _round_up(rows, _SCALE_ALIGNMENT))
    return x._replace(scale_a=room.mT[..., :rows, :].copy_(x.scale_a))


def padded(x: Inputs) -> Inputs:
    """Each group starts on a tile. `group_of_row` is -1 in the padding."""
    counts = _counts(x)
    x = _spread(x, [_round_up(count, GROUP_ALIGNMENT) for count in counts.tolist()])
    group_of_row = counts.new_full([len(x.a)], -1)
    groups = torch.arange(len(counts), dtype=counts.dtype, device=counts.device)
    group_of_row[x.operands["places"]] = groups.repeat_interleave(counts)
    return with_aligned_scales(x._replace(operands={**x.operands, "group_of_row": group_of_row}))


def masked(x: Inputs) -> Inputs:
    """Each group is a batch with room for the largest, and its `valid_rows` come first."""
    counts = _counts(x)
    x = _spread(x, [_round_up(int(counts.max()), GROUP_ALIGNMENT)] * len(counts))
    a, scale_a = (rows.view(len(counts), -1, rows.shape[1]) for rows in (x.a, x.scale_a))
    operands = {**x.operands, "valid_rows": counts}
    return with_aligned_scales(x._replace(a=a, scale_a=scale_a, operands=operands))


def without_padding(d: Tensor, x: Inputs) -> Tensor:
    """The real rows of a result in either padded layout."""
    return d.flatten(0, -2)[x.operands["places"]]


def _spread(x: Inputs, rooms: list[int]) -> Inputs:
    """Gives each group this many rows. `places` says where each real row went."""
    starts = [0, *accumulate(rooms)]
    spans = zip(starts, _counts(x).tolist(), strict=False)
    places = torch.cat([torch.arange(start, start + count) for start, count in spans])
    places = places.to(x.a.device)

    def moved(rows: Tensor) -> Tensor:
        return rows.new_zeros(starts[-1], rows.shape[1]).index_copy_(0, places, rows)

    a = moved(x.a.view(torch.uint8)).view(x.a.dtype)
    return x._replace(a=a, scale_a=moved(x.scale_a), operands={"places": places})


def _counts(x: Inputs) -> Tensor:
    assert x.offs is not None
    return x.offs.new_tensor([end - start for start, end in pairwise([0, *x.offs.tolist()])])


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit
