"""`evt.patch(model, quantize=...)`, against the same quantisation in plain PyTorch."""

import copy
import io

import pytest
import torch
import transformers

import evt
from models import LAYERS, Judge, logits, operators, small, tokens
from oracle import BF16, assert_same_bits, f64
from rounding import E4M3, assert_follows, simulated

FORMATS = ["fp8", "fp8-block"]
F32 = torch.float32
# More than one block along each axis, and the last is partial.
_WIDE = {"hidden_size": 144, "intermediate_size": 176, "num_hidden_layers": 2}
_IN_GROUPS = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("family", "dtype"),
    [("qwen2", F32), ("mixtral", F32), ("gpt2", F32), ("llama", BF16), ("qwen3_moe", BF16)],
)
def test_logits(family: str, dtype: torch.dtype, format: str, device: str) -> None:
    model = small(family, device, dtype, **_WIDE if dtype == F32 and family != "gpt2" else {})
    ids = tokens(model, 2, 4)
    before, expected = logits(model, ids), logits(simulated(model, format), ids)
    evt.patch(model, quantize=format)
    found = logits(model, ids)
    assert found.dtype == dtype
    assert_follows(found, expected, before, (dtype, device) == (F32, "cpu"))
    # The head, and in float32 the routers.
    assert operators(model, ids)["mm"] == (3 if family == "mixtral" else 1)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("family", ["qwen2", "mixtral"])
def test_modules_that_must_be_called_quantise_too(family: str, format: str, device: str) -> None:
    model = small(family, device, F32, **_WIDE)
    ids = tokens(model, 2, 4)
    before, expected = logits(model, ids), logits(simulated(model, format), ids)
    evt.patch(model, quantize=format)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert_follows(logits(model, ids), expected, before, device == "cpu")


def test_products_give_the_next_its_blocks(device: str) -> None:
    model = small("llama", device)
    ids = tokens(model, 40, 7)
    before, expected = logits(model, ids), logits(simulated(model, "fp8-block"), ids)
    report = evt.patch(model, quantize="fp8-block")
    assert_follows(logits(model, ids), expected, before, False)
    # For the first norm, and after each attention.
    assert operators(model, ids)["evt::scale"] == 1 + LAYERS
    assert "float8_e4m3fn" in report.fused["model.layers.0.mlp.down_proj"]
    assert evt.patch(model, quantize="fp8-block") == report == evt.patch(model)


@pytest.mark.usefixtures("few_or_many_tokens")
@pytest.mark.parametrize(
    ("family", "format", "dtype"),
    [
        ("qwen2", "int4", BF16),
        ("mixtral", "int4", BF16),
        ("gpt2", "int8", BF16),
        ("qwen3_moe", "int8", torch.float16),
    ],
)
def test_packed_weights_give_the_logits_of_rounded_ones(family, format, dtype, device) -> None:
    model = small(family, device, dtype, **{} if family == "gpt2" else _IN_GROUPS)
    plain = simulated(model, format, dtype)
    ids = tokens(plain, 2, 4)
    report = evt.patch(model, quantize=format)
    Judge(plain).check(model, ids)
    assert operators(model, ids)["mm"] == 1
    assert not any("not quantised" in why for why in report.unfused.values())


@pytest.mark.parametrize("format", ["fp8-block", "int4"])
@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "gpt2"])
def test_copies_casts_and_state_dicts_keep_the_result(
    family: str, format: str, device: str
) -> None:
    model, other, third = (small(family, device) for _ in range(3))
    ids, floats = tokens(model, 2, 4), copy.deepcopy(model.state_dict())
    for each in (model, other, third):
        evt.patch(each, quantize=format)
    expected, file = logits(model, ids), io.BytesIO()
    torch.save(model, file)
    unpickled = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    other.load_state_dict(floats)
    # GPT-2's state is floats, which a second rounding to codes would move.
    third.load_state_dict(floats if (family, format) == ("gpt2", "int4") else model.state_dict())
    for each in (
        copy.deepcopy(model),
        unpickled,
        other,
        third,
        model.float().cpu().to(device, BF16),
    ):
        # A cast rounds the frequencies of RoPE.
        for own, kept in zip(each.buffers(), other.buffers(), strict=True):
            own.data = kept.data
        assert_same_bits(logits(each, ids), expected)
        assert any(parameter.dtype in (E4M3, torch.int32) for parameter in each.parameters())


