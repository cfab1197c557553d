"""All the experts of a mixture in two grouped products, with no wait for the device."""

from __future__ import annotations

import torch
from torch import Tensor

from . import epilogues
from .projection import Activation, Input, Projection


def mix(
    products: tuple[Projection, Projection],
    activation: Activation,
    x: Input,
    chosen: Tensor,
    weights: Tensor,
) -> Tensor:
    """For each row of `x`, the weighted sum of the results of the experts that it has `chosen`."""
    (gate_up, down), top, dtype = products, chosen.shape[1], x.values.dtype
    experts, order = chosen.flatten().sort(stable=True)
    each = torch.arange(down.weight.shape[0], dtype=experts.dtype, device=experts.device)
    ends = torch.searchsorted(experts, each, right=True, out_int32=True)
    gathered = gate_up.quantize(x, activation.rms).rows(order // top)
    hidden = activation.between(gate_up, down, gathered, dtype, row_groups=ends)
    weights = weights.flatten()[order]
    y = down.multiply(epilogues.weigh, hidden, weights=weights, row_groups=ends, out_dtype=dtype)
    # Each token's results are summed in the router's order, so two runs give the same bits.
    by_token: Tensor = torch.empty_like(y).index_copy_(0, order, y).unflatten(0, (-1, top))
    return by_token.sum(1)
