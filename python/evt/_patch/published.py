"""Takes over the modules that transformers makes when it loads a quantised checkpoint.

One that evt cannot compute as its own library does is left to that library.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from ..nn._checkpoint import FP8
from ..nn._children import are_ordinary
from ..nn._scales import BLOCK
from . import stock
from .packed import PackedLinear, Stored
from .quantized import Quantized, QuantizedExperts, QuantizedLinear

_PUBLISHED = "published"
_CLASSES: dict[str | None, type[Quantized]] = {
    "FP8Linear": QuantizedLinear,
    "CompressedTensorsFP8Linear": QuantizedLinear,
    "FP8Experts": QuantizedExperts,
}
#: The ways in which `FP8Experts` can differ from `act(gate) * up`.
_GATE_OPTIONS = ("swiglu_alpha", "limit", "gate_softcap")
_BLOCKS = ([BLOCK, BLOCK], [1, BLOCK])


def adopt(model: nn.Module) -> dict[str, str]:
    """Returns, by their names, why any were left."""
    left = _adopt_compressed(model)
    for name, module in model.named_modules():
        if kind := _CLASSES.get(stock.name_of(type(module))):
            if reason := kind.obstacle(module) or _unread(module, kind) or _unknown_options(module):
                left[name] = reason
            else:
                kind.take_over(module, _PUBLISHED)
    return left


def _unread(module: Any, kind: type[Quantized]) -> str | None:
    for weight in (module._parameters[name] for name in kind.WEIGHTS):
        if not are_ordinary(weight) or weight.is_meta:
            return "its weight is sharded or offloaded"
        # Experts in int8 are pairs of fp4.
        if weight.dtype != FP8 and (weight.dtype != torch.int8 or kind is QuantizedExperts):
            return f"its weight is {weight.dtype}"
    return None


def _unknown_options(module: Any) -> str | None:
    if (block := getattr(module, "block_size", None)) and list(block) not in _BLOCKS:
        return f"its blocks are {list(block)}, and not one of {_BLOCKS}"
    if any(getattr(module, option, None) is not None for option in _GATE_OPTIONS):
        return "its gate is clamped or capped"
    return None


def _adopt_compressed(model: nn.Module) -> dict[str, str]:
    """All or none: the first call decompresses any that are left, and no format holds a mix."""
    modules: dict[str, Any] = dict(model.named_modules())
    found = {name: each for name, each in modules.items() if "quantization_scheme" in vars(each)}
    left = {name: why for name, each in found.items() if (why := _unknown_scheme(each))}
    if left or not found:
        return left
    for module in found.values():
        weights, state = module.quantization_scheme.weights, module.state_dict()
        for name in ("forward", "quantization_scheme", "quantization_status"):
            vars(module).pop(name, None)
        if "weight_packed" in state:
            size = weights.group_size if weights.strategy == "group" else -1
            stored = Stored("compressed-tensors", weights.num_bits, size, torch.float32)
            weight = {"weight": stored.read(state, "")}
            PackedLinear.install(module, weight, stored.like(state, ""), _PUBLISHED)
        else:
            QuantizedLinear.take_over(module, _PUBLISHED)
    for module in modules.values():
        if hook := vars(module).pop("ct_decompress_hook", None):
            hook.remove()
    return {}


def _unknown_scheme(module: Any) -> str | None:
    scheme = module.quantization_scheme
    weights, inputs = scheme.weights, scheme.input_activations
    if stock.name_of(type(module)) != "Linear" or scheme.output_activations is not None:
        return "compressed-tensors quantises more here than a linear layer's weight and input"
    if getattr(module.forward, "__func__", None) is None or "_hf_hook" in vars(module):
        return "it has had its call wrapped"
    if (words := getattr(module, "weight_packed", None)) is not None:
        if not are_ordinary(words) or words.is_meta:
            return "its weight is sharded or offloaded"
        return unknown_packing(scheme.model_dump(mode="json"))
    if not all(each and each.num_bits == 8 and each.symmetric for each in (weights, inputs)):
        return "evt needs weights and inputs of 8 bits, both without zero points"
    is_by_row = weights.strategy in ("tensor", "channel")
    is_by_block = weights.block_structure in _BLOCKS and weights.type == "float"
    is_one_scale = inputs.strategy == "tensor" and is_by_row
    if weights.type != inputs.type or not (is_by_row or is_by_block):
        return "evt needs one scale for a weight, for each row, or for each block of 128 in fp8"
    if not (inputs.dynamic or is_one_scale):
        return "evt needs one static scale for all of an input, and none with blocks"
    if module.weight.element_size() > 1:
        return "it has been decompressed: patch the model before its first call"
    return _unread(module, QuantizedLinear)


def unknown_packing(scheme: dict[str, Any]) -> str | None:
    """Why evt cannot take one of the `config_groups` of a `pack-quantized` checkpoint."""
    weights = scheme.get("weights") or {}
    if scheme.get("input_activations") or scheme.get("output_activations"):
        return "its weights are packed, and more than they is quantised"
    if weights.get("type", "int") != "int" or weights.get("num_bits") not in (4, 8):
        return "evt needs packed weights to be integers of 4 or 8 bits"
    is_by_groups = weights.get("strategy") == "group" and weights["group_size"] % 32 == 0
    if not (is_by_groups or weights.get("strategy") == "channel"):
        return "evt needs a packed weight's scales to be for rows, or for multiples of 32 columns"
    return None
