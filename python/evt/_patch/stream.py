"""The residual stream, and the RMSNorm that is divided between the products around it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._trace.decorator import Epilogue
from ..nn import _epilogues
from ..nn._children import are_ordinary
from ..nn._formats import Packing, Scales
from ..nn._projection import Input, Projection, scaling_of
from . import stock


class Stream(NamedTuple):
    hidden: Tensor
    #: The module whose work has been begun, if any, and `hidden` times its weight.
    norm: nn.Module | None = None
    begun: Input | None = None


class Norm:
    """The RMSNorm before one half of a layer, or before each head."""

    def __init__(self, layer: nn.Module, name: str) -> None:
        self.name, module = name, getattr(layer, name)
        self._expected = stock.Expected(layer, name, stock.names("RMSNorm"))
        is_gemma = self._expected.kind == "GemmaRMSNorm"
        self._epsilon, self._offset = ("eps", 1.0) if is_gemma else ("variance_epsilon", 0.0)
        is_known = self._expected.forward is not None
        self.rms = (len(module.weight), getattr(module, self._epsilon)) if is_known else (1, 0.0)
        #: The epilogue of the product before, if that can do half of the work.
        self.begin: Epilogue | None = None

    def precede(self, scales: Scales | Packing | None) -> None:
        """Says that a product with these scales alone reads the result.

        Any quantiser but that of blocks needs a whole row, and so does all the work itself.
        """
        if (scaling := scaling_of(scales)) in ("none", "blocks"):
            narrow = scales.dtype if isinstance(scales, Scales) and scaling == "blocks" else None
            self.begin = _epilogues.added_for_norm(self._offset, narrow)

    def find(self, layer: nn.Module, like: Tensor) -> Any:
        """The module, or why it must be called."""
        if self._expected.kind == "LayerNorm":
            return "a LayerNorm needs each row's mean before the product"
        module = self._expected.find(layer)
        if isinstance(module, str):
            return module
        weight = module._parameters.get("weight")
        if weight is None or not are_ordinary(weight) or weight.device != like.device:
            return "its weight is computed, sharded or on another device"
        if weight.dtype != like.dtype or (len(weight), getattr(module, self._epsilon)) != self.rms:
            return "its weight has another type than its input, or it changed after the patch"
        return module

    def can_begin(self, like: Tensor) -> bool:
        """float16 lacks the range for values that are not yet normalised."""
        return self.begin is not None and like.dtype != torch.float16

    def apply(self, layer: nn.Module, stream: Stream, reader: Projection) -> Input:
        """The norm of the stream, as a matrix in the form that `reader` multiplies."""
        module: Any = layer._modules[self.name]
        if stream.norm is module and stream.begun is not None:
            return stream.begun
        if isinstance(self.find(layer, stream.hidden), str):
            return reader.prepare(module(stream.hidden).flatten(0, -2))
        norm = module._parameters["weight"], self.rms[1], self._offset
        return reader.prepare(stream.hidden.flatten(0, -2), norm)

    def trained(self, layer: nn.Module, hidden: Tensor) -> Any:
        """PyTorch's own operator has fused passes, which the models' code does not use."""
        module: Any = layer._modules[self.name]
        if self._offset or isinstance(self.find(layer, hidden), str):
            return module(hidden)
        return torch.rms_norm(hidden, self.rms[:1], module.weight, self.rms[1])


#: The epilogue that begins a norm, with the norm's module.
Following = tuple[Epilogue, nn.Module] | None


def add(projection: Projection, x: Input, hidden: Tensor, following: Following) -> Stream:
    """`hidden` plus a projection of `x`, which is quantised if it must be."""
    added = {"residual": hidden.flatten(0, -2), "out_dtype": hidden.dtype}
    if following is None:
        return Stream(projection.multiply(_epilogues.add, x, **added).view(hidden.shape))
    begin, module = following
    gamma = module._parameters["weight"]
    y, squares, weighted, *scales = projection.multiply(begin, x, gamma=gamma, **added)
    return Stream(y.view(hidden.shape), module, Input(weighted, squares, *scales))
