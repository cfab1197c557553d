"""What a function's signature says of its operands, and the names that they get in Rust."""

from __future__ import annotations

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from .._launch.arrays import Product, as_number
from . import operands
from .graph import Kind
from .values import Bits, Value

#: Each kind of operand, with what it may hold.
_HOLDS: dict[type, tuple[type, ...]] = {
    operands.Acc: (float, int),
    operands.Scalar: (float, int),
    operands.PerRow: (float, int),
    operands.PerCol: (float, int),
    operands.In: (float, int, bool, Bits),
    operands.InOut: (float, int),
    operands.Table: (float, int),
    operands.Seed: (float,),
    operands.DiagonalBlocks: (float,),
}
_CALL_KEYWORDS = {*Product._fields, "out", "out_dtype", "stream", "max_sms"}
_CALL_KEYWORDS |= {"fast_accumulation", "batch_invariant", "read_as"}
#: Rust's keywords, and what the macros, the prelude and the generated code call their own.
_TAKEN = re.compile(
    r"abstract|as|async|await|become|box|break|const|continue|crate|do|dyn|else|enum|extern|false"
    r"|final|fn|for|gen|if|impl|in|let|loop|macro|match|mod|move|mut|override|priv|pub|ref|return"
    r"|self|static|struct|super|trait|true|try|type|typeof|unsafe|unsized|use|virtual|where|while"
    r"|yield|bf16|f16|e4m3|e5m2|tf32|new|site|panic|into_list|acc|order|top"
    r"|(out|v|operand_)\d*|(old|evt)_.*"
)
#: Each combination of them is traced.
MOST_OPTIONAL = 6


class Parameter(NamedTuple):
    """One of the function's."""

    keyword: str
    #: In Rust.
    name: str
    cls: type
    kind: Kind
    is_bits: bool
    is_optional: bool
    default: Any
    is_keyword_only: bool


def rust_name(name: str, otherwise: str) -> str:
    """A user's name if it can only be a plain one in Rust. No other text of theirs becomes code."""
    is_plain = re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name, re.ASCII) and len(name) <= 48
    return name if is_plain and not _TAKEN.fullmatch(name) else otherwise


def read(function: Callable[..., Any]) -> list[Parameter]:
    parameters: list[Parameter] = []
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        keyword, default = parameter.name, parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"`{keyword}`: an epilogue names each of its operands")
        cls, held, is_optional = _parse(keyword, _annotation(function, parameter, at == 0))
        is_optional |= default is None
        if cls is operands.Acc and (at > 0 or is_optional or default is not parameter.empty):
            raise TypeError(
                f"`{keyword}`: the product must be the first parameter, with no default"
            )
        if cls is not operands.Acc and keyword in _CALL_KEYWORDS:
            raise TypeError(
                f"`{keyword}` is a keyword of every call, so an operand needs another name"
            )
        if is_optional and cls is operands.DiagonalBlocks:
            raise TypeError(f"`{keyword}`: an evt.{cls.__name__} cannot be optional")
        if default is parameter.empty or default is None:
            default = None
        elif (
            is_optional
            or cls in (operands.In, operands.InOut, operands.Table)
            or as_number(default) is None
        ):
            raise TypeError(
                f"`{keyword}`: only a scalar or a vector that cannot be None has a default number"
            )
        name = "acc" if cls is operands.Acc else rust_name(keyword, f"operand_{at}")
        kind: Kind = "float" if held is float else "int" if held is int else "bool"
        is_keyword_only = parameter.kind == parameter.KEYWORD_ONLY
        parameters.append(
            Parameter(keyword, name, cls, kind, held is Bits, is_optional, default, is_keyword_only)
        )
    if sum(each.is_optional for each in parameters) > MOST_OPTIONAL:
        raise ValueError(f"an epilogue has at most {MOST_OPTIONAL} operands that may be None")
    return parameters


def _annotation(function: Callable[..., Any], parameter: inspect.Parameter, is_first: bool) -> Any:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        # The function may have imported evt where its module did not.
        evt = sys.modules["evt"]
        scope = {**vars(evt), "evt": evt, **getattr(inspect.unwrap(function), "__globals__", {})}
        holder = types.SimpleNamespace(__annotations__={"x": annotation})
        annotation = typing.get_type_hints(holder, scope)["x"]
    is_product = is_first and (annotation is parameter.empty or annotation is Value)
    return operands.Acc if is_product else annotation


def _parse(keyword: str, annotation: Any) -> tuple[type, type, bool]:
    """The kind of operand, what it holds, and whether it may be None."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    choices = typing.get_args(annotation) if is_union else (annotation,)
    first, *others = [each for each in choices if each is not type(None)] or [None]
    cls, held = typing.get_origin(first) or first, (*typing.get_args(first), float)[0]
    if others or not isinstance(cls, type) or cls not in _HOLDS:
        names = ", ".join(f"evt.{each.__name__}" for each in _HOLDS if each is not operands.Acc)
        found = "none" if annotation is inspect.Parameter.empty else repr(annotation)
        raise TypeError(f"`{keyword}`: expected an annotation among {names}; found {found}")
    if held not in _HOLDS[cls]:
        names = " or ".join(each.__name__ for each in _HOLDS[cls])
        raise TypeError(f"`{keyword}`: expected an evt.{cls.__name__} of {names}, found {held}")
    return cls, held, len(choices) > 1
