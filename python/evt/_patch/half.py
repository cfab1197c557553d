"""A layer is two halves. Each is a norm, a module and a residual connection."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from . import stock
from .stream import Following, Norm, Stream


class Call:
    """What a layer was called with."""

    def __init__(self, keywords: dict[str, Any], shared: dict[str, Any]) -> None:
        #: All but the hidden states, as the layer would pass them to its attention.
        self.keywords = keywords
        #: For what is the same in each layer of one call of the model.
        self.shared = shared


class Half(ABC):
    def __init__(self, layer: nn.Module, norm: str, name: str, kinds: tuple[str, ...]) -> None:
        self.norm, self.name = Norm(layer, norm), name
        self.expected = stock.Expected(layer, name, kinds)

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

    def unfused(self, layer: Any, hidden: Tensor, call: Call) -> Tensor:
        normed = getattr(layer, self.norm.name)(hidden)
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
        return f"`{expected.name}` is active: call model.eval()"
    return dropout
