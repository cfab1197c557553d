"""`evt.patch` on each family: its results, what it fuses, and what it says."""

import pytest
import torch

import evt
from models import FAMILIES, LAYERS, Judge, logits, operators, small, tokens


@pytest.mark.usefixtures("few_or_many_tokens")
@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_within_the_noise_of_bf16(family: str, device: str) -> None:
    model = small(family, device)
    judge, ids = Judge(model), tokens(model, 2, 7)
    evt.patch(model)
    judge.check(model, ids)
    counts = operators(model, ids)
    # The head stays PyTorch's, and so does GPT-2's `c_attn`.
    assert (counts["mm"], counts["addmm"]) == (1, LAYERS if family == "gpt2" else 0)


def test_a_layer_is_four_products_and_attention(device: str) -> None:
    model = small("llama", device)
    report = evt.patch(model)
    for sequences, norms in [
        (2, {"add": 6, "scale": 6}),
        (40, {"add_for_norm": 5, "add": 1, "scale": 1}),
    ]:
        counts = operators(model, tokens(model, sequences, 7))
        ours = {name[5:]: count for name, count in counts.items() if name.startswith("evt::")}
        assert ours == {"rotate": 3, "project": 3, **norms}
        assert (counts["rsqrt"], counts["neg"], counts["silu"]) == (1, 0, 0)
    divided = "in the products around it; for few tokens, in one launch"
    assert str(report).splitlines() == [
        "fused:",
        "  model.layers.0-2.self_attn: q, k and v as one, RoPE; o with the residual",
        "  model.layers.0.input_layernorm: in one launch, with any quantiser",
        "  model.layers.0-2.mlp: gate and up as one, with the activation; down with the residual",
        f"  model.layers.0-2.post_attention_layernorm: {divided}",
        f"  model.layers.1-2.input_layernorm: {divided}",
        "  lm_head: in training, with the loss; the model then returns no logits",
        "not fused:",
        "  model.norm: the model returns its result",
    ]


_LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "low_freq_factor": 1.0}
_LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("family", "changes", "part", "reason"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}, None, None),
        ("llama", {"rope_parameters": _LLAMA_3}, None, None),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, None, None),
        ("llama", {"attn_implementation": "eager"}, None, None),
        ("llama", {"head_dim": 24}, "self_attn.RoPE", "24 columns"),
        ("llama", {"hidden_act": "mish"}, "mlp", "MishActivation"),
        ("llama", {"dtype": torch.float16}, None, None),
        ("qwen3_moe", {"norm_topk_prob": False}, None, None),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "ln_2", "LayerNorm"),
    ],
)
def test_other_configurations(family, changes, part, reason, device: str) -> None:
    model = small(family, device, **changes)
    judge, ids = Judge(model), tokens(model, 2, 5)
    report = evt.patch(model)
    judge.check(model, ids)
    said = [why for name, why in report.unfused.items() if name.endswith(f".0.{part}")]
    assert reason in said[0] if part else len(report.unfused) == 1


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt2"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_with_padding(family: str, cache: str, device: str) -> None:
    model = small(family, device)
    judge, prompts = Judge(model), tokens(model, 3, 5)
    mask = (torch.arange(5) >= torch.tensor([[0], [2], [4]])).long().to(device)
    evt.patch(model)
    generated = model.generate(
        prompts * mask,
        attention_mask=mask,
        max_new_tokens=4,
        cache_implementation=cache,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    # The others read the whole text at once, with no cache.
    mask = torch.nn.functional.pad(mask, (0, 3), value=1)
    whole = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(0)}
    judge.assert_like(
        torch.stack(generated.logits, 1).to(model.dtype),
        lambda other: logits(other, generated.sequences[:, :-1], **whole)[:, 4:],
    )


def test_recorded_outputs_are_right_and_cost_later_calls_nothing(device: str) -> None:
    model = small("mixtral", device, attn_implementation="eager")
    judge, ids = Judge(model), tokens(model, 1, 6)
    evt.patch(model)
    before = operators(model, ids)
    for name in ("hidden_states", "attentions", "router_logits"):

        @torch.no_grad()
        def record(model, name=name):
            return torch.stack(getattr(model(ids, **{f"output_{name}": True}), name))

        judge.assert_like(record(model), record)
    assert operators(model, ids) == before


def test_a_mixture_gives_the_same_bits_twice_and_leaves_experts_idle(device: str) -> None:
    model = small("mixtral", device)
    judge, one = Judge(model), tokens(model, 1, 1)
    evt.patch(model)
    judge.check(model, one)
    many = torch.randint(1, 97, (8, 40), device=device)
    assert torch.equal(logits(model, many), logits(model, many))


def test_float32_is_left_until_the_model_is_cast(device: str) -> None:
    model = small("llama", device, torch.float32)
    ids = tokens(model, 2, 5)
    judge, before = Judge(model), logits(model, ids)
    with pytest.warns(UserWarning, match="float32"):
        assert [*evt.patch(model).fused] == ["lm_head"]
    assert torch.equal(logits(model, ids), before)
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(logits(model, ids), logits(judge.stock, ids))
    judge.stock.bfloat16()
    judge.check(model.bfloat16(), ids)
    assert operators(model, ids)["mm"] == 1


def test_what_is_not_a_known_model() -> None:
    with pytest.raises(TypeError, match="`model`"):
        evt.patch("meta-llama/Llama-3.1-8B")
    with pytest.warns(UserWarning, match="no layer of Llama"):
        assert list(evt.patch(torch.nn.Linear(4, 4)).unfused) == [""]


def test_without_the_compiler_the_model_is_untouched(monkeypatch: pytest.MonkeyPatch) -> None:
    model = small("llama")
    kind = type(model.model.layers[0])
    monkeypatch.setattr(evt._catalogue.compiler, "kit", lambda: None)
    with pytest.raises(ImportError, match="pip install"):
        evt.patch(model)
    assert type(model.model.layers[0]) is kind
