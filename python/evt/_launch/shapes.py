"""The shapes of a call's results, and the caller's shapes as those that a kernel takes.

A kernel has at most one batch axis, and its vectors have no axis of 1 for broadcasting.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .._catalogue import NIBBLES, Line, Operand
from .arrays import Array, Product, is_array

#: The kinds of operand that are not matrices, by the axis of the result that they follow.
VECTOR_AXES = {"PerRow": -2, "PerRowOut": -2, "PerCol": -1, "PerColOut": -1}
VECTOR_AXES |= {"Scalar": 0, "ScalarOut": 0}


class Extent(NamedTuple):
    """The sizes of a product."""

    #: The axes that count batches or groups.
    groups: list[int]
    #: The result's axes but the last.
    rows: list[int]
    #: The width of a result that has one part.
    cols: int


def product_shape(line: Line, product: Product, values: list[Any]) -> tuple[Any, Any]:
    """The shapes of A and B. Without them the first matrix to read gives M and N.

    K is then 0, as it is here for a convolution.
    """
    if line.geometry is not None:
        per_element = 2 if line.inputs[0] in NIBBLES else 1
        rows, cols = line.geometry.product(product.a.shape, product.b.shape, per_element)
        return (rows, 0), (cols, 0)
    if product.gather_rows is not None:
        return (product.gather_rows.shape[0], product.a.shape[1]), product.b.shape
    if product.a is not None:
        return product.a.shape, product.b.shape
    for operand, value in zip(line.operands, values, strict=True):
        if operand.kind in ("In", "Src", "InOut") and is_array(value) and len(value.shape) > 0:
            cols = value.shape[-1] * operand.columns_per_element // operand.parts
            return (*value.shape[:-1], 0), (cols * (2 if line.gated else 1), 0)
    return (1, 0), (1, 0)


def extent_of(line: Line, product: Product, values: list[Any]) -> Extent:
    a, b = product_shape(line, product, values)
    groups = list(a[:-2] if len(b) == 2 or (len(a) == 3 and a[0] != 1) else b[:-2])
    for sizes in (product.row_groups, product.depth_groups, product.group_shapes):
        groups = groups if sizes is None else [sizes.shape[0]]
    rows = [a[-2]] if product.row_groups is not None else [*groups, *a[-2:-1]]
    return Extent(groups, rows, b[-2] // 2 if line.gated else b[-2])


def output_shape(line: Line, operand: Operand, extent: Extent, values: list[Any]) -> list[int]:
    groups, rows, cols = extent.groups, extent.rows, extent.cols * operand.parts
    if operand.kind == "ScalarOut":
        return []
    if operand.kind == "PerRowOut":
        return rows
    if operand.kind == "PerColOut":
        return [*groups, cols]
    # Sizes that make no sense are clamped, so that the launch gets to name their cause.
    if operand.kind == "PerRowListOut":
        lengths = None if operand.columns_from is None else values[operand.columns_from]
        length = lengths[0] if lengths else operand.columns
        return [*rows, min(max(_whole(length), 0), operand.columns)]
    for other, value in zip(line.operands, values, strict=True):
        cols = cols // max(_whole(value), 1) if other.kind == "DiagonalBlocks" and value else cols
    unit = operand.columns if operand.kind == "PerBlockOut" else operand.columns_per_element
    return [*rows, (cols + unit - 1) // unit]


def _whole(number: Any) -> Any:
    """`int` would fix a symbolic integer at its present value."""
    return int(number) if isinstance(number, float) else number


def fit(line: Line, product: Product, values: list[Any]) -> tuple[Product, list[Any]]:
    """The same arrays, with at most one batch axis and no axis for broadcasting."""
    extent, fitted = extent_of(line, product, values), []
    for operand, value in zip(line.operands, values, strict=True):
        if operand.kind in VECTOR_AXES and is_array(value):
            value = _vector(operand, value, extent)
        elif is_array(value) and (operand.kind != "Table" or value.ndim > 3):
            value = _fold(operand.keyword, value, extent.groups, 2, operand.is_output)
        fitted.append(value)
    if len(extent.groups) > 1:
        product = product._replace(
            **{
                name: _fold(name, array, extent.groups, 0 if name == "valid_rows" else 2, False)
                for name, array in zip(Product._fields, product, strict=True)
                if array is not None
            }
        )
    return product, fitted


def _vector(operand: Operand, array: Array, extent: Extent) -> Array:
    array, own_axes = squeezed(operand, array, extent), 1 if VECTOR_AXES[operand.kind] else 0
    return _fold(operand.keyword, array, extent.groups, own_axes, operand.is_output)


def squeezed(operand: Operand, array: Array, extent: Extent) -> Array:
    """A scalar or a vector, without the axes of a matrix along which it is broadcast."""
    name, shape, axis = operand.keyword, tuple(array.shape), VECTOR_AXES[operand.kind]
    groups = extent.groups
    rows = extent.rows[-1] if extent.rows else 1
    length = extent.cols * operand.parts if axis == -1 else rows
    is_column = len(shape) > 1 and length != 1 and shape[-2:] == (length, 1)
    if is_column and len(shape) == 2 and groups == [length] and axis != -2:
        # Broadcasting settles this for a row's values, and for no others.
        if axis == -1 or len(extent.rows) > 1:
            other = f"[{length}] for each column" if axis else "an operand that follows the rows"
            raise ValueError(
                f"`{name}`: the shape {list(shape)} is ambiguous with {length} batches or groups: "
                f"pass [{length}, 1, 1] for each of those, or {other}"
            )
    elif is_column and axis:
        array = _without(array, -1)
    elif groups and len(shape) == len(groups) + 2:
        # It has the result's axes, and is broadcast along one or both of the last two.
        if axis == 0 and shape[-2:] == (1, 1):
            array = _without(_without(array, -1), -1)
        elif axis and shape[-3 - axis] == 1:
            array = _without(array, -3 - axis)
    return array


def _without(array: Array, axis: int) -> Array:
    shape, strides = list(array.shape), list(array.stride())
    del shape[axis], strides[axis]
    return array.as_strided(shape, strides)


def _fold(name: str, array: Array, groups: Sequence[int], own_axes: int, writes: bool) -> Array:
    """Makes one axis of several that count batches. `own_axes` follow them."""
    split = len(array.shape) - own_axes
    if len(groups) < 2 or split <= 0:
        return array
    shape, strides = tuple(array.shape), array.stride()
    if all(size == 1 for size in shape[:split]):
        return array.as_strided(shape[split:], strides[split:])
    sizes = zip(shape, groups, strict=False)
    if split != len(groups) or any(size != want and (writes or size != 1) for size, want in sizes):
        raise ValueError(
            f"`{name}`: expected the batch axes {list(groups)} or none, "
            f"found the shape {list(shape)}"
        )
    # An axis of 1 is broadcast. The batches lie evenly if each axis steps over the next.
    axes = zip(groups, shape, strides, strict=False)
    steps = [(count, stride if size == count else 0) for count, size, stride in axes if count != 1]
    if 0 in shape or all(outer == count * inner for (_, outer), (count, inner) in pairwise(steps)):
        step = steps[-1][1] if steps else 0
        return array.as_strided((math.prod(groups), *shape[split:]), (step, *strides[split:]))
    # Only a tensor can be copied.
    if writes or not hasattr(array, "expand"):
        raise ValueError(
            f"`{name}`: expected batch axes that can be viewed as one, "
            f"found the shape {list(shape)} with strides {list(strides)}"
        )
    return array.expand(*groups, *shape[split:]).flatten(0, split - 1)
