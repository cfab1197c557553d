"""Images as a caller has them, and as the matrices that an epilogue reads and writes.

A matrix in another layout than "nhwc" is only its memory, in a tensor of the matrix's shape.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from .._catalogue import IMAGE_KINDS, Operand
from .._torch.tensors import holds

#: By layout, the channels of a pixel that lie together.
INTERLEAVED = {"nchw4": 4, "nchw32": 32, "nchw64": 64}
REORDERED = {"reordered32": 32, "reordered64": 64}


def check_name(name: str, layout: str | None, known: Sequence[str]) -> None:
    if layout is not None and layout not in known:
        raise ValueError(f"`{name}`: expected one of {', '.join(known)}, found {layout!r}")


def usual(*tensors: Tensor) -> str:
    """The layout that PyTorch gives a convolution of these."""
    formats = (suggest_memory_format(each) for each in tensors)
    return "nchw" if all(each == torch.contiguous_format for each in formats) else "nhwc"


def as_channels_first(
    name: str, tensor: Tensor, layout: str, rank: int, per_element: int
) -> Tensor:
    """The memory of an interleaved or reordered tensor, in the shape that it has in PyTorch."""
    together = (INTERLEAVED | REORDERED)[layout] // per_element
    if tensor.ndim != rank + 3 or holds(tensor.shape[-1] != together):
        expected = f"{rank + 3} axes with a last one of {together}, for {layout}"
        raise ValueError(f"`{name}`: expected {expected}, found {list(tensor.shape)}")
    if layout in REORDERED:
        planes, *sizes, count, _ = tensor.shape
    else:
        count, planes, *sizes, _ = tensor.shape
    return tensor.contiguous().view(count, planes * together, *sizes)


class Results(NamedTuple):
    """The images that a convolution's rows are."""

    count: Any
    sizes: list[Any]
    #: The caller's, and the kernel's.
    layout: str
    computed: str
    is_batched: bool

    @property
    def rows(self) -> Any:
        return self.count * math.prod(self.sizes)

    def take(self, operand: Operand, tensor: Tensor) -> Tensor:
        """An operand, as the epilogue takes it."""
        name, shape = operand.keyword, list(tensor.shape)
        if operand.kind in IMAGE_KINDS:
            taken = self._matrix(operand, tensor if self.is_batched else tensor[None])
        elif operand.kind in ("PerRow", "PerRowOut") and tensor.ndim > 1:
            has_channel = tensor.ndim == len(self.sizes) + 1 + self.is_batched
            image = tensor if has_channel else tensor.unsqueeze(-1 - len(self.sizes))
            taken = self._expanded(name, image, 1).reshape(self.rows)
        elif operand.kind in ("PerCol", "PerColOut") and tensor.ndim > 1:
            if tensor.ndim <= len(self.sizes) or holds(
                shape[-1 - len(self.sizes)] != tensor.numel()
            ):
                raise ValueError(f"`{name}`: expected one value for each channel, found {shape}")
            taken = tensor.flatten()
        elif operand.kind in ("PerBlockOut", "PerRowListOut"):
            image = tensor if self.is_batched else tensor[None]
            taken = matrix_of_image(self._expanded(name, image, None))
        else:
            return (
                tensor.reshape(())
                if operand.kind == "Scalar" and holds(tensor.numel() == 1)
                else tensor
            )
        if operand.is_output and not torch._C._is_alias_of(taken, tensor):  # type: ignore[attr-defined]
            expected = f"a tensor to write that is dense in {self.computed}"
            raise ValueError(f"`{name}`: expected {expected}, found the strides {tensor.stride()}")
        return taken

    def _expanded(self, name: str, image: Tensor, channels: int | None) -> Tensor:
        axis = -1 - len(self.sizes)
        wanted = [
            self.count,
            channels or (image.shape[axis] if image.ndim >= -axis else 1),
            *self.sizes,
        ]
        pairs = zip(reversed(image.shape), reversed(wanted), strict=False)
        if image.ndim > len(wanted) or any(holds(x != y) and holds(x != 1) for x, y in pairs):
            raise ValueError(f"`{name}`: expected the shape {wanted}, found {list(image.shape)}")
        return image.expand(wanted)

    def _matrix(self, operand: Operand, image: Tensor) -> Tensor:
        name, rank = operand.keyword, len(self.sizes)
        if self.layout in INTERLEAVED:
            image = as_channels_first(name, image, self.layout, rank, operand.columns_per_element)
        if operand.is_output and image.ndim != rank + 2:
            raise ValueError(
                f"`{name}`: expected an image of each result, found {list(image.shape)}"
            )
        whole = self._expanded(name, image, None)
        if self.computed == "nhwc":
            return matrix_of_image(whole)
        return whole.contiguous().view(self.rows, whole.shape[1])

    def give(self, operand: Operand, result: Tensor) -> Tensor:
        """One of the epilogue's results, as the caller gets it."""
        if operand.kind in ("ScalarOut", "PerColOut"):
            return result
        if operand.kind == "PerRowOut":
            image = result.view(self.count, *self.sizes)
        elif operand.kind not in IMAGE_KINDS or self.computed == "nhwc":
            image = image_of_matrix(result, self.count, self.sizes)
            image = image.contiguous() if self.layout == "nchw" and operand.kind == "Out" else image
        elif self.layout == "nchw":
            image = result.view(self.count, result.shape[1], *self.sizes)
        else:
            together = INTERLEAVED[self.layout] // operand.columns_per_element
            image = result.view(self.count, result.shape[1] // together, *self.sizes, together)
        return image if self.is_batched else image[0]


def matrix_of_image(image: Tensor) -> Tensor:
    return image.movedim(1, -1).flatten(0, -2)


def image_of_matrix(matrix: Tensor, count: Any, sizes: Sequence[Any]) -> Tensor:
    return torch.unflatten(matrix, 0, (count, *sizes)).movedim(-1, 1)


def reorder_filter(weight: Tensor, ways: int, *, read_as: str | None = None) -> Tensor:
    """A convolution's `weight` as CUTLASS's `reorder_convK` leaves it, for 32 or 64 `ways`.

    That is `[C / ways, *kernel, K, ways]`, with each run of `ways` output channels shuffled.
    A convolution takes it with `weight_layout="reordered32"` or "reordered64". With a `read_as` of
    's4' or 'u4', each uint8 holds two input channels.
    """
    if not isinstance(weight, Tensor) or not 3 <= weight.ndim <= 5:
        found = list(weight.shape) if isinstance(weight, Tensor) else type(weight).__name__
        raise ValueError(f"`weight`: expected a tensor of 3 to 5 axes, found {found}")
    if ways not in REORDERED.values():
        raise ValueError(f"`ways`: expected 32 or 64, found {ways!r}")
    check_name("read_as", read_as, ("s4", "u4"))
    if read_as and weight.dtype != torch.uint8:
        raise TypeError(
            f"`weight`: expected uint8, as `read_as` is {read_as!r}, found {weight.dtype}"
        )
    (rows, channels), together = weight.shape[:2], ways // (2 if read_as else 1)
    if rows % ways or channels % together:
        expected = f"multiples of {ways} output and input channels"
        raise ValueError(f"`weight`: expected {expected}, found {list(weight.shape)}")
    # A run is four lanes' quarters, each of pairs. It becomes pairs, each of four lanes'.
    runs = weight.unflatten(0, (rows // ways, 4, ways // 8, 2)).transpose(1, 2).flatten(0, 3)
    planes = torch.unflatten(runs, 1, (channels // together, together))
    return planes.movedim((0, 2), (-2, -1)).contiguous()
