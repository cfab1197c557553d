"""The operators that stand in a graph for a product or a convolution, and its tail."""

from __future__ import annotations

from typing import Any, NoReturn

from torch import Tensor

from .. import _convolution
from .._torch import operators
from .recipe import trace


def _bound(recipe: str, operands: list[Tensor]) -> tuple[Any, dict[str, Any]]:
    """The epilogue, and its keywords."""
    function, keywords = trace(recipe)
    if len(operands) != len(keywords):
        raise ValueError(f"`operands`: expected {len(keywords)} tensors, found {len(operands)}")
    return function, dict(zip(keywords, operands, strict=True))


def _run(
    recipe: str,
    a: Tensor,
    b: Tensor,
    operands: list[Tensor],
    a_scales: Tensor | None = None,
    b_scales: Tensor | None = None,
    fast_accumulation: bool = False,
) -> list[Tensor]:
    function, given = _bound(recipe, operands)
    if a_scales is not None or b_scales is not None:
        given.update(a_scales=a_scales, b_scales=b_scales)
    return list(function(a, b, fast_accumulation=fast_accumulation, **given))


def _convolve(
    recipe: str,
    image: Tensor,
    weight: Tensor,
    operands: list[Tensor],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    layout: str,
) -> list[Tensor]:
    function, given = _bound(recipe, operands)
    convolution = getattr(_convolution, f"conv{'_transpose' * transposed}{weight.ndim - 2}d")
    given |= {"output_padding": output_padding} if transposed else {}
    sizes = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return list(convolution(image, weight, **sizes, epilogue=function, out_layout=layout, **given))


def _refuse_gradients(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "a fused tail has no derivative: it belongs in a graph after autograd"
    )


# On fake tensors an epilogue only allocates its results, so one function serves for both.
FUSED_TAIL = operators.define(
    "evt",
    "fused_tail",
    "(str recipe, Tensor a, Tensor b, Tensor[] operands, Tensor? a_scales=None, "
    "Tensor? b_scales=None, bool fast_accumulation=False) -> Tensor[]",
    _run,
    _run,
    _refuse_gradients,
)
FUSED_CONVOLUTION = operators.define(
    "evt",
    "fused_convolution",
    "(str recipe, Tensor input, Tensor weight, Tensor[] operands, int[] stride, int[] padding, "
    "int[] dilation, bool transposed, int[] output_padding, int groups, str layout) -> Tensor[]",
    _convolve,
    _convolve,
    _refuse_gradients,
)
