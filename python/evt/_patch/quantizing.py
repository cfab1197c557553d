"""`quantize=`: gives layers weights of 8 or 4 bits, in a format that other programs load."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from .._packed import PackedWeight
from ..nn._children import are_ordinary
from . import packed, stock
from .linears import TRANSPOSED
from .quantized import Quantized, QuantizedLinear
from .saved import QuantizedConv1D, SeparateExperts, SeparateMixtralExperts

FORMATS = ("fp8", "fp8-block", "int8", "int4")
_BITS = {"int8": 8, "int4": 4}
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


def group_size(layers: Iterable[nn.Module], format: str) -> int:
    """One for the whole model, which divides every K, as compressed-tensors asks. -1 is a row."""
    depths = set()
    for _, module in (each for layer in layers for each in projections(layer)):
        if isinstance(module, packed.Packed):
            return module.stored.group_size
        axis = 0 if stock.name_of(type(module)) == TRANSPOSED else -1
        depths |= {each.shape[axis] for each in module.parameters(False) if each.ndim > 1}
    sizes = (128, 64, 32) if format == "int4" else ()
    return next((size for size in sizes if all(depth % size == 0 for depth in depths)), -1)


def quantize(module: Any, format: str, group_size: int) -> str | None:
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
    if format in _BITS:
        bits, dtype = _BITS[format], next(iter(weights.values())).dtype
        made = {
            name: PackedWeight.from_float(
                weight.T if kind is QuantizedConv1D else weight, bits=bits, group_size=group_size
            )
            for name, weight in weights.items()
        }
        stored = packed.Stored("compressed-tensors", bits, group_size, dtype)
        packed.CLASSES[stock.name_of(type(module))].install(module, made, stored, format)
        return None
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


def _is_saved_quantized(module: nn.Module) -> bool:
    is_of_gpt2 = isinstance(module, QuantizedConv1D | packed.PackedConv1D)
    return isinstance(module, Quantized) and not is_of_gpt2


def record(model: nn.Module, format: str, group_size: int) -> None:
    """Says in the configuration what `save_pretrained` will write."""
    whole = owner(model)
    if not any(map(_is_saved_quantized, whole.modules())):
        return
    # The head shares this configuration even if only the model beneath it was patched.
    kept = {"lm_head"}
    for name, module in whole.named_modules():
        # An adapter holds a projection's weight further down, until it is merged.
        is_projection = any(name.rpartition(".")[2] in each for each in _PROJECTIONS.values())
        has_matrix = any(each.ndim > 1 for each in module.parameters(recurse=is_projection))
        parts = module.modules() if is_projection else [module]
        if has_matrix and not any(isinstance(each, Quantized | nn.Embedding) for each in parts):
            kept.add(name)
    if format == "fp8-block":
        whole.config.quantization_config = {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
            "modules_to_not_convert": sorted(kept),
        }
        return
    weights: dict[str, Any] = {"num_bits": 8, "type": "float", "symmetric": True}
    inputs: Any = {**weights, "strategy": "token", "dynamic": True}
    weights |= {"strategy": "channel", "dynamic": False}
    if format in _BITS:
        groups = {} if group_size == -1 else {"strategy": "group", "group_size": group_size}
        weights, inputs = weights | {"num_bits": _BITS[format], "type": "int"} | groups, None
    scheme = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    whole.config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized" if format in _BITS else "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": scheme},
        "ignore": sorted(kept),
    }
