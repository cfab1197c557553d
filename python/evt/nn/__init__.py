"""Layers made of evt's fusions. Each takes inputs of any shape whose last axis is the features."""

import inspect as _inspect

from ._gated_mlp import GatedMLP
from ._linear import Fp8Linear, _Projection
from ._mixture import Mixture
from ._mlp import MLP
from ._recipe import Fp8Recipe, _Scaler
from ._trained import Linear

__all__ = ["MLP", "Fp8Linear", "Fp8Recipe", "GatedMLP", "Linear", "Mixture"]

# A pickle names a class by its module, so that must not depend on which file defines it.
for _layer in (MLP, Fp8Linear, Fp8Recipe, GatedMLP, Linear, Mixture, _Scaler, _Projection):
    _layer.__module__ = __name__
    for _member in vars(_layer).values():
        if _inspect.isfunction(_method := getattr(_member, "__func__", _member)):
            _method.__module__ = __name__
