"""`top_k_router` past what one tile can rank: a product into float32, then `choose_experts`."""

from __future__ import annotations

import sys
from typing import Any

from .._catalogue import MOST_CHOSEN, MOST_EXPERTS, MOST_KEPT
from .._launch import renamed
from .._launch.arrays import HAS_TORCH, as_number, element_of, is_array

if HAS_TORCH:
    import torch

    from .._torch.tensors import autocast_dtype, wants_gradient

_FUSED_EXPERTS = 256
_LISTS = {"indices": "int32", "weights": "float32"}


def _top(given: dict[str, Any]) -> Any:
    top = given.get("top")
    top = top.get("k") if isinstance(top, dict) else top
    return as_number(top[-1] if isinstance(top, (tuple, list)) and top else top)


def is_wide(given: dict[str, Any]) -> bool:
    """False of a call that is wrong in any other way, so that it gets the usual error."""
    a, b, top = given.get("a"), given.get("b"), _top(given)
    if not all(is_array(x) and isinstance(getattr(x, "ndim", None), int) for x in (a, b)):
        return False
    a, b = given["a"], given["b"]
    is_product = a.ndim > 0 and b.ndim > 1 and top is not None
    return bool(is_product and (b.shape[-2] > _FUSED_EXPERTS or top > MOST_KEPT))


def _empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    if HAS_TORCH and isinstance(like, torch.Tensor):
        return like.new_empty(shape, dtype=getattr(torch, dtype))
    if not hasattr(like, "__array_namespace__"):
        raise TypeError(f"`a`: expected an array that can make others, found {type(like).__name__}")
    library = like.__array_namespace__()
    return library.empty(shape, dtype=getattr(library, dtype), device=like.device)


def _list(name: str, given: dict[str, Any], shape: tuple[int, ...]) -> Any:
    array = given.get(name, True)
    if array is True:
        return _empty(given["a"], shape, _LISTS[name])
    if not is_array(array):
        raise TypeError(f"`{name}`: expected an array or True, found {type(array).__name__}")
    if element_of(array.dtype) != element_of(_LISTS[name]):
        raise TypeError(f"`{name}`: expected {_LISTS[name]}, found {array.dtype}")
    if HAS_TORCH and isinstance(array, torch.Tensor) and array.numel() == 0:
        array.resize_(shape)
    if tuple(array.shape) != shape:
        raise ValueError(f"`{name}`: expected the shape {list(shape)}, found {list(array.shape)}")
    return array


def _as_matrix(name: str, array: Any) -> Any:
    """A view with one axis of rows."""
    if array.ndim == 2:
        return array
    shape = -1, array.shape[-1]
    try:
        if HAS_TORCH and isinstance(array, torch.Tensor):
            return array.view(shape)
        return array.__array_namespace__().reshape(array, shape, copy=False)
    except (AttributeError, RuntimeError, ValueError):
        raise ValueError(f"`{name}`: expected rows that can be viewed as one axis") from None


def _differentiable(logits: Any, top: int, given: dict[str, Any]) -> Any:
    for name in _LISTS:
        if is_array(given.get(name)):
            raise ValueError(f"`{name}`: expected None, as an argument requires a gradient")
    indices, _ = sys.modules["evt"].choose_experts(logits.detach(), top)
    return indices, logits.gather(-1, indices.long()).softmax(-1)


def route(given: dict[str, Any]) -> Any:
    evt, a, b, top = sys.modules["evt"], given["a"], given["b"], _top(given)
    beyond = f"with more than {_FUSED_EXPERTS} experts or a `top` above {MOST_KEPT}"
    if b.ndim != 2 or b.shape[0] > MOST_EXPERTS:
        expected = f"one matrix of at most {MOST_EXPERTS} rows {beyond}"
        raise ValueError(f"`b`: expected {expected}, found the shape {list(b.shape)}")
    if not 1 <= top <= (most := min(MOST_CHOSEN, b.shape[0])):
        raise ValueError(f"`top`: expected a `k` from 1 to {most}, found {top}")
    for name in ("valid_rows", "row_groups", "depth_groups", "group_shapes", "gather_rows"):
        if name in given:
            raise ValueError(f"`{name}`: expected None {beyond}")

    product = {name: value for name, value in given.items() if name not in ("top", *_LISTS)}
    low = autocast_dtype(a) if HAS_TORCH and isinstance(a, torch.Tensor) else None
    if low is not None and torch.float32 in (a.dtype, b.dtype):
        product |= {"a": a.to(low), "b": b.to(low)}
    multiply = evt.lin_comb_per_col_bias if "bias" in given else evt.scaled_acc
    if HAS_TORCH and wants_gradient(given.values()):
        return _differentiable(multiply(**product, out_dtype=torch.float32), top, given)

    rows = tuple(a.shape[:-1])
    lists = {name: _list(name, given, (*rows, top)) for name in _LISTS}
    logits = multiply(**product, out=_empty(a, (*rows, b.shape[0]), "float32"))
    if 0 not in rows:
        chosen, weights = (_as_matrix(name, array) for name, array in lists.items())
        options = {name: given.get(name) for name in ("max_sms", "stream")}
        try:
            evt._native._choose_experts(
                _as_matrix("a", logits), chosen=chosen, weights=weights, over_all=False, **options
            )
        except ValueError as error:
            raise renamed(error, {"chosen": "indices"}) from None
    return tuple(lists.values())
