"""A projection's keys in a checkpoint. Each is used, known to be harmless, or refused by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from . import _scales
from ._scales import BY_BLOCK, BY_ROW

FP8 = torch.float8_e4m3fn
UNQUANTISED = (torch.bfloat16, torch.float16, torch.float32)
Entries = dict[str, Tensor]
"""A projection's tensors, by the names of its buffers."""

_USED = {
    "weight": "weight",
    "bias": "bias",
    "weight_scale": BY_ROW,
    "weight_scale_inv": BY_BLOCK,
    "scale": BY_BLOCK,  # DeepSeek's own inference code
    "qscale_weight": BY_BLOCK,  # Mistral's
    "pre_quant_scale": "pre_quant_scale",
    "input_quantizer._pre_quant_scale": "pre_quant_scale",  # ModelOpt, before it exports
}
_HARMLESS = {
    # Static quantisation of activations, where a layer measures each input and rounds no output.
    *("input_scale", "input_scale_ub", "input_zero_point", "activation_scale", "qscale_act"),
    *("output_scale", "output_zero_point"),
    # The statistics that scales were made from.
    *("input_quantizer._amax", "weight_quantizer._amax", "output_quantizer._amax"),
    # The attention cache's, which some writers keep with the projections that fill it.
    *("k_scale", "v_scale", "q_scale", "kv_scale", "k_bias", "v_bias"),
}


