"""The layers, against the same quantisation in float64."""

import copy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import silu

import evt
from layers import FEATURES, FORMATS, LAYERS, mlp, published, published_mlp, quantised, swiglu
from oracle import BF16, E4M3, F32, assert_rounded, assert_same_bits, f64, gelu, normal


@pytest.mark.parametrize("form", FORMATS)
def test_a_linear_layer_loads_as_published(device: str, form: str, tmp_path: Path) -> None:
    entries, weight = published(form, "proj.", 136, 160)
    bias = entries["proj.bias"] = normal("cpu", BF16, 136)
    save_file(entries, tmp_path / "layer.safetensors")
    layer = evt.nn.Fp8Linear.from_state_dict(load_file(tmp_path / "layer.safetensors"), "proj.")
    assert {f"proj.{name}" for name in layer.state_dict()} == set(entries)
    x = normal(device, BF16, 2, 5, 160)
    y = layer.to(device, BF16)(x)
    assert_rounded(y, quantised(x, form) @ weight.T + f64(bias), 1e-2)


def test_a_linear_layer_quantises_a_float_weight(device: str) -> None:
    weight, bias = normal(device, BF16, 136, 160) / 160**0.5, normal(device, BF16, 136)
    layer = evt.nn.Fp8Linear.from_float(weight, bias, activation="gelu_tanh")
    x = normal(device, BF16, 5, 160)
    z = quantised(x, "channel") @ quantised(weight, "channel").T + f64(bias)
    assert_rounded(layer(x), gelu(z), 1e-2)


@pytest.mark.parametrize("hidden", [256, 160])
@pytest.mark.parametrize("form", ["bf16", *FORMATS])
def test_a_gated_mlp(device: str, form: str, hidden: int) -> None:
    entries, weights = published_mlp(form, hidden, 144)
    layer = evt.nn.GatedMLP.from_state_dict(entries, "mlp.").to(device)
    x = normal(device, BF16, 7, 144)
    # A hidden value near a tie may round the other way, and moves each result a little.
    assert_rounded(layer(x), swiglu(x, form, *weights), 1e-2 if form == "bf16" else 8e-2)


def test_a_gated_mlp_from_layers(device: str) -> None:
    gate, up, down = (torch.nn.Linear(k, n, dtype=BF16) for k, n in [(32, 72), (32, 72), (72, 24)])
    x = normal("cpu", BF16, 7, 32)
    g, u = (f64(x) @ f64(layer.weight).T + f64(layer.bias) for layer in (gate, up))
    h = quantised(torch.nn.functional.silu(g) * u, "channel")
    expected = h @ quantised(down.weight.detach(), "channel").T + f64(down.bias)
    layer = evt.nn.GatedMLP(gate, up, evt.nn.Fp8Linear.from_float(down.weight, down.bias))
    assert_rounded(layer.to(device)(x.to(device)), expected.detach(), 3e-2)
    with pytest.raises(TypeError, match="`up_proj`: expected an Fp8Linear"):
        evt.nn.GatedMLP(gate, torch.nn.ReLU(), down)
    with pytest.raises(ValueError, match="`down_proj`: expected no activation"):
        evt.nn.GatedMLP(gate, up, evt.nn.Fp8Linear.from_float(down.weight, activation="gelu_tanh"))


def test_the_mlp_has_the_gradients_of_its_formula(device: str) -> None:
    fc1, fc2 = torch.nn.Linear(32, 72, dtype=BF16), torch.nn.Linear(72, 24, dtype=BF16)
    wide1, wide2 = copy.deepcopy(fc1).double(), copy.deepcopy(fc2).double()
    layer, x = evt.nn.MLP(fc1, fc2).to(device), normal(device, BF16, 3, 7, 32).requires_grad_()
    wide_x, seed = f64(x).requires_grad_(), normal(device, BF16, 3, 7, 24)
    y, expected = layer(x), wide2(gelu(wide1(wide_x)))
    assert_rounded(y, expected.detach(), 5e-3)
    with torch.no_grad():
        assert_rounded(layer(x), expected, 5e-3)
    gradients = torch.autograd.grad(y, (x, *layer.parameters()), seed)
    leaves = wide_x, *wide1.parameters(), *wide2.parameters()
    references = torch.autograd.grad(expected, leaves, f64(seed))
    for gradient, reference in zip(gradients, references, strict=True):
        assert_rounded(gradient, reference, 2e-2)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_same_bits(torch.autograd.grad(compiled(x), x, seed)[0], gradients[0])


def test_the_mlp_has_second_derivatives(device: str) -> None:
    # With frozen weights, nothing else ties the first gradient to `x`.
    layer = LAYERS["mlp"]().requires_grad_(False)
    wide, x = copy.deepcopy(layer).double(), normal("cpu", BF16, 5, FEATURES)
    results = []
    for function, leaf in (
        (layer.to(device), x.to(device, copy=True)),
        (lambda x: wide.fc2(gelu(wide.fc1(x))), f64(x)),
    ):
        (first,) = torch.autograd.grad(
            function(leaf.requires_grad_()).sum(), leaf, create_graph=True
        )
        results.append((first, *torch.autograd.grad(first.square().sum(), leaf)))
    for found, expected in zip(*results, strict=True):
        assert_rounded(found, expected.detach(), 1e-2)


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_inputs_have_any_number_of_axes(device: str, name: str) -> None:
    layer, x = LAYERS[name]().to(device), normal(device, BF16, 12, FEATURES)
    y = layer(x)
    assert_rounded(layer(x[3]), f64(y[3]), 2e-2)
    for shape in [(2, 3, 2), (1, 2, 3, 1, 2)]:
        assert_same_bits(layer(x.view(*shape, -1)), y.view(*shape, -1))
    assert_same_bits(layer(x.view(3, 4, -1).transpose(0, 1)), y.view(3, 4, -1).transpose(0, 1))
    for shape in [(0,), (2, 0), (0, 3, 2)]:
        empty = layer(x.new_empty(*shape, FEATURES))
        assert (empty.shape, empty.dtype) == ((*shape, y.shape[1]), BF16)


