"""Layers and checkpoints for the tests, and their formulas in float64."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import evt
from oracle import BF16, E4M3, f64, normal, scales, spread

FORMATS = ["tensor", "channel", "block"]
FEATURES = 32


def published(form: str, prefix: str, n: int, k: int) -> tuple[dict[str, Tensor], Tensor]:
    """A layer's entries as a checkpoint has them, and the weight that they stand for."""
    if form == "bf16":
        weight = normal("cpu", BF16, n, k) / k**0.5
        return {f"{prefix}weight": weight}, f64(weight)
    shape = {"tensor": (), "channel": (n, 1), "block": (-(-n // 128), -(-k // 128))}[form]
    weight, scale = normal("cpu", E4M3, n, k), scales("cpu", *shape) / k**0.5
    name = "weight_scale_inv" if form == "block" else "weight_scale"
    factor = spread(scale, n, k) if form == "block" else f64(scale)
    return {f"{prefix}weight": weight, prefix + name: scale}, f64(weight) * factor


def published_mlp(form: str, hidden: int, k: int) -> tuple[dict[str, Tensor], list[Tensor]]:
    """A gated MLP's entries under `mlp.`, and its three weights."""
    sizes = {"gate": (hidden, k), "up": (hidden, k), "down": (k, hidden)}
    layers = [published(form, f"mlp.{name}_proj.", *size) for name, size in sizes.items()]
    return layers[0][0] | layers[1][0] | layers[2][0], [weight for _, weight in layers]


def quantised(x: Tensor, form: str) -> Tensor:
    if form == "bf16":
        return f64(x.to(BF16))
    parts = x.cpu().float().split(128 if form == "block" else x.shape[-1], -1)
    pairs = [(part, part.abs().amax(-1, keepdim=True) / 448) for part in parts]
    return torch.cat([f64((part * (1 / s)).to(E4M3)) * f64(s) for part, s in pairs], -1)


def swiglu(x: Tensor, form: str, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    a = quantised(x, form)
    return quantised(nn.functional.silu(a @ gate.T) * (a @ up.T), form) @ down.T


def fp8_linear(form: str, activation: str | None = None) -> evt.nn.Fp8Linear:
    entries = published(form, "", 24, FEATURES)[0] | {"bias": normal("cpu", BF16, 24)}
    return evt.nn.Fp8Linear.from_state_dict(entries, activation=activation)


def gated_mlp(form: str) -> evt.nn.GatedMLP:
    return evt.nn.GatedMLP.from_state_dict(published_mlp(form, 48, FEATURES)[0], "mlp.")


def mlp(dtype: torch.dtype = BF16) -> evt.nn.MLP:
    return evt.nn.MLP(nn.Linear(FEATURES, 48, dtype=dtype), nn.Linear(48, 24, dtype=dtype))


#: A layer of `FEATURES` inputs for each path through the fusions.
LAYERS: dict[str, Callable[[], nn.Module]] = {
    "linear-channel": lambda: fp8_linear("channel"),
    "linear-block": lambda: fp8_linear("block"),
    "linear-gelu": lambda: fp8_linear("tensor", "gelu_tanh"),
    "gated-bf16": lambda: gated_mlp("bf16"),
    "gated-channel": lambda: gated_mlp("channel"),
    "gated-block": lambda: gated_mlp("block"),
    "mlp": mlp,
}
