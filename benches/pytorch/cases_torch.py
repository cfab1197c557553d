"""Cases beside PyTorch's own calls."""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

import evt
from contest import Call, Case, Contender, Formula, Peer, compiled, unchanged
from problems import BF16, BLOCK, DECODE, DENSE, E4M3, GATED, GROUPED, Inputs, Scales


def _bias_gelu(z: Tensor, x: Inputs) -> Tensor:
    return functional.gelu(z.float() + x.bias, approximate="tanh").to(BF16)


def _flagship(z: Tensor, x: Inputs) -> tuple[Tensor, ...]:
    z = z.float() + x.bias
    d = functional.gelu(z, approximate="tanh")
    d8, aux8 = ((each * x.scale_d).clamp(-448, 448).to(E4M3) for each in (d, z))
    return d8, d.abs().amax(), aux8, z.abs().amax()


def _swiglu(z: Tensor, x: Inputs) -> Tensor:
    gate, up = z.float().chunk(2, 1)
    return (functional.silu(gate) * up).to(BF16)


def _swiglu_quant(z: Tensor, x: Inputs) -> tuple[Tensor, ...]:
    blocks = _swiglu(z, x).float().unflatten(1, (-1, BLOCK))
    scales = blocks.abs().amax(2).clamp(1e-12) / 448
    return (blocks / scales[..., None]).flatten(1).to(E4M3), scales


def _our_flagship(x: Inputs) -> Any:
    return evt.scaled_lin_comb_per_col_bias_elt_act_amax_aux(
        x.a,
        x.b,
        activation="gelu_tanh",
        scale_a=x.scale_a,
        scale_b=x.scale_b,
        bias=x.bias,
        scale_d=x.scale_d,
        scale_aux=x.scale_d,
        amax_d=True,
        aux=True,
        amax_aux=True,
        fast_accumulation=True,
    )


def _our_bias_gelu(x: Inputs) -> Any:
    return evt.lin_comb_per_col_bias_elt_act(x.a, x.b, bias=x.bias, activation="gelu_tanh")


def _our_swiglu(x: Inputs) -> Any:
    scales: Any = {"scale_a": x.scale_a.flatten(), "scale_b": x.scale_b.flatten()}
    return evt.gated_act(x.a, x.b, **scales, activation="silu", fast_accumulation=True)


def _our_swiglu_quant(x: Inputs) -> Any:
    scales: Any = {"a_scales": x.scale_a, "b_scales": x.scale_b}
    return evt.gated_act_block_quant(x.a, x.b, **scales, activation="silu")


def _product(library: Literal["evt", "torch"], scales: Scales, fast: bool, x: Inputs) -> Any:
    """The same call of either library."""
    if x.offs is not None and scales is None:
        plain: Any = evt.grouped_mm if library == "evt" else torch._grouped_mm
        return plain(x.a, x.b.mT, x.offs)
    if x.offs is not None:
        grouped: Any = evt.grouped_mm if library == "evt" else torch._scaled_grouped_mm
        factors = x.scale_a[:, 0], x.scale_b[..., 0]
        return grouped(x.a, x.b.mT, *factors, x.offs, out_dtype=BF16, use_fast_accum=fast)
    if scales is None:
        return x.a @ x.b.T
    dense: Any = evt.scaled_mm if library == "evt" else torch._scaled_mm
    factors = x.scale_a, x.scale_b.view(1, -1) if scales == "row" else x.scale_b.t()
    return dense(x.a, x.b.T, *factors, out_dtype=BF16, use_fast_accum=fast)


def _drop_in(name: str, shapes: str, scales: Scales, fast: bool = False) -> Case:
    ours, theirs = partial(_product, "evt", scales, fast), partial(_product, "torch", scales, fast)
    grouped = f"torch.{'_scaled' if scales else ''}_grouped_mm"
    peer = Peer.of(grouped if shapes == GROUPED else "torch._scaled_mm", theirs)
    return Case(name, shapes, scales, unchanged, Contender(ours), (peer,), in_torch=theirs)


def _with_tail(
    name: str, shapes: str, scales: Scales, tail: Formula, ours: Call, fast: bool = False
) -> Case:
    product = partial(_product, "torch", scales, fast)

    def followed_by(function: Formula) -> Call:
        return lambda x: function(product(x), x)

    peer = Peer("GEMM + compiled tail", lambda: {"default": Contender(followed_by(compiled(tail)))})
    return Case(name, shapes, scales, tail, Contender(ours), (peer,), in_torch=followed_by(tail))


_ONE_ROW_BATCHES = Case(
    "torch-one-row-batches-bf16",
    "64x8192x4096 16x6144x4096 256x4096x14336",
    None,
    unchanged,
    Contender(lambda x: evt.scaled_acc(x.a.unsqueeze(1), x.b).squeeze(1)),
    (
        Peer.of("F.linear", lambda x: functional.linear(x.a.unsqueeze(1), x.b).squeeze(1)),
        Peer.of("evt on one batch", lambda x: evt.scaled_acc(x.a.unsqueeze(0), x.b).squeeze(0)),
    ),
)

CASES = (
    _drop_in("torch-tensor-e4m3-fast", DENSE, "tensor", fast=True),
    _drop_in("torch-tensor-e4m3-promoted", DENSE, "tensor"),
    _drop_in("torch-rowwise-e4m3", DENSE, "row", fast=True),
    _drop_in("torch-decode-tensor-e4m3", DECODE, "tensor", fast=True),
    _drop_in("torch-decode-rowwise-e4m3", DECODE, "row", fast=True),
    _drop_in("torch-block-e4m3", GATED, "block"),
    _drop_in("torch-grouped-bf16", GROUPED, None),
    _drop_in("torch-grouped-e4m3", GROUPED, "row", fast=True),
    _with_tail("torch-tail-flagship-e4m3", DENSE, "tensor", _flagship, _our_flagship, fast=True),
    _with_tail("torch-tail-bias-gelu-bf16", DENSE, None, _bias_gelu, _our_bias_gelu),
    _with_tail("torch-tail-swiglu-e4m3", GATED, "row", _swiglu, _our_swiglu, fast=True),
    _with_tail("torch-tail-swiglu-quant-e4m3", GATED, "block", _swiglu_quant, _our_swiglu_quant),
    _ONE_ROW_BATCHES,
)
