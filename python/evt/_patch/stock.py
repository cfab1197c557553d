"""Whether a module still does just what its library wrote, so that a kernel may stand in for it.

Classes are known by name. So evt never imports transformers, and follows its versions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import nn

from ..nn._children import is_wrapped

#: `kernels`, if it is installed, wraps some of the functions of transformers.
_LIBRARIES = ("transformers.", "torch.nn.", "kernels.", "evt._patch.quantized")
#: The families whose layers are built like Llama's, as their classes' names begin.
LIKE_LLAMA = ("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe", "Gemma")
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu_erf",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "FastGELUActivation": "gelu_tanh",
    "AccurateGELUActivation": "gelu_tanh",
    "ReLU": "relu",
    "ReLUSquaredActivation": "squared_relu",
    "Hardswish": "hard_swish",
    "LinearActivation": "identity",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}


def names(suffix: str) -> tuple[str, ...]:
    return tuple(family + suffix for family in LIKE_LLAMA)


def _wrappers(function: Any) -> Iterator[Any]:
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def is_stock(function: Any) -> bool:
    """A wrapper can copy a function's name and module, but not its globals."""
    function = type(function).forward if isinstance(function, nn.Module) else function
    modules = (getattr(each, "__globals__", {}).get("__name__", "") for each in _wrappers(function))
    return all(module.startswith(_LIBRARIES) for module in modules)


def name_of(kind: type[Any]) -> str | None:
    """The library's class whose `forward` this one has, if any."""
    forward = getattr(kind, "forward", None)
    if forward is None or not is_stock(forward):
        return None
    return str(forward.__qualname__).removesuffix(".forward")


def has_hooks(module: nn.Module) -> bool:
    """transformers records outputs with hooks that stay for good, and that change nothing."""
    if module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks:
        return True
    for hook in module._forward_hooks.values():
        if getattr(hook, "__name__", "") != "output_capturing_hook":
            return True
    return False


class StandIn:
    """A module, but for the attributes that are set on this. Its class's `forward` runs on it."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def same(x: Any) -> Any:
    return x


class Expected:
    """One of a module's children, as it was when the model was patched."""

    def __init__(self, parent: nn.Module, name: str, kinds: tuple[str, ...]) -> None:
        kind = type(getattr(parent, name, None))
        self.name, self.kind = name, name_of(kind)
        self.forward = getattr(kind, "forward", None) if self.kind in kinds else None

    def find(self, parent: nn.Module) -> Any:
        """The child, or why it must be called."""
        child = parent._modules.get(self.name)
        if child is None or type(child).forward is not self.forward:
            return f"`{self.name}` is a {type(child).__name__} whose code evt does not know"
        return obstacle(self.name, child) or child


class ExpectedActivation(Expected):
    def __init__(self, parent: nn.Module, name: str = "act_fn") -> None:
        super().__init__(parent, name, tuple(_ACTIVATIONS))
        #: evt's name for it. If evt has none, `find` refuses the child and this is never run.
        self.function = _ACTIVATIONS.get(self.kind or "", "identity")


def obstacle(name: str, module: nn.Module) -> str | None:
    if has_hooks(module):
        return f"`{name}` has hooks"
    if is_wrapped(module) or type(module).__call__ is not nn.Module.__call__:
        return f"`{name}` has had its call wrapped"
    return None


def first_reason(*found: Any) -> str | None:
    """Whatever looks for something here gives a string in its place, to say why it failed."""
    for each in found:
        if isinstance(each, str):
            return each
    return None


def is_recorded(output: str, module: Any, keywords: dict[str, Any]) -> bool:
    """Whether this call of the model asks for an output such as `output_attentions`."""
    return bool(keywords.get(output, getattr(module.config, output, False)))
