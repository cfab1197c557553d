"""Packed weights as other programs store them, written from their descriptions with none of evt."""

from typing import NamedTuple

import torch
from torch import Tensor

from oracle import f64


class Quantised(NamedTuple):
    codes: Tensor
    scales: Tensor
    zeros: Tensor
    g_idx: Tensor

    def floats(self, dtype: torch.dtype) -> Tensor:
        """In float64, rounded as in a kernel whose `a` has `dtype`."""
        steps = (self.codes - self.zeros[..., self.g_idx]).double()
        return f64((steps * f64(self.scales.to(dtype))[..., self.g_idx]).to(dtype))


def drawn(*shape: int, bits=4, group=32, order: Tensor | None = None, spread=0.4) -> Quantised:
    """No zero point is 0, which GPTQ's first layout cannot hold."""
    groups, half = (*shape[:-1], -(-shape[-1] // group)), 2 ** (bits - 1)
    scales = ((torch.rand(groups) + 1) * spread / 2**bits).half()
    zeros = torch.randint(half - 2, half + 2, groups)
    g_idx = (torch.arange(shape[-1]) if order is None else order) // group
    return Quantised(torch.randint(2**bits, shape), scales, zeros, g_idx)


def _words(codes: Tensor, bits: int, shifts: list[int] | None = None) -> Tensor:
    """Along the last axis."""
    places = torch.tensor(shifts or list(range(0, 32, bits)))
    return (codes.unflatten(-1, (-1, len(places))) << places).sum(-1).int()


def stored(weight: Quantised, layout: str, bits: int, prefix: str = "") -> dict[str, Tensor]:
    codes, scales, zeros, g_idx = weight
    if layout == "awq":
        shifts = [0, 16, 4, 20, 8, 24, 12, 28]
        entries = {"qweight": _words(codes.T, 4, shifts), "qzeros": _words(zeros.T, 4, shifts)}
        entries["scales"] = scales.T
    elif layout == "compressed-tensors":
        entries = {"weight_packed": _words(codes, bits), "weight_scale": scales}
        entries |= {"weight_zero_point": _words(zeros.T, bits).T, "weight_g_idx": g_idx.int()}
        entries["weight_shape"] = torch.tensor(codes.shape)
    else:
        entries = {"qweight": _words(codes, bits).T, "scales": scales.T, "g_idx": g_idx.int()}
        entries["qzeros"] = _words(zeros.T - int(layout == "gptq"), bits)
    return {prefix + name: tensor.contiguous() for name, tensor in entries.items()}