@pytest.mark.parametrize("format", ["fp8", "int8"])
def test_gpt2_saves_the_floats_that_it_multiplies_by(format: str, tmp_path) -> None:
    model = small("gpt2", dtype=F32 if format == "fp8" else BF16)
    expected = simulated(model, format, model.dtype).state_dict()
    evt.patch(model, quantize=format)
    model.save_pretrained(tmp_path)
    found = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict()
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_gradients_pass_through_the_rounded_weights(family: str) -> None:
    model = small(family, dtype=F32)
    ids, plain = tokens(model, 2, 4), copy.deepcopy(model)
    evt.patch(model, quantize="fp8")
    state = dict(model.named_parameters())
    for name, weight in plain.named_parameters():
        weight.data = state[name].data.float() * state.get(f"{name}_scale", 1)
    for each in (model, plain):
        each(ids, labels=ids).loss.backward()
    torch.testing.assert_close(*(x.model.embed_tokens.weight.grad for x in (model, plain)))


@pytest.mark.parametrize("is_patched_first", [True, False])
def test_lora_has_its_effect(is_patched_first: bool, device: str) -> None:
    peft, model = pytest.importorskip("peft"), small("llama", device)
    ids, plain = tokens(model, 2, 5), copy.deepcopy(model)
    if is_patched_first:
        evt.patch(model, quantize="fp8")
    config = peft.LoraConfig(r=4, target_modules=["v_proj"], init_lora_weights=False)
    model, plain = (peft.get_peft_model(each, config) for each in (model, plain))
    for name, weight in plain.named_parameters():
        if "lora_" in name:
            model.get_parameter(name).data.copy_(weight.data.mul_(4))
    if not is_patched_first:
        report = evt.patch(model, quantize="fp8")
        assert "not quantised" in report.unfused["base_model.model.model.layers.0.self_attn.v_proj"]
    expected = f64(logits(plain, ids))
    with plain.disable_adapter():
        effect = (f64(logits(plain, ids)) - expected).std()
    assert (f64(logits(model, ids)) - expected).std() < 0.3 * effect


@pytest.mark.parametrize(
    ("family", "format"), [("llama", "fp8"), ("qwen3_moe", "fp8-block"), ("mixtral", "int4")]
)
def test_it_compiles_to_one_graph(family: str, format: str, device: str) -> None:
    torch.compiler.reset()
    model = small(family, device, num_hidden_layers=2)
    evt.patch(model, quantize=format)
    compiled, ids = torch.compile(model, backend="eager", fullgraph=True), tokens(model, 2, 5)
    assert_same_bits(logits(compiled, ids), logits(model, ids))


def test_it_may_be_patched_and_loaded_under_autocast(device: str) -> None:
    model = small("mixtral", device)
    ids, other = tokens(model, 2, 4), copy.deepcopy(model)
    evt.patch(other, quantize="fp8")
    with torch.autocast(device, torch.float16):
        evt.patch(model, quantize="fp8")
        model.load_state_dict(other.state_dict())
    assert_same_bits(logits(model, ids), logits(other, ids))


def test_refusals_leave_the_model_as_it_was() -> None:
    model = small("llama")
    for wrong in ("fp4", True, torch.float8_e4m3fn):
        with pytest.raises(ValueError, match="`quantize`: expected None or one of"):
            evt.patch(model, quantize=wrong)
    with pytest.raises(ValueError, match="whole model"):
        evt.patch(model.model.layers, quantize="fp8")
    assert {each.dtype for each in model.parameters()} == {BF16}
    evt.patch(model, quantize="fp8")
    with pytest.raises(ValueError, match="quantised already"):
        evt.patch(model, quantize="fp8-block")
