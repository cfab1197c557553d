"""Block-scaled fp8 products beside DeepGEMM."""

from importlib import import_module
from typing import Any

import evt
import layouts
from contest import Case, Contender, Peer, unchanged
from problems import DECODE, DENSE, GROUPED, Inputs

_MASKED = """4x256x4096x7168 8x1024x7168x2048-uneven 16x64x4096x7168-uneven
    32x32x7168x2048-uneven"""


def _product(x: Inputs, **groups: Any) -> Any:
    return evt.scaled_acc(x.a, x.b, a_scales=x.scale_a, b_scales=x.scale_b, **groups)


_OURS = {
    "dense": Contender(_product, layouts.with_aligned_scales),
    "grouped": Contender(lambda x: _product(x, row_groups=x.offs), layouts.with_aligned_scales),
    "masked": Contender(
        lambda x: _product(x, valid_rows=x.operands["valid_rows"]),
        layouts.masked,
        layouts.without_padding,
    ),
}


def _case(name: str, shapes: str, form: str) -> Case:
    deep_gemm = Peer(
        "DeepGEMM",
        lambda: import_module("rival_deep_gemm").variants(form),
        requirement="sgl-deep-gemm==0.1.5",
        compiles_for_each="shape",
    )
    return Case(name, shapes, "block", unchanged, _OURS[form], (deep_gemm,))


CASES = (
    _case("deepgemm-dense-e4m3", DENSE, "dense"),
    _case("deepgemm-grouped-e4m3", GROUPED, "grouped"),
    _case("deepgemm-masked-e4m3", _MASKED, "masked"),
    _case("deepgemm-decode-e4m3", DECODE, "dense"),
)
