"""A linear layer whose weight may be in e4m3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._routines.rows import quantize, quantize_by_amax
from .._torch.tensors import dtype_or_class
from . import _checkpoint
from ._activations import (
    Activation,
    activate,
    autocast,
    autocast_dtype,
    can_fuse,
    matrix,
    result_dtype,
    unflatten,
)
from ._checkpoint import FP8, UNQUANTISED

_BUFFERS = ("weight", "weight_scale", "weight_scale_inv", "bias", "pre_quant_scale")


def _by_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """bfloat16 holds any fp8 exactly."""
    return quantize(x.bfloat16() if x.is_floating_point() and x.itemsize == 1 else x)


class _Projection(torch.nn.Module):
    """A weight of N x K, with its scales and bias."""

    weight: Tensor
    weight_scale: Tensor | None
    weight_scale_inv: Tensor | None
    bias: Tensor | None
    pre_quant_scale: Tensor | None

    def __init__(self, **given: Tensor | None) -> None:
        super().__init__()
        entries = _checkpoint.read({name: x for name, x in given.items() if x is not None}, "")
        for name in _BUFFERS:
            self.register_buffer(name, entries.get(name))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # The pickles of version 0.1.0 lack it.
        if not hasattr(self, "pre_quant_scale"):
            self.register_buffer("pre_quant_scale", None)

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        with _checkpoint.before_loading(self, lambda state, at: _checkpoint.fit(state, at, self)):
            super()._load_from_state_dict(*arguments, **keywords)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Lets `model.to(dtype)` move the buffers, but cast only a float32 weight."""

        def move(tensor: Tensor) -> Tensor:
            moved: Tensor = fn(tensor)
            narrowed = tensor.dtype == torch.float32 and moved.dtype in UNQUANTISED
            if moved.dtype == tensor.dtype or (narrowed and tensor is self.weight):
                return moved
            return tensor.to(moved.device)

        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        """The features in and out, and the weight's type."""
        return f"{self.weight.shape[1]} -> {self.weight.shape[0]}, {self.weight.dtype}"

    def forward(self, x: Tensor) -> Tensor:
        return self._linear(x, None)

    def _linear(self, x: Tensor, activation: Activation | None) -> Tensor:
        dtype = result_dtype(x)
        a, scales = self._quantize(autocast(x, autocast_dtype(x)))
        if can_fuse(dtype, scales is not None):
            return unflatten(self._project(a, scales, dtype, activation), x)
        operands = self._operands(a, scales)
        if scales is None:
            bias = None if self.bias is None else self.bias.to(a.dtype)
            y = torch.nn.functional.linear(a, operands["b"], bias)
        else:
            y = _native.rowwise_scaled(**operands, out_dtype=torch.float32)
        return unflatten((y if activation is None else activate(y, activation)).to(dtype), x)

    def _quantize(self, x: Tensor, row_amax: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """`x` as a matrix in the weight's format, with its scales."""
        weight, smoothing = self.weight, self.pre_quant_scale
        x = matrix(x, weight.shape[1])
        if smoothing is not None:
            x = x * smoothing if weight.dtype == FP8 else (x * smoothing).to(x.dtype)
        if self.weight_scale_inv is not None:
            return _native.quantize_blocks(x)  # type: ignore[no-any-return]
        if self.weight_scale is None:
            keeps_type = weight.dtype == torch.float32 or autocast_dtype(x) is not None
            return (x if keeps_type or not x.is_floating_point() else x.to(weight.dtype)), None
        return _by_rows(x) if row_amax is None else quantize_by_amax(x, row_amax)

    def _operands(self, a: Tensor, scales: Tensor | None) -> dict[str, Any]:
        """A fusion's keywords for the product of the weight with what `_quantize` gave."""
        weight = self.weight
        if weight.dtype not in (FP8, a.dtype):
            if autocast_dtype(a) is None:
                found = str(weight.dtype).removeprefix("torch.")
                raise TypeError(f"`weight` is {found}: use the layer's .to({a.dtype}), or autocast")
            weight = weight.to(a.dtype)
        product = {"a": a, "b": weight, "bias": self.bias}
        if (by_block := self.weight_scale_inv) is not None:
            return {**product, "a_scales": scales, "b_scales": by_block}
        if (by_row := self.weight_scale) is not None:
            return {**product, "scale_a": scales, "scale_b": by_row.flatten()}
        return product

    def _project(
        self,
        a: Tensor,
        scales: Tensor | None,
        dtype: torch.dtype,
        activation: Activation | None = None,
    ) -> Any:
        operands = {**self._operands(a, scales), "out_dtype": dtype}
        if activation is not None:
            return _native.rowwise_scaled_elt_act(**operands, activation=activation)
        fusion = _native.lin_comb_per_col_bias if scales is None else _native.rowwise_scaled
        return fusion(**operands)


class Fp8Linear(_Projection):
    """`activation(x @ weight.T + bias)` in e4m3, for inference. Its result has the type of `x`.

    `x` is quantised on each call: by 1x128 blocks if the weight has block scales, else by rows.

    Args:
        weight: N x K, in float8_e4m3fn.
        weight_scale: One value, or one for each of the weight's rows, 128x128 blocks or 1x128
            blocks. In uint8 they are exponents, and stand for 2^(byte - 127).
        weight_scale_inv: The same under another name. It too multiplies the weight.
        bias: N values.
        activation: None, or any that the fusions take.
        pre_quant_scale: K values, which multiply `x` before it is quantised.
    """

    def __init__(
        self,
        weight: Tensor,
        weight_scale: Tensor | None = None,
        *,
        weight_scale_inv: Tensor | None = None,
        bias: Tensor | None = None,
        activation: str | None = None,
        pre_quant_scale: Tensor | None = None,
    ) -> None:
        if (found := dtype_or_class(weight)) != FP8:
            raise ValueError(f"`weight`: expected float8_e4m3fn, found {found}")
        super().__init__(
            weight=weight,
            weight_scale=weight_scale,
            weight_scale_inv=weight_scale_inv,
            bias=bias,
            pre_quant_scale=pre_quant_scale,
        )
        self.activation = activation

    @classmethod
    def from_state_dict(
        cls, tensors: Mapping[str, Tensor], prefix: str = "", *, activation: str | None = None
    ) -> Fp8Linear:
        """The layer whose entries begin with `prefix`, as `safetensors.torch.load_file` gives.

        A key under `prefix` that could change the result, and that the layer cannot apply, is a
        `ValueError`.
        """
        return cls(**_checkpoint.read(tensors, prefix), activation=activation)

    @classmethod
    def from_float(
        cls, weight: Tensor, bias: Tensor | None = None, *, activation: str | None = None
    ) -> Fp8Linear:
        """Quantises a weight of N x K, with a scale for each row."""
        if not isinstance(weight, Tensor):
            raise TypeError(f"`weight`: expected a tensor, found {type(weight).__name__}")
        quantized, scales = _by_rows(weight.detach())
        return cls(quantized, scales[:, None], bias=bias, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives ... x N."""
        return self._linear(x, self.activation)
