"""A linear layer that trains, and what such layers share."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ._activations import autocast, autocast_dtype, can_fuse, matrix, result_dtype, unflatten
from ._children import LINEAR_FORWARD, are_ordinary, can_bypass, runs_only
from ._recipe import Fp8Recipe, _Scaler
from ._weights import weights_of


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode AD is at work, for which the fusions have no rules."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def can_train(x: Tensor, scaler: _Scaler, layers: list[Any], own: bool = False) -> bool:
    """Whether fused passes may stand in for these linear layers, or for the caller's `own`."""
    cause = None
    if not own and not all(can_bypass(layer, LINEAR_FORWARD) for layer in layers):
        cause = "one of its linear layers is wrapped or has hooks"
    elif is_transformed() or not all(are_ordinary(each.weight, each.bias) for each in layers):
        cause = "its weights are sharded, or torch.func transforms it"
    elif not can_fuse(result_dtype(x), scaler.recipe is not None):
        cause = f"it has no kernels for {result_dtype(x)} here"
    elif autocast_dtype(x) is None:
        for layer in layers:
            if layer.weight.dtype != x.dtype:
                found = layer.weight.dtype
                raise TypeError(f"`x`: expected the weight's {found} or autocast, found {x.dtype}")
    if cause and scaler.recipe is not None and not torch.compiler.is_compiling():
        warnings.warn(f"this layer does not use its fp8 recipe, as {cause}", stacklevel=2)
    return cause is None


def rows_of(x: Tensor, weight: Tensor) -> Tensor:
    return matrix(autocast(x, autocast_dtype(x)), weight.shape[-1])


class Scaled(nn.Module):
    """A layer that may have a recipe, whose history moves with it."""

    # The pickles of version 0.1.0 have none of their own.
    _scaler = _Scaler()

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._scaler.follow(next(self.parameters(), None))
        return self


class Linear(Scaled, nn.Linear):
    """`torch.nn.Linear`, whose products may be fp8 and whose weight may have a `main_grad`.

    Args:
        recipe: How to train in fp8. Without one the products have 16 bits.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        recipe: Fp8Recipe | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self._scaler = _Scaler(recipe, self.weight)

    @classmethod
    def from_linear(cls, layer: nn.Linear, *, recipe: Fp8Recipe | None = None) -> Linear:
        """A layer that shares the parameters of this one."""
        if not isinstance(layer, nn.Linear) or not runs_only(layer, LINEAR_FORWARD):
            raise TypeError("`layer`: expected a torch.nn.Linear with no hooks and no wrapper")
        shared = cls(layer.in_features, layer.out_features, False, "meta").train(layer.training)
        shared.weight, shared.bias = layer.weight, layer.bias
        shared._scaler = _Scaler(recipe, layer.weight)
        return shared

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives ... x N."""
        if not can_train(x, self._scaler, [self], own=True):
            return super().forward(x)
        from . import _training

        weights, settings = weights_of([self.weight], [self.bias]), self._scaler.settings(x)
        return unflatten(_training.linear(rows_of(x, self.weight), weights, settings), x)
