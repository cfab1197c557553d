"""Checkpoints whose weights are packed: loaded by `evt.from_pretrained`, and saved again."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import evt
from checkpoints import drawn, stored
from models import Judge, logits, operators, small, tokens
from oracle import BF16, assert_same_bits

_SIZES = {"intermediate_size": 96, "num_hidden_layers": 2}
_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True, "sym": False}
_AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}


def _publish(family, folder, config, is_ordered=False, **changes):
    """Writes a checkpoint, and returns the model of floats that it stands for."""
    small(family, **_SIZES | changes).save_pretrained(folder)
    file, orders, packed = folder / "model.safetensors", {}, {}
    floats, layout = load_file(file), config.get("checkpoint_format", config["quant_method"])
    for key, tensor in floats.items():
        if not key.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight")):
            packed[key] = tensor
            continue
        k, bits = tensor.shape[1], config["bits"]
        order = orders.setdefault(k, torch.randperm(k)) if is_ordered else None
        weight = drawn(*tensor.shape, bits=bits, order=order, spread=0.25)
        packed |= stored(weight, layout, bits, key.removesuffix("weight"))
        floats[key] = weight.floats(BF16).to(BF16)
    save_file(floats, file, {"format": "pt"})
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        folder, experts_implementation="eager"
    )
    save_file(packed, file, {"format": "pt"})
    published = transformers.AutoConfig.from_pretrained(folder)
    published.quantization_config = config
    published.save_pretrained(folder)
    return plain, packed


@pytest.mark.parametrize(
    ("family", "config", "is_ordered"),
    [
        ("qwen2", _GPTQ, True),
        ("llama", _GPTQ | {"bits": 8, "checkpoint_format": "gptq_v2"}, False),
        ("qwen3", _AWQ, False),
        ("mixtral", _AWQ, False),
    ],
)
def test_a_published_checkpoint_loads_and_saves_as_it_was(
    family, config, is_ordered, tmp_path, device: str
) -> None:
    plain, written = _publish(family, tmp_path, config, is_ordered)
    model, ids = evt.from_pretrained(tmp_path, device=device), tokens(plain.to(device), 2, 4)
    Judge(plain).check(model, ids)
    assert operators(model, ids)["mm"] == 1 and "model.layers.0.self_attn" in evt.patch(model).fused
    model.save_pretrained(tmp_path / "again")
    saved = load_file(tmp_path / "again/model.safetensors")
    saved, written = (
        {key.replace("block_sparse_moe", "mlp"): x for key, x in each.items()}
        for each in (saved, written)
    )
    torch.testing.assert_close(saved, written, rtol=0, atol=0)
    again = evt.from_pretrained(tmp_path / "again", device=device)
    assert_same_bits(logits(again, ids), logits(model, ids))


@pytest.mark.parametrize(
    ("family", "format"),
    [("llama", "int4"), ("llama", "int8"), ("mixtral", "int4"), ("gemma", "int4")],
)
def test_what_it_saves_loads_with_and_without_evt(family, format, tmp_path, device: str) -> None:
    model = small(family, device, **_SIZES)
    ids = tokens(model, 2, 4)
    evt.patch(model, quantize=format)
    model.save_pretrained(tmp_path)
    expected = logits(model, ids)
    assert_same_bits(logits(evt.from_pretrained(tmp_path, device=device), ids), expected)

    pytest.importorskip("compressed_tensors")
    load = transformers.AutoModelForCausalLM.from_pretrained
    theirs = logits(load(tmp_path).to(device), ids)
    assert (theirs - expected).abs().median() < 0.02 * expected.std()
    if family == "llama":
        adopted = load(tmp_path).to(device)
        evt.patch(adopted)
        assert_same_bits(logits(adopted, ids), expected)


def test_a_model_of_floats_is_loaded_and_patched(tmp_path, device: str) -> None:
    plain = small("llama", device)
    plain.save_pretrained(tmp_path)
    model, ids = evt.from_pretrained(tmp_path, device=device), tokens(plain, 2, 4)
    Judge(plain).check(model, ids)
    assert operators(model, ids)["mm"] == 1


def test_device_0_and_dtype_auto_mean_what_they_do_to_transformers(tmp_path) -> None:
    _publish("llama", tmp_path, _AWQ)
    assert evt.from_pretrained(tmp_path, device="cpu", dtype="auto").dtype == BF16
    if torch.cuda.is_available():
        assert evt.from_pretrained(tmp_path, device=0).device == torch.device("cuda", 0)
    else:
        with pytest.raises((RuntimeError, AssertionError), match=r"accelerator|CUDA|NVIDIA"):
            evt.from_pretrained(tmp_path, device=0)


def test_a_faulty_checkpoint_is_refused_by_name(tmp_path) -> None:
    _, whole = _publish("llama", tmp_path, _GPTQ)
    up = "model.layers.1.mlp.up_proj."
    for changes, cause in [
        ({"model.norm.weight": None}, "lacks `model.norm.weight`"),
        ({f"{up}scales": None}, f"`{up}scales`"),
        ({f"{up}qweight": whole[f"{up}qweight"][1:].clone()}, f"`{up}qweight`"),
        ({f"{up}bias": torch.ones(96)}, "no such bias"),
        ({"extra": torch.ones(1)}, "unknown `extra`"),
    ]:
        state = {key: x for key, x in (whole | changes).items() if x is not None}
        save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
        with pytest.raises(ValueError, match=cause):
            evt.from_pretrained(tmp_path, device="cpu")
    _publish("llama", tmp_path, _AWQ | {"version": "gemv"})
    with pytest.raises(ValueError, match="gemv"):
        evt.from_pretrained(tmp_path, device="cpu")
