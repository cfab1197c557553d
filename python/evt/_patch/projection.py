"""The tensors of the linear layers that one product stands in for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..nn._children import are_ordinary
from . import merging, stock

#: GPT-2's keeps its weight as K x N.
_TRANSPOSED = "Conv1D"
_FUSED_TYPES = (torch.bfloat16, torch.float16)


class Projection(NamedTuple):
    """N x K, or a batch of such for experts."""

    weight: Tensor
    bias: Tensor | None = None

    def multiply(self, epilogue: Callable[..., Any], x: Tensor, **operands: Any) -> Any:
        return epilogue(x, self.weight, bias=self.bias, **operands)


def unfit(name: str, weight: Tensor, like: Tensor) -> str | None:
    """Why `weight` cannot multiply activations like these."""
    if not are_ordinary(weight):
        return f"`{name}` holds a {type(weight).__name__}"
    if weight.dtype == torch.float32:
        return f"`{name}` is float32, which evt would round to tf32: cast the model to bfloat16"
    if weight.dtype not in _FUSED_TYPES:
        return f"`{name}` is {weight.dtype}"
    if weight.dtype != like.dtype or weight.device != like.device:
        return f"`{name}` differs from the layer's input in type or device"
    return None


class Linears:
    """Children of one module that read the same input."""

    def __init__(self, parent: nn.Module, *names: str) -> None:
        self._children = [stock.Expected(parent, name, ("Linear", _TRANSPOSED)) for name in names]
        self._is_transposed = self._children[0].kind == _TRANSPOSED
        children: list[Any] = [parent._modules.get(name) for name in names]
        #: Of each child's result, if they are merged.
        self.widths: list[int] = []
        if len(names) > 1 and all(each.kind == "Linear" for each in self._children):
            self.widths = [len(child.weight) for child in children]
            for tensor in ("weight", "bias"):
                merging.merge([getattr(child, tensor) for child in children])

    def find(self, parent: nn.Module, like: Tensor) -> Projection | str:
        weights, biases = [], []
        for expected in self._children:
            child = expected.find(parent)
            if isinstance(child, str):
                return child
            weight, bias = child._parameters.get("weight"), child._parameters.get("bias")
            if weight is None or "bias" in child._modules.get("parametrizations", ()):
                return f"`{expected.name}` computes its weight or its bias"
            if reason := unfit(expected.name, weight, like):
                return reason
            weights.append(weight)
            biases += [] if bias is None else [bias]
        if len(weights) == 1:
            return Projection(weights[0].mT if self._is_transposed else weights[0], *biases)
        weight = merging.whole_of(weights)
        bias = merging.whole_of(biases) if len(biases) == len(weights) else None
        if weight is None or (biases and bias is None):
            return f"`{self._children[0].name}` and its siblings are not merged"
        return Projection(weight, bias)
