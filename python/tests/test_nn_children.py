"""Whatever is wrapped around or attached to a child has the effect that it has in PyTorch."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module
from torch.nn.utils import parametrizations, parametrize, prune

import evt
from layers import FEATURES, LAYERS, mlp, published, published_mlp, quantised, swiglu
from oracle import BF16, assert_rounded, assert_same_bits, f64, gelu, normal


class Doubled(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return 2 * super().forward(x)


class CalledTwice(nn.Linear):
    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x) + super().__call__(x)


class Halved(Tensor):
    """A weight with a product of its own, as quantised and sharded ones have."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not nn.functional.linear:
            return super().__torch_function__(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args) / 2


def _replace_forward(layer: nn.Module) -> None:
    layer.forward = lambda x: 2 * type(layer).forward(layer, x)


def _offload(layer: nn.Module) -> None:
    accelerate = pytest.importorskip("accelerate")
    accelerate.cpu_offload(layer, layer.weight.device, offload_buffers=True)


def _subclass_weight(layer: nn.Module) -> None:
    layer.weight = nn.Parameter(layer.weight.detach().as_subclass(Halved))


#: Each changes a `Linear` in place, and may return a module to put in its place.
ATTACHMENTS: dict[str, Callable[[Any], Any]] = {
    "hook": lambda m: m.register_forward_hook(lambda _, x, y: y + y[:, :1]),
    "pre-hook": lambda m: m.register_forward_pre_hook(lambda _, x: x[0] + x[0][:, :1]),
    "backward hook": lambda m: m.register_full_backward_hook(lambda _, dx, dy: (-dx[0],)),
    "backward pre-hook": lambda m: m.register_full_backward_pre_hook(lambda _, dy: (-dy[0],)),
    "parametrization": lambda m: parametrize.register_parametrization(m, "weight", nn.ReLU()),
    "weight norm": lambda m: parametrizations.weight_norm(m),
    "pruning": lambda m: prune.ln_structured(m, "weight", 0.5, n=1, dim=1),
    "forward": _replace_forward,
    "subclass": lambda m: setattr(m, "__class__", Doubled),
    "__call__": lambda m: setattr(m, "__class__", CalledTwice),
    "wrapper": lambda m: nn.Sequential(m, nn.Tanh()),
    "tensor subclass": _subclass_weight,
    "offload": _offload,
}


class Twin(nn.ModuleDict):
    """The formula of either MLP in PyTorch, which calls every child."""

    def forward(self, x: Tensor) -> Tensor:
        if "fc1" in self:
            return self.fc2(gelu(self.fc1(x)))
        return self.down_proj(nn.functional.silu(self.gate_proj(x)) * self.up_proj(x))


def _twin(device: str, gated: bool) -> Twin:
    *first, last = ["gate_proj", "up_proj", "down_proj"] if gated else ["fc1", "fc2"]
    children = {name: nn.Linear(FEATURES, 48) for name in first} | {last: nn.Linear(48, 24)}
    return Twin(children).to(device, BF16)


def _attach(parent: nn.Module, name: str, attachment: str) -> None:
    replacement = ATTACHMENTS[attachment](getattr(parent, name))
    if isinstance(replacement, nn.Module):
        setattr(parent, name, replacement)


def _assert_alike(layer: nn.Module, twin: nn.Module, device: str) -> None:
    """In the result, and in the gradients of the input and of every parameter."""
    x, seed = normal(device, BF16, 2, 3, FEATURES).requires_grad_(), normal(device, BF16, 2, 3, 24)
    results = []
    for module in (layer, twin):
        leaves = [p for p in module.parameters() if p.requires_grad and not p.is_meta]
        y = module(x)
        with torch.no_grad():
            results.append([y, module(x)])
        results[-1] += torch.autograd.grad(y, [x, *leaves], seed)
    for found, expected in zip(*results, strict=True):
        assert_rounded(found, f64(expected), 4e-2)


@pytest.mark.parametrize("child", ["fc1", "fc2"])
@pytest.mark.parametrize("attachment", ATTACHMENTS)
def test_the_mlp_applies_what_is_attached_later(device: str, attachment: str, child: str) -> None:
    twin = _twin(device, gated=False)
    layer = evt.nn.MLP(**copy.deepcopy(twin))
    layer(normal(device, BF16, 1, FEATURES))
    for parent in (layer, twin):
        _attach(parent, child, attachment)
    _assert_alike(layer, twin, device)


@pytest.mark.parametrize("child", ["fc1", "gate_proj", "up_proj", "down_proj"])
@pytest.mark.parametrize("attachment", ATTACHMENTS)
def test_constructors_keep_what_is_attached(device: str, attachment: str, child: str) -> None:
    twin = _twin(device, gated=child != "fc1")
    _attach(twin, child, attachment)
    _assert_alike((evt.nn.MLP if child == "fc1" else evt.nn.GatedMLP)(**twin), twin, device)


