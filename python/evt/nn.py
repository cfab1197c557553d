"""Layers made of evt's fusions. Each takes inputs of any shape whose last axis is the features."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from . import _native

__all__ = ["MLP", "Fp8Linear", "GatedMLP"]

_BLOCK = 128
_FP8 = torch.float8_e4m3fn


class _Projection(torch.nn.Module):
    """A weight of N x K in bfloat16 or e4m3, with its scales and bias."""

    weight: Tensor
    weight_scale: Tensor | None
    weight_scale_inv: Tensor | None
    bias: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        weight_scale: Tensor | None = None,
        weight_scale_inv: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> None:
        super().__init__()
        if weight.ndim != 2 or weight.dtype not in (_FP8, torch.bfloat16):
            found = f"{weight.dtype} {list(weight.shape)}"
            raise ValueError(
                f"`weight`: expected a float8_e4m3fn or bfloat16 matrix, found {found}"
            )
        if (weight_scale is not None) + (weight_scale_inv is not None) != (weight.dtype == _FP8):
            expected = "one" if weight.dtype == _FP8 else "neither"
            raise ValueError(
                f"`weight_scale` and `weight_scale_inv`: expected {expected} for {weight.dtype}"
            )
        n, (down, deep) = len(weight), (-(-size // _BLOCK) for size in weight.shape)
        for name, tensor, shapes in (
            ("weight", weight, [weight.shape]),
            ("weight_scale", weight_scale, [(), (1,), (1, 1), (n,), (n, 1)]),
            ("weight_scale_inv", weight_scale_inv, [(down, deep), (n, deep)]),
            ("bias", bias, [(n,)]),
        ):
            if tensor is not None and tensor.shape not in shapes:
                raise ValueError(f"`{name}`: expected a shape in {shapes}, found {tensor.shape}")
            self.register_buffer(name, None if tensor is None else tensor.detach())
            if tensor is not None and "scale" in name:
                setattr(self, name, tensor.detach().float())

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Lets `model.to(dtype)` move the buffers, but not round the scales or widen the weight."""

        def move(tensor: Tensor) -> Tensor:
            moved: Tensor = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]

    def extra_repr(self) -> str:
        """The features in and out, and the weight's type."""
        return f"{self.weight.shape[1]} -> {self.weight.shape[0]}, {self.weight.dtype}"

    def _quantize(self, x: Tensor, row_amax: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """`x` as a matrix in the weight's format, with its scales."""
        x = _matrix(x, self.weight.shape[1])
        if self.weight_scale_inv is not None:
            return _native.quantize_blocks(x)  # type: ignore[no-any-return]
        if self.weight_scale is None:
            return x, None
        row_amax = _native.row_amax(x) if row_amax is None else row_amax
        return _native.quantize_rows(x, row_amax=row_amax)  # type: ignore[no-any-return]

    def _operands(self, a: Tensor, scales: Tensor | None) -> dict[str, Any]:
        """A fusion's keywords for the product of the weight with what `_quantize` gave."""
        product = {"a": a, "b": self.weight, "bias": self.bias}
        if self.weight_scale_inv is not None:
            return {**product, "a_scales": scales, "b_scales": self.weight_scale_inv}
        if self.weight_scale is not None:
            return {**product, "scale_a": scales, "scale_b": self.weight_scale.flatten()}
        return product

    def _project(self, a: Tensor, scales: Tensor | None) -> Any:
        fusion = _native.lin_comb_per_col_bias if scales is None else _native.rowwise_scaled
        return fusion(**self._operands(a, scales))


def _matrix(x: Tensor, features: int) -> Tensor:
    if x.ndim == 0 or x.shape[-1] != features:
        raise ValueError(f"`x`: expected {features} features, found the shape {list(x.shape)}")
    return x.reshape(x.shape[:-1].numel(), features)


def _unflatten(y: Tensor, x: Tensor) -> Tensor:
    return y.view(*x.shape[:-1], y.shape[-1])


def _entries(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    if f"{prefix}weight" not in tensors:
        raise KeyError(f"`tensors` has no {prefix}weight")
    names = ("weight", "weight_scale", "weight_scale_inv", "bias")
    return {name: tensors[prefix + name] for name in names if prefix + name in tensors}


class Fp8Linear(_Projection):
    """`activation(x @ weight.T + bias)` in e4m3, with a bfloat16 result. It is for inference.

    `x` is quantised on each call: by 1x128 blocks if the weight has block scales, else by rows.

    Args:
        weight: N x K, in float8_e4m3fn.
        weight_scale: One value, or one for each of the weight's rows.
        weight_scale_inv: In its place, one for each 128x128 block. It too multiplies the weight.
        bias: N values.
        activation: None, or "gelu_tanh" with a `weight_scale`.
    """

    def __init__(
        self,
        weight: Tensor,
        weight_scale: Tensor | None = None,
        *,
        weight_scale_inv: Tensor | None = None,
        bias: Tensor | None = None,
        activation: str | None = None,
    ) -> None:
        if weight.dtype != _FP8:
            raise ValueError(f"`weight`: expected float8_e4m3fn, found {weight.dtype}")
        super().__init__(weight, weight_scale, weight_scale_inv, bias)
        self.activation = activation

    @classmethod
    def from_state_dict(
        cls, tensors: Mapping[str, Tensor], prefix: str = "", *, activation: str | None = None
    ) -> Fp8Linear:
        """The layer whose entries begin with `prefix`, as `safetensors.torch.load_file` gives."""
        return cls(**_entries(tensors, prefix), activation=activation)

    @classmethod
    def from_float(
        cls, weight: Tensor, bias: Tensor | None = None, *, activation: str | None = None
    ) -> Fp8Linear:
        """Quantises a weight of N x K, with a scale for each row."""
        weight = weight.detach()
        quantized, scales = _native.quantize_rows(weight, row_amax=_native.row_amax(weight))
        return cls(quantized, scales[:, None], bias=bias, activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives ... x N."""
        a, scales = self._quantize(x)
        if self.activation is None:
            return _unflatten(self._project(a, scales), x)
        y = _native.rowwise_scaled_elt_act(**self._operands(a, scales), activation=self.activation)
        return _unflatten(y, x)


class GatedMLP(torch.nn.Module):
    """`down(activation(gate(x)) * up(x))`, with a bfloat16 result. It is for inference.

    The gate and up projections are one product, whose epilogue applies the gate. In e4m3 that
    epilogue also finds each row's amax or, with block scales, quantises the result itself.

    Args:
        gate_proj: An `Fp8Linear` with no activation, or a `torch.nn.Linear` in bfloat16.
        up_proj: Another of the same kind and size. The two weights are copied into one.
        down_proj: The layer after the gate, of either kind.
        activation: "silu"; in bfloat16 also "gelu_tanh" or "relu".
    """

    def __init__(
        self,
        gate_proj: torch.nn.Module,
        up_proj: torch.nn.Module,
        down_proj: torch.nn.Module,
        *,
        activation: str = "silu",
    ) -> None:
        super().__init__()
        gate, up = _projection("gate_proj", gate_proj), _projection("up_proj", up_proj)
        down = _projection("down_proj", down_proj)
        if down.weight.shape[1] != len(gate.weight):
            found = down.weight.shape[1]
            raise ValueError(f"`down_proj`: expected {len(gate.weight)} features, found {found}")
        self.gate_up_proj, self.down_proj, self.activation = _stacked(gate, up), down, activation

    @classmethod
    def from_state_dict(
        cls, tensors: Mapping[str, Tensor], prefix: str = "", *, activation: str = "silu"
    ) -> GatedMLP:
        """The layer whose entries begin with `prefix` and `gate_proj.`, `up_proj.` or `down_proj.`.

        The rest of each name is as for `Fp8Linear`, and the weights are e4m3 or bfloat16.
        """
        entries = (_entries(tensors, f"{prefix}{name}_proj.") for name in ("gate", "up", "down"))
        return cls(*(_Projection(**each) for each in entries), activation=activation)

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives as many features as `down_proj` has rows."""
        first, down = self.gate_up_proj, self.down_proj
        operands = {**first._operands(*first._quantize(x)), "activation": self.activation}
        if first.weight_scale_inv is not None and down.weight_scale_inv is not None:
            hidden = _native.gated_act_block_quant(**operands)
        elif down.weight_scale is not None:
            hidden = down._quantize(*_native.gated_act(**operands, row_amax=True))
        else:
            hidden = down._quantize(_native.gated_act(**operands))
        return _unflatten(down._project(*hidden), x)


def _projection(name: str, layer: torch.nn.Module) -> _Projection:
    if not isinstance(layer, _Projection | torch.nn.Linear):
        found = type(layer).__name__
        raise TypeError(f"`{name}`: expected an Fp8Linear or a torch.nn.Linear, found {found}")
    if isinstance(layer, Fp8Linear) and layer.activation is not None:
        raise ValueError(f"`{name}`: expected no activation, found {layer.activation!r}")
    return _Projection(**_entries(layer.state_dict(), ""))


def _stacked(gate: _Projection, up: _Projection) -> _Projection:
    """One projection, with the gate's rows and then the up's."""
    rows = len(gate.weight)

    def by_rows(projection: _Projection) -> dict[str, Tensor]:
        entries = dict(projection.named_buffers())
        if projection.weight_scale is not None:
            entries["weight_scale"] = projection.weight_scale.reshape(-1, 1).expand(rows, 1)
        blocks = projection.weight_scale_inv
        # Otherwise a block of the stacked weight would straddle the two halves.
        if blocks is not None and len(blocks) != rows and rows % _BLOCK:
            entries["weight_scale_inv"] = blocks.repeat_interleave(_BLOCK, 0)[:rows]
        return entries

    halves = by_rows(gate), by_rows(up)
    expected, found = ({name: list(x.shape) for name, x in half.items()} for half in halves)
    if found != expected:
        raise ValueError(f"`up_proj`: expected {expected}, like `gate_proj`, found {found}")
    return _Projection(**{name: torch.cat([half[name] for half in halves]) for name in expected})


class MLP(torch.nn.Module):
    """`fc2(activation(fc1(x)))` in bfloat16, with autograd. It shares the two layers' parameters.

    The forward pass fuses the bias and the activation, and the backward pass fuses the
    activation's derivative and the bias's gradient.

    Args:
        fc1: The first layer, in bfloat16.
        fc2: The second.
        activation: "gelu_tanh" or "gelu_erf".
    """

    def __init__(
        self, fc1: torch.nn.Linear, fc2: torch.nn.Linear, *, activation: str = "gelu_tanh"
    ) -> None:
        super().__init__()
        if fc2.in_features != fc1.out_features:
            raise ValueError(
                f"`fc2`: expected {fc1.out_features} features, found {fc2.in_features}"
            )
        self.fc1, self.fc2, self.activation = fc1, fc2, activation

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives as many features as `fc2` has outputs."""
        w1, b1, w2, b2 = self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias
        a = _matrix(x, self.fc1.in_features)
        if torch.is_grad_enabled():
            y = _TrainedMLP.apply(a, w1, b1, w2, b2, self.activation)  # type: ignore[no-untyped-call]
        else:
            h = _native.lin_comb_per_col_bias_elt_act(a, w1, bias=b1, activation=self.activation)
            y = _native.lin_comb_per_col_bias(h, w2, bias=b2)
        return _unflatten(y, x)


class _TrainedMLP(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        w1: Tensor,
        b1: Tensor | None,
        w2: Tensor,
        b2: Tensor | None,
        activation: str,
    ) -> Any:
        h, z = _native.lin_comb_per_col_bias_elt_act_aux(
            x, w1, bias=b1, activation=activation, aux_dtype=torch.bfloat16
        )
        ctx.save_for_backward(x, w1, w2, z, h)
        ctx.activation = activation
        return _native.lin_comb_per_col_bias(h, w2, bias=b2)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w1, w2, z, h = ctx.saved_tensors
        needed, dy = ctx.needs_input_grad, dy.contiguous()
        dz, db1 = _native.lin_comb_de_elt_act_de_per_col_bias(
            dy, w2.mT, aux=z, activation=ctx.activation
        )
        return (
            _native.scaled_acc(dz, w1.mT) if needed[0] else None,
            _native.scaled_acc(dz.mT, x.mT) if needed[1] else None,
            db1.to(dy.dtype) if needed[2] else None,
            _native.scaled_acc(dy.mT, h.mT) if needed[3] else None,
            dy.sum(0) if needed[4] else None,
            None,
        )
