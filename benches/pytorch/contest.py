"""What a case is: a computation, its shapes, and who competes to do it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from problems import Inputs, Scales, Shape

Call = Callable[[Inputs], Any]
Formula = Callable[[Tensor, Inputs], Any]
"""What becomes of a product."""


def unchanged(outputs: Any, x: Inputs) -> Any:
    return outputs


def compiled(function: Callable[..., Any], mode: str | None = None) -> Callable[..., Any]:
    # PyTorch compiles a function for only a few shapes before it gives up.
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)


class Contender(NamedTuple):
    """Only `call` is timed."""

    call: Call
    #: Puts the inputs in the layout that `call` takes.
    arrange: Callable[[Inputs], Inputs] = lambda x: x
    #: Puts the outputs in the formula's layout, given the arranged inputs.
    restore: Callable[[Any, Inputs], Any] = unchanged


class Peer(NamedTuple):
    name: str
    #: Its configurations by name, of which the fastest counts. Calling this imports its library.
    variants: Callable[[], dict[str, Contender]]
    #: What pip installs it from, if it is optional.
    requirement: str | None = None
    compiles_for_each: Literal["shape", "variant"] | None = None

    @classmethod
    def of(cls, name: str, call: Call) -> Peer:
        return cls(name, lambda: {"default": Contender(call)})


@dataclass(frozen=True)
class Case:
    name: str
    shape_names: str
    scales: Scales
    formula: Formula
    ours: Contender
    peers: tuple[Peer, ...]
    #: Makes `Inputs.operands` for a shape on a device.
    operands: Callable[[Shape, str], dict[str, Tensor]] | None = None
    #: All of it in PyTorch's calls, for max-autotune.
    in_torch: Call | None = None

    @property
    def shapes(self) -> list[Shape]:
        return [Shape.parse(name) for name in self.shape_names.split()]

    def inputs(self, shape: Shape, device: str) -> Inputs:
        x = Inputs.random(shape, self.scales, device)
        return x._replace(operands=self.operands(shape, device)) if self.operands else x

    def product(self, x: Inputs) -> tuple[list[int] | None, Tensor]:
        """The rows to check, or None for all, and those of the product in f32."""
        # Operands have a value for every row, and a sum down the columns needs them all.
        return (None, x.a.float() @ x.b.float().T) if self.operands else x.sample(self.scales)
