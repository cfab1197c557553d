"""The residual stream, and the RMSNorm that is divided between the products around it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..nn._children import are_ordinary
from . import epilogues, stock
from .projection import Input, Projection


class Stream(NamedTuple):
    hidden: Tensor
    #: The module whose work has been begun, if any: `weighted` is `hidden` times its weight, as a
    #: matrix, and `squares` has each row's sum of squares.
    norm: nn.Module | None = None
    weighted: Tensor | None = None
    squares: Tensor | None = None


class Norm:
    """The norm before one half of a layer."""

    def __init__(self, layer: nn.Module, name: str) -> None:
        self.name, module = name, getattr(layer, name)
        self._expected = stock.Expected(layer, name, stock.names("RMSNorm"))
        is_gemma = self._expected.kind == "GemmaRMSNorm"
        self._epsilon = "eps" if is_gemma else "variance_epsilon"
        is_known = self._expected.forward is not None
        self.rms = (len(module.weight), getattr(module, self._epsilon)) if is_known else (1, 0.0)
        self.begin = epilogues.added_for_norm(float(is_gemma))

    def find(self, layer: nn.Module, like: Tensor) -> Any:
        """The module, or why it must be called."""
        if self._expected.kind == "LayerNorm":
            return "a LayerNorm needs each row's mean before the product"
        module = self._expected.find(layer)
        if isinstance(module, str):
            return module
        if like.dtype == torch.float16:
            return "float16 lacks the range for values that are not yet normalised"
        weight = module._parameters.get("weight")
        if weight is None or not are_ordinary(weight) or weight.device != like.device:
            return "its weight is computed, sharded or on another device"
        if weight.dtype != like.dtype or (len(weight), getattr(module, self._epsilon)) != self.rms:
            return "its weight has another type than its input, or it changed after the patch"
        return module

    def apply(self, layer: nn.Module, stream: Stream) -> Input:
        module: Any = layer._modules[self.name]
        if stream.norm is module and stream.weighted is not None:
            return Input(stream.weighted, stream.squares)
        return Input(module(stream.hidden).flatten(0, -2))


#: A norm that may be begun, with its module.
Following = tuple[Norm, nn.Module] | None


def add(projection: Projection, x: Input, hidden: Tensor, following: Following) -> Stream:
    """`hidden` plus a projection of `x`, which is quantised if it must be."""
    added = {"residual": hidden.flatten(0, -2), "out_dtype": hidden.dtype}
    if following is None:
        return Stream(projection.multiply(epilogues.add, x, **added).view(hidden.shape))
    norm, module = following
    gamma = module._parameters["weight"]
    y, weighted, squares = projection.multiply(norm.begin, x, gamma=gamma, **added)
    return Stream(y.view(hidden.shape), module, weighted, squares)
