"""A transformer's MLP four ways: in plain PyTorch and with evt, each in bf16 and in fp8."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import evt

Weights = dict[str, Tensor]
"""`gate_proj`, `up_proj` and `down_proj` for SwiGLU, or `c_fc` and `c_proj` for GELU, each with a
`.weight` of N x K and perhaps a `.bias`."""


def weights_of(mlp: nn.Module, config: Any) -> Weights:
    weights = dict(mlp.state_dict())
    if "gate_proj.weight" in weights and getattr(config, "hidden_act", None) == "silu":
        return weights
    if config.model_type == "gpt2" and config.activation_function == "gelu_new":
        # GPT-2 keeps its weights as K x N.
        return {name: tensor.t().contiguous() for name, tensor in weights.items()}
    raise ValueError(f"a {config.model_type} has neither Llama's SwiGLU nor GPT-2's GELU")


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` rounded to bf16 and then to e4m3, with a scale from each row's amax before rounding."""
    amax = x.float().abs().amax(-1, keepdim=True)
    # On a GPU, PyTorch divides by a number through its reciprocal, which would break ties anew.
    scales = (amax / torch.full_like(amax, 448)).clamp(torch.finfo(torch.float32).tiny)
    return (x.bfloat16().float() * (1 / scales)).to(torch.float8_e4m3fn), scales


def fp8_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T` in f32. On a GPU it uses the tensor cores, whose fp8 sums drop low bits."""
    if not a.is_cuda:
        return a.float() @ b.float().T
    one = torch.ones((), device=a.device)
    product = torch._scaled_mm(a.flatten(0, -2), b.T, one, one, out_dtype=torch.float32)
    return product.view(*a.shape[:-1], len(b))


class Plain(nn.Module):
    """PyTorch alone, on inputs that were rounded where evt rounds them."""

    def __init__(self, weights: Weights, fp8: bool) -> None:
        super().__init__()
        self.weights, self.fp8 = weights, fp8

    def project(self, name: str, x: Tensor) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        if self.fp8:
            (a, scale_a), (b, scale_b) = quantize(x), quantize(weight)
            product = fp8_product(a, b) * scale_a * scale_b.T
        else:
            product = x.bfloat16().float() @ weight.bfloat16().float().T
        return product + self.weights.get(f"{name}.bias", 0)

    def forward(self, x: Tensor) -> Tensor:
        if "c_fc.weight" in self.weights:
            hidden = functional.gelu(self.project("c_fc", x), approximate="tanh").bfloat16()
            return self.project("c_proj", hidden).bfloat16()
        hidden = functional.silu(self.project("gate_proj", x)) * self.project("up_proj", x)
        return self.project("down_proj", hidden).bfloat16()


def fused_bf16(weights: Weights) -> nn.Module:
    if "gate_proj.weight" in weights:
        return evt.nn.GatedMLP.from_state_dict(weights)
    return evt.nn.MLP(_linear(weights, "c_fc"), _linear(weights, "c_proj"))


def _linear(weights: Weights, name: str) -> nn.Linear:
    entries = {part: weights[f"{name}.{part}"] for part in ("weight", "bias")}
    layer = nn.Linear(entries["weight"].shape[1], len(entries["weight"]), device="meta")
    layer.load_state_dict(entries, assign=True)
    return layer


def fused_fp8(weights: Weights) -> nn.Module:
    # The entries that an fp8 checkpoint would have.
    published = dict(weights)
    for name, weight in weights.items():
        if name.endswith(".weight"):
            published[name], published[f"{name}_scale"] = quantize(weight)
    if "gate_proj.weight" in weights:
        return evt.nn.GatedMLP.from_state_dict(published)
    return nn.Sequential(
        evt.nn.Fp8Linear.from_state_dict(published, "c_fc.", activation="gelu_tanh"),
        evt.nn.Fp8Linear.from_state_dict(published, "c_proj."),
    )


Maker = Callable[[Weights], nn.Module]
#: PyTorch's and evt's, by precision.
PAIRS: dict[str, tuple[Maker, Maker]] = {
    "bf16": (lambda weights: Plain(weights, fp8=False), fused_bf16),
    "fp8": (lambda weights: Plain(weights, fp8=True), fused_fp8),
}
