"""Two linear layers around an activation, fused in the forward and the backward pass."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native
from ._activations import (
    activate,
    autocast,
    autocast_dtype,
    can_fuse,
    matrix,
    result_dtype,
    unflatten,
)
from ._children import LINEAR_FORWARD, are_ordinary, can_bypass


class MLP(torch.nn.Module):
    """`fc2(activation(fc1(x)))`, with autograd. It shares the two layers' parameters.

    The forward pass fuses the bias and the activation, and the backward pass fuses the
    activation's derivative and the bias's gradient. While a layer is wrapped or has hooks, the two
    are called, unfused.

    Args:
        fc1: The first layer. It is fused in bfloat16 and float16, or under autocast.
        fc2: The second.
        activation: Any that the fusions take.
    """

    def __init__(
        self, fc1: torch.nn.Linear, fc2: torch.nn.Linear, *, activation: str = "gelu_tanh"
    ) -> None:
        super().__init__()
        for name, layer in (("fc1", fc1), ("fc2", fc2)):
            if not isinstance(layer, torch.nn.Module):
                raise TypeError(f"`{name}`: expected a module, found {type(layer).__name__}")
        # A wrapper need not state its sizes.
        expected, found = getattr(fc1, "out_features", None), getattr(fc2, "in_features", None)
        if None not in (expected, found) and found != expected:
            raise ValueError(f"`fc2`: expected {expected} features, found {found}")
        self.fc1, self.fc2, self.activation = fc1, fc2, activation

    def forward(self, x: Tensor) -> Tensor:
        """`x` of ... x K gives as many features as `fc2` has outputs."""
        dtype, fc1, fc2 = autocast_dtype(x), self.fc1, self.fc2
        if (
            can_fuse(result_dtype(x), is_quantised=False)
            and can_bypass(fc1, LINEAR_FORWARD)
            and can_bypass(fc2, LINEAR_FORWARD)
            and not _is_transformed()
        ):
            tensors = [fc1.weight, fc1.bias, fc2.weight, fc2.bias]
            if are_ordinary(*tensors):
                if dtype is not None:
                    x, *tensors = (t if t is None else autocast(t, dtype) for t in (x, *tensors))
                return unflatten(self._fused(matrix(x, tensors[0].shape[1]), *tensors), x)
        return fc2(activate(fc1(x), self.activation))  # type: ignore[no-any-return]

    def _fused(self, x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Any:
        if torch.is_grad_enabled():
            return _TrainedMLP.apply(x, w1, b1, w2, b2, self.activation)  # type: ignore[no-untyped-call]
        h = _native.lin_comb_per_col_bias_elt_act(x, w1, bias=b1, activation=self.activation)
        return _native.lin_comb_per_col_bias(h, w2, bias=b2)


def _is_transformed() -> bool:
    """Whether `torch.func` or forward-mode AD is at work, for which the fusions have no rules."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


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
            x, w1, bias=b1, activation=activation, aux_dtype=x.dtype
        )
        ctx.save_for_backward(x, w1, b1, w2, z, h)
        ctx.activation = activation
        return _native.lin_comb_per_col_bias(h, w2, bias=b2)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, w1, b1, w2, z, h = ctx.saved_tensors
        needed, dy = ctx.needs_input_grad, dy.contiguous()
        product: Any = _native.scaled_acc
        if torch.is_grad_enabled():
            # `create_graph` wants these gradients' own derivatives, which `z` and `h` have lost.
            product = torch.nn.functional.linear
            z = product(x, w1, b1)
            h, pull_back, *_ = torch.func.vjp(lambda z: activate(z, ctx.activation), z)
            (dz,) = pull_back(dy @ w2)
            db1 = dz.sum(0)
        else:
            dz, db1 = _native.lin_comb_de_elt_act_de_per_col_bias(
                dy, w2.mT, aux=z, activation=ctx.activation
            )
        return (
            product(dz, w1.mT) if needed[0] else None,
            product(dz.mT, x.mT) if needed[1] else None,
            db1.to(dy.dtype) if needed[2] else None,
            product(dy.mT, h.mT) if needed[3] else None,
            dy.sum(0) if needed[4] else None,
            None,
        )
