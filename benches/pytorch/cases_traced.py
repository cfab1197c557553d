"""Epilogues in Python: beside the same trees in Rust, and beside PyTorch's compiler."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import evt
from contest import Call, Case, Contender, Formula, Peer
from fusions import BIAS_GELU, DGELU_DBIAS, DSWIGLU, RESIDUAL, SWIGLU, Fusion
from problems import BF16, E4M3, GATED, Inputs, Shape

_CAP, _LIMIT = 30.0, 7.0


@evt.epilogue
def relu_amax(acc: evt.Acc, bias: evt.PerCol, scale: evt.Scalar) -> Any:
    z = evt.relu(acc + bias)
    return (z * scale).to(E4M3), evt.amax(z)


def _relu_amax(z: Tensor, x: Inputs) -> Any:
    z = functional.relu(z.float() + x.bias)
    return (z * x.scale_d).to(E4M3), z.amax()


@evt.epilogue
def soft_cap(acc: evt.Acc) -> Any:
    logits = _CAP * evt.tanh(acc / _CAP)
    return logits, evt.logsumexp(logits, axis=-1)


def _soft_cap(z: Tensor, x: Inputs) -> Any:
    logits = _CAP * torch.tanh(z.float() / _CAP)
    return logits.to(BF16), logits.logsumexp(-1)


@evt.epilogue
def clamped_glu(acc: evt.Acc, bias: evt.PerCol) -> Any:
    gate, up = evt.split_pairs(acc + bias)
    gate = evt.minimum(gate, _LIMIT)
    return gate * evt.sigmoid(1.702 * gate) * (evt.clamp(up, -_LIMIT, _LIMIT) + 1)


def _clamped_glu(z: Tensor, x: Inputs) -> Any:
    gate, up = (z.float() + x.bias).chunk(2, -1)
    gate = gate.clamp(max=_LIMIT)
    return (gate * torch.sigmoid(1.702 * gate) * (up.clamp(-_LIMIT, _LIMIT) + 1)).to(BF16)


@evt.epilogue
def layer_scale(acc: evt.Acc, bias: evt.PerCol, gamma: evt.PerCol, stream_in: evt.In) -> Any:
    y = stream_in + gamma * (acc + bias)
    return y, evt.sum_of_squares(y, axis=-1)


def _layer_scale(z: Tensor, x: Inputs) -> Any:
    y = x.operands["matrix"] + x.operands["gamma"] * (z.float() + x.bias)
    return y.to(BF16), y.square().sum(-1)


@evt.epilogue
def sigmoid_gate(acc: evt.Acc, values: evt.In) -> Any:
    return evt.sigmoid(acc) * values


def _sigmoid_gate(z: Tensor, x: Inputs) -> Any:
    return (torch.sigmoid(z.float()) * x.operands["matrix"]).to(BF16)


def _operands(shape: Shape, device: str) -> dict[str, Tensor]:
    matrix = torch.randn(shape.m, shape.n, dtype=BF16, device=device)
    return {"matrix": matrix, "gamma": torch.rand(shape.n, device=device) + 0.5}


def _new(name: str, formula: Formula, ours: Call) -> Case:
    def in_torch(x: Inputs) -> Any:
        return formula(x.a @ x.b.T, x)

    return Case(f"new-{name}-bf16", GATED, None, formula, Contender(ours), (), _operands, in_torch)


@evt.epilogue
def bias_gelu(acc: evt.Acc, bias: evt.PerCol) -> Any:
    return evt.gelu(acc + bias, approximate="tanh")


@evt.epilogue
def swiglu(acc: evt.Acc) -> Any:
    gate, up = evt.split_pairs(acc)
    return evt.silu(gate) * up


@evt.epilogue
def dgelu_dbias(acc: evt.Acc, aux: evt.In) -> Any:
    gradient = evt.backward(acc, aux, "gelu_tanh")
    return gradient, evt.sum(gradient, axis=-2)


@evt.epilogue
def dswiglu(acc: evt.Acc, pre: evt.In) -> Any:
    gate, up = evt.split_pairs(pre)
    return evt.join_pairs(evt.backward(acc * up, gate, "silu"), acc * evt.silu(gate))


@evt.epilogue
def residual(acc: evt.Acc, old: evt.In, gamma: evt.PerCol) -> Any:
    y = acc + old
    return y, y * gamma, evt.sum_of_squares(y, axis=-1)


def _twin(name: str, rust: Fusion, ours: Call) -> Case:
    peers = (Peer.of("Rust", rust.ours),)
    return Case(
        f"twin-{name}-bf16", GATED, None, rust.formula, Contender(ours), peers, rust.operands
    )


CASES = (
    _new("relu-amax", _relu_amax, lambda x: relu_amax(x.a, x.b, bias=x.bias, scale=x.scale_d)),
    _new("soft-cap", _soft_cap, lambda x: soft_cap(x.a, x.b)),
    _new("clamped-glu", _clamped_glu, lambda x: clamped_glu(x.a, x.b, bias=x.bias)),
    _new(
        "layer-scale",
        _layer_scale,
        lambda x: layer_scale(
            x.a, x.b, bias=x.bias, gamma=x.operands["gamma"], stream_in=x.operands["matrix"]
        ),
    ),
    _new(
        "sigmoid-gate", _sigmoid_gate, lambda x: sigmoid_gate(x.a, x.b, values=x.operands["matrix"])
    ),
    _twin("bias-gelu", BIAS_GELU, lambda x: bias_gelu(x.a, x.b, bias=x.bias)),
    _twin("swiglu", SWIGLU, lambda x: swiglu(x.a, x.b)),
    _twin("dgelu-dbias", DGELU_DBIAS, lambda x: dgelu_dbias(x.a, x.b, aux=x.operands["c"])),
    _twin("dswiglu", DSWIGLU, lambda x: dswiglu(x.a, x.b, pre=x.operands["c"])),
    _twin(
        "residual",
        RESIDUAL,
        lambda x: residual(x.a, x.b, old=x.operands["c"], gamma=x.bias),
    ),
)
