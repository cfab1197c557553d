"""evt's fused reductions beside its call without them, followed by PyTorch's reduction."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

import evt
from contest import Call, Case, Contender, Formula, Peer, compiled
from fusions import CROSS_ENTROPY, DGELU, DGELU_DBIAS, PLAIN, SWIGLU
from problems import Inputs


def _unfused(product: Call, reduction: Formula) -> Peer:
    def variants() -> dict[str, Contender]:
        return {
            name: Contender(partial(_call_and_reduce, product, function))
            for name, function in (("eager", reduction), ("compiled", compiled(reduction)))
        }

    return Peer("unfused", variants, compiles_for_each="shape")


def _call_and_reduce(product: Call, reduction: Formula, x: Inputs) -> Any:
    return reduction(product(x), x)


def _gate(x: Inputs, **outputs: Any) -> Any:
    return evt.gated_act(
        x.a,
        x.b,
        scale_a=x.scale_a[:, 0],
        scale_b=x.scale_b[..., 0],
        row_groups=x.offs,
        activation="silu",
        fast_accumulation=True,
        **outputs,
    )


def _with_row_amax(d: Tensor, x: Inputs) -> tuple[Tensor, Tensor]:
    # This is one kernel, where `abs().amax()` is two.
    return d, torch.linalg.vector_norm(d, math.inf, dim=1, dtype=torch.float32)


def _with_column_sums(d: Tensor, x: Inputs) -> tuple[Tensor, Tensor]:
    return d, d.sum(0, dtype=torch.float32)


CASES = (
    Case(
        "unfused-gate-amax-e4m3",
        "128x2x1536x2048 6400x2x512x512 128x256x1536x2048 8x2048x4096x7168",
        "row",
        lambda z, x: _with_row_amax(SWIGLU.formula(z, x), x),
        Contender(partial(_gate, row_amax=True)),
        (_unfused(_gate, _with_row_amax),),
    ),
    Case(
        "unfused-cross-entropy-bf16",
        "8x151936x896 2048x151936x896 4096x32000x4096",
        None,
        CROSS_ENTROPY.formula,
        Contender(CROSS_ENTROPY.ours),
        (_unfused(PLAIN.ours, CROSS_ENTROPY.formula),),
        CROSS_ENTROPY.operands,
    ),
    Case(
        "unfused-dgelu-dbias-bf16",
        "802816x384x96 16384x3072x768 8192x14336x4096",
        None,
        DGELU_DBIAS.formula,
        Contender(DGELU_DBIAS.ours),
        (_unfused(DGELU.ours, _with_column_sums),),
        DGELU_DBIAS.operands,
    ),
)
