"""The layers, against the same quantisation in float64."""

import copy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import evt
from oracle import BF16, E4M3, assert_rounded, assert_same_bits, f64, gelu, normal, scales, spread

FORMATS = ["tensor", "channel", "block"]


def _published(form: str, prefix: str, n: int, k: int) -> tuple[dict[str, Tensor], Tensor]:
    """A layer's entries as a checkpoint has them, and the weight that they stand for."""
    if form == "bf16":
        weight = normal("cpu", BF16, n, k) / k**0.5
        return {f"{prefix}weight": weight}, f64(weight)
    shape = {"tensor": (), "channel": (n, 1), "block": (-(-n // 128), -(-k // 128))}[form]
    weight, scale = normal("cpu", E4M3, n, k), scales("cpu", *shape) / k**0.5
    name = "weight_scale_inv" if form == "block" else "weight_scale"
    factor = spread(scale, n, k) if form == "block" else f64(scale)
    return {f"{prefix}weight": weight, prefix + name: scale}, f64(weight) * factor


def _quantised(x: Tensor, form: str) -> Tensor:
    if form == "bf16":
        return f64(x.to(BF16))
    parts = x.cpu().float().split(128 if form == "block" else x.shape[-1], -1)
    pairs = [(part, part.abs().amax(-1, keepdim=True) / 448) for part in parts]
    return torch.cat([f64((part * (1 / s)).to(E4M3)) * f64(s) for part, s in pairs], -1)


@pytest.mark.parametrize("form", FORMATS)
def test_a_linear_layer_loads_as_published(device: str, form: str, tmp_path: Path) -> None:
    entries, weight = _published(form, "proj.", 136, 160)
    bias = entries["proj.bias"] = normal("cpu", BF16, 136)
    save_file(entries, tmp_path / "layer.safetensors")
    layer = evt.nn.Fp8Linear.from_state_dict(load_file(tmp_path / "layer.safetensors"), "proj.")
    assert {f"proj.{name}" for name in layer.state_dict()} == set(entries)
    x = normal(device, BF16, 2, 5, 160)
    y = layer.to(device, BF16)(x)
    assert_rounded(y, _quantised(x, form) @ weight.T + f64(bias), 1e-2)


def test_a_linear_layer_quantises_a_float_weight(device: str) -> None:
    weight, bias = normal(device, BF16, 136, 160) / 160**0.5, normal(device, BF16, 136)
    layer = evt.nn.Fp8Linear.from_float(weight, bias, activation="gelu_tanh")
    x = normal(device, BF16, 5, 160)
    z = _quantised(x, "channel") @ _quantised(weight, "channel").T + f64(bias)
    assert_rounded(layer(x), gelu(z), 1e-2)


@pytest.mark.parametrize("hidden", [256, 160])
@pytest.mark.parametrize("form", ["bf16", *FORMATS])
def test_a_gated_mlp(device: str, form: str, hidden: int) -> None:
    sizes = {"gate": (hidden, 144), "up": (hidden, 144), "down": (144, hidden)}
    layers = [_published(form, f"mlp.{name}_proj.", *size) for name, size in sizes.items()]
    entries = layers[0][0] | layers[1][0] | layers[2][0]
    mlp = evt.nn.GatedMLP.from_state_dict(entries, "mlp.").to(device)
    x, (gate, up, down) = normal(device, BF16, 7, 144), (weight for _, weight in layers)
    h = torch.nn.functional.silu(_quantised(x, form) @ gate.T) * (_quantised(x, form) @ up.T)
    # A hidden value near a tie may round the other way, and moves each result a little.
    assert_rounded(mlp(x), _quantised(h, form) @ down.T, 1e-2 if form == "bf16" else 8e-2)


def test_a_gated_mlp_from_layers(device: str) -> None:
    gate, up, down = (torch.nn.Linear(k, n, dtype=BF16) for k, n in [(32, 72), (32, 72), (72, 24)])
    x = normal("cpu", BF16, 7, 32)
    g, u = (f64(x) @ f64(layer.weight).T + f64(layer.bias) for layer in (gate, up))
    h = _quantised(torch.nn.functional.silu(g) * u, "channel")
    expected = h @ _quantised(down.weight.detach(), "channel").T + f64(down.bias)
    mlp = evt.nn.GatedMLP(gate, up, evt.nn.Fp8Linear.from_float(down.weight, down.bias))
    assert_rounded(mlp.to(device)(x.to(device)), expected.detach(), 3e-2)
    with pytest.raises(TypeError, match="`up_proj`: expected an Fp8Linear"):
        evt.nn.GatedMLP(gate, torch.nn.ReLU(), down)
    with pytest.raises(ValueError, match="`down_proj`: expected no activation"):
        evt.nn.GatedMLP(gate, up, evt.nn.Fp8Linear.from_float(down.weight, activation="gelu_tanh"))


def test_the_mlp_has_the_gradients_of_its_formula(device: str) -> None:
    fc1, fc2 = torch.nn.Linear(32, 72, dtype=BF16), torch.nn.Linear(72, 24, dtype=BF16)
    wide1, wide2 = copy.deepcopy(fc1).double(), copy.deepcopy(fc2).double()
    mlp, x = evt.nn.MLP(fc1, fc2).to(device), normal(device, BF16, 3, 7, 32).requires_grad_()
    wide_x, seed = f64(x).requires_grad_(), normal(device, BF16, 3, 7, 24)
    y, expected = mlp(x), wide2(gelu(wide1(wide_x)))
    assert_rounded(y, expected.detach(), 5e-3)
    with torch.no_grad():
        assert_rounded(mlp(x), expected, 5e-3)
    gradients = torch.autograd.grad(y, (x, *mlp.parameters()), seed)
    leaves = wide_x, *wide1.parameters(), *wide2.parameters()
    references = torch.autograd.grad(expected, leaves, f64(seed))
    for gradient, reference in zip(gradients, references, strict=True):
        assert_rounded(gradient, reference, 2e-2)
    compiled = torch.compile(mlp, fullgraph=True, backend="aot_eager")
    assert_same_bits(torch.autograd.grad(compiled(x), x, seed)[0], gradients[0])


def test_errors_name_the_entry() -> None:
    weight = normal("cpu", E4M3, 8, 16)
    with pytest.raises(ValueError, match="`weight_scale` and `weight_scale_inv`: expected one"):
        evt.nn.Fp8Linear(weight)
    with pytest.raises(ValueError, match="`weight_scale_inv`: expected a shape"):
        evt.nn.Fp8Linear(weight, weight_scale_inv=torch.ones(2, 2))
    with pytest.raises(KeyError, match=r"mlp\.gate_proj\.weight"):
        evt.nn.GatedMLP.from_state_dict({}, "mlp.")
    with pytest.raises(ValueError, match="`x`: expected 16 features"):
        evt.nn.Fp8Linear(weight, torch.ones(()))(torch.ones(2, 8))
