"""The operators at which a tail can start. Another kind of product is a reader in `READERS`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .._catalogue.compiler import check_inputs
from .._launch.arrays import element_of
from ..nn._scales import BLOCK
from .nodes import Unfit, arguments, aten, hint, same, same_shape, value_of
from .pointwise import Resolve, rounded, times
from .terms import Term, apply, as_kind


@dataclass
class Product:
    """`alpha * (a @ b) * factors + beta * addend`."""

    node: Node
    #: M x K and K x N, or a batch of each, or an image and a filter.
    a: Node
    b: Node
    alpha: Any = 1
    factors: tuple[Node, ...] = ()
    beta: Any = 1
    addend: Node | None = None
    #: Those of `a` and of `b`, laid out like them.
    block_scales: tuple[Node, Node] | None = None
    fast_accumulation: bool = False

    def term(self, resolve: Resolve) -> Term:
        """What the operator itself computes."""
        dtype = value_of(self.node).dtype
        kind = "float" if dtype.is_floating_point else "int"

        def value(argument: Any) -> Any:
            is_node = isinstance(argument, Node)
            return as_kind(resolve(argument, torch.float32) if is_node else argument, kind)

        term = Term("Acc", (kind,), kind)
        for factor in (*self.factors, self.alpha):
            term = times(term, value(factor))
        # With a beta of 0 the addend is not read, so a NaN in it has no effect.
        if self.addend is not None and self.beta != 0:
            term = apply("add", term, times(value(self.addend), value(self.beta)))
        # What follows a product in float8 is a cast, which expects that coarse a value.
        return rounded(term, dtype) if dtype.itemsize == 1 else term


def _plain(node: Node) -> Product:
    a, b, *_ = arguments(node).values()
    return Product(node, a, b)


def _with_addend(node: Node) -> Product:
    given = arguments(node)
    addend, a, b, *_ = given.values()
    if given["alpha"] == 0:
        raise Unfit("its alpha is 0")
    return Product(node, a, b, given["alpha"], beta=given["beta"], addend=addend)


def _scaled(node: Node) -> Product:
    a, b, scale_a, scale_b, bias, scale_result, _, is_fast = arguments(node).values()
    if scale_result is not None:
        raise Unfit("it has a `scale_result`")
    (m, k), n = value_of(a).shape, value_of(b).shape[1]
    left, right = value_of(scale_a), value_of(scale_b)
    if left.dtype == right.dtype == torch.float32:
        if all(
            same(scales.numel(), 1) or (scales.ndim == 2 and same_shape(scales.shape, vector))
            for scales, vector in ((left, (m, 1)), (right, (1, n)))
        ):
            scales = scale_a, scale_b
            return Product(node, a, b, factors=scales, addend=bias, fast_accumulation=is_fast)
        deep, across = (k + BLOCK - 1) // BLOCK, (n + BLOCK - 1) // BLOCK
        is_blocked = same_shape(left.shape, (m, deep)) and same_shape(right.shape, (deep, across))
        if is_blocked and left.ndim == right.ndim == 2:
            return Product(node, a, b, addend=bias, block_scales=(scale_a, scale_b))
    raise Unfit("its scales are not float32 for each tensor, each row, or 1x128 and 128x128 blocks")


READERS: dict[Any, Callable[[Node], Product]] = {
    aten.mm: _plain,
    aten.bmm: _plain,
    aten._int_mm: _plain,
    aten.addmm: _with_addend,
    aten.baddbmm: _with_addend,
    aten._scaled_mm: _scaled,
}


def check(product: Product, is_testing: bool, allows_tf32: bool) -> None:
    """Raises `Unfit` unless evt computes the product as PyTorch would."""
    a, b, result = value_of(product.a), value_of(product.b), value_of(product.node)
    if a.device.type == "cpu":
        if not is_testing:
            raise Unfit("it is on the CPU, where evt is a reference and no faster")
    elif not a.is_cuda or torch.version.hip or torch.cuda.get_device_capability(a.device) < (8, 0):
        raise Unfit(f"{a.device} is not an NVIDIA GPU from Ampere on")
    try:
        check_inputs((element_of(a.dtype), element_of(b.dtype)), False, False)
    except TypeError:
        raise Unfit(f"evt does not multiply {a.dtype} by {b.dtype}") from None
    if not a.dtype.is_floating_point and result.dtype != torch.int32:
        raise Unfit(f"its sums are of {result.dtype}")
    if a.dtype == torch.float32 and not allows_tf32:
        raise Unfit("PyTorch does not allow tf32, and beside an exact product a tail costs little")
    if any(hint(size) == 0 for size in (*a.shape, *b.shape)):
        raise Unfit("it is empty")
