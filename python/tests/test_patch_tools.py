"""A patched model among the tools that change, store, train and compile models."""

import copy
import io
import weakref

import pytest
import torch
import transformers
from torch import distributed, nn
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import evt
from models import LAYERS, Judge, logits, operators, small, tokens
from oracle import assert_same_bits


@pytest.fixture
def llama(device: str):
    model = small("llama", device)
    judge = Judge(model)
    evt.patch(model)
    return model, judge, tokens(model, 2, 5)


def _is_all_fused(model: nn.Module, ids: torch.Tensor) -> bool:
    counts = operators(model, ids)
    return (counts["mm"], counts["rsqrt"]) == (1, 1)


def _bytes(model: nn.Module) -> int:
    storages = [each.untyped_storage() for each in model.parameters()]
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


def test_it_keeps_its_parameters_and_its_size(device: str) -> None:
    model = small("qwen2", device)
    parameters, size, text = dict(model.named_parameters()), _bytes(model), repr(model)
    first = evt.patch(model)
    assert all(parameters.pop(name) is each for name, each in model.named_parameters())
    assert (parameters, _bytes(model), repr(model)) == ({}, size, text)
    assert evt.patch(model) == first and len(model.model._forward_pre_hooks) == 1


def test_replaced_parameters_take_their_memory_with_them() -> None:
    model = small("llama")
    evt.patch(model)
    mlp = model.model.layers[0].mlp
    storage = weakref.ref(mlp.up_proj.weight.untyped_storage())
    for linear in (mlp.gate_proj, mlp.up_proj):
        linear.weight = nn.Parameter(linear.weight.clone())
    assert storage() is None
    layer = weakref.ref(model.model.layers[1])
    del model
    assert layer() is None


@pytest.mark.parametrize("family", ["qwen2", "mixtral", "gpt2"])
def test_what_it_saves_loads_without_evt(family: str, tmp_path) -> None:
    model = small(family)
    expected = copy.deepcopy(model.state_dict())
    evt.patch(model)
    model.save_pretrained(tmp_path)
    found = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_copies_are_patched_and_apart(llama) -> None:
    model, _, ids = llama
    expected, file = logits(model, ids), io.BytesIO()
    torch.save(model, file)
    copies = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    model.model.layers[0].self_attn.k_proj.weight.data.zero_()
    for each in copies:
        assert_same_bits(logits(each, ids), expected)
        assert _is_all_fused(each, ids) and _bytes(each) == _bytes(model)


@pytest.mark.parametrize("assign", [False, True])
def test_loading_reaches_the_merged_weights(llama, assign: bool, device: str) -> None:
    model, _, ids = llama
    other = small("llama", device)
    model.load_state_dict(copy.deepcopy(other.state_dict()), assign=assign)
    Judge(other).check(model, ids)
    assert _is_all_fused(model, ids)


def _double_in_place(module, arguments, output):
    (output[0] if isinstance(output, tuple) else output).mul_(2)


def _replace_data(layer):
    layer.self_attn.k_proj.weight.data = -layer.self_attn.k_proj.weight.data


def _swap_weights(layer):
    mlp = layer.mlp
    mlp.gate_proj.weight, mlp.up_proj.weight = mlp.up_proj.weight, mlp.gate_proj.weight


def _add_a_bias(layer):
    linear = layer.self_attn.v_proj
    linear.bias = nn.Parameter(linear.weight.new_ones(linear.out_features))


def _wrap_forward(layer):
    forward = layer.forward
    layer.forward = lambda *arguments, **keywords: forward(*arguments, **keywords).mul_(2)


def _hook(name):
    return lambda layer: layer.get_submodule(name).register_forward_hook(_double_in_place)


