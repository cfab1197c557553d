"""A layer is two halves. Each is a norm, a module and a residual connection."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._torch.tensors import autocast_dtype
from ..nn._recipe import Settings, _Scaler
from . import stock
from .stream import Following, Norm, Stream


class Call:
    """What a layer was called with."""

    def __init__(
        self, keywords: dict[str, Any], shared: dict[str, Any], uses_recipe: bool = False
    ) -> None:
        #: All but the hidden states, as the layer would pass them to its attention.
        self.keywords = keywords
        #: For what is the same in each layer of one call of the model.
        self.shared = shared
        self.uses_recipe = uses_recipe


class Half(ABC):
    def __init__(self, layer: Any, norm: str, name: str, kinds: tuple[str, ...]) -> None:
        self.norm, self.name = Norm(layer, norm), name
        self.expected = stock.Expected(layer, name, kinds)
        like = next(layer.parameters(), None)
        #: An MLP has one, and attention one on each side.
        self._scalers = [_Scaler(layer._evt_recipe, like) for _ in range(2)]

    def settings(self, at: int, like: Tensor, call: Call) -> Settings:
        return self._scalers[at].settings(like) if call.uses_recipe else None

    def find(self, layer: nn.Module, hidden: Tensor, call: Call) -> Any:
        """What `fused` needs of the layer as it is now, or why `unfused` must serve."""
        module = self.expected.find(layer)
        return module if isinstance(module, str) else self.find_in(module, hidden, call)

    @abstractmethod
    def find_in(self, module: Any, hidden: Tensor, call: Call) -> Any: ...

    @abstractmethod
    def fused(
        self, layer: nn.Module, found: Any, stream: Stream, following: Following, call: Call
    ) -> Stream: ...

    def train(self, layer: nn.Module, hidden: Tensor, call: Call) -> Tensor:
        """The half's result, with a derivative."""
        like = hidden.new_empty(0, dtype=autocast_dtype(hidden) or hidden.dtype)
        module, normed = self.expected.find(layer), self.norm.trained(layer, hidden)
        found = module if isinstance(module, str) else self.find_trained(module, like, call)
        if isinstance(found, str):
            if call.uses_recipe and not torch.compiler.is_compiling():
                warnings.warn(
                    f"`{self.name}` does not use the fp8 recipe, as {found}", stacklevel=2
                )
            return self.unfused(layer, normed, hidden, call)
        x = normed.flatten(0, -2).to(like.dtype)
        return self.trained(found, x, hidden, call).view(hidden.shape)

    @abstractmethod
    def find_trained(self, module: Any, like: Tensor, call: Call) -> Any:
        """What `trained` needs to compute in the type of `like`, or why `unfused` must serve."""

    @abstractmethod
    def trained(self, found: Any, x: Tensor, hidden: Tensor, call: Call) -> Tensor:
        """`hidden` plus the module's result for `x`, as a matrix."""

    def unfused(self, layer: Any, normed: Tensor, hidden: Tensor, call: Call) -> Tensor:
        result: Tensor = hidden + getattr(layer, self.name)(normed)
        return result

    @abstractmethod
    def summary(self, found: Any) -> str:
        """What `fused` does."""

    def left_out(self, found: Any) -> Iterator[tuple[str, str]]:
        """The module's children that `fused` still calls, and why."""
        yield from ()


def find_dropout(expected: stock.Expected, parent: nn.Module) -> Any:
    """The module, if it is idle."""
    dropout = expected.find(parent)
    if not isinstance(dropout, str) and dropout.training and dropout.p > 0:
        return f"`{expected.name}` is active until model.eval()"
    return dropout
