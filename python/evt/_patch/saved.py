"""Quantised modules whose state dict has a checkpoint's layout, and not their parameters'."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from ..nn._whole import concatenate
from .quantized import QuantizedExperts, QuantizedLinear


class SavedAsConv1D(QuantizedLinear):
    """No format holds GPT-2's layer quantised, so its state is floats, of K x N as before."""

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        state[f"{prefix}weight"] = self.projection("weight").floats(self.bias.dtype).T.contiguous()
        state[f"{prefix}bias"] = self.bias if keep_vars else self.bias.detach()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}weight" in state:
            state[f"{prefix}weight"] = state[f"{prefix}weight"].T
        super()._load_from_state_dict(state, prefix, *rest)


class QuantizedConv1D(SavedAsConv1D):
    def refresh(self) -> None:
        self.out_features, self.in_features = self.weight.shape
        super().refresh()


class SeparateExperts(QuantizedExperts):
    """Each expert is saved as three linear layers.

    transformers divides the weights so too, but not every version divides their scales.
    """

    LINEARS: ClassVar[dict[str, tuple[str, ...]]] = {
        "gate_up_proj": ("gate_proj", "up_proj"),
        "down_proj": ("down_proj",),
    }

    def _keys(self, prefix: str) -> Iterator[tuple[str, list[str]]]:
        """Each parameter's name, and the keys of its pieces in order."""
        for weight, linears in self.LINEARS.items():
            for name in (weight, self.scale_name(weight)):
                tensor, count = name.replace(weight, "weight"), len(getattr(self, name))
                keys = [f"{prefix}{at}.{each}.{tensor}" for at in range(count) for each in linears]
                yield name, keys

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, keys in self._keys(prefix):
            pieces = getattr(self, name).detach().flatten(0, 1).chunk(len(keys))
            state.update(zip(keys, pieces, strict=True))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, keys in self._keys(prefix):
            if all(key in state for key in keys):
                whole = concatenate([state.pop(key) for key in keys])
                state[prefix + name] = whole.unflatten(0, (len(getattr(self, name)), -1))
        super()._load_from_state_dict(state, prefix, *rest)


class SeparateMixtralExperts(SeparateExperts):
    LINEARS: ClassVar = {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)}
