"""Modules whose weights are packed in 4 or 8 bits.

Each holds its weights only as the kernels read them, and its state dict has a checkpoint's layout.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .._packed import PackedWeight, by_groups, layouts, unpacked
from ..nn._formats import Packing, constant
from .quantized import Quantized, QuantizedExperts, QuantizedLinear
from .saved import SavedAsConv1D, SeparateExperts, SeparateMixtralExperts


class Stored(NamedTuple):
    """How a checkpoint holds a weight."""

    layout: layouts.Layout
    bits: int
    #: -1 for a whole row.
    group_size: int
    scale_dtype: torch.dtype
    has_zero_points: bool = False
    has_g_idx: bool = False

    def read(self, state: Mapping[str, Tensor], prefix: str) -> PackedWeight:
        layout, bits, size = self[:3]
        return PackedWeight.from_state_dict(
            state, prefix, layout=layout, bits=bits, group_size=size
        )

    def like(self, state: Mapping[str, Tensor], prefix: str) -> Stored:
        """With the rest as these entries have it."""
        _, scales, zeros, g_idx, *_ = (prefix + key for key in layouts.keys(self.layout))
        return Stored(*self[:3], state[scales].dtype, zeros in state, g_idx in state)

    def write(self, weight: PackedWeight) -> dict[str, Tensor]:
        codes, scales, zeros, g_idx = unpacked(weight)
        # The kernels' groups may be parts of these.
        size = self.group_size
        parts = size // (size & -size) if 0 < size < weight.columns else 1
        zeros = zeros[:, ::parts] if self.has_zero_points else None  # type: ignore[assignment]
        g_idx = (g_idx // parts).int() if self.has_g_idx else None  # type: ignore[assignment]
        whole = layouts.Codes(codes, scales[:, ::parts].to(self.scale_dtype), zeros, g_idx)
        return layouts.write(whole, self.layout, self.bits)


class Packed(Quantized):
    stored: Stored
    #: The K of each weight.
    columns: dict[str, int]

    @classmethod
    def install(
        cls, module: Any, weights: dict[str, PackedWeight], stored: Stored, format: str
    ) -> None:
        """Gives `module` these in place of whatever held its weights."""
        for name in [name for name in (*module._parameters, *module._buffers) if name != "bias"]:
            delattr(module, name)
        module.stored, module.columns = stored, {name: x.columns for name, x in weights.items()}
        with torch.inference_mode(False):
            for name, weight in weights.items():
                tensors = {"": weight.codes, "_words": weight.scales, "_order": weight.order}
                for suffix, tensor in tensors.items():
                    held = None if tensor is None else constant(tensor.clone())
                    module.register_parameter(name + suffix, held)
        cls.take_over(module, format)

    def read_scales(self, weight: str) -> Any:
        words, order = self._parameters[f"{weight}_words"], self._parameters[f"{weight}_order"]
        assert words is not None
        # A copy to another device closes the gaps that align each group.
        words.data = by_groups(words.data)
        return Packing(words, order, self.stored.bits, self.columns[weight])

    def summary(self) -> str:
        size = self.stored.group_size
        groups = "each row" if size == -1 else f"each {size} columns"
        return f"in {self.stored.bits} bits, with a scale for {groups}, under an unquantised input"

    def _needs_floats(self, x: Tensor, other: Tensor | None) -> bool:
        return x.dtype not in (torch.bfloat16, torch.float16) or super()._needs_floats(x, other)

    @classmethod
    def pieces(cls, module: Any, weight: str) -> Iterator[list[str]]:
        """For each matrix of a weight, the prefixes of the linear layers that are its rows."""
        yield [""]

    @classmethod
    def read(
        cls, module: Any, weight: str, state: Mapping[str, Tensor], prefix: str, stored: Stored
    ) -> PackedWeight:
        matrices = [
            PackedWeight.concatenate([stored.read(state, prefix + piece) for piece in pieces])
            for pieces in cls.pieces(module, weight)
        ]
        return PackedWeight.stack(matrices) if issubclass(cls, QuantizedExperts) else matrices[0]

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name in self.WEIGHTS:
            whole = self.scales[name].of(getattr(self, name).detach())
            pieces = [piece for each in self.pieces(self, name) for piece in each]
            tensors = (x.detach().flatten(0, -2).chunk(len(pieces)) for x in whole[:2])
            for piece, codes, scales in zip(pieces, *tensors, strict=True):
                entries = self.stored.write(whole._replace(codes=codes, scales=scales))
                state.update({prefix + piece + key: tensor for key, tensor in entries.items()})
        if (bias := self._parameters.get("bias")) is not None:
            state[f"{prefix}bias"] = bias if keep_vars else bias.detach()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """It takes its checkpoint's layout, or floats, which it quantises."""
        keys = layouts.keys(self.stored.layout)
        for name in self.WEIGHTS:
            own = self.scales[name].of(getattr(self, name))
            pieces = [prefix + piece for each in self.pieces(self, name) for piece in each]
            if pieces[0] + keys[0] in state:
                new = self.read(self, name, state, prefix, self.stored)
                for key in (piece + key for piece in pieces for key in keys):
                    state.pop(key, None)
            elif prefix + name in state:
                floats = state[prefix + name].to(self.stored.scale_dtype)
                new = PackedWeight.from_float(floats, bits=own.bits, group_size=self.stored[2])
            else:
                continue
            if (new.columns, new.order is None) != (own.columns, own.order is None):
                raise RuntimeError(f"`{prefix}{name}`: expected this layer's K and kind of order")
            tensors = {"": new.codes, "_words": new.scales, "_order": new.order}
            state.update({prefix + name + key: x for key, x in tensors.items() if x is not None})
        nn.Module._load_from_state_dict(self, state, prefix, *rest)
        self.refresh()


class PackedLinear(Packed, QuantizedLinear):
    def extra_repr(self) -> str:
        return f"{nn.Linear.extra_repr(self)}, bits={self.stored.bits}"


class PackedConv1D(SavedAsConv1D, PackedLinear):
    def refresh(self) -> None:
        self.out_features, self.in_features = len(self.weight), self.columns["weight"]
        super().refresh()

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.format == "published":
            return Packed._save_to_state_dict(self, state, prefix, keep_vars)
        super()._save_to_state_dict(state, prefix, keep_vars)


class PackedExperts(Packed, QuantizedExperts):
    LINEARS: ClassVar = SeparateExperts.LINEARS

    @classmethod
    def pieces(cls, module: Any, weight: str) -> Iterator[list[str]]:
        for expert in range(len(getattr(module, weight))):
            yield [f"{expert}.{linear}." for linear in cls.LINEARS[weight]]


class PackedMixtralExperts(PackedExperts):
    LINEARS: ClassVar = SeparateMixtralExperts.LINEARS


#: By the name of the class that each stands in for.
CLASSES: dict[str | None, type[Packed]] = {
    "Linear": PackedLinear,
    "Conv1D": PackedConv1D,
    "Qwen3MoeExperts": PackedExperts,
    "MixtralExperts": PackedMixtralExperts,
}
