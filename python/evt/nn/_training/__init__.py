"""Layers' forward and backward passes. It imports PyTorch's compiler, so it waits for a call."""

from .experts import mixture
from .passes import linear, mlp

__all__ = ["linear", "mixture", "mlp"]
