"""A convolution, and the elementwise tail that follows it: a batch norm, a residual, an activation.

Its results have their channels last, as Inductor's own convolutions' do, whatever the graph had.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from .._convolution.layouts import usual
from . import pointwise
from .launch import FUSED_CONVOLUTION
from .nodes import Unfit, arguments, aten, family, hint, padded, same, same_shape, value_of
from .products import Product
from .rewrite import Builder
from .tails import RESHAPES, Tail, passed_type
from .terms import Operand
from .worth import is_too_large

#: What they give depends on the strides of what they read.
_SEE_STRIDES = (aten.as_strided, aten.as_strided_scatter, aten.as_strided_copy, aten.view)


def read(node: Node) -> Product:
    given = arguments(node)
    sizes = [*given["stride"], *given["padding"], *given["dilation"], *given["output_padding"]]
    if any(isinstance(each, Node) for each in (*sizes, given["groups"])):
        raise Unfit("its geometry is symbolic")
    if min(given["padding"]) < 0 or not value_of(node).dtype.is_floating_point:
        raise Unfit("it crops, or is of integers")
    return Product(node, given["input"], given["weight"], addend=given["bias"])


def check_speed(product: Product) -> None:
    if arguments(product.node)["groups"] > 1 and hint(value_of(product.b).shape[1]) < 32:
        raise Unfit("cuDNN is often faster for groups of so few channels")


class ConvolutionTail(Tail):
    """Its columns are the second axis."""

    #: Whether what is being resolved is a vector of channels, whatever its shape.
    _is_in_vector = False

    def _take(self, node: Node) -> None:
        if not pointwise.is_known(node):
            raise Unfit("a convolution's tail is elementwise")
        value = value_of(node)
        if value.ndim != value_of(self.product.node).ndim or not same_shape(
            value.shape, value_of(self.product.node).shape
        ):
            raise Unfit("it broadcasts the convolution")
        self.terms[node] = pointwise.translate(node, lambda x, to: self._resolve(x, to, value))

    def _is_per_channel(self, node: Node, beside: Tensor) -> bool:
        value = node.meta.get("val")
        if not isinstance(value, Tensor) or not same(value.numel(), beside.shape[1]):
            return False
        # The bias is resolved before the convolution has a term.
        is_flat = self._is_in_vector or not self.terms
        return is_flat or same(padded(value.shape, beside.ndim)[1], beside.shape[1])

    def _resolve(self, node: Node, dtype: torch.dtype, beside: Tensor) -> Any:
        """A batch norm's arithmetic on its vectors joins the tail, and so needs no launch."""
        if node in self.terms or not self._is_per_channel(node, beside):
            return super()._resolve(node, dtype, beside)
        was, self._is_in_vector = self._is_in_vector, True
        leaves, absorbed = dict(self._leaves), set(self.absorbed)
        try:
            self.absorbed.add(node)
            if family(node) in RESHAPES and "dtype" not in arguments(node):
                return self._resolve(node.all_input_nodes[0], dtype, beside)
            if pointwise.is_known(node) and len(node.users) == 1 and family(node) is not aten.clone:
                return pointwise.translate(node, lambda x, to: self._resolve(x, to, beside))
            raise Unfit("it is an operand")
        except Unfit:
            self._leaves, self.absorbed = leaves, absorbed
            return self._leaf(self._operand(node, dtype, beside))
        finally:
            self._is_in_vector = was

    def _operand(self, node: Node, dtype: torch.dtype, beside: Tensor) -> Operand:
        value = value_of(node)
        if value.device != self._device:
            raise Unfit(f"{node} is on another device")
        if self._is_per_channel(node, beside):
            kind = "PerCol"
        elif same(value.numel(), 1):
            kind = "Scalar"
        elif (
            value.ndim == beside.ndim
            and same_shape(value.shape, beside.shape)
            and not self._is_in_vector
        ):
            kind = "In"
        else:
            raise Unfit(f"{node} is neither a vector of channels nor an image")
        return Operand(node, kind, beside.shape, passed_type(value.dtype, kind, dtype))


def longest_tail(product: Product) -> ConvolutionTail:
    weight, refused = value_of(product.b), set[Node]()
    depth = hint(weight.numel() // weight.shape[0])
    while True:
        tail = ConvolutionTail(product, refused)
        if len(tail.nodes) == 1 or not is_too_large(tail, depth):
            return tail
        refused.add(next(reversed(tail.nodes)))


class ConvolutionBuilder(Builder):
    def launch(self, recipe: str, operands: list[Operand]) -> Node:
        product, nodes = self._tail.product, self._tail.anchor.graph.nodes
        given = arguments(product.node)
        keeps_strides = any(family(node) in _SEE_STRIDES for node in nodes)
        layout = usual(value_of(product.node)) if keeps_strides else "nhwc"
        return self.call(
            FUSED_CONVOLUTION,
            recipe,
            self._image(product.a, layout),
            product.b,
            [self._operand(each, layout) for each in operands],
            *(
                given[name]
                for name in (
                    "stride",
                    "padding",
                    "dilation",
                    "transposed",
                    "output_padding",
                    "groups",
                )
            ),
            layout,
        )

    def _image(self, node: Node, layout: str) -> Node:
        """Inductor then writes it channels last. evt repacks a graph's input as quickly."""
        value = value_of(node)
        if (
            layout == "nchw"
            or node.op == "placeholder"
            or value.ndim == 3
            or usual(value) == "nhwc"
        ):
            return node
        order = torch.channels_last if value.ndim == 4 else torch.channels_last_3d
        for user in node.users:
            is_copy = (
                user.target is aten.clone.default and user.kwargs.get("memory_format") == order
            )
            if is_copy and user < self._tail.anchor and user not in self._tail.nodes:
                return user
        return self.call(aten.clone.default, node, memory_format=order)

    def _operand(self, operand: Operand, layout: str) -> Node:
        if operand.kind == "Scalar":
            return self.scalar(operand)
        node = self.cast(operand.node, operand.dtype)
        return self._image(node, layout) if operand.kind == "In" else self.reshape(node, [-1])

    def result(self, node: Node, stored: Node) -> Node:
        return stored
