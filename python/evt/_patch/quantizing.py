"""`quantize=`: gives a model's layers weights of 8 bits, in a format that other programs load."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..nn._children import are_ordinary
from . import stock
from .linears import TRANSPOSED
from .quantized import Quantized, QuantizedLinear
from .saved import QuantizedConv1D, SeparateExperts, SeparateMixtralExperts

FORMATS = ("fp8", "fp8-block")
_PROJECTIONS = {
    "self_attn": ("q_proj", "k_proj", "v_proj", "o_proj"),
    "attn": ("c_attn", "c_proj"),
    "mlp": ("gate_proj", "up_proj", "down_proj", "c_fc", "c_proj", "experts"),
}
_CLASSES: dict[str | None, type[Quantized]] = {
    "Linear": QuantizedLinear,
    TRANSPOSED: QuantizedConv1D,
    "Qwen3MoeExperts": SeparateExperts,
    "MixtralExperts": SeparateMixtralExperts,
}


def owner(model: nn.Module) -> Any:
    """The outermost model of transformers, whose configuration is saved with its weights."""
    for module in model.modules():
        if any(kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__):
            return module
    return None


def check(model: nn.Module, format: Any) -> None:
    if not isinstance(format, str) or format not in FORMATS:
        raise ValueError(f"`quantize`: expected None or one of {FORMATS}, found {format!r}")
    whole = owner(model)
    if whole is None:
        raise ValueError(
            "`quantize` needs a whole model of transformers, whose configuration can record it"
        )
    present = {each.format for each in model.modules() if isinstance(each, Quantized)}
    if present - {format} or (getattr(whole.config, "quantization_config", None) and not present):
        raise ValueError("`quantize`: the model is quantised already, so leave the argument out")


def projections(layer: nn.Module) -> Iterator[tuple[str, Any]]:
    for half, names in _PROJECTIONS.items():
        for name, child in getattr(layer, half, nn.Identity()).named_children():
            if name in names:
                yield f"{half}.{name}", child


def quantize(module: Any, format: str) -> str | None:
    """Returns why it could not."""
    if isinstance(module, Quantized):
        return None
    kind = _CLASSES.get(stock.name_of(type(module)))
    if kind is None:
        return f"it is a {type(module).__name__} whose code evt does not know"
    if reason := kind.obstacle(module):
        return reason
    weights = {name: module._parameters[name] for name in kind.WEIGHTS}
    for weight in weights.values():
        if not are_ordinary(weight) or weight.is_meta or weight.element_size() == 1:
            return "its weight is sharded, offloaded or quantised by another library"
    by_block = format == "fp8-block"
    for name, weight in weights.items():
        floats = weight.T if kind is QuantizedConv1D else weight
        # compressed-tensors reads scales in the model's type, whatever the file holds.
        suffix, dtype = ("_scale_inv", torch.float32) if by_block else ("_scale", weight.dtype)
        with torch.inference_mode(False):
            tensors = kind.quantized(name, floats, by_block, dtype)
            for key, tensor in zip((name, name + suffix), tensors, strict=True):
                setattr(module, key, nn.Parameter(tensor.contiguous(), requires_grad=False))
    kind.take_over(module, format)
    return None


def _is_saved_in_8_bits(module: nn.Module) -> bool:
    return isinstance(module, Quantized) and not isinstance(module, QuantizedConv1D)


def record(model: nn.Module, format: str) -> None:
    """Says in the configuration what `save_pretrained` will write."""
    whole = owner(model)
    if not any(map(_is_saved_in_8_bits, whole.modules())):
        return
    # The head shares this configuration even if only the model beneath it was patched.
    kept = {"lm_head"}
    for name, module in whole.named_modules():
        has_matrix = any(each.ndim > 1 for each in module.parameters(recurse=False))
        if has_matrix and not isinstance(module, Quantized | nn.Embedding):
            kept.add(name)
    if format == "fp8-block":
        whole.config.quantization_config = {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
            "modules_to_not_convert": sorted(kept),
        }
        return
    e4m3 = {"num_bits": 8, "type": "float", "symmetric": True}
    scheme = {
        "targets": ["Linear"],
        "weights": {**e4m3, "strategy": "channel", "dynamic": False},
        "input_activations": {**e4m3, "strategy": "token", "dynamic": True},
    }
    whole.config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": scheme},
        "ignore": sorted(kept),
    }
