"""Checkpoints as their writers lay them out, through `from_state_dict` and `load_state_dict`."""

import copy
import re
from collections.abc import Callable

import pytest
import torch
from torch import Tensor, nn

import evt
from layers import FORMATS, LAYERS, fp8_linear, published, published_mlp, quantised, swiglu
from oracle import BF16, E4M3, assert_rounded, assert_same_bits, f64, normal, scales, spread

Entries = dict[str, Tensor]
#: How each writer stores a matrix of scales, one for each 128x128 block.
BLOCK_WRITERS: dict[str, Callable[[Tensor], Entries]] = {
    "transformers": lambda s: {"weight_scale_inv": s, "activation_scale": torch.ones(())},
    "e8m0": lambda s: {"weight_scale_inv": s.to(torch.float8_e8m0fnu)},
    "e8m0 as bytes": lambda s: {"weight_scale_inv": (s.log2() + 127).to(torch.uint8)},
    "DeepSeek": lambda s: {"scale": s.to(torch.float8_e8m0fnu)},
    "Mistral": lambda s: {"qscale_weight": s.to(BF16)},
    "compressed-tensors": lambda s: {
        "weight_scale": s.to(BF16),
        "weight_zero_point": torch.zeros(s.shape).to(E4M3),
    },
    "ModelOpt": lambda s: {"weight_scale": s[:, None, :, None], "input_scale": torch.ones(())},
}


def _blank(layer: nn.Module) -> nn.Module:
    blank = copy.deepcopy(layer)
    for buffer in blank.buffers():
        buffer.copy_(torch.zeros(buffer.shape))
    return blank


def _each_way(kind: type, entries: Entries, prefix: str, device: str) -> list[nn.Module]:
    """The layer that `entries` make, then others that load them or its own state."""
    made = kind.from_state_dict({**entries, "another.weight_scale_2": torch.ones(())}, prefix)
    layers = [made, kind.from_state_dict(made.state_dict())]
    for assign in (False, True):
        layers.append(_blank(made))
        nn.ModuleDict({prefix[:-1]: layers[-1]}).load_state_dict(entries, assign=assign)
    return [layer.to(device) for layer in layers]


def _under(prefix: str, entries: Entries) -> Entries:
    return {prefix + name: tensor for name, tensor in entries.items()}


@pytest.mark.parametrize(("n", "k"), [(256, 384), (136, 272)])
@pytest.mark.parametrize("writer", BLOCK_WRITERS)
def test_block_scales(device: str, writer: str, n: int, k: int) -> None:
    weight, blocks = normal("cpu", E4M3, n, k), 2.0 ** torch.tensor([[-3, -4, -5], [-6, -7, -4]])
    entries = _under("proj.", {"weight": weight, **BLOCK_WRITERS[writer](blocks)})
    x = normal(device, BF16, 3, k)
    expected = quantised(x, "block") @ (f64(weight) * spread(blocks, n, k)).T
    for layer in _each_way(evt.nn.Fp8Linear, entries, "proj.", device):
        assert_rounded(layer(x), expected, 1e-2)


@pytest.mark.parametrize("name", ["weight_scale", "weight_scale_inv"])
@pytest.mark.parametrize("shape", [(), (1,), (1, 1), (24,), (24, 1), (24, 2)], ids=str)
def test_either_name_holds_any_kind_of_scale(device: str, name: str, shape: tuple[int]) -> None:
    weight, exponents = normal("cpu", E4M3, 24, 144), torch.randint(121, 125, shape)
    entries = _under("proj.", {"weight": weight, name: exponents.to(torch.uint8)})
    factors = 2.0 ** f64(exponents - 127)
    factors = spread(factors, 24, 144) if shape == (24, 2) else factors.reshape(-1, 1)
    x = normal(device, BF16, 3, 144)
    expected = quantised(x, "block" if shape == (24, 2) else "channel") @ (f64(weight) * factors).T
    for layer in _each_way(evt.nn.Fp8Linear, entries, "proj.", device):
        assert_rounded(layer(x), expected, 1e-2)


@pytest.mark.parametrize("form", FORMATS)
def test_pre_quant_scale_multiplies_the_input(device: str, form: str) -> None:
    entries, weight = published(form, "proj.", 24, 144)
    smoothing = entries["proj.pre_quant_scale"] = scales("cpu", 144).to(BF16)
    x = normal(device, BF16, 3, 144)
    expected = quantised(f64(x) * f64(smoothing), form) @ weight.T
    for layer in _each_way(evt.nn.Fp8Linear, entries, "proj.", device):
        assert_rounded(layer(x), expected, 1e-2)


