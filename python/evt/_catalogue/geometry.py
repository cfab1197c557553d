"""A convolution, as a fusion's call carries it, and the matrices that its tensors are.

An image's axes are batch, channels and then those of its pixels. A filter's are PyTorch's.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

#: The keyword of a fusion's call that has a geometry's text.
KEYWORD = "_convolution"
FORWARD, TRANSPOSED, WEIGHT = "forward", "transposed", "weight"
AXES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}

Shape = Sequence[Any]


class Geometry(NamedTuple):
    """All of a convolution but the sizes of its images, which may be symbolic."""

    #: For `WEIGHT`, A is the gradient of the outputs and B the image.
    kind: str
    taps: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    before: tuple[int, ...]
    #: It may be negative. In a transposed convolution, the last patch ends where this padding does.
    after: tuple[int, ...]
    groups: int
    zero_point: int = 0
    #: Those of A and of B, or "" where their strides tell, and that of the epilogue's matrices.
    layouts: tuple[str, str, str] = ("", "", "nhwc")

    @property
    def text(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @property
    def side(self) -> int:
        """Which of A and B is patches."""
        return int(self.kind == WEIGHT)

    def _spare(self) -> list[int]:
        """What the padding adds to each axis, less what a patch reaches over."""
        axes = zip(self.taps, self.dilation, self.before, self.after, strict=True)
        return [before + after - (taps - 1) * step - 1 for taps, step, before, after in axes]

    def outputs(self, sizes: Shape) -> list[Any]:
        """The sizes of the image that a pass makes from one of these."""
        axes = zip(sizes, self._spare(), self.stride, strict=True)
        if self.kind == TRANSPOSED:
            return [(size - 1) * stride - spare for size, spare, stride in axes]
        return [(size + spare) // stride + 1 for size, spare, stride in axes]

    def transposed(self, sizes: Shape) -> Geometry:
        """The pass from the outputs of this forward one back to an image of these sizes."""
        axes = zip(sizes, self._spare(), self.stride, self.after, strict=True)
        after = tuple(after - int((size + spare) % stride) for size, spare, stride, after in axes)
        return self._replace(kind=TRANSPOSED, after=after)

    def product(self, a: Shape, b: Shape, per_element: int) -> tuple[Any, Any]:
        """M and N. An element of the inputs holds `per_element` channels."""
        if self.kind == WEIGHT:
            return a[1], math.prod(self.taps) * (b[1] // self.groups)
        cols = b[0] if self.kind == FORWARD else b[1] * per_element * self.groups
        return a[0] * math.prod(self.outputs(a[2:])), cols

    def for_kernel(self, image: Shape) -> tuple[Any, ...]:
        """As `binding/src/arguments.rs` reads it, for the input that is patches."""
        sizes = self.outputs(image[2:]) if self.kind == TRANSPOSED else image[2:]
        padding = zip(self.before, self.after, strict=True)
        axes = zip(sizes, self.taps, self.stride, self.dilation, padding, strict=True)
        return list(axes), self.groups, self.zero_point, self.kind == TRANSPOSED


@functools.lru_cache(1024)
def parse(text: str) -> Geometry:
    """The inverse of `Geometry.text`."""
    fields: list[Any] = [tuple(x) if isinstance(x, list) else x for x in json.loads(text)]
    return Geometry(*fields)


def matrix_of(
    shape: Shape, strides: Shape, is_filter: bool
) -> tuple[tuple[int, int], tuple[int, int] | None]:
    """The shape of an image's or a filter's matrix, and its strides if it has any."""
    images, channels, *pixels = zip(shape, strides, strict=True)
    rows, cols = ([images], [*pixels, channels]) if is_filter else ([images, *pixels], [channels])
    size = math.prod(x for x, _ in rows), math.prod(x for x, _ in cols)
    steps = []
    for axes in (rows, cols):
        long = [(count, step) for count, step in axes if count > 1 and 0 not in size]
        if any(outer != count * inner for (_, outer), (count, inner) in pairwise(long)):
            return size, None
        steps.append(long[-1][1] if long else 0)
    return size, (steps[0], steps[1])
