"""A dense MLP: the first product with its activation, and the second with the residual."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from ..nn import _training
from ..nn._projection import Activation
from . import stock, stream
from .half import Call, Half, find_dropout
from .linears import Linears
from .stream import Following, Stream


class Mlp(Half):
    """Llama's, which has a gate, or GPT-2's."""

    def __init__(self, layer: Any, norm: str) -> None:
        super().__init__(layer, norm, "mlp", (*stock.names("MLP"), "GPT2MLP"))
        if self.expected.forward is None:
            return
        module, self._is_gated = layer.mlp, self.expected.kind != "GPT2MLP"
        first = ("gate_proj", "up_proj") if self._is_gated else ("c_fc",)
        self._first = Linears(module, *first)
        self._second = Linears(module, "down_proj" if self._is_gated else "c_proj")
        self._activation = stock.ExpectedActivation(module, "act_fn" if self._is_gated else "act")
        self._dropout = None if self._is_gated else stock.Expected(module, "dropout", ("Dropout",))
        self.norm.precede(self._first.scales)
        activation = self._activation.function
        self._activate = Activation(self.norm.rms, activation, self._is_gated, self._second.scales)

    def find_in(self, module: Any, hidden: Tensor, call: Call) -> Any:
        return self._unless_changed(
            module, self._first.find(module, hidden), self._second.find(module, hidden)
        )

    def find_trained(self, module: Any, like: Tensor, call: Call) -> Any:
        first, second = (each.find_trained(module, like) for each in (self._first, self._second))
        return self._unless_changed(module, first, second)

    def _unless_changed(self, module: Any, *products: Any) -> Any:
        dropout = None if self._dropout is None else find_dropout(self._dropout, module)
        return stock.first_reason(*products, self._activation.find(module), dropout) or products

    def fused(
        self, layer: nn.Module, found: Any, given: Stream, following: Following, call: Call
    ) -> Stream:
        first, second = found
        x = self.norm.apply(layer, given, first)
        activated = self._activate.between(first, second, x, given.hidden.dtype)
        return stream.add(second, activated, given.hidden, following)

    def trained(self, found: Any, x: Tensor, hidden: Tensor, call: Call) -> Tensor:
        form, settings = (self._activation.function, self._is_gated), self.settings(0, x, call)
        return _training.mlp(x, found[0], found[1], *form, settings, hidden.flatten(0, -2))  # type: ignore[no-any-return]

    def summary(self, found: Any) -> str:
        if self._is_gated:
            return "gate and up as one, with the activation; down with the residual"
        return "c_fc with its bias and activation; c_proj with its bias and the residual"
