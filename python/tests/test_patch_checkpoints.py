"""Quantised checkpoints, as transformers loads them and as a patched model saves them."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

import evt
from models import logits, operators, small, tokens
from oracle import assert_same_bits
from rounding import E4M3, assert_follows, narrowed, round_inputs, rounded

F32 = torch.float32


@pytest.fixture
def load(monkeypatch, tmp_path, device):
    # Without a GPU, transformers would turn the weights into floats.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)

    def load(**keywords):
        if "compressed-tensors" in (tmp_path / "config.json").read_text():
            pytest.importorskip("compressed_tensors")
        auto = transformers.AutoModelForCausalLM
        model, notes = auto.from_pretrained(tmp_path, output_loading_info=True, **keywords)
        assert not notes["missing_keys"] and not notes["unexpected_keys"]
        return model.to(device)

    return load


@pytest.mark.parametrize(
    ("family", "format"), [("llama", "fp8"), ("qwen2", "fp8-block"), ("mixtral", "fp8-block")]
)
def test_what_it_saves_loads_and_saves_again(family, format, load, tmp_path, device) -> None:
    # Some versions of transformers drop the axes of an expert's scales that have one block.
    model = small(family, device, hidden_size=256, intermediate_size=256, num_hidden_layers=2)
    ids = tokens(model, 2, 4)
    report = evt.patch(model, quantize=format)
    expected = logits(model, ids)
    for _ in range(2):
        model.save_pretrained(tmp_path)
        model = load()
        with pytest.raises(ValueError, match="quantised already"):
            evt.patch(model, quantize=format)
        assert evt.patch(model) == report
        assert_same_bits(logits(model, ids), expected)


@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "mixtral"])
def test_what_it_saves_runs_without_evt(family: str, load, tmp_path, device: str) -> None:
    model = small(family, device, F32)
    ids = tokens(model, 2, 4)
    before = logits(model, ids)
    evt.patch(model, quantize="fp8")
    model.save_pretrained(tmp_path)
    is_exact = (family, device) == ("llama", "cpu")
    assert_follows(logits(model, ids), logits(load(), ids), before, is_exact)


@pytest.mark.parametrize("format", ["fp8", "fp8-block"])
def test_a_projection_that_was_under_an_adapter_saves_as_floats(format, load, tmp_path, device):
    peft, model = pytest.importorskip("peft"), small("llama", device)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj"]))
    evt.patch(adapted, quantize=format)
    model = adapted.merge_and_unload()
    model.save_pretrained(tmp_path)
    saved, loaded = (each.model.layers[0].self_attn.q_proj.weight for each in (model, load()))
    assert_same_bits(loaded, saved)


@pytest.mark.parametrize("width", [192, 256, 320])
def test_partial_blocks_are_refused_where_transformers_would_misread_them(
    width: int, monkeypatch, tmp_path
) -> None:
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    model = small("llama", intermediate_size=width, num_hidden_layers=1)
    weight = model.model.layers[0].mlp.down_proj.weight.data
    weight[:, :128] *= 4
    expected = weight.float()
    evt.patch(model, quantize="fp8-block")
    model.save_pretrained(tmp_path)
    if width % 128:
        with pytest.raises(ValueError, match=rf"mlp\.\w+\.weight`: expected whole blocks.*{width}"):
            evt.from_pretrained(tmp_path)
    else:
        found = evt.from_pretrained(tmp_path).model.layers[0].mlp.down_proj.weight.float()
        torch.testing.assert_close(found, expected, rtol=0.07, atol=1e-3)


def _publish(model, folder, dtype, by_row, static, **changes) -> None:
    """Writes a checkpoint as llm-compressor does, and makes `model` compute what that means."""
    model.save_pretrained(folder)
    state = load_file(folder / "model.safetensors")
    for name, linear in model.named_modules():
        if not name.endswith("_proj"):
            continue
        weight = linear.weight.data
        amax = weight.abs().amax(1, keepdim=True) if by_row else weight.abs().max()[None]
        scale = amax / (448 if dtype == E4M3 else 127)
        state[f"{name}.weight"] = narrowed(weight, scale, dtype)
        state[f"{name}.weight_scale"] = scale
        weight.copy_(state[f"{name}.weight"].float() * scale)
        if static is None:
            round_inputs(linear, lambda x: rounded(x, 1, None, dtype))
        else:
            one = state[f"{name}.input_scale"] = torch.tensor([static(name)], device=weight.device)
            round_inputs(linear, lambda x, one=one: narrowed(x, one, dtype).to(x.dtype) * one)
    save_file(state, folder / "model.safetensors", {"format": "pt"})
    kind = {"num_bits": 8, "type": "float" if dtype == E4M3 else "int", "symmetric": True}
    inputs = {"strategy": "tensor" if static else "token", "dynamic": static is None}
    scheme = {
        "targets": ["Linear"],
        "weights": kind | {"strategy": "channel" if by_row else "tensor"},
        "input_activations": kind | inputs,
    }
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": f"{kind['type']}-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": scheme | changes},
        "ignore": ["lm_head"],
    }
    (folder / "config.json").write_text(json.dumps(config))


def _by_input(name: str) -> float:
    """Some inputs saturate."""
    return {"o_proj": 0.011, "down_proj": 0.017}.get(name.rpartition(".")[2], 0.007)


@pytest.mark.parametrize(
    ("dtype", "by_row", "static", "is_merged"),
    [
        (E4M3, False, _by_input, True),
        (E4M3, True, lambda name: 0.03 if "k_proj" in name else 0.02, False),
        (torch.int8, True, None, True),
        (torch.int8, False, lambda name: 4 * _by_input(name), True),
    ],
)
def test_a_published_checkpoint(dtype, by_row, static, is_merged, load, tmp_path, device) -> None:
    plain = small("qwen2", device, F32)
    ids = tokens(plain, 2, 4)
    before = logits(plain, ids)
    _publish(plain, tmp_path, dtype, by_row, static)
    model = load()
    report = evt.patch(model)
    assert ("model.layers.0.self_attn" in report.fused) == is_merged
    assert_follows(logits(model, ids), logits(plain.double(), ids), before, device == "cpu")
    assert operators(model, ids)["mm"] == 1
    assert model.model.layers[0].mlp.up_proj.weight.dtype == dtype


def test_a_static_scale_of_the_fp8_format(load, tmp_path, device: str) -> None:
    plain = small("qwen2", device, F32)
    ids = tokens(plain, 2, 4)
    before = logits(plain, ids)
    _publish(plain, tmp_path, E4M3, False, _by_input)
    state = load_file(tmp_path / "model.safetensors")
    for old, new in [("weight_scale", "weight_scale_inv"), ("input_scale", "activation_scale")]:
        for key in [key for key in state if key.endswith(old)]:
            state[key.replace(old, new)] = state.pop(key)[0]
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    scheme = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
    plain.config.quantization_config = scheme
    plain.config.save_pretrained(tmp_path)
    model = load()
    assert "static" in evt.patch(model).fused["model.layers.0.mlp.up_proj"]
    assert_follows(logits(model, ids), logits(plain.double(), ids), before, device == "cpu")


def test_another_scheme_is_left_to_its_library(load, tmp_path, device: str) -> None:
    plain = small("llama", device, F32)
    ids = tokens(plain, 2, 4)
    _publish(plain, tmp_path, E4M3, True, None, input_activations=None)
    model = load()
    with pytest.warns(UserWarning, match="inputs of 8 bits"):
        evt.patch(model)
    assert_same_bits(logits(model, ids), logits(load(), ids))