@pytest.mark.parametrize("child", ["fc1", "fc2", "gate_proj"])
def test_lora_has_its_effect_and_its_gradient(device: str, child: str) -> None:
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, target_modules=[child], init_lora_weights=False)
    twin = _twin(device, gated=child == "gate_proj")
    if child == "gate_proj":
        layer = evt.nn.GatedMLP(**peft.inject_adapter_in_model(config, twin))
    else:
        layer = peft.inject_adapter_in_model(config, evt.nn.MLP(**twin))
        twin = Twin({"fc1": layer.fc1, "fc2": layer.fc2})
    trained = [name for name, p in layer.named_parameters() if p.requires_grad]
    assert trained == [f"{child}.lora_{half}.default.weight" for half in "AB"]
    _assert_alike(layer, twin, device)


def test_peft_refuses_the_merged_projections() -> None:
    peft = pytest.importorskip("peft")
    model = nn.Sequential(nn.LayerNorm(FEATURES), LAYERS["gated-bf16"]())
    with pytest.raises(ValueError, match="not supported"):
        peft.get_peft_model(model, peft.LoraConfig(target_modules=["down_proj"]))


@pytest.mark.parametrize("child", ["gate_up_proj", "down_proj"])
@pytest.mark.parametrize("attachment", ["forward", "hook", "pre-hook", "wrapper", "offload"])
@pytest.mark.parametrize("form", ["bf16", "channel", "block"])
def test_the_gated_mlp_applies_what_is_attached_later(
    device: str, form: str, attachment: str, child: str
) -> None:
    entries, (gate, up, down) = published_mlp(form, 48, FEATURES)
    layer = evt.nn.GatedMLP.from_state_dict(entries, "mlp.").to(device)
    exact = nn.ModuleDict(
        {"gate_up_proj": _Exact(form, torch.cat([gate, up])), "down_proj": _Exact(form, down)}
    )
    for parent in (layer,) if attachment == "offload" else (layer, exact):
        _attach(parent, child, attachment)
    x = normal(device, BF16, 2, 3, FEATURES) / 2
    g, u = exact.gate_up_proj(x.cpu()).chunk(2, -1)
    expected = exact.down_proj(nn.functional.silu(g) * u)
    assert_rounded(layer(x), f64(expected), 2e-2 if form == "bf16" else 8e-2)


class _Exact(nn.Module):
    def __init__(self, form: str, weight: Tensor) -> None:
        super().__init__()
        self.form, self.weight = form, weight

    def forward(self, x: Tensor) -> Tensor:
        return (quantised(x, self.form) @ self.weight.T).to(BF16)


@pytest.fixture
def undo() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize("name", ["mlp", "gated-block"])
def test_global_hooks_see_each_child(device: str, name: str, undo: ExitStack) -> None:
    layer, seen = LAYERS[name]().to(device), []
    undo.enter_context(every_module.register_module_forward_hook(lambda m, *_: seen.append(m)))
    layer(normal(device, BF16, 3, FEATURES))
    assert seen == [*layer.children(), layer]


def test_a_patch_of_the_class_is_applied(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    twin, forward = _twin(device, gated=False), nn.Linear.forward
    monkeypatch.setattr(nn.Linear, "forward", lambda self, x: 2 * forward(self, x))
    _assert_alike(evt.nn.MLP(**twin), twin, device)


def test_the_mlp_is_fused_again_once_a_hook_is_gone(device: str) -> None:
    layer, x = mlp().to(device), normal(device, BF16, 3, FEATURES)

    def is_fused() -> bool:
        return "_TrainedMLP" in type(layer(x).grad_fn.next_functions[0][0]).__name__

    with ATTACHMENTS["pre-hook"](layer.fc1):
        assert not is_fused()
    assert is_fused()
    layer.fc1.forward = layer.fc1.forward
    assert is_fused()


def test_a_compiled_mlp_applies_a_hook(device: str) -> None:
    layer, x = mlp().to(device), normal(device, BF16, 2, 3, FEATURES)
    _attach(layer, "fc1", "hook")
    assert_same_bits(torch.compile(layer, fullgraph=True, backend="eager")(x), layer(x))


def test_the_fp8_layers_of_transformers_are_merged(device: str) -> None:
    fp8 = pytest.importorskip("transformers.integrations.finegrained_fp8")
    layers, weights = [fp8.FP8Linear(32, 32, block_size=(128, 128)) for _ in range(3)], []
    for each in layers:
        entries, weight = published("block", "", 32, 32)
        each.load_state_dict(entries)
        weights.append(weight)
    layer, x = evt.nn.GatedMLP(*layers).to(device), normal(device, BF16, 3, 32)
    assert "gate_up_proj.weight" in layer.state_dict()
    assert_rounded(layer(x), swiglu(x, "block", *weights), 8e-2)


def test_kept_layers_load_a_merged_state(device: str) -> None:
    source, twin = _twin(device, gated=True), _twin(device, gated=True)
    twin.up_proj.register_forward_hook(lambda *_: None)
    layer = evt.nn.GatedMLP(**twin)
    layer.load_state_dict(evt.nn.GatedMLP(**source).state_dict())
    _assert_alike(layer, source, device)
