"""The gate and up projections as one weight, from modules or from a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from . import _checkpoint, _scales
from ._checkpoint import FP8, Entries
from ._children import LINEAR_FORWARD, are_ordinary, runs_only
from ._linear import Fp8Linear, _Projection
from ._scales import BY_BLOCK, BY_ROW

#: What the inference code of DeepSeek, Llama and Mistral calls the three projections.
_NUMBERED = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
#: transformers' layers whose `forward` is the product that their state describes, and no more.
_FP8_FORWARDS = (
    "transformers.integrations.finegrained_fp8.FP8Linear.forward",
    "transformers.integrations.fbgemm_fp8.FbgemmFp8Linear.forward",
)


def entries_of(name: str, layer: nn.Module) -> Entries | None:
    """The tensors that say all that `layer` computes, or None if only calling it does."""
    inside = layer.modules() if isinstance(layer, nn.Module) else ()
    if not any(isinstance(each, _Projection | nn.Linear) for each in inside):
        found = type(layer).__name__
        raise TypeError(f"`{name}`: expected an Fp8Linear or a torch.nn.Linear, found {found}")
    if isinstance(layer, Fp8Linear) and layer.activation is not None:
        raise ValueError(f"`{name}`: expected no activation, found {layer.activation!r}")
    forward = type(layer).forward
    known = forward in (LINEAR_FORWARD, _Projection.forward, Fp8Linear.forward)
    known |= f"{forward.__module__}.{getattr(forward, '__qualname__', '')}" in _FP8_FORWARDS
    if not known or not runs_only(layer, forward) or is_parametrized(layer):
        return None
    tensors = {"weight": layer.weight, "bias": layer.bias}
    if not are_ordinary(*tensors.values()):  # type: ignore[arg-type]
        return None
    if isinstance(layer, _Projection) or layer.weight.dtype == FP8:
        tensors |= layer.state_dict()
    present = {f"{name}.{key}": x for key, x in tensors.items() if isinstance(x, Tensor)}
    return _checkpoint.read(present, f"{name}.")


def prefixes(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, str]:
    """Where each projection's keys begin, by the name of the child that it would be."""
    if f"{prefix}gate_up_proj.weight" in tensors:
        return {name: f"{prefix}{name}." for name in ("gate_up_proj", "down_proj")}
    numbered = f"{prefix}w1.weight" in tensors and f"{prefix}gate_proj.weight" not in tensors
    return {name: f"{prefix}{n if numbered else name}." for n, name in _NUMBERED.items()}


def halves(tensors: Mapping[str, Tensor], prefix: str) -> list[Entries]:
    """The gate and the up projection of a checkpoint's `gate_up_proj`."""
    entries = _checkpoint.read(tensors, prefix, merged=True)
    rows = len(entries["weight"])
    if rows % 2:
        raise ValueError(f"`{prefix}weight`: expected an even number of rows, found {rows}")
    pairs = {
        name: (x, x) if name == "pre_quant_scale" else x.tensor_split(2)
        for name, x in _cut_at(entries, rows // 2).items()
    }
    return [{name: pair[half] for name, pair in pairs.items()} for half in (0, 1)]


def _cut_at(entries: Entries, row: int) -> Entries:
    n, names = len(entries["weight"]), entries.keys() & {BY_ROW, BY_BLOCK}
    return entries | {name: _scales.cut_at(name, entries[name], n, row) for name in names}


def merged(gate: Entries, up: Entries) -> Entries | None:
    """The gate's rows and then the up's, or None if no one product gives both."""
    if gate["weight"].shape != up["weight"].shape:
        expected, found = list(gate["weight"].shape), list(up["weight"].shape)
        raise ValueError(f"`up_proj`: expected {expected}, like `gate_proj`, found {found}")
    gate, up = (_cut_at(half, len(half["weight"])) for half in (gate, up))
    shapes = [{name: x.shape for name, x in half.items()} for half in (gate, up)]
    if shapes[0] != shapes[1]:
        return None
    shared = {}
    if (smoothing := gate.pop("pre_quant_scale", None)) is not None:
        if smoothing.is_meta or not torch.equal(smoothing, up["pre_quant_scale"]):
            return None
        shared["pre_quant_scale"] = smoothing
    return {name: torch.cat([gate[name], up[name]]) for name in gate} | shared


def regroup(state: dict[str, Tensor], prefix: str, as_one: bool) -> None:
    """Gives a checkpoint the keys of a layer that has a `gate_up_proj`, or of one that has not."""
    for name, start in prefixes(state, prefix).items():
        _replace(state, [start], {f"{prefix}{name}.": _checkpoint.under(state, start)})
    both, gate, up = (f"{prefix}{name}_proj." for name in ("gate_up", "gate", "up"))
    if as_one and f"{both}weight" not in state and any(key.startswith((gate, up)) for key in state):
        entries = merged(_checkpoint.read(state, gate), _checkpoint.read(state, up))
        if entries is None:
            raise ValueError(f"`{up}`: expected the format of `{gate}`: use from_state_dict")
        _replace(state, [gate, up], {both: entries})
    elif not as_one and f"{both}weight" in state and f"{gate}weight" not in state:
        _replace(state, [both], dict(zip((gate, up), halves(state, both), strict=True)))


def _replace(state: dict[str, Tensor], old: list[str], new: dict[str, Entries]) -> None:
    for key in [key for key in state if key.startswith(tuple(old))]:
        del state[key]
    for start, entries in new.items():
        state.update({start + name: x for name, x in entries.items()})
