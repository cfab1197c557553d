"""`top_k_router` past what one tile can rank: a product into float32, then `top_k_of_logits`."""

from __future__ import annotations

import sys
from typing import Any

from ._arrays import as_number, is_array
from ._call import HAS_TORCH
from ._launch import renamed

if HAS_TORCH:
    import torch

    from ._tensors import autocast_dtype, wants_gradient

_FUSED_EXPERTS, _FUSED_TOP = 256, 8
_MOST_EXPERTS, _MOST_TOP = 512, 16
_OF_THE_RANKING = ("top", "indices", "weights")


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
    return bool(is_product and (b.shape[-2] > _FUSED_EXPERTS or top > _FUSED_TOP))


def _empty(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    if HAS_TORCH and isinstance(like, torch.Tensor):
        return like.new_empty(shape, dtype=getattr(torch, dtype))
    if not hasattr(like, "__array_namespace__"):
        raise TypeError(f"`a`: expected an array that can make others, found {type(like).__name__}")
    library = like.__array_namespace__()
    return library.empty(shape, dtype=getattr(library, dtype), device=like.device)


def _differentiable(logits: Any, top: int, given: dict[str, Any]) -> Any:
    for name in ("indices", "weights"):
        if is_array(given.get(name)):
            raise ValueError(f"`{name}`: expected None, as an argument requires a gradient")
    indices, _ = sys.modules["evt"].choose_experts(logits.detach(), top)
    return indices, logits.gather(-1, indices.long()).softmax(-1)


def route(given: dict[str, Any]) -> Any:
    evt, a, b, top = sys.modules["evt"], given["a"], given["b"], _top(given)
    beyond = f"with more than {_FUSED_EXPERTS} experts or a `top` above {_FUSED_TOP}"
    if b.ndim != 2 or b.shape[0] > _MOST_EXPERTS:
        expected = f"one matrix of at most {_MOST_EXPERTS} rows {beyond}"
        raise ValueError(f"`b`: expected {expected}, found the shape {list(b.shape)}")
    if not 1 <= top <= _MOST_TOP:
        raise ValueError(f"`top`: expected a `k` from 1 to {_MOST_TOP}, found {top}")
    for name in ("valid_rows", "row_groups", "depth_groups", "group_shapes", "gather_rows"):
        if name in given:
            raise ValueError(f"`{name}`: expected None {beyond}")

    rows = tuple(a.shape[:-1])
    logits = _empty(a, (*rows, _MOST_EXPERTS), "float32")
    product = {name: value for name, value in given.items() if name not in _OF_THE_RANKING}
    low = autocast_dtype(a) if HAS_TORCH and isinstance(a, torch.Tensor) else None
    if low is not None and torch.float32 in (a.dtype, b.dtype):
        product |= {"a": a.to(low), "b": b.to(low)}
    multiply = evt.lin_comb_per_col_bias if "bias" in given else evt.scaled_acc
    if HAS_TORCH and wants_gradient(given.values()):
        return _differentiable(multiply(**product, out_dtype=torch.float32), top, given)
    multiply(**product, out=logits[..., : b.shape[0]])
    if 0 in rows:
        lists = (("indices", "int32"), ("weights", "float32"))
        return tuple(
            given[x] if is_array(given.get(x)) else _empty(a, (*rows, top), y) for x, y in lists
        )
    ranking = {name: given.get(name) for name in ("indices", "weights", "max_sms", "stream")}
    try:
        return evt.top_k_of_logits(logits, experts=b.shape[0], top=top, **ranking)
    except ValueError as error:
        raise renamed(error, {"experts": "b"}) from None
