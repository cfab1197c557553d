"""Damaged checkpoints: each loads and runs, or is refused with a message that names its cause.

`EVT_ROUNDS` multiplies the attempts, and `EVT_SEED` gives others.
"""

import copy
import json
import os
import random
from collections.abc import Callable
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

import evt
from checkpoints import drawn, stored
from models import small
from oracle import BF16, E4M3, F32, normal
from test_nn_stored import FORMS, STORED

_ROUNDS, _SEED = (int(os.environ.get(*x)) for x in (("EVT_ROUNDS", 1), ("EVT_SEED", 0)))
_TYPES = (BF16, F32, E4M3, torch.float64, torch.int32, torch.int64, torch.uint8, torch.bool)
_JSON = (None, True, -1, 0, 3, 8, 2**40, 1.5, "", "gptq", [], [4], {}, {"a": None})
_DAMAGE: list[Callable] = [
    lambda x, draw: x.to(draw.choice(_TYPES)),
    lambda x, draw: x.flatten(),
    lambda x, draw: x.new_zeros(()),
    lambda x, draw: x[None],
    lambda x, draw: x[None].flatten(0, min(x.ndim, 1))[: draw.randrange(3)],
    lambda x, draw: x[None].transpose(-1, 0).squeeze(-1),
    lambda x, draw: x[None][..., 1:][0:1].squeeze(0),
    lambda x, draw: torch.full(x.shape, draw.choice([0, -1, 2**31, torch.nan])).to(x.dtype),
]


def _damaged_tensors(state: dict, draw: random.Random) -> dict:
    state, key = dict(state), draw.choice(sorted(state))
    match draw.randrange(8):
        case 0:
            del state[key]
        case 1:
            state[draw.choice(sorted(state))] = state[key].clone()
        case _:
            state[key] = draw.choice(_DAMAGE)(state[key], draw).contiguous()
    return state


def _damaged_json(value, draw: random.Random):
    if not (isinstance(value, dict) and value) or draw.random() < 0.1:
        return draw.choice(_JSON)
    key = draw.choice(sorted(value))
    rest = {name: each for name, each in value.items() if name != key}
    return rest if draw.random() < 0.2 else rest | {key: _damaged_json(value[key], draw)}


def _is_refusal(error: Exception) -> bool:
    """By evt, by `load_state_dict`, or by the library to which evt leaves an unknown scheme."""
    marks = "`", "loading state_dict", "for QuantizationConfig"
    is_usual = isinstance(error, KeyError | TypeError | ValueError | RuntimeError)
    return is_usual and any(mark in str(error) for mark in marks)


def _fuzz(count: int, load: Callable[[random.Random], Callable[[], object]]) -> None:
    """`load` gives what uses its result."""
    faults, refusals = {}, 0
    for attempt in range(count * _ROUNDS):
        try:
            use = load(random.Random(f"{_SEED} {attempt}"))
        except Exception as error:
            refusals += 1
            if not _is_refusal(error):
                faults.setdefault(repr(error)[:100], attempt)
            continue
        try:
            with torch.no_grad():
                use()
        except Exception as error:
            # Weights of several types of float are as good as any, once the layer is cast.
            if "use the layer's .to(" not in str(error):
                faults.setdefault(f"after loading, {error!r}"[:140], attempt)
    assert not faults, "\n".join(f"attempt {at}: {fault}" for fault, at in faults.items())
    assert refusals > 0


@pytest.mark.parametrize("form", [name for name in FORMS if not name.startswith("mlp")])
def test_a_layers_state_dict(form: str) -> None:
    state, (features, make) = load_file(STORED / f"{form}.safetensors"), FORMS[form]
    whole = make()

    def load(draw):
        damaged = _damaged_tensors(state, draw)
        if draw.random() < 0.5:
            layer = copy.deepcopy(whole)
            layer.load_state_dict(damaged)
            return partial(layer, normal("cpu", BF16, 3, features))
        layer = type(whole).from_state_dict(damaged)
        first = next(x for name, x in layer.state_dict().items() if name.endswith("weight"))
        return partial(layer, normal("cpu", BF16, 3, first.shape[1]))

    _fuzz(30, load)


@pytest.mark.parametrize("kind", ["packed", "fp8"])
def test_a_mixtures_state_dict(kind: str) -> None:
    router, *weights = (normal("cpu", BF16, *x) for x in ((4, 64), (4, 64, 64), (4, 64, 32)))
    scales = {"gate_up_scale": torch.ones(4, 64), "down_scale": torch.ones(4, 64)}
    if kind == "packed":
        whole = evt.nn.Mixture(router, *map(evt.PackedWeight.from_float, weights), 2)
    else:
        whole = evt.nn.Mixture(router, *(each.to(E4M3) for each in weights), 2, **scales)

    def load(draw):
        layer = copy.deepcopy(whole)
        layer.load_state_dict(_damaged_tensors(whole.state_dict(), draw))
        return partial(layer, normal("cpu", BF16, 3, 64))

    _fuzz(100, load)


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2", "awq", "compressed-tensors"])
def test_a_packed_weights_tensors(layout: str) -> None:
    state = stored(drawn(16, 64), layout, 4)

    def load(draw):
        damaged = _damaged_tensors(state, draw)
        weight = evt.PackedWeight.from_state_dict(damaged, layout=layout, group_size=32)
        return partial(evt.scaled_acc, normal("cpu", BF16, 3, 64), weight)

    _fuzz(200, load)


_WEIGHTS = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
_CONFIGS = {
    "gptq": {"bits": 4, "group_size": 32, "checkpoint_format": "gptq", "dynamic": None},
    "awq": {"bits": 4, "group_size": 32, "version": "gemm"},
    "compressed-tensors": {
        "format": "pack-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": _WEIGHTS}},
    },
}


@pytest.mark.parametrize("layout", _CONFIGS)
def test_a_published_models_files(layout: str, tmp_path) -> None:
    model = small("llama", intermediate_size=96, num_hidden_layers=1)
    model.save_pretrained(tmp_path)
    config, state = json.loads((tmp_path / "config.json").read_text()), {}
    for key, tensor in model.state_dict().items():
        is_packed, prefix = key.endswith("_proj.weight"), key.removesuffix("weight")
        state |= stored(drawn(*tensor.shape), layout, 4, prefix) if is_packed else {key: tensor}
    shard, index = tmp_path / "model.safetensors", tmp_path / "model.safetensors.index.json"

    def load(draw):
        parts = {"config": _CONFIGS[layout], "state": state}
        parts["index"] = {"weight_map": dict.fromkeys(state, shard.name)}
        chosen = draw.choice([*parts, "config", "bytes"])
        if chosen in parts:
            damage = _damaged_tensors if chosen == "state" else _damaged_json
            parts[chosen] = damage(parts[chosen], draw)
        # Without its method, a checkpoint is left to transformers.
        quantization = parts["config"] if isinstance(parts["config"], dict) else {}
        quantization = _CONFIGS[layout] | {"quant_method": layout} | quantization
        quantization["format"] = _CONFIGS[layout].get("format")
        whole = config | {"quantization_config": quantization}
        (tmp_path / "config.json").write_text(json.dumps(whole))
        index.write_text(json.dumps(parts["index"]))
        shard.unlink()
        save_file(parts["state"], shard)
        if chosen == "bytes":
            file = draw.choice([shard, index])
            file.write_bytes(file.read_bytes()[: draw.randrange(file.stat().st_size)])
        return partial(evt.from_pretrained(tmp_path, device="cpu"), torch.tensor([[1, 2]]))

    _fuzz(60, load)
