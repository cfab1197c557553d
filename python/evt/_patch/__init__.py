"""`evt.patch`. The rest of this package imports PyTorch's compiler, so it waits for a call."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from .._catalogue import compiler
from ..nn._recipe import Fp8Recipe, check
from .report import PatchReport

__all__ = ["PatchReport", "from_pretrained", "patch"]


def patch(
    model: nn.Module,
    *,
    quantize: Literal["fp8", "fp8-block", "int8", "int4"] | None = None,
    recipe: Fp8Recipe | None = None,
    fuse_loss: bool = True,
) -> PatchReport:
    """Fuses the layers of a transformers model in place, and says what was fused.

    The model keeps its modules, parameters and keys. Each call of a layer looks for hooks and
    adapters, and runs the model's own code wherever it finds them. Patching again is harmless: it
    merges any weights that have been replaced, and sets `recipe` and `fuse_loss` anew.

    Args:
        model: Any module with layers of Llama, Mistral, Qwen2, Qwen3, Qwen3-MoE, Mixtral, Gemma or
            GPT-2 in it.
        quantize: Replaces the layers' weights. The first two make weights and inputs e4m3, with a
            scale for each row or each 128x128 block. The others pack the weights alone. A model
            that was loaded from a quantised checkpoint does not need it.
        recipe: How the layers train in fp8. Their weights keep their type.
        fuse_loss: Whether a training step that is given `labels` uses `linear_cross_entropy`. It
            then returns no logits.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"`model`: expected a torch.nn.Module, found {type(model).__name__}")
    check(recipe)
    if compiler.kit() is None:
        raise ImportError("evt.patch needs evt's compiler: pip install 'evt-gemm[compiler]'")
    from .model import patch_layers

    report = patch_layers(model, quantize, recipe, bool(fuse_loss))
    if all(name.endswith("lm_head") for name in report.fused):
        warnings.warn(f"evt.patch fused no layer as it is now:\n{report}", stacklevel=2)
    return report


def from_pretrained(
    name: str | os.PathLike[str],
    *,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    revision: str | None = None,
) -> Any:
    """Loads a causal language model of transformers, and patches it.

    It reads GPTQ, AWQ and `pack-quantized` checkpoints itself, so their libraries are not needed.
    transformers loads any other. `patch(model)` gives the report.

    Args:
        name: A folder, or a model on the Hugging Face Hub.
        device: By default the current GPU, if there is one.
        dtype: Of the activations. By default the checkpoint's.
        revision: The Hub's branch, tag or commit.
    """
    import transformers
    from huggingface_hub import snapshot_download

    from . import loading

    def fetch() -> Path:
        if Path(name).is_dir():
            return Path(name)
        files = ["*.json", "*.safetensors"]
        return Path(snapshot_download(str(name), revision=revision, allow_patterns=files))

    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    device, auto = torch.device(device), transformers.AutoModelForCausalLM
    config = transformers.AutoConfig.from_pretrained(name, revision=revision)
    # transformers' own word for the default.
    if dtype is None or str(dtype) == "auto":
        dtype = config.dtype or torch.bfloat16
    quantization = getattr(config, "quantization_config", None) or {}
    stored = loading.stored_as(quantization)
    if stored is None:
        if block := loading.dequantized_block(quantization):
            loading.require_whole_blocks(fetch(), block)
        model = auto.from_pretrained(name, dtype=dtype, revision=revision).to(device)
    else:
        folder = fetch()
        with torch.device("meta"):
            model = auto.from_config(config, dtype=dtype).eval()
        loading.load(model, folder, stored, device)
        if (folder / "generation_config.json").exists():
            model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    patch(model)
    return model
