"""Training a model that is patched, or compiled with evt's back end."""

import copy
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import peft
import pytest
import torch

import evt
from evt._backend.entry import compile_graph
from evt.nn import Fp8Recipe
from gradients import assert_near
from models import FAMILIES, LAYERS, _Counting, small, tokens
from oracle import BF16, F32, assert_same_bits
from test_backend import TESTING, counted
from training import assert_like, exact_gradients, gradients

NO_DROPOUT = {"gpt2": {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}}


def model_and_batches(family="llama", device="cpu", dtype=BF16, **changes):
    model = small(family, device, dtype, **NO_DROPOUT.get(family, {}), **changes)
    batches = [tokens(model, 2, 5) for _ in range(2)]
    return model.train(), batches


def under_autocast(model, device):
    return torch.autocast(device, BF16)(model.__call__)


def with_lora(model):
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_accumulates_its_gradients(device, family):
    model, batches = model_and_batches(family, device)
    expected = exact_gradients(model, batches)
    assert "with the loss" in evt.patch(model).fused["lm_head"]
    with _Counting() as mode:
        assert_like(gradients(model, batches), expected)
    # Only routers are left to PyTorch.
    routers = sum(name.endswith("mlp.gate") for name, _ in model.named_modules())
    assert mode.counts["mm"] + mode.counts["addmm"] == 2 * 3 * routers


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("recipe", [None, Fp8Recipe("delayed")])
def test_checkpoints_change_no_bit(device, is_reentrant, recipe):
    model, batches = model_and_batches("llama", device, attn_implementation="eager")
    evt.patch(model, recipe=recipe)
    checkpointed = copy.deepcopy(model)
    checkpointed.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    found, expected = gradients(checkpointed, batches), gradients(model, batches)
    # With no recipe, the first pass of reentrant checkpointing is that of inference.
    assert_like(found, expected, 0.08 if is_reentrant and recipe is None else 0)


@pytest.mark.parametrize(
    ("family", "scaling"), [("qwen3", "delayed"), ("gpt2", "row"), ("mixtral", "block")]
)
def test_a_recipe_applies_in_training_alone(device, family, scaling):
    changes = {"num_experts_per_tok": 4} if family == "mixtral" else {}
    model = small(family, device, num_hidden_layers=1, **NO_DROPOUT.get(family, changes))
    batches, plain = [torch.randint(1, 97, (4, 30), device=device)], copy.deepcopy(model)
    expected = exact_gradients(model.train(), batches)
    evt.patch(model, recipe=Fp8Recipe(scaling))
    evt.patch(plain)
    with _Counting() as mode:
        assert_like(gradients(model, batches), expected, 0.35)
    assert mode.counts["evt::scale"] == 4 * 3
    with torch.no_grad():
        assert_same_bits(model.eval()(batches[0]).logits, plain(batches[0]).logits)


def test_autocast(device):
    model, batches = model_and_batches("llama", device, F32)
    expected = exact_gradients(model, batches)
    evt.patch(model)
    with _Counting() as mode:
        assert_like(gradients(model, batches, under_autocast(model, device)), expected)
    assert mode.counts["mm"] == 0


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_lora(device, is_patched_first):
    model, batches = model_and_batches("llama", device)
    if is_patched_first:
        evt.patch(model)
    stock = with_lora(model_and_batches("llama", device)[0])
    adapted = with_lora(model)
    stock.load_state_dict(adapted.state_dict())
    if not is_patched_first:
        evt.patch(adapted)
    with _Counting() as mode:
        assert_like(gradients(adapted, batches), exact_gradients(stock, batches))
    assert mode.counts["evt::deactivate"] == 2 * LAYERS and mode.counts["evt::score"] == 2


def test_the_loss_takes_the_trainers_arguments():
    model, (ids, _) = model_and_batches()
    stock = copy.deepcopy(model)
    evt.patch(model)
    model = pickle.loads(pickle.dumps(model))
    given = {"labels": ids.where(ids > 30, -100), "num_items_in_batch": torch.tensor(50)}
    for keywords in (given, given | {"shift_labels": ids.flip(1)}):
        found = model(ids, **keywords)
        assert found.logits is None and found[0] is found.loss
        torch.testing.assert_close(found.loss, stock(ids, **keywords).loss, rtol=0.01, atol=0)
    assert model.eval()(ids, **given).logits is not None
    assert "`fuse_loss` is off" in evt.patch(model.train(), fuse_loss=False).unfused["lm_head"]
    assert model(ids, **given).logits is not None


def test_a_gradient_enters_a_frozen_model_by_a_hook():
    model, (ids, _) = model_and_batches(num_hidden_layers=1)
    found = []
    for each in (copy.deepcopy(model).double(), model):
        shift = torch.zeros(64, dtype=each.dtype, requires_grad=True)
        evt.patch(model.requires_grad_(False).eval())
        each.model.layers[0].input_layernorm.register_forward_hook(lambda *x, y=shift: x[2] + y)
        found += torch.autograd.grad(each(ids, labels=ids).loss, shift)
    assert_near(found[1], found[0], 0.08)


def test_an_exported_graph_keeps_its_gradients():
    model, (ids, _) = model_and_batches(num_hidden_layers=1)
    evt.patch(model)
    exported = torch.export.export(model, (ids,), {"use_cache": False}).module()
    assert exported(ids, use_cache=False).logits.requires_grad


def test_a_recipe_that_cannot_apply_is_refused():
    with pytest.raises(ValueError, match="quantised weights do not train"):
        evt.patch(small("llama"), quantize="fp8", recipe=Fp8Recipe())
    with pytest.raises(ValueError, match="'block' scaling for experts"):
        evt.patch(small("mixtral"), recipe=Fp8Recipe())


@pytest.mark.parametrize("recipe", [None, Fp8Recipe("delayed")])
def test_a_patched_model_compiles_to_one_graph(device, recipe):
    model, batches = model_and_batches("llama", device, num_hidden_layers=1)
    evt.patch(model, recipe=recipe, fuse_loss=False)
    expected = gradients(copy.deepcopy(model), batches)
    if recipe is None:
        model.gradient_checkpointing_enable()
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    found, launches = counted(partial(gradients, model, batches, compiled))
    assert_like(found, expected, 0.15 if recipe else 0.02)
    assert launches > 0


def test_the_back_end_trains_adapters_under_autocast_with_checkpoints(device):
    model, batches = model_and_batches("llama", device, F32, num_hidden_layers=1)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model = with_lora(model)
    expected = exact_gradients(model, batches)
    torch.compiler.reset()
    # Of the whole model Dynamo would take only the head, as peft's hook breaks the graph.
    # Inductor takes a minute over a whole layer on the CPU, and pads products by timing on a GPU.
    layer = model.base_model.model.model.layers[0]
    (layer if device == "cuda" else layer.mlp).compile(
        backend=compile_graph, options={**TESTING, "shape_padding": False}
    )
    with torch.autograd.set_multithreading_enabled(False):
        found, launches = counted(partial(gradients, model, batches, under_autocast(model, device)))
    assert_like(found, expected)
    assert launches > 2


def test_ranks_agree_with_one_process(device):
    """NCCL needs a GPU for each rank."""
    ranks = 2 if device == "cpu" else min(torch.cuda.device_count(), 2)
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    script = Path(__file__).with_name("ranks.py")
    command = [sys.executable, *torchrun, f"--nproc-per-node={ranks}", script, device]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("agrees") == 6 * ranks
