"""The tensors of the linear layers that one product stands in for."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .._torch.tensors import WIDE, autocast_dtype
from ..nn import _formats, _whole
from ..nn._children import are_ordinary
from ..nn._projection import Projection
from ..nn._weights import Weights, weights_of
from . import stock

#: GPT-2's keeps its weight as K x N.
TRANSPOSED = "Conv1D"
_QUANTIZED = "QuantizedLinear"
_FUSED_TYPES = (torch.bfloat16, torch.float16)


def unfit(name: str, weight: Tensor, like: Tensor, scales: Any = None) -> str | None:
    """Why `weight` cannot multiply activations like these."""
    if not are_ordinary(weight):
        return f"`{name}` holds a {type(weight).__name__}"
    if weight.device != like.device:
        return f"`{name}` is on another device than the layer's input"
    if scales is not None:
        takes_float32 = isinstance(scales, _formats.Scales)
        is_served = like.dtype in _FUSED_TYPES or (like.dtype == torch.float32 and takes_float32)
        return None if is_served else f"the layer's input is {like.dtype}"
    if weight.dtype == torch.float32:
        remedy = "cast the model to bfloat16, or train it under autocast"
        return f"`{name}` is float32, which stays with PyTorch and its tf32 switch: {remedy}"
    if weight.dtype not in _FUSED_TYPES:
        return f"`{name}` is {weight.dtype}"
    if weight.dtype != like.dtype:
        return f"`{name}` has another type than the layer's input"
    return None


def untrainable(name: str, weight: Tensor | None, like: Tensor) -> str | None:
    """The same for training, in which autocast may give `weight` the type of `like`."""
    if weight is None:
        return f"`{name}` computes its weight"
    is_cast = autocast_dtype(like) is not None and weight.dtype in WIDE
    return unfit(
        name,
        like if is_cast and are_ordinary(weight) and weight.device == like.device else weight,
        like,
    )


class Linears:
    """Children of one module that read the same input."""

    def __init__(self, parent: nn.Module, *names: str) -> None:
        known = ("Linear", TRANSPOSED, _QUANTIZED)
        self._children = [stock.Expected(parent, name, known) for name in names]
        kinds = {each.kind for each in self._children}
        children: list[Any] = [parent._modules.get(name) for name in names]
        #: Of each child's result, if they are merged.
        self.widths: list[int] = []
        if len(names) > 1 and kinds in ({"Linear"}, {_QUANTIZED}):
            self.widths = [len(child.weight) for child in children]
            for tensor in ("weight", "bias"):
                _whole.merge([getattr(child, tensor) for child in children])
        self._is_transposed = kinds == {TRANSPOSED}
        self.scales: _formats.Scales | _formats.Packing | None = None
        if kinds == {_QUANTIZED}:
            parts = [child.scales["weight"] for child in children]
            self.scales = _formats.joined(parts, self.widths) if self.widths else parts[0]
            self._sources = [part.weight for part in parts]

    def find_trained(self, parent: nn.Module, like: Tensor) -> Weights | str:
        children = [expected.find(parent) for expected in self._children]
        for expected, child in zip(self._children, children, strict=True):
            if isinstance(child, str):
                return child
            if expected.kind == _QUANTIZED:
                return f"`{expected.name}` is quantised"
            if "bias" in child._modules.get("parametrizations", ()):
                return f"`{expected.name}` computes its bias"
            if reason := untrainable(expected.name, child._parameters.get("weight"), like):
                return reason
        parts, biases, whole, totals = weights_of(
            [x.weight for x in children], [x.bias for x in children]
        )
        if self._is_transposed:
            return (parts[0].mT,), biases, None, (None if totals[0] is None else totals[0].mT,)
        return parts, biases, whole, totals

    def find(self, parent: nn.Module, like: Tensor) -> Projection | str:
        weights, biases = [], []
        for at, expected in enumerate(self._children):
            child, has_scales = expected.find(parent), expected.kind == _QUANTIZED
            if isinstance(child, str):
                return child
            weight, bias = child._parameters.get("weight"), child._parameters.get("bias")
            if weight is None or "bias" in child._modules.get("parametrizations", ()):
                return f"`{expected.name}` computes its weight or its bias"
            scales = child.scales["weight"] if has_scales else None
            if reason := unfit(expected.name, weight, like, scales):
                return reason
            if has_scales and self.scales is None:
                return f"`{expected.name}` and its siblings are not quantised alike"
            if scales is not None and scales.weight is not self._sources[at]:
                return f"`{expected.name}` has had its scales replaced"
            weights.append(weight)
            biases += [] if bias is None else [bias]
        if len(weights) == 1:
            weight = weights[0].mT if self._is_transposed else weights[0]
            return Projection(weight, biases[0] if biases else None, self.scales)
        weight = _whole.whole_of(weights)
        bias = _whole.whole_of(biases) if len(biases) == len(weights) else None
        if weight is None or (biases and bias is None):
            return f"`{self._children[0].name}` and its siblings are not merged"
        return Projection(weight, bias, self.scales)