def under(tensors: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The entries whose keys begin with `prefix`, by the rest of their keys."""
    return {key[len(prefix) :]: tensors[key] for key in tensors if key.startswith(prefix)}


def read(tensors: Mapping[str, Tensor], prefix: str, merged: bool = False) -> Entries:
    """The whole projection under `prefix`, checked."""
    if f"{prefix}weight" not in tensors:
        raise KeyError(f"`tensors` has no {prefix}weight")
    weight = _tensor(f"{prefix}weight", tensors[f"{prefix}weight"])
    if weight.ndim != 2 or weight.dtype not in (FP8, *UNQUANTISED):
        raise ValueError(
            f"`{prefix}weight`: expected a matrix of float8_e4m3fn, bfloat16, float16 or float32, "
            f"found {weight.dtype} {list(weight.shape)}"
        )
    entries = _interpret(under(tensors, prefix), prefix, weight.shape, merged)
    if (BY_ROW in entries or BY_BLOCK in entries) != (weight.dtype == FP8):
        expected = "one" if weight.dtype == FP8 else "neither"
        names = f"`{prefix}{BY_ROW}` and `{prefix}{BY_BLOCK}`"
        raise ValueError(f"{names}: expected {expected} for {weight.dtype}")
    return entries


def _tensor(key: str, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"`{key}`: expected a tensor, found {type(value).__name__}")
    return value.detach()


def _interpret(found: Mapping[str, Any], prefix: str, shape: torch.Size, merged: bool) -> Entries:
    """What a projection with a weight of `shape` keeps of `found`, which need not be whole."""
    (n, k), entries = shape, {}
    shapes = {"weight": (n, k), "bias": (n,), "pre_quant_scale": (k,)}
    keys: dict[str, str] = {}
    for suffix, value in found.items():
        key = prefix + suffix
        if suffix not in _USED:
            _check_harmless(key, suffix, value, shape)
            continue
        name, tensor = _USED[suffix], _tensor(key, value)
        role = BY_ROW if name == BY_BLOCK else name
        if keys.setdefault(role, key) != key:
            raise ValueError(f"`{keys[role]}` and `{key}`: expected one, found both")
        if name == "pre_quant_scale":
            tensor = _scales.factors(key, tensor)
            tensor = tensor[0] if tensor.shape == (1, k) else tensor
        if role == BY_ROW:
            name, tensor = _scales.read(key, name, tensor, n, k, merged)
        elif tensor.shape != shapes[name]:
            found_shape = tuple(tensor.shape)
            raise ValueError(f"`{key}`: expected a shape of {shapes[name]}, found {found_shape}")
        elif name == "bias" and not tensor.is_floating_point():
            raise ValueError(f"`{key}`: expected floats, found {tensor.dtype}")
        entries[name] = tensor
    return entries


def _check_harmless(key: str, suffix: str, value: Any, shape: torch.Size) -> None:
    if suffix == "weight_zero_point":
        if not _tensor(key, value).is_meta and value.float().any():
            raise ValueError(f"`{key}`: expected zeros, as the layer has no zero point")
    elif suffix == "weight_shape":
        if not _tensor(key, value).is_meta and value.tolist() != list(shape):
            raise ValueError(f"`{key}`: expected {list(shape)}, found {value.tolist()}")
    elif suffix not in _HARMLESS:
        raise ValueError(f"`{key}`: the layer cannot apply it; remove it if it has no effect")


def fit(state: dict[str, Any], prefix: str, layer: torch.nn.Module, merged: bool = False) -> None:
    """Rewrites the keys under `prefix` so that copying them into `layer` keeps their meaning.

    PyTorch is left to report what is missing, as a sharded checkpoint is loaded in parts.
    """
    own: Entries = {**dict(layer.named_buffers()), **dict(layer.named_parameters())}
    # A parametrization has moved the weight to a child, which PyTorch loads as it finds it.
    if "weight" not in own:
        return
    found = {suffix: x for suffix, x in under(state, prefix).items() if _is_ours(suffix, own)}
    entries = _interpret(found, prefix, own["weight"].shape, merged)
    keys = {_USED[suffix]: prefix + suffix for suffix in found if suffix in _USED}
    fitted = {}
    for name, tensor in entries.items():
        if name == "weight":
            tensor = _weight_like(keys[name], tensor, own[name])
        elif name in (BY_ROW, BY_BLOCK):
            key = keys.get(BY_ROW) or keys[BY_BLOCK]
            name = BY_ROW if BY_ROW in own else BY_BLOCK
            if name not in own:
                raise _no_place(key)
            tensor = _scales.shaped_like(key, tensor, own[name], len(own["weight"]))
        elif name == "pre_quant_scale" and name not in own:
            raise _no_place(keys[name])
        fitted[prefix + name] = tensor
    for suffix in found:
        del state[prefix + suffix]
    state.update(fitted)


def _is_ours(suffix: str, own: Entries) -> bool:
    """Whether a key is for `fit` to judge, and not a subclass's or a matter for `strict`."""
    if suffix in _USED or suffix in own:
        return suffix in _USED
    return suffix in _HARMLESS or "weight" in suffix or "scale" in suffix


def _no_place(key: str) -> ValueError:
    return ValueError(f"`{key}`: the layer was made without one: make it with from_state_dict")


def _weight_like(key: str, weight: Tensor, own: Tensor) -> Tensor:
    if weight.dtype == own.dtype:
        return weight
    # A cast to or from 8 bits would gain or lose a scale.
    if own.dtype == FP8 or weight.element_size() == 1 or not weight.is_floating_point():
        remedy = "from_state_dict, or quantise with Fp8Linear.from_float"
        raise ValueError(f"`{key}`: expected {own.dtype}, found {weight.dtype}: use {remedy}")
    return weight.to(own.dtype)


@contextmanager
def before_loading(
    layer: torch.nn.Module, rewrite: Callable[[dict[str, Any], str], None]
) -> Iterator[None]:
    """Has `rewrite` see a state dict after the user's own hooks, and before anything is copied."""

    def hook(_: torch.nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        try:
            rewrite(state, prefix)
        except (KeyError, TypeError, ValueError) as refusal:
            # This is the type of every other error of `load_state_dict`.
            raise RuntimeError(refusal.args[0]) from None

    with layer.register_load_state_dict_pre_hook(hook):
        yield
