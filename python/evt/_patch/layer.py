"""A patched layer: a subclass of the model's own, with the same name and the same state."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.modules.module import _has_any_global_hook

from .._torch.tensors import autocast_dtype
from .._trace.decorator import Epilogue
from ..nn._children import are_ordinary
from ..nn._recipe import Fp8Recipe
from ..nn._trained import is_transformed
from . import mixture, stock
from .attention import Gpt2Attention, RotaryAttention
from .half import Call, Half
from .mlp import Mlp
from .stream import Following, Stream

KINDS = (*stock.names("DecoderLayer"), "GPT2Block")
#: The keyword by which a model passes a `Relay` to its layers.
RELAY = "evt_relay"
_HALVES = "_evt_halves"
#: Up to this many tokens, a norm's own launch costs no more than that which folds its squares.
FEW_TOKENS = 256


class Relay:
    """What layers hand on within one call of the model. No code but the model's own sees it."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        self.layers, self.position = layers, 0
        self.stream: Stream | None = None
        self.shared: dict[str, Any] = {}


class Patched(nn.Module):
    _evt_stock: ClassVar[type[Any]]
    #: The parameters of its `forward` that have names, with their defaults.
    _evt_signature: ClassVar[dict[str, Any]]
    _evt_halves: tuple[Half, Half]
    _evt_recipe: Fp8Recipe | None = None

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        relay: Relay | None = keywords.pop(RELAY, None)
        handed = None if relay is None else relay.stream
        if relay is not None:
            relay.stream, relay.position = None, relay.position + 1
        named = _bind(self._evt_signature, arguments, keywords)
        if named is None or not _suits(named):
            return self._evt_stock.forward(self, *arguments, **keywords)
        hidden = named.pop("hidden_states")
        uses_recipe = self.training and self._evt_recipe is not None
        call = Call(named, {} if relay is None else relay.shared, uses_recipe)
        first, second = self._evt_halves
        # Even a frozen layer may get a gradient: by its cache, its mask or a hook.
        is_trained = torch.is_grad_enabled()
        # Reentrant checkpointing has no gradients in its first pass, which the second must match.
        # An exported graph would hold the launches, and not their derivatives. In PyTorch 2.10,
        # `is_exporting` is true whenever Dynamo traces.
        if (is_trained or uses_recipe) and not torch.compiler._is_exporting_flag:
            return second.train(self, first.train(self, hidden, call), call)
        if is_trained or autocast_dtype(hidden) not in (None, hidden.dtype):
            return self._evt_stock.forward(self, *arguments, **keywords)
        one, other = first.find(self, hidden, call), second.find(self, hidden, call)

        stream = handed if handed is not None and handed.hidden is hidden else Stream(hidden)
        stream = _run(first, self, one, stream, following(second, self, other, hidden), call)
        stream = _run(second, self, other, stream, _in_next_layer(relay, hidden), call)
        if relay is not None:
            relay.stream = stream
        return stream.hidden

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        """A cast or a move gives each parameter memory of its own."""
        super()._apply(*arguments, **keywords)  # type: ignore[no-untyped-call]
        return prepare(self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = {name: value for name, value in self.__getstate__().items() if name != _HALVES}  # type: ignore[no-untyped-call]
        return _blank, (self._evt_stock,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        prepare(self)


def _bind(
    signature: dict[str, Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> dict[str, Any] | None:
    """The arguments by name, or None if the layer's own code must judge them."""
    positional = dict(zip(signature, arguments, strict=False))
    if len(positional) < len(arguments) or any(name in keywords for name in positional):
        return None
    # Some versions rename it in a decorator.
    if "past_key_values" in keywords and "past_key_values" not in signature:
        return None
    return {**signature, **positional, **keywords}


def _suits(named: dict[str, Any]) -> bool:
    hidden = named["hidden_states"]
    if hidden is None or not are_ordinary(hidden) or hidden.ndim != 3 or hidden.numel() == 0:
        return False
    return not (
        named.get("encoder_hidden_states") is not None or _has_any_global_hook() or is_transformed()
    )


def _run(
    half: Half, layer: nn.Module, found: Any, stream: Stream, after: Following, call: Call
) -> Stream:
    if isinstance(found, str):
        normed = getattr(layer, half.norm.name)(stream.hidden)
        return Stream(half.unfused(layer, normed, stream.hidden, call))
    return half.fused(layer, found, stream, after, call)


def following(half: Half, layer: nn.Module, found: Any, like: Tensor) -> Following:
    """The half's norm, if the product before it should begin it."""
    if isinstance(found, str) or not half.norm.can_begin(like):
        return None
    # A dynamic shape gets no guard, and counts as many.
    if statically_known_true(like.shape[0] * like.shape[1] <= FEW_TOKENS):
        return None
    module = half.norm.find(layer, like)
    return None if isinstance(module, str) else (cast(Epilogue, half.norm.begin), module)


def _in_next_layer(relay: Relay | None, like: Tensor) -> Following:
    if relay is None or relay.position >= len(relay.layers):
        return None
    layer: Any = relay.layers[relay.position]
    return following(layer._evt_halves[0], layer, None, like)


@cache
def patched(kind: Any) -> type[Patched]:
    parameters = list(inspect.signature(inspect.unwrap(kind.forward)).parameters.values())[1:]
    signature = {
        each.name: None if each.default is each.empty else each.default
        for each in parameters
        if each.kind is each.POSITIONAL_OR_KEYWORD
    }
    # transformers finds layers by their class's name, as when it divides a model among devices.
    return type(kind.__name__, (Patched, kind), {"_evt_stock": kind, "_evt_signature": signature})


def _blank(kind: Any) -> nn.Module:
    return object.__new__(patched(kind))


def prepare(layer: Any, *_: Any) -> Any:
    """Merges the layer's weights, and notes its children as they are now."""
    if stock.name_of(layer._evt_stock) == "GPT2Block":
        layer._evt_halves = Gpt2Attention(layer), Mlp(layer, "ln_2")
    elif stock.name_of(type(layer.mlp)) in mixture.KINDS:
        layer._evt_halves = RotaryAttention(layer), mixture.Mixture(layer)
    else:
        layer._evt_halves = RotaryAttention(layer), Mlp(layer, "post_attention_layernorm")
    return layer


def after_loading(layer: nn.Module, _: Any) -> None:
    """With `assign=True`, loading has replaced the parameters."""
    prepare(layer)
