"""`evt.patch`. The rest of this package imports PyTorch's compiler, so it waits for a call."""

from __future__ import annotations

import warnings
from typing import Literal

from torch import nn

from .. import _compiler
from .report import PatchReport

__all__ = ["PatchReport", "patch"]


def patch(model: nn.Module, *, quantize: Literal["fp8", "fp8-block"] | None = None) -> PatchReport:
    """Fuses the layers of a transformers model in place, and says what was fused.

    The model keeps its modules, parameters and keys. Each call of a layer looks for hooks, adapters
    and the need of gradients, and runs the model's own code wherever it finds them. Patching again
    is harmless, and merges any weights that have been replaced.

    Args:
        model: Any module with layers of Llama, Mistral, Qwen2, Qwen3, Qwen3-MoE, Mixtral, Gemma or
            GPT-2 in it.
        quantize: Replaces the layers' weights with e4m3, with a scale for each row or for each
            128x128 block. A model that was loaded from a quantised checkpoint does not need it.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model`: expected a torch.nn.Module, found {type(model).__name__}")
    if _compiler.kit() is None:
        raise ImportError("evt.patch needs evt's compiler: pip install 'evt-gemm[compiler]'")
    from .model import patch_layers

    report = patch_layers(model, quantize)
    if not report.fused:
        warnings.warn(f"evt.patch fused nothing:\n{report}", stacklevel=2)
    return report
