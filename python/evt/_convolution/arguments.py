"""PyTorch's arguments of a convolution, as a `Geometry`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .._catalogue.geometry import AXES, FORWARD, TRANSPOSED, Geometry
from .._torch.tensors import holds

#: No size reaches this, so that each fits the kernel's integers.
_LIMIT = 2**30


class Settings(NamedTuple):
    """All of a call but its tensors and its epilogue's keywords."""

    #: The function's, such as "conv_transpose2d".
    name: str
    stride: Any
    padding: Any
    output_padding: Any
    dilation: Any
    groups: Any
    #: The epilogue's namespace and operator.
    fusion: tuple[str, str] | None
    zero_point: Any
    input_layout: str | None
    weight_layout: str | None
    out_layout: str | None
    allows_tf32: bool

    @property
    def rank(self) -> int:
        return int(self.name[-2])

    @property
    def is_transposed(self) -> bool:
        return "transpose" in self.name


def _whole(name: str, value: Any, least: int, where: str = "") -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}`: expected integers, found {type(value).__name__}") from None
    if not least <= number < _LIMIT:
        raise ValueError(
            f"`{name}`: expected {least} or more, and under 2^30{where}, found {number}"
        )
    return number


def _each_axis(name: str, value: Any, rank: int) -> list[tuple[Any, str]]:
    """With the words that name the axis."""
    items = list(value) if isinstance(value, Sequence) else [value]
    if len(items) not in (1, rank):
        raise ValueError(f"`{name}`: expected one value or {rank}, found {value}")
    return [(items[at % len(items)], f", along the {axis}") for at, axis in enumerate(AXES[rank])]


def _sizes(name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    return tuple(_whole(name, item, least, where) for item, where in _each_axis(name, value, rank))


def _padding(settings: Settings, reaches: list[int], stride: tuple[int, ...]) -> list[list[int]]:
    """Before and after each axis. `reaches` is from the filter's first tap to its last."""
    padding = settings.padding
    if not isinstance(padding, str):
        pairs = []
        for item, where in _each_axis("padding", padding, settings.rank):
            ends = item if isinstance(item, Sequence) and len(item) == 2 else (item, item)
            pairs.append([_whole("padding", end, 0, where) for end in ends])
        return pairs
    if padding not in ("same", "valid") or settings.is_transposed:
        words = "" if settings.is_transposed else ", 'same' or 'valid'"
        raise ValueError(f"`padding`: expected integers{words}, found {padding!r}")
    if padding == "same" and max(stride) > 1:
        raise ValueError(f"`stride`: expected 1, as `padding` is 'same', found {stride}")
    return [[x // 2, x - x // 2] if padding == "same" else [0, 0] for x in reaches]


def geometry_of(settings: Settings, image: Tensor, weight: Tensor) -> Geometry:
    """Both tensors have a batch or an output channel, a channel and then the axes."""
    rank, groups = settings.rank, _whole("groups", settings.groups, 1)
    taps = _sizes("weight", weight.shape[2:], rank, 1)
    stride, dilation = (_sizes(x, getattr(settings, x), rank, 1) for x in ("stride", "dilation"))
    reaches = [(count - 1) * step for count, step in zip(taps, dilation, strict=True)]
    before, after = zip(*_padding(settings, reaches, stride), strict=True)
    extra = _sizes("output_padding", settings.output_padding, rank, 0)
    for axis, own, *steps in zip(AXES[rank], extra, stride, dilation, strict=True):
        if own >= max(steps):
            expected = f"less than the stride or the dilation, along the {axis}"
            raise ValueError(f"`output_padding`: expected {expected}, found {own}")
    geometry = Geometry(
        TRANSPOSED if settings.is_transposed else FORWARD,
        taps,
        stride,
        dilation,
        before,
        tuple(map(operator.sub, after, extra)),
        groups,
        _whole("input_zero_point", settings.zero_point, -128),
    )
    sizes = image.shape[2:]
    for axis, size, outputs in zip(AXES[rank], sizes, geometry.outputs(sizes), strict=True):
        if holds(size < 1) or holds(outputs < 1):
            expected = f"a {axis} that leaves an output, with this filter and padding"
            raise ValueError(f"`input`: expected {expected}, found {size}")
    return geometry


def check_channels(geometry: Geometry, image: Tensor, weight: Tensor, per_element: int) -> None:
    groups, (rows, cols), found = geometry.groups, weight.shape[:2], image.shape[1]
    if holds(rows % groups != 0):
        raise ValueError(
            f"`weight`: expected a first axis that {groups} groups divide, found {rows}"
        )
    expected = cols * groups if geometry.kind == FORWARD else rows // per_element
    if holds(found != expected):
        cause = f"for a `weight` of {list(weight.shape)} in {groups} groups"
        raise ValueError(f"`input`: expected {expected} channels, {cause}, found {found}")
