"""Two linear layers around an activation, fused in the forward and the backward pass."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _native
from ._activations import activate, unflatten
from ._recipe import Fp8Recipe, _Scaler
from ._trained import Scaled, can_train, rows_of
from ._weights import weights_of


class MLP(Scaled):
    """`fc2(activation(fc1(x)))`, with autograd. It shares the two layers' parameters.

    The forward pass fuses the bias and the activation, and the backward pass fuses the
    activation's derivative and the bias's gradient. While a layer is wrapped or has hooks, the two
    are called, unfused.

    Args:
        fc1: The first layer. It is fused in bfloat16 and float16, or under autocast.
        fc2: The second.
        activation: Any that the fusions take.
        recipe: How to train in fp8.
    """

    def __init__(
        self,
        fc1: torch.nn.Linear,
        fc2: torch.nn.Linear,
        *,
        activation: str = "gelu_tanh",
        recipe: Fp8Recipe | None = None,
    ) -> None:
        super().__init__()
        for name, layer in (("fc1", fc1), ("fc2", fc2)):
            if not isinstance(layer, torch.nn.Module):
                raise TypeError(f"`{name}`: expected a module, found {type(layer).__name__}")
        # A wrapper need not state its sizes.
        expected, found = getattr(fc1, "out_features", None), getattr(fc2, "in_features", None)
        if None not in (expected, found) and found != expected:
            raise ValueError(f"`fc2`: expected {expected} features, found {found}")
        self.fc1, self.fc2, self.activation = fc1, fc2, activation
        self._scaler = _Scaler(recipe, next(fc1.parameters(), None))

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives as many features as `fc2` has outputs."""
        fc1, fc2 = self.fc1, self.fc2
        if not can_train(x, self._scaler, [fc1, fc2]):
            return fc2(activate(fc1(x), self.activation))  # type: ignore[no-any-return]
        if self._scaler.recipe is None and not torch.is_grad_enabled():
            return unflatten(self._inferred(rows_of(x, fc1.weight)), x)
        from . import _training

        first, second = (weights_of([each.weight], [each.bias]) for each in (fc1, fc2))
        rows, settings = rows_of(x, fc1.weight), self._scaler.settings(x)
        return unflatten(_training.mlp(rows, first, second, self.activation, False, settings), x)

    def _inferred(self, x: Tensor) -> Any:
        """It spares the host the bookkeeping of a backward pass."""
        (w1, b1), (w2, b2) = ((each.weight.to(x.dtype), each.bias) for each in (self.fc1, self.fc2))
        h = _native.lin_comb_per_col_bias_elt_act(x, w1, bias=b1, activation=self.activation)
        return _native.lin_comb_per_col_bias(h, w2, bias=b2)