_HOOKED = ["", "input_layernorm", "self_attn", "self_attn.v_proj", "self_attn.o_proj"]
_HOOKED += ["post_attention_layernorm", "mlp", "mlp.up_proj", "mlp.act_fn", "mlp.down_proj"]
CHANGES = {f"hook on {name or 'the layer'}": _hook(name) for name in _HOOKED} | {
    "hook before": lambda layer: layer.register_forward_pre_hook(lambda _, x: x[0].neg_()),
    "write": lambda layer: layer.mlp.up_proj.weight.data.neg_(),
    "new data": _replace_data,
    "swap": _swap_weights,
    "bias": _add_a_bias,
    "wrapper": _wrap_forward,
    "activation": lambda layer: setattr(layer.mlp, "act_fn", nn.Tanh()),
    "epsilon": lambda layer: setattr(layer.input_layernorm, "variance_epsilon", 9.0),
    "no norm": lambda layer: setattr(layer, "input_layernorm", nn.Tanh()),
    "no MLP": lambda layer: setattr(layer, "mlp", nn.Identity()),
    "parametrization": lambda layer: nn.utils.parametrize.register_parametrization(
        layer.mlp.down_proj, "weight", nn.ReLU()
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_has_its_effect(llama, change: str) -> None:
    model, judge, ids = llama
    before = logits(model, ids)
    for each in (model, judge.stock, judge.exact):
        CHANGES[change](each.model.layers[1])
    judge.check(model, ids)
    assert (logits(model, ids) - before).abs().max() > 0.3
    assert operators(model, ids)["evt::project"] >= LAYERS - 1


def test_an_earlier_change_is_reported(device: str) -> None:
    model = small("llama", device)
    for change in ("hook on self_attn.v_proj", "no MLP", "no norm"):
        CHANGES[change](model.model.layers[1])
    judge, report = Judge(model), evt.patch(model)
    judge.check(model, tokens(model, 2, 5))
    assert report.unfused["model.layers.1.self_attn"] == "`v_proj` has hooks"
    assert "Identity" in report.unfused["model.layers.1.mlp"]


def test_a_global_hook_sees_every_module(llama) -> None:
    model, _, ids = llama
    seen = set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        logits(model, ids)
    assert seen >= set(model.modules()) - {model.model.layers}


def test_layers_may_be_dropped_repeated_and_called_by_hand(llama) -> None:
    model, judge, ids = llama

    def reorder(each):
        each.model.layers = nn.ModuleList(each.model.layers[at] for at in (2, 0, 0))

    @torch.no_grad()
    def by_hand(each):
        hidden = each.model.embed_tokens(ids)
        angles = each.model.rotary_emb(hidden, torch.arange(5, device=ids.device)[None])
        for layer in each.model.layers:
            hidden = layer(hidden, position_embeddings=angles).neg_()
        return hidden

    reorder(model)
    judge.change(reorder)
    judge.check(model, ids, use_cache=False)
    judge.assert_like(by_hand(model), by_hand)


@pytest.mark.parametrize("is_patched_first", [True, False])
def test_lora(is_patched_first: bool, device: str) -> None:
    peft, model = pytest.importorskip("peft"), small("llama", device)
    ids, plain = tokens(model, 2, 5), copy.deepcopy(model)
    if is_patched_first:
        evt.patch(model)
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model, plain = (peft.get_peft_model(each, config) for each in (model, plain))
    plain.load_state_dict(model.state_dict())
    if not is_patched_first:
        assert "q_proj" in evt.patch(model).unfused["base_model.model.model.layers.0.self_attn"]
    judge = Judge(plain)
    judge.check(model, ids)
    assert operators(model, ids)["evt::project"] == LAYERS
    merged = model.merge_and_unload()
    evt.patch(merged)
    judge.check(merged, ids)
    assert _is_all_fused(merged, ids)


def test_inference_reads_the_weights_that_training_wrote(llama) -> None:
    model, judge, ids = llama
    model.train()(ids, labels=ids, use_cache=False).loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    judge.change(lambda each: each.load_state_dict(model.state_dict()))
    judge.check(model.eval(), ids)
    assert _is_all_fused(model, ids)


@pytest.mark.parametrize("is_patched_first", [True, False])
def test_sharded_weights_are_multiplied_by_pytorch(is_patched_first: bool) -> None:
    model = small("llama")
    judge, ids = Judge(model), tokens(model, 2, 5)
    plan = {"gate_proj": ColwiseParallel(), "up_proj": ColwiseParallel()}
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        if is_patched_first:
            evt.patch(model)
        mesh = distributed.init_device_mesh("cpu", (1,))
        parallelize_module(model.model.layers[1].mlp, mesh, plan | {"down_proj": RowwiseParallel()})
        if not is_patched_first:
            assert "model.layers.1.mlp" in evt.patch(model).unfused
        judge.check(model, ids)
    finally:
        distributed.destroy_process_group()


def test_dropout_is_kept() -> None:
    model = small("gpt2", embd_pdrop=0.0, attn_pdrop=0.0).train()
    ids = tokens(model, 2, 5)
    with pytest.warns(UserWarning, match="eval"):
        evt.patch(model)
    assert not torch.equal(logits(model, ids), logits(model, ids))


def test_inference_mode(device: str) -> None:
    with torch.inference_mode():
        model = small("llama", device)
        judge, ids = Judge(model), tokens(model, 2, 5)
        evt.patch(model)
        judge.check(model, ids)
    assert _is_all_fused(model, ids)


@pytest.mark.parametrize("family", ["qwen2", "qwen3_moe", "gpt2"])
def test_it_compiles_to_one_graph(family: str, device: str, monkeypatch) -> None:
    # A dynamic shape counts as many tokens.
    monkeypatch.setattr("evt._patch.layer.FEW_TOKENS", 0)
    torch.compiler.reset()
    model = small(family, device, num_hidden_layers=2)
    evt.patch(model)
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for shape in ((2, 5), (3, 7)):
        ids = torch.randint(1, 97, shape, device=device)
        assert_same_bits(logits(compiled, ids), logits(model, ids))
    assert len(graphs) == 1 and "torch.ops.evt.add" in graphs[0].code
