"""One call of a convolution: its types, its layouts and its epilogue's operands."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._catalogue import EXACT, FUSIONS, IMAGE_KINDS, NIBBLES, Fusion
from .._catalogue.geometry import KEYWORD, Geometry
from .._functions import with_shortcut
from .._functions.calls import bind, call
from .._functions.signatures import keywords_of
from .._launch import renamed
from .._launch.arrays import Product
from .._torch.tensors import WIDE, autocast_dtype, check, holds, wants_gradient
from . import layouts, passes
from .arguments import Settings, check_channels, geometry_of
from .layouts import INTERLEAVED, REORDERED, Results

#: The keywords of a product that a convolution lacks.
_OF_PRODUCTS = (*Product._fields, "out", "stream")


def _long_way(arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    image, weight, bias, *rest = arguments
    given = {
        name: x for name, x in {**named, "bias": named.get("bias", bias)}.items() if x is not None
    }
    if bias is not None and given["bias"] is not bias:
        raise TypeError(f"{rest[0]} got a second argument `bias`")
    try:
        return _convolve(Settings(*rest), image, weight, given)
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(*renamed(ValueError(error), {"a": "input", "b": "weight"}).args) from None


#: Takes the three tensors, then `Settings`'s fields, and the epilogue's keywords.
convolve = with_shortcut("evt", "convolve", _long_way, {})


def _convolve(settings: Settings, image: Tensor, weight: Tensor, given: dict[str, Any]) -> Any:
    for name, tensor in (("input", image), ("weight", weight)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"`{name}`: expected a tensor, found {type(tensor).__name__}")
    check([("input", image), ("weight", weight), *given.items()])
    read_as = given.get("read_as")
    is_narrow = (read_as[0] if isinstance(read_as, tuple) and read_as else read_as) in tuple(
        NIBBLES
    )
    is_batched = image.ndim != settings.rank + 1 + bool(settings.input_layout)
    image, weight = _in_usual_shapes(
        settings, image if is_batched else image[None], weight, 1 + is_narrow
    )
    geometry = geometry_of(settings, image, weight)
    check_channels(geometry, image, weight, 1 + is_narrow)

    if geometry.zero_point and image.dtype.is_floating_point:
        raise ValueError(f"`input_zero_point`: expected 0 for an input of {image.dtype}")

    if read_as is None and (low := autocast_dtype(image)) is not None:
        image, weight = (x.to(low) if x.dtype in WIDE else x for x in (image, weight))
    # cuDNN's switch has no say on the CPU.
    if read_as is None and image.dtype == weight.dtype == torch.float32:
        given["read_as"] = "tf32" if settings.allows_tf32 and image.is_cuda else EXACT
    layout = settings.out_layout or settings.input_layout or layouts.usual(image, weight)
    own = settings.input_layout or "", settings.weight_layout or ""
    if wants_gradient([image, weight, *given.values()]) and (any(own) or layout in INTERLEAVED):
        raise ValueError("an interleaved layout has no derivative: detach, or use torch.no_grad()")

    geometry = geometry._replace(layouts=(*own, layout))
    results = Results(image.shape[0], geometry.outputs(image.shape[2:]), layout, layout, is_batched)
    plain: Any = passes.plain_epilogue(not image.dtype.is_floating_point)
    fusion = FUSIONS[settings.fusion or plain._fusion]
    _check_keywords(settings, fusion, given)
    if settings.fusion is None:
        _check_bias(
            given.get("bias"), geometry.product(image.shape, weight.shape, 1 + is_narrow)[1]
        )
        if image.dtype in WIDE and layout not in INTERLEAVED:
            bias = given.pop("bias", None)
            result = passes.run(geometry, image, weight, bias, given)
            return result if is_batched else result[0]
    return _under_epilogue(fusion, geometry, results, {**given, "a": image, "b": weight})


def _in_usual_shapes(
    settings: Settings, image: Tensor, weight: Tensor, per_element: int
) -> tuple[Tensor, Tensor]:
    layouts.check_name("input_layout", settings.input_layout, [*INTERLEAVED])
    layouts.check_name("weight_layout", settings.weight_layout, [*INTERLEAVED, *REORDERED])
    layouts.check_name("out_layout", settings.out_layout, ["nchw", "nhwc", *INTERLEAVED])
    rank, found = settings.rank, []
    for name, tensor in (("input", image), ("weight", weight)):
        if layout := getattr(settings, f"{name}_layout"):
            tensor = layouts.as_channels_first(name, tensor, layout, rank, per_element)
        elif tensor.ndim != rank + 2:
            axes = f"{rank + 1} or {rank + 2}" if name == "input" else rank + 2
            raise ValueError(f"`{name}`: expected {axes} axes, found {list(tensor.shape)}")
        found.append(tensor)
    return found[0], found[1]


def _check_keywords(settings: Settings, fusion: Fusion, given: dict[str, Any]) -> None:
    if not fusion.takes_product:
        raise TypeError(f"`epilogue`: expected one that takes a product, found {fusion.name}")
    known = {keyword.name for keyword in keywords_of(fusion)}.difference(_OF_PRODUCTS)
    for name in given:
        if name == "bias" and name not in known:
            raise TypeError(f"`bias`: expected None, as {fusion.name} has no operand of that name")
        if name not in known:
            raise TypeError(f"{settings.name} got the unexpected argument `{name}`")


def _check_bias(bias: Any, channels: Any) -> None:
    if bias is not None and (
        not isinstance(bias, Tensor) or bias.ndim != 1 or holds(len(bias) != channels)
    ):
        found = list(bias.shape) if isinstance(bias, Tensor) else type(bias).__name__
        raise ValueError(f"`bias`: expected a vector of {channels} output channels, found {found}")


def _under_epilogue(
    fusion: Fusion, geometry: Geometry, results: Results, given: dict[str, Any]
) -> Any:
    line, _, values, *_ = bind(fusion, {**given, KEYWORD: geometry.text})
    operands = [
        each for each, value in zip(line.operands, values, strict=True) if value is not None
    ]
    shares_bytes = any(x.kind in IMAGE_KINDS and x.columns_per_element > 1 for x in operands)
    # A backward epilogue takes plain matrices.
    if results.layout == "nchw" and (shares_bytes or wants_gradient(given.values())):
        results = results._replace(computed="nhwc")
    taken = {
        each.keyword: results.take(each, given[each.keyword])
        for each in operands
        if isinstance(given.get(each.keyword), Tensor)
    }
    text = geometry._replace(layouts=(*geometry.layouts[:2], results.computed)).text
    found = call(convolve, fusion, {**given, **taken, KEYWORD: text})
    returned = [x for x in operands if x.is_output and not (fusion.returns and x.kind == "InOut")]
    each = found if isinstance(found, tuple) else [found][: len(returned)]
    images = tuple(
        given[x.keyword] if x.keyword in taken else results.give(x, result)
        for x, result in zip(returned, each, strict=True)
    )
    return images if isinstance(found, tuple) else next(iter(images), None)
