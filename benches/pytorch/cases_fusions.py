"""Fusions in bf16 beside QuACK."""

from importlib import import_module

import fusions
from contest import Case, Contender, Peer
from fusions import Fusion
from problems import GATED


def _case(name: str, fusion: Fusion) -> Case:
    quack = Peer(
        "QuACK",
        lambda: import_module("rival_quack").variants(fusion),
        requirement="quack-kernels==0.6.5",
        compiles_for_each="variant",
    )
    return Case(
        name, GATED, None, fusion.formula, Contender(fusion.ours), (quack,), fusion.operands
    )


CASES = (
    _case("quack-plain-bf16", fusions.PLAIN),
    _case("quack-linear-bf16", fusions.LINEAR),
    _case("quack-bias-gelu-bf16", fusions.BIAS_GELU),
    _case("quack-bias-gelu-aux-bf16", fusions.BIAS_GELU_AUX),
    _case("quack-swiglu-bf16", fusions.SWIGLU),
    _case("quack-dgelu-bf16", fusions.DGELU),
    _case("quack-dgelu-dbias-bf16", fusions.DGELU_DBIAS),
    _case("quack-dswiglu-bf16", fusions.DSWIGLU),
    _case("quack-residual-bf16", fusions.RESIDUAL),
    _case("quack-norm-swiglu-bf16", fusions.NORM_SWIGLU),
    _case("quack-rope-bf16", fusions.ROPE),
    _case("quack-cross-entropy-bf16", fusions.CROSS_ENTROPY),
)
