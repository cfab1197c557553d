"""Layers that the first release stored open whole, and give the results that it gave.

`python test_nn_stored.py FOLDER` stores the installed version's. A folder is never rewritten.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import evt
from oracle import BF16, E4M3, assert_rounded, f64, normal, scales

STORED = Path(__file__).parent / "stored/layers-0.1"


def _fp8(n: int, k: int, *shape: int, blocks: bool = False, bias: bool = True) -> evt.nn.Fp8Linear:
    scale = {"weight_scale_inv" if blocks else "weight_scale": scales("cpu", *shape) / k**0.5}
    weight = normal("cpu", E4M3, n, k)
    return evt.nn.Fp8Linear(weight, **scale, bias=normal("cpu", BF16, n) if bias else None)


_blocks = partial(_fp8, blocks=True)
_linear = partial(nn.Linear, dtype=BF16)


def _gated(first: Callable[[], nn.Module], down: nn.Module, activation: str = "silu") -> nn.Module:
    return evt.nn.GatedMLP(first(), first(), down, activation=activation)


#: Each form's input features, and how to make one with random weights.
FORMS: dict[str, tuple[int, Callable[[], nn.Module]]] = {
    "linear_tensor": (32, lambda: _fp8(24, 32, bias=False)),
    "linear_tensor_1": (32, lambda: _fp8(24, 32, 1)),
    "linear_tensor_1x1": (32, lambda: _fp8(24, 32, 1, 1)),
    "linear_rows": (32, lambda: _fp8(24, 32, 24)),
    "linear_column": (32, lambda: _fp8(24, 32, 24, 1)),
    "linear_blocks": (144, lambda: _blocks(136, 144, 2, 2)),
    "linear_row_blocks": (144, lambda: _blocks(8, 144, 8, 2)),
    "linear_from_float": (
        32,
        lambda: evt.nn.Fp8Linear.from_float(
            torch.randn(24, 32) / 6, torch.randn(24), activation="gelu_tanh"
        ),
    ),
    "gated_bf16": (16, lambda: _gated(partial(_linear, 16, 32), _linear(32, 8))),
    "gated_bf16_gelu": (
        16,
        lambda: _gated(partial(_linear, 16, 32, False), _linear(32, 8, False), "gelu_tanh"),
    ),
    "gated_tensor": (16, lambda: _gated(partial(_fp8, 32, 16, bias=False), _fp8(8, 32))),
    "gated_rows": (16, lambda: _gated(partial(_fp8, 32, 16, 32, 1), _fp8(8, 32, 8, 1))),
    "gated_blocks": (16, lambda: _gated(partial(_blocks, 256, 16, 2, 1), _blocks(8, 256, 1, 2))),
    "gated_ragged": (144, lambda: _gated(partial(_blocks, 48, 144, 1, 2), _blocks(8, 48, 1, 1))),
    "gated_mixed": (16, lambda: _gated(partial(_linear, 16, 32), _fp8(8, 32, 8))),
    "mlp": (16, lambda: evt.nn.MLP(_linear(16, 32), _linear(32, 8))),
    "mlp_erf": (
        16,
        lambda: evt.nn.MLP(_linear(16, 32, False), _linear(32, 8, False), activation="gelu_erf"),
    ),
}


def _layout(state: dict[str, Tensor]) -> dict[str, tuple[torch.dtype, torch.Size]]:
    return {name: (tensor.dtype, tensor.shape) for name, tensor in state.items()}


@torch.no_grad()
def _assert_as_stored(layer: nn.Module, form: str, device: str) -> None:
    state, results = load_file(STORED / f"{form}.safetensors"), load_file(STORED / "io.safetensors")
    assert _layout(layer.state_dict()) == _layout(state)
    assert all(torch.equal(f64(layer.state_dict()[name]), f64(state[name])) for name in state)
    y = layer.to(device)(results[f"{form}.x"].to(device))
    # The results are the CPU's. On a GPU, a hidden value near a tie may round the other way.
    slack = 8e-2 if device == "cuda" and form.startswith("gated") else 1e-2
    assert y.dtype == BF16
    assert_rounded(y, f64(results[f"{form}.y"]), slack)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_state_dict_loads_strictly(device: str, form: str, assign: bool) -> None:
    layer = FORMS[form][1]()
    layer.load_state_dict(load_file(STORED / f"{form}.safetensors"), strict=True, assign=assign)
    _assert_as_stored(layer, form, device)


@pytest.mark.parametrize("form", [form for form in FORMS if not form.startswith("mlp")])
def test_a_state_dict_makes_a_layer(device: str, form: str) -> None:
    like, state = FORMS[form][1](), load_file(STORED / f"{form}.safetensors")
    _assert_as_stored(like.from_state_dict(state, activation=like.activation), form, device)


def test_pickles_open(device: str) -> None:
    # `weights_only` allows classes by their names, so this also holds those still.
    classes = [evt.nn.Fp8Linear, evt.nn.GatedMLP, evt.nn.MLP, evt.nn._Projection, nn.Linear]
    with torch.serialization.safe_globals([*classes, set]):
        stored = torch.load(STORED / "pickles.pt", weights_only=True)
    assert list(stored) == list(FORMS)
    for form, (module, state) in stored.items():
        fresh = FORMS[form][1]()
        fresh.load_state_dict(state)
        _assert_as_stored(fresh, form, device)
        _assert_as_stored(module, form, device)


@torch.no_grad()
def _store(folder: Path) -> None:
    folder.mkdir()
    torch.manual_seed(1)
    results, pickles = {}, {}
    for form, (features, make) in FORMS.items():
        layer, x = make(), normal("cpu", BF16, 2, 3, features)
        save_file(layer.state_dict(), folder / f"{form}.safetensors")
        results |= {f"{form}.x": x, f"{form}.y": layer(x)}
        pickles[form] = layer, layer.state_dict()
    save_file(results, folder / "io.safetensors")
    torch.save(pickles, folder / "pickles.pt")


if __name__ == "__main__":
    _store(Path(sys.argv[1]))
