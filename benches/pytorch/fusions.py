"""Fusions of bf16 products: each one's formula, evt's call of it, and its random operands."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import evt
from contest import Call, Formula, unchanged
from problems import BF16, Inputs, Shape

ALPHA, BETA = 0.75, -0.5
_HEAD = 128
_SEQUENCE = 4096
_NORM_WIDTH, _NORM_EPSILON = 4096, 1e-5


class Fusion(NamedTuple):
    formula: Formula
    ours: Call
    operands: Callable[[Shape, str], dict[str, Tensor]] | None = None


def _matrix(shape: Shape, device: str) -> dict[str, Tensor]:
    return {"c": torch.randn(shape.m, shape.n, dtype=BF16, device=device)}


def _gates_and_ups(shape: Shape, device: str) -> dict[str, Tensor]:
    return _matrix(shape._replace(n=2 * shape.n), device)


def _norms(shape: Shape, device: str) -> dict[str, Tensor]:
    mean_square = torch.rand(shape.m, device=device) + 0.5
    inverse_rms = (mean_square + _NORM_EPSILON).rsqrt()
    return {"sum_squares": mean_square * _NORM_WIDTH, "inverse_rms": inverse_rms}


def _angles(shape: Shape, device: str) -> dict[str, Tensor]:
    frequencies = 1e4 ** (torch.arange(0, _HEAD, 2, dtype=torch.float64, device=device) / -_HEAD)
    angles = torch.arange(_SEQUENCE, device=device)[:, None] * frequencies
    return {
        "frequencies": frequencies,
        "cos_sin": torch.cat([angles.cos(), angles.sin()], 1).float(),
        "positions": torch.arange(shape.m, dtype=torch.int32, device=device) % _SEQUENCE,
    }


def _targets(shape: Shape, device: str) -> dict[str, Tensor]:
    return {"targets": torch.randint(shape.n, [shape.m], device=device)}


def _bias_gelu_aux(z: Tensor, x: Inputs) -> tuple[Tensor, Tensor]:
    z = z + x.bias
    return functional.gelu(z, approximate="tanh"), z


def _swiglu(z: Tensor, x: Inputs) -> Tensor:
    gate, up = z.chunk(2, 1)
    return functional.silu(gate) * up


def _dgelu(z: Tensor, x: Inputs) -> Any:
    return torch.ops.aten.gelu_backward(z, x.operands["c"].float(), approximate="tanh")


def _dgelu_dbias(z: Tensor, x: Inputs) -> tuple[Tensor, Tensor]:
    d = _dgelu(z, x)
    return d, d.sum(0)


def _dswiglu(z: Tensor, x: Inputs) -> Tensor:
    gate, up = x.operands["c"].float().chunk(2, 1)
    return torch.cat([torch.ops.aten.silu_backward(z * up, gate), z * functional.silu(gate)], 1)


def _residual(z: Tensor, x: Inputs) -> tuple[Tensor, ...]:
    y = z + x.operands["c"]
    return y, y * x.bias, y.square().sum(1)


def _rope(z: Tensor, x: Inputs) -> Tensor:
    cos, sin = x.operands["cos_sin"][x.operands["positions"], None].chunk(2, 2)
    even, odd = z.unflatten(1, (-1, _HEAD // 2, 2)).unbind(3)
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], 3).flatten(1)


def _cross_entropy(z: Tensor, x: Inputs) -> tuple[Tensor, Tensor]:
    return z.float().logsumexp(1), z.gather(1, x.operands["targets"][:, None])[:, 0].float()


PLAIN = Fusion(unchanged, lambda x: evt.scaled_acc(x.a, x.b))
LINEAR = Fusion(
    lambda z, x: ALPHA * z + BETA * x.operands["c"],
    lambda x: evt.linear_combination(x.a, x.b, alpha=ALPHA, c=x.operands["c"], beta=BETA),
    _matrix,
)
BIAS_GELU = Fusion(
    lambda z, x: _bias_gelu_aux(z, x)[0],
    lambda x: evt.lin_comb_per_col_bias_elt_act(x.a, x.b, bias=x.bias, activation="gelu_tanh"),
)
BIAS_GELU_AUX = Fusion(
    _bias_gelu_aux,
    lambda x: evt.lin_comb_per_col_bias_elt_act_aux(
        x.a, x.b, bias=x.bias, activation="gelu_tanh", aux=True
    ),
)
SWIGLU = Fusion(_swiglu, lambda x: evt.gated_act(x.a, x.b, activation="silu"))
DGELU = Fusion(
    _dgelu,
    lambda x: evt.lin_comb_de_elt_act(x.a, x.b, aux=x.operands["c"], activation="gelu_tanh"),
    _matrix,
)
DGELU_DBIAS = Fusion(
    _dgelu_dbias,
    lambda x: evt.lin_comb_de_elt_act_de_per_col_bias(
        x.a, x.b, aux=x.operands["c"], activation="gelu_tanh", dbias=True
    ),
    _matrix,
)
DSWIGLU = Fusion(
    _dswiglu,
    lambda x: evt.gated_act_backward(x.a, x.b, pre_activation=x.operands["c"], activation="silu"),
    _gates_and_ups,
)
RESIDUAL = Fusion(
    _residual,
    lambda x: evt.residual_sum_squares(x.a, x.b, residual=x.operands["c"], gamma=x.bias),
    _matrix,
)
NORM_SWIGLU = Fusion(
    lambda z, x: _swiglu(z * x.operands["inverse_rms"][:, None], x),
    lambda x: evt.rms_scaled_gated_act(
        x.a,
        x.b,
        sum_squares=x.operands["sum_squares"],
        norm=(_NORM_WIDTH, _NORM_EPSILON),
        activation="silu",
    ),
    _norms,
)
ROPE = Fusion(
    _rope,
    lambda x: evt.rotary_embedding(
        x.a,
        x.b,
        rotary={"start": 0, "end": len(x.b), "adjacent": True},
        cos_sin=x.operands["cos_sin"],
        positions=x.operands["positions"],
    ),
    _angles,
)
CROSS_ENTROPY = Fusion(
    _cross_entropy, lambda x: evt.cross_entropy(x.a, x.b, targets=x.operands["targets"]), _targets
)
