"""The operator that stands in a graph for a product and its tail."""

from __future__ import annotations

from typing import Any, NoReturn

from torch import Tensor

from .. import _operators
from .recipe import trace


def _run(
    recipe: str,
    a: Tensor,
    b: Tensor,
    operands: list[Tensor],
    a_scales: Tensor | None = None,
    b_scales: Tensor | None = None,
    fast_accumulation: bool = False,
) -> list[Tensor]:
    function, keywords = trace(recipe)
    if len(operands) != len(keywords):
        raise ValueError(f"`operands`: expected {len(keywords)} tensors, found {len(operands)}")
    given: dict[str, Any] = dict(zip(keywords, operands, strict=True))
    if a_scales is not None or b_scales is not None:
        given.update(a_scales=a_scales, b_scales=b_scales)
    return list(function(a, b, fast_accumulation=fast_accumulation, **given))


def _refuse_gradients(*_: Any) -> NoReturn:
    raise NotImplementedError("fused_tail has no derivative: it belongs in a graph after autograd")


# On fake tensors an epilogue only allocates its results, so one function serves for both.
FUSED_TAIL = _operators.define(
    "evt",
    "fused_tail",
    "(str recipe, Tensor a, Tensor b, Tensor[] operands, Tensor? a_scales=None, "
    "Tensor? b_scales=None, bool fast_accumulation=False) -> Tensor[]",
    _run,
    _run,
    _refuse_gradients,
)
