"""QuACK's form of each fusion, and the tiles to try. One kernel serves every shape."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from quack import activation
from quack.epilogue import library, rotary
from quack.epilogue.frontend import gemm_epilogue
from quack.epilogue.math import pack, unpack
from quack.gemm_config import GemmConfig
from torch import Tensor

import fusions
from contest import Contender, unchanged
from fusions import Fusion
from problems import Inputs

#: Those of its tuner's that suit large shapes and every epilogue. The first is its default.
_CONFIGS = {
    f"{m}x{n} {'ping-pong' if pingpong else 'cooperative'} {down}x{across}": GemmConfig(
        m, n, pingpong=pingpong, cluster_m=down, cluster_n=across, is_dynamic_persistent=False
    )
    for m, n, pingpong, down, across in (
        (128, 192, True, 2, 1),
        (192, 128, True, 1, 2),
        (128, 128, True, 2, 1),
        (128, 256, False, 2, 1),
        (256, 128, False, 1, 2),
        (256, 192, False, 1, 2),
    )
}


class _Form(NamedTuple):
    epilogue: Any
    #: Its names for the formula's outputs.
    outputs: tuple[str, ...]
    operands: Callable[[Inputs], dict[str, Any]] = lambda x: {}
    arrange: Callable[[Inputs], Inputs] = lambda x: x
    restore: Callable[[Any, Inputs], Any] = unchanged


# The library's forms of these three read or write more than evt's do.
def _linear(acc: Any, c: Any, alpha: Any, beta: Any) -> dict[str, Any]:
    return {"D": alpha * acc + beta * c}


def _dgelu(acc: Any, c: Any) -> dict[str, Any]:
    return {"D": activation.dgelu_tanh_approx(c, acc)[0]}


def _dswiglu(acc: Any, c: Any) -> dict[str, Any]:
    return {"D": pack(*activation.dswiglu(*unpack(c), acc)[:2])}


def _alternating(halves: Tensor, axis: int) -> Tensor:
    return torch.stack(halves.chunk(2, axis), axis + 1).flatten(axis, axis + 1)


def _with_alternating_weights(x: Inputs) -> Inputs:
    return x._replace(b=_alternating(x.b, 0))


def _with_frequencies(x: Inputs) -> Inputs:
    """It computes the cosines and sines that evt reads from a table."""
    freq = rotary.make_interleaved_inv_freq(x.operands["frequencies"], len(x.b))
    return x._replace(operands={"pos": x.operands["positions"].float()[None], "freq": freq[None]})


def _bias(x: Inputs) -> dict[str, Any]:
    return {"mRowVecBroadcast": x.bias[None]}


_BIAS_GELU = library.linear_act_mod(
    "gelu_tanh_approx", gated=False, has_c=False, has_rowvec=True, has_colvec=False
)

_FORMS = {
    fusions.PLAIN: _Form(library.identity_epi, ("D",)),
    fusions.LINEAR: _Form(
        gemm_epilogue()(_linear), ("D",), lambda x: {"alpha": fusions.ALPHA, "beta": fusions.BETA}
    ),
    fusions.BIAS_GELU: _Form(_BIAS_GELU, ("mAuxOut",), _bias),
    fusions.BIAS_GELU_AUX: _Form(_BIAS_GELU, ("mAuxOut", "D"), _bias),
    fusions.SWIGLU: _Form(library.swiglu_mod, ("postact",), arrange=_with_alternating_weights),
    fusions.DGELU: _Form(gemm_epilogue()(_dgelu), ("D",)),
    fusions.DGELU_DBIAS: _Form(library.dgelu_dbias_epi, ("D", "dwb")),
    fusions.DSWIGLU: _Form(
        gemm_epilogue(mode="packed_cd_b16x2")(_dswiglu),
        ("D",),
        arrange=lambda x: x._replace(operands={"c": _alternating(x.operands["c"], 1)}),
        restore=lambda d, x: torch.cat([d[0][:, ::2], d[0][:, 1::2]], 1),
    ),
    fusions.RESIDUAL: _Form(
        library.rms_partial_epi, ("resid_out", "D", "sqsum"), lambda x: {"weight": x.bias[None]}
    ),
    fusions.NORM_SWIGLU: _Form(
        library.rstd_swiglu_epi,
        ("postact",),
        lambda x: {"rstd": x.operands["inverse_rms"][None]},
        _with_alternating_weights,
    ),
    fusions.ROPE: _Form(rotary.rope_posfreq_epi, ("D",), lambda x: x.operands, _with_frequencies),
    fusions.CROSS_ENTROPY: _Form(
        library.lse_target_epi,
        ("lse", "target_logit"),
        lambda x: {"target": x.operands["targets"][None]},
    ),
}


def _call(form: _Form, config: Any, x: Inputs) -> tuple[Tensor, ...]:
    c, store_d = x.operands.get("c"), "D" in form.outputs
    results = form.epilogue(x.a, x.b.T, c, config=config, store_d=store_d, **form.operands(x))
    return tuple(results[name] for name in form.outputs)


def variants(fusion: Fusion) -> dict[str, Contender]:
    form = _FORMS[fusion]
    return {
        name: Contender(partial(_call, form, config), form.arrange, form.restore)
        for name, config in _CONFIGS.items()
    }
