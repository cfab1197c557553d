"""Reads a quantised checkpoint's files. Packed weights need no library that wrote them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._packed import layouts
from ..nn._scales import BLOCK
from . import packed, published, stock
from .packed import Stored


def stored_as(quantization: dict[str, Any]) -> Stored | None:
    """None if the checkpoint is of another kind, which transformers is to load."""
    method, layout = str(quantization.get("quant_method")).lower(), None
    bits, size = quantization.get("bits", 4), quantization.get("group_size", 128)
    if method == "gptq":
        layout = quantization.get("checkpoint_format") or quantization.get("format") or "gptq"
        if quantization.get("dynamic"):
            raise ValueError("`quantization_config`: expected one scheme, found `dynamic` ones")
    elif method == "awq":
        version = str(quantization.get("version") or quantization.get("format") or "gemm").lower()
        layout = "awq" if version == "gemm" else f"awq {version}"
    elif method == "compressed-tensors" and quantization.get("format") == "pack-quantized":
        try:
            form = _one_packing(quantization)
        except (AttributeError, KeyError, TypeError):
            expected = "schemes whose `weights` have `num_bits`, `strategy` and any `group_size`"
            found = quantization.get("config_groups")
            raise ValueError(f"`config_groups`: expected {expected}, found {found!r}") from None
        if form is None:
            return None
        layout, (bits, size) = method, form
    if layout is None:
        return None
    layouts.keys(layout)
    return Stored(layout, bits, size, torch.float16)  # type: ignore[arg-type]


def _one_packing(quantization: dict[str, Any]) -> tuple[int, int] | None:
    """The bits and the group size that all of compressed-tensors' schemes have, if evt can."""
    schemes = list(quantization["config_groups"].values())
    weights = [each["weights"] for each in schemes]
    forms = {(each["num_bits"], each.get("group_size") or -1) for each in weights}
    has_more = quantization.get("kv_cache_scheme") or quantization.get("transform_config")
    if has_more or len(forms) > 1 or any(map(published.unknown_packing, schemes)):
        return None
    return forms.pop()


def _shard_names(folder: Path) -> list[str]:
    index = folder / "model.safetensors.index.json"
    if not index.exists():
        return ["model.safetensors"]
    try:
        return sorted(set(map(os.fspath, json.loads(index.read_bytes())["weight_map"].values())))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        expected = "JSON whose `weight_map` names each tensor's file"
        raise ValueError(f"`{index}`: expected {expected}, found {error!r}") from None


def _open(file: Path) -> Any:
    from safetensors import SafetensorError, safe_open

    try:
        return safe_open(file, "pt")
    except (OSError, SafetensorError) as error:
        raise ValueError(f"`{file}`: expected a whole file of safetensors: {error}") from None


class _Shards(Mapping[str, Tensor]):
    """A folder's tensors, each read when it is asked for."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        files = [_open(folder / name) for name in _shard_names(folder)]
        # transformers has renamed Mixtral's block.
        self._places = {
            key.replace(".block_sparse_moe.", ".mlp."): (file, key)
            for file in files
            for key in file.keys()  # noqa: SIM118
        }
        self._device, self.unread = device, set(self._places)

    def __getitem__(self, name: str) -> Tensor:
        file, key = self._places[name]
        self.unread.discard(name)
        tensor: Tensor = file.get_tensor(key)
        return tensor.to(self._device)

    def shape(self, name: str) -> list[int]:
        file, key = self._places[name]
        return list(file.get_slice(key).get_shape())

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def dequantized_block(quantization: dict[str, Any]) -> list[int] | None:
    """The block of an `fp8` checkpoint, if on this machine transformers loads it as floats."""
    if str(quantization.get("quant_method")).lower() != "fp8":
        return None
    has_fp8 = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 9)
    is_kept = has_fp8 and not quantization.get("dequantize")
    return None if is_kept else quantization.get("weight_block_size", [BLOCK, BLOCK])


def require_whole_blocks(folder: Path, block: list[int]) -> None:
    """To dequantise, transformers divides a weight evenly among its scales, whatever the block."""
    shards = _Shards(folder, torch.device("cpu"))
    for name in (each for each in shards if f"{each}_scale_inv" in shards):
        shape = shards.shape(name)
        if any(x > side and x % side for x, side in zip(shape[-2:], block, strict=False)):
            raise ValueError(
                f"`{name}`: expected whole blocks of {block}, found the shape {shape}. "
                "transformers misreads a partial block without a GPU of sm_89 or later"
            )


def load(model: Any, folder: Path, stored: Stored, device: torch.device) -> None:
    """Fills a model whose tensors are all on the meta device."""
    shards = _Shards(folder, device)
    for name, module in model.named_modules():
        prefix = f"{name}." if name else ""
        kind = packed.CLASSES.get(stock.name_of(type(module)))
        if kind is not None:
            _install(kind, module, shards, prefix, stored)
        # Such as RoPE's frequencies, which no checkpoint holds. The parameters stay on meta.
        buffers = {key: x for key, x in module.named_buffers(recurse=False) if x.is_meta}
        for key, buffer in buffers.items():
            setattr(module, key, torch.empty_like(buffer, device=device))
        if buffers:
            model._init_weights(module)
        for key, own in list(module.named_parameters(recurse=False)):
            if own.is_meta and prefix + key in shards:
                found = shards[prefix + key]
                _require_shape(prefix + key, list(found.shape), list(own.shape))
                setattr(module, key, nn.Parameter(found.to(own.dtype)))
    model.tie_weights()
    missing = [name for name, each in model.named_parameters() if each.is_meta]
    unread = sorted(name for name in shards.unread if not name.endswith("rotary_emb.inv_freq"))
    for problem, names in (("lacks", missing), ("has the unknown", unread)):
        if names:
            more = f" and {len(names) - 1} more" * (len(names) > 1)
            raise ValueError(f"the checkpoint in {folder} {problem} `{names[0]}`{more}")


def _install(
    kind: type[packed.Packed], module: Any, shards: _Shards, prefix: str, stored: Stored
) -> None:
    first = prefix + next(kind.pieces(module, next(iter(kind.WEIGHTS))))[0]
    if first + layouts.keys(stored.layout)[0] not in shards:
        return
    try:
        weights = {name: kind.read(module, name, shards, prefix, stored) for name in kind.WEIGHTS}
    except ValueError as error:
        raise ValueError(f"{prefix[:-1]}: {error}") from None
    for name, weight in weights.items():
        shape = list(getattr(module, name).shape)[:: -1 if kind is packed.PackedConv1D else 1]
        _require_shape(prefix + name, [*weight.codes.shape[:-1], weight.columns], shape)
    # AutoGPTQ gives every layer a bias, of zeros where the model has none.
    for name in kind.WEIGHTS:
        for key in (f"{prefix}{x}bias" for each in kind.pieces(module, name) for x in each):
            if module._parameters.get("bias") is None and key in shards and shards[key].any():
                raise ValueError(f"`{key}`: expected zeros, as the model has no such bias")
    kind.install(module, weights, stored.like(shards, first), "published")


def _require_shape(name: str, found: list[int], expected: list[int]) -> None:
    if found != expected:
        raise ValueError(f"`{name}`: expected the model's shape {expected}, found {found}")