def test_an_empty_batch_gives_gradients_of_zero(device: str) -> None:
    layer, x = LAYERS["mlp"]().to(device), normal(device, BF16, 2, 0, FEATURES).requires_grad_()
    layer(x).sum().backward()
    for leaf in (x, *layer.parameters()):
        assert_same_bits(leaf.grad, torch.zeros_like(leaf))


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_autocast_sets_the_type_of_input_and_result(device: str, name: str) -> None:
    # These values are the same in each of the three types.
    layer, x = LAYERS[name]().to(device), torch.randint(-99, 99, (2, 3, FEATURES)).to(device) / 64
    expected = layer(x.to(BF16))
    for given in (x * (1 + 2**-13), x.half(), x.to(BF16)):
        with torch.autocast(device, BF16):
            assert_same_bits(layer(given), expected)
        with torch.autocast(device, torch.float16):
            y = layer(given)
        assert y.dtype == torch.float16
        assert_rounded(y, f64(expected), 8e-2 if name.startswith("gated") else 1e-2)


@pytest.mark.parametrize("form", FORMATS)
def test_autocast_to_float16_keeps_its_precision(device: str, form: str) -> None:
    entries, weight = published(form, "", 24, FEATURES)
    layer = evt.nn.Fp8Linear.from_state_dict(entries).to(device)
    x = torch.eye(FEATURES, device=device)
    with torch.autocast(device, torch.float16):
        assert_rounded(layer(x), weight.T, 1e-4)


@pytest.mark.parametrize("dtype", [BF16, torch.float16])
def test_float32_parameters_train_under_autocast(device: str, dtype: torch.dtype) -> None:
    layer, x = mlp(F32).to(device), normal(device, F32, 2, 5, FEATURES).requires_grad_()
    wide, wide_x = copy.deepcopy(layer).cpu().double(), f64(x).requires_grad_()
    with torch.autocast(device, dtype):
        y = layer(x)
    expected, seed = wide.fc2(gelu(wide.fc1(wide_x))), normal(device, dtype, 2, 5, 24)
    assert y.dtype == dtype
    assert_rounded(y, expected.detach(), 1e-2)
    gradients = torch.autograd.grad(y, (x, *layer.parameters()), seed)
    references = torch.autograd.grad(expected, (wide_x, *wide.parameters()), f64(seed))
    for gradient, reference in zip(gradients, references, strict=True):
        assert gradient.dtype == F32
        assert_rounded(gradient, reference, 4e-2)


@torch.no_grad()
def test_a_float32_gated_mlp(device: str) -> None:
    linears = [torch.nn.Linear(k, n, bias=False) for k, n in [(32, 48), (32, 48), (48, 24)]]
    layer, x = evt.nn.GatedMLP(*linears).to(device), normal(device, F32, 5, 32)
    with torch.autocast(device, BF16):
        y = layer(x)
    assert_rounded(y, swiglu(x, "bf16", *(f64(each.weight.to(BF16)) for each in linears)), 1e-2)
    assert_rounded(
        layer(x),
        f64(linears[2].to(device)(silu(linears[0].to(device)(x)) * linears[1].to(device)(x))),
        1e-5,
    )
    with pytest.raises(TypeError, match="`weight` is float32"):
        layer(x.to(BF16))
    assert_same_bits(layer.bfloat16()(x.to(BF16)), y)


@pytest.mark.parametrize("dtype", [torch.float16, F32])
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_result_has_its_inputs_type(device: str, name: str, dtype: torch.dtype) -> None:
    layer, x = LAYERS[name]().to(device), torch.randint(-99, 99, (5, FEATURES)).to(device) / 64
    expected = f64(layer(x.to(BF16)))
    y = layer.to(dtype)(x.to(dtype))
    assert y.dtype == dtype
    assert_rounded(y, expected, 8e-2 if name.startswith("gated") else 1e-2)


def test_float16_layers_with_other_activations(device: str) -> None:
    gate, up, down = (
        torch.nn.Linear(k, n).to(device, torch.float16) for k, n in [(32, 72), (32, 72), (72, 24)]
    )
    wide_gate, wide_up, wide_down = (copy.deepcopy(x).cpu().double() for x in (gate, up, down))
    x = normal(device, torch.float16, 7, 32).requires_grad_()
    wide_x = f64(x).requires_grad_()
    with torch.no_grad():
        y = evt.nn.GatedMLP(gate, up, down, activation="gelu_erf")(x)
        assert_rounded(y, wide_down(torch.nn.functional.gelu(wide_gate(wide_x)) * wide_up(wide_x)))
    y, expected = (
        evt.nn.MLP(up, down, activation="squared_relu")(x),
        wide_down(wide_up(wide_x).relu() ** 2),
    )
    assert_rounded(y, expected.detach(), 2e-3)
    assert_rounded(
        torch.autograd.grad(y.sum(), x)[0], torch.autograd.grad(expected.sum(), wide_x)[0], 2e-3
    )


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
