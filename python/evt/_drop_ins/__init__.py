"""Calls that stand in for PyTorch's own, and what they have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from torch import Tensor

from .. import _native
from .._functions import with_shortcut
from .._torch.tensors import check

_Function = TypeVar("_Function", bound=Callable[..., Any])

FUSIONS = {fusion.name: fusion for fusion in _native._fusions}

#: The names of A and B in `torch`, `torch.ops.aten` and `torch.nn.functional`.
_MATRICES = {"input": "a", "self": "a", "mat_a": "a", "mat2": "b", "mat_b": "b"}
_ALIASES = frozenset(_MATRICES)


def with_pytorchs_keywords(function: _Function) -> _Function:
    """Lets `function` take `a` and `b` by the names that PyTorch gives them."""

    def twin(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if keywords and not _ALIASES.isdisjoint(keywords):
            for alias, name in _MATRICES.items():
                if alias in keywords:
                    if name in keywords or len(arguments) > "ab".index(name):
                        raise TypeError(f"{function.__name__} got both `{name}` and `{alias}`")
                    keywords[name] = keywords.pop(alias)
        return function(*arguments, **keywords)

    quick = with_shortcut("evt", function.__name__, twin, {})
    return cast(_Function, functools.wraps(function)(quick))


def check_tensors(names: Iterable[str], values: Iterable[Any], required: int) -> None:
    """Each value must be a tensor that an operator can take or, after the first few, None."""
    named = list(zip(names, values, strict=False))
    for at, (name, value) in enumerate(named):
        if not isinstance(value, Tensor) and (value is not None or at < required):
            raise TypeError(f"`{name}`: expected a tensor, found {type(value).__name__}")
    check(named)