@pytest.mark.parametrize("smoothed", ["gate up down", "gate=up", "up", "down"])
@pytest.mark.parametrize("form", ["bf16", "channel", "block"])
def test_each_projection_has_its_own_pre_quant_scale(device: str, form: str, smoothed: str) -> None:
    entries, (gate, up, down) = published_mlp(form, 32, 32)
    for names in smoothed.split():
        smoothing = 2.0 ** torch.randint(-2, 1, (32,))
        entries |= {f"mlp.{n}_proj.pre_quant_scale": smoothing for n in names.split("=")}

    def read(x: Tensor, name: str) -> Tensor:
        return quantised(f64(x) * entries.get(f"mlp.{name}_proj.pre_quant_scale", 1), form)

    x = normal(device, BF16, 3, 32)
    h = nn.functional.silu(read(x, "gate") @ gate.T) * (read(x, "up") @ up.T)
    for layer in _each_way(evt.nn.GatedMLP, entries, "mlp.", device):
        assert_rounded(layer(x), read(h, "down") @ down.T, 1e-2 if form == "bf16" else 8e-2)


@pytest.mark.parametrize("hidden", [128, 144, 208])
@pytest.mark.parametrize("form", ["bf16", *FORMATS])
def test_a_merged_gate_and_up(device: str, form: str, hidden: int) -> None:
    entries, both = published(form, "mlp.gate_up_proj.", 2 * hidden, 144)
    rest, down = published(form, "mlp.down_proj.", 16, hidden)
    x = normal(device, BF16, 3, 144)
    expected = swiglu(x, form, *both.chunk(2), down)
    for layer in _each_way(evt.nn.GatedMLP, entries | rest, "mlp.", device):
        assert_rounded(layer(x), expected, 1e-2 if form == "bf16" else 8e-2)


@pytest.mark.parametrize("layout", ["apart", "numbered", "concatenated"])
@pytest.mark.parametrize("form", FORMATS)
def test_gate_and_up_keep_their_own_scales(device: str, form: str, layout: str) -> None:
    entries, (gate, up, down) = published_mlp(form, 144, 32)
    scale = "weight_scale_inv" if form == "block" else "weight_scale"
    entries[f"mlp.up_proj.{scale}"] /= 4
    if layout == "numbered":
        for name, number in [("gate_proj", "w1"), ("up_proj", "w3"), ("down_proj", "w2")]:
            entries = {key.replace(name, number): tensor for key, tensor in entries.items()}
    for name in ("weight", scale) if layout == "concatenated" else ():
        halves = [entries.pop(f"mlp.{half}_proj.{name}") for half in ("gate", "up")]
        entries[f"mlp.gate_up_proj.{name}"] = torch.cat(torch.atleast_1d(halves))
    x = normal(device, BF16, 3, 32)
    for layer in _each_way(evt.nn.GatedMLP, entries, "mlp.", device):
        assert_rounded(layer(x), swiglu(x, form, gate, up / 4, down), 4e-2)


def test_gate_and_up_may_differ_in_format(device: str) -> None:
    forms = {"gate": "bf16", "up": "block", "down": "bf16"}
    parts = [published(form, f"mlp.{name}_proj.", 32, 32) for name, form in forms.items()]
    x, (gate, up, down) = normal(device, BF16, 3, 32), (weight for _, weight in parts)
    h = nn.functional.silu(f64(x) @ gate.T) * (quantised(x, "block") @ up.T)
    entries = parts[0][0] | parts[1][0] | parts[2][0]
    for layer in _each_way(evt.nn.GatedMLP, entries, "mlp.", device):
        assert_rounded(layer(x), h @ down.T, 2e-2)


#: What makes a sound 48 x 32 projection with a `weight_scale` one that must be refused.
FAULTS = {
    "second scale": ("weight_scale_2", torch.ones(())),
    "global scale": ("weight_global_scale", torch.ones(1)),
    "both scales": ("weight_scale_inv", torch.ones(1, 1)),
    "zero point": ("weight_zero_point", torch.ones(48, 1).to(E4M3)),
    "permutation": ("weight_g_idx", torch.arange(32)),
    "adapter": ("lora_A.weight", torch.ones(4, 32)),
    "other shape": ("weight_shape", torch.tensor([48, 64])),
    "groups of 16": ("weight_scale", torch.ones(48, 2)),
    "packed exponents": ("weight_scale", torch.ones(48, 1, dtype=torch.int32)),
    "no tensor": ("weight_scale", 1.0),
    "short smoothing": ("pre_quant_scale", torch.ones(31)),
    "short bias": ("bias", torch.ones(47)),
    "bf16": ("weight", torch.ones(48, 32, dtype=BF16)),
    "e5m2": ("weight", torch.ones(48, 32).to(torch.float8_e5m2)),
    "fnuz": ("weight", torch.ones(48, 32).to(torch.float8_e4m3fnuz)),
    "bytes": ("weight", torch.ones(48, 32, dtype=torch.uint8)),
}


