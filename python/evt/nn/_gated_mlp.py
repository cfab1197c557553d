"""SwiGLU and its kin, with the gate applied by the first product's epilogue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _native
from . import _checkpoint, _merging
from ._activations import activate, autocast, autocast_dtype, can_fuse, result_dtype, unflatten
from ._checkpoint import FP8, Entries
from ._children import can_bypass
from ._linear import _Projection
from ._recipe import Fp8Recipe, _Scaler
from ._trained import Scaled, can_train, rows_of
from ._weights import weights_of
from ._whole import merge

_PROJECTION_FORWARD = _Projection.forward


def _trainable(children: dict[str, torch.nn.Module], recipe: Fp8Recipe | None) -> _Scaler:
    for name, child in children.items():
        if isinstance(child, _Projection):
            raise TypeError(
                f"`{name}`: expected a torch.nn.Linear to train, found a quantised layer"
            )
    return _Scaler(recipe, next(children["down_proj"].parameters(), None))


class GatedMLP(Scaled):
    """`down(activation(gate(x)) * up(x))`, with a result of the type of `x`.

    The gate and up projections are one product, whose epilogue applies the gate. In e4m3 that
    epilogue also finds each row's amax or, with block scales, quantises the result itself.

    If one of the three layers is wrapped or has hooks, all three are kept and called, unfused.

    Args:
        gate_proj: An `Fp8Linear` with no activation, or a `torch.nn.Linear`.
        up_proj: Another of the same size. If of the same kind, the weights are copied into one.
        down_proj: The layer after the gate, of either kind.
        activation: Any that the fusions take.
        trainable: Keeps the three `torch.nn.Linear` as they are, and fuses the backward pass too.
            Otherwise their weights are copied, for inference.
        recipe: How a trainable one trains in fp8.
    """

    # The children are `_Projection`s unless the user has put something else in their place.
    gate_up_proj: Any
    gate_proj: Any
    up_proj: Any
    down_proj: Any
    _is_trainable = False

    def __init__(
        self,
        gate_proj: torch.nn.Module,
        up_proj: torch.nn.Module,
        down_proj: torch.nn.Module,
        *,
        activation: str = "silu",
        trainable: bool = False,
        recipe: Fp8Recipe | None = None,
    ) -> None:
        super().__init__()
        self.activation = activation
        children = {"gate_proj": gate_proj, "up_proj": up_proj, "down_proj": down_proj}
        gate, up, down = (_merging.entries_of(*child) for child in children.items())
        if gate and down and (found := down["weight"].shape[1]) != len(gate["weight"]):
            raise ValueError(f"`down_proj`: expected {len(gate['weight'])} features, found {found}")
        merged = _merging.merged(gate, up) if gate and up else None
        if trainable:
            self._is_trainable, self._scaler = True, _trainable(children, recipe)
        elif recipe is not None:
            raise ValueError("`recipe`: expected None, unless the layer is `trainable`")
        elif gate and up and down:
            first = {"gate_up_proj": merged} if merged else {"gate_proj": gate, "up_proj": up}
            children = {name: _Projection(**x) for name, x in {**first, "down_proj": down}.items()}
        for name, child in children.items():
            self.add_module(name, child)
        self._merge()

    def _merge(self) -> None:
        """Makes the gate's and the up's weights views of one tensor, for one product."""
        if self._is_trainable:
            merge([each._parameters.get("weight") for each in (self.gate_proj, self.up_proj)])

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self._merge()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._merge()

    @classmethod
    def from_state_dict(
        cls, tensors: Mapping[str, Tensor], prefix: str = "", *, activation: str = "silu"
    ) -> GatedMLP:
        """The layer whose entries begin with `prefix` and `gate_proj.`, `up_proj.` or `down_proj.`.

        The first two may be one `gate_up_proj.`, with the gate's rows first, and the three may be
        `w1.`, `w3.` and `w2.`. The rest of each name is as for `Fp8Linear`, and the weights are
        e4m3 or have no scales.
        """
        # One pass over a whole model's keys is enough.
        tensors = {key: tensors[key] for key in tensors if key.startswith(prefix)}
        starts = _merging.prefixes(tensors, prefix)
        parts: list[Entries] = []
        for name, start in starts.items():
            if name == "gate_up_proj":
                parts += _merging.halves(tensors, start)
            else:
                parts.append(_checkpoint.read(tensors, start))
        for key in tensors:
            if not key.startswith(tuple(starts.values())):
                raise ValueError(f"`{key}`: expected only keys under {list(starts.values())}")
        return cls(*(_Projection(**each) for each in parts), activation=activation)

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        with _checkpoint.before_loading(self, self._fit):
            super()._load_from_state_dict(*arguments, **keywords)

    def _fit(self, state: dict[str, Any], prefix: str) -> None:
        _merging.regroup(state, prefix, "gate_up_proj" in self._modules)
        # Each child would do this in its turn, when the one before had been written.
        for name, child in self.named_children():
            if isinstance(child, _Projection) and not child._load_state_dict_pre_hooks:
                _checkpoint.fit(state, f"{prefix}{name}.", child, name == "gate_up_proj")

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives as many features as `down_proj` has rows."""
        dtype, down, scaler = result_dtype(x), self.down_proj, self._scaler
        if self._is_trainable and can_train(x, scaler, [self.gate_proj, self.up_proj, down]):
            return self._trained(x, scaler)
        first = self.gate_up_proj if "gate_up_proj" in self._modules else None
        if first is None:
            gate, up = self.gate_proj(x), self.up_proj(x)
        elif can_bypass(first, _PROJECTION_FORWARD) and can_fuse(dtype, first.weight.dtype == FP8):
            return self._fused(first, down, autocast(x, autocast_dtype(x)), dtype)
        else:
            gate, up = first(x).chunk(2, -1)
        return down(activate(gate, self.activation) * up)  # type: ignore[no-any-return]

    def _trained(self, x: Tensor, scaler: _Scaler) -> Tensor:
        from . import _training

        gate, up, down = self.gate_proj, self.up_proj, self.down_proj
        first = weights_of([gate.weight, up.weight], [gate.bias, up.bias])
        rows, second = rows_of(x, gate.weight), weights_of([down.weight], [down.bias])
        return unflatten(
            _training.mlp(rows, first, second, self.activation, True, scaler.settings(x)), x
        )

    def _fused(self, first: _Projection, down: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
        operands = {**first._operands(*first._quantize(x)), "activation": self.activation}
        if not (
            can_bypass(down, _PROJECTION_FORWARD)
            and down.pre_quant_scale is None
            and can_fuse(dtype, down.weight.dtype == FP8)
        ):
            return down(unflatten(_native.gated_act(**operands, out_dtype=dtype), x))  # type: ignore[no-any-return]
        if "b_scales" in operands and down.weight_scale_inv is not None:
            hidden = _native.gated_act_block_quant(**operands)
        elif down.weight_scale is not None:
            hidden = down._quantize(*_native.gated_act(**operands, out_dtype=dtype, row_amax=True))
        else:
            hidden = down._quantize(_native.gated_act(**operands, out_dtype=dtype))
        return unflatten(down._project(*hidden, dtype), x)