def _assert_refused(layer: nn.Module, entries: Entries, key: str) -> None:
    before = copy.deepcopy(layer.state_dict())
    for options in ({}, {"strict": False}, {"assign": True}):
        with pytest.raises(RuntimeError, match=re.escape(key)):
            layer.load_state_dict(entries, **options)
    for name, tensor in layer.state_dict().items():
        assert_same_bits(tensor, before[name])


@pytest.mark.parametrize("fault", FAULTS)
def test_what_cannot_be_applied_is_refused_by_name(fault: str) -> None:
    (name, value), entries = FAULTS[fault], published_mlp("channel", 32, 48)[0]
    entries = {key.removeprefix("mlp."): tensor for key, tensor in entries.items()}
    layer, key = _blank(evt.nn.GatedMLP.from_state_dict(entries)), f"down_proj.{name}"
    entries[key] = value
    with pytest.raises((TypeError, ValueError), match=re.escape(key)):
        evt.nn.Fp8Linear.from_state_dict(entries, "down_proj.")
    with pytest.raises((TypeError, ValueError), match=re.escape(key)):
        evt.nn.GatedMLP.from_state_dict(entries)
    _assert_refused(layer, entries, key)


def test_a_key_beside_the_projections_is_refused() -> None:
    entries = published_mlp("bf16", 32, 32)[0] | {"mlp.act_fn.alpha": torch.ones(1)}
    with pytest.raises(ValueError, match=r"`mlp\.act_fn\.alpha`"):
        evt.nn.GatedMLP.from_state_dict(entries, "mlp.")


def test_loading_keeps_a_layers_format() -> None:
    _assert_refused(fp8_linear("channel"), {"weight": normal("cpu", BF16, 24, 32)}, "from_float")
    _assert_refused(fp8_linear("tensor"), fp8_linear("channel").state_dict(), "`weight_scale`")
    _assert_refused(fp8_linear("block"), {"pre_quant_scale": torch.ones(32)}, "`pre_quant_scale`")
    state = LAYERS["gated-channel"]().state_dict()
    _assert_refused(LAYERS["gated-bf16"](), state, "`gate_up_proj.weight`")


def test_a_checkpoint_loads_in_parts_and_in_place(device: str) -> None:
    layer, (entries, weight) = fp8_linear("channel").to(device), published("tensor", "", 24, 32)
    addresses = [buffer.data_ptr() for buffer in layer.buffers()]
    for name, tensor in entries.items():
        report = layer.load_state_dict({name: tensor, "notes": tensor}, strict=False)
        assert set(report.missing_keys) == {"weight", "weight_scale", "bias"} - {name}
        assert report.unexpected_keys == ["notes"]
    assert addresses == [buffer.data_ptr() for buffer in layer.buffers()]
    x = normal(device, BF16, 3, 32)
    assert_rounded(layer(x), quantised(x, "tensor") @ weight.T + f64(layer.bias), 1e-2)


def test_a_users_hook_sees_the_checkpoint_first() -> None:
    layer, source = fp8_linear("channel"), fp8_linear("channel").state_dict()
    layer.register_load_state_dict_pre_hook(lambda _, state, *rest: state.update(source))
    layer.load_state_dict({"weight": normal("cpu", BF16, 24, 32)})
    assert_same_bits(layer.weight, source["weight"])


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "mlp"])
def test_a_cast_of_the_model_leaves_the_format(device: str, name: str) -> None:
    layer, x = LAYERS[name]().to(device), normal(device, BF16, 3, 32)
    expected = layer(x)
    for cast in (nn.Module.half, nn.Module.double, nn.Module.bfloat16, lambda m: m.type(E4M3)):
        assert_same_bits(cast(nn.Sequential(layer))(x), expected)
    empty = copy.deepcopy(layer).to("meta")
    assert empty(x.to("meta")).shape == expected.shape
    empty.load_state_dict(layer.state_dict(), assign=True)
    assert_same_bits(empty(x), expected)
