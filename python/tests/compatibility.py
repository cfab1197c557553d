"""Whether the calls that one listing of the API allows are all allowed by another."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

# The types that accept every value of another, beyond the unions that name it.
WIDER = {"int": {"float", "SupportsIndex", "SupportsFloat"}, "float": {"SupportsFloat"}}


@dataclass
class Parameter:
    annotation: str
    default: str
    position: int | None
    by_keyword: bool = True


@dataclass
class Function:
    result: str
    parameters: dict[str, Parameter] = field(default_factory=dict)
    kernels: list[str] = field(default_factory=list)


def parse(listing: str) -> dict[str, Function]:
    functions = {}
    for line in listing.splitlines():
        text = line.strip()
        if line == text:
            name, _, result = text.partition(" -> ")
            functions[name] = function = Function(result)
            by_position = True
        elif text.startswith("kernel "):
            function.kernels.append(text)
        elif text == "/":
            for parameter in function.parameters.values():
                parameter.by_keyword = False
        elif text == "*":
            by_position = False
        else:
            declaration, _, default = text.partition(" = ")
            name, _, annotation = declaration.partition(": ")
            position = len(function.parameters) if by_position and name[:2] != "**" else None
            # A caller never spells the names of *arguments and **keywords.
            key = "*" * name.count("*") or name
            function.parameters[key] = Parameter(annotation, default, position)
    return functions


def alternatives(annotation: str) -> set[str]:
    match ast.parse(annotation or "Any", mode="eval").body:
        case ast.BinOp(left, ast.BitOr(), right):
            return alternatives(ast.unparse(left)) | alternatives(ast.unparse(right))
        case other:
            return {ast.unparse(other)}


def covers(wide: str, narrow: str) -> bool:
    accepted = alternatives(wide)
    return all(
        accepted & {name, "Any", "object", *WIDER.get(name, ())} for name in alternatives(narrow)
    )


def function_breaks(old: Function, new: Function) -> Iterator[str]:
    if not covers(old.result, new.result):
        yield f"returns {new.result or 'anything'}, not {old.result}"
    for name, was in old.parameters.items():
        if (now := new.parameters.get(name)) is None:
            yield f"lacks {name}"
            continue
        if was.position not in (None, now.position):
            yield f"does not take {name} at position {was.position}"
        if was.by_keyword and not now.by_keyword:
            yield f"does not take {name} by keyword"
        if not covers(now.annotation, was.annotation):
            yield f"takes {name}: {now.annotation}, not {was.annotation}"
        if was.default not in ("", now.default):
            yield f"does not have the default {name} = {was.default}"
    for name, now in new.parameters.items():
        if name not in old.parameters and not now.default and not name.startswith("*"):
            yield f"requires {name}"
    # The first kernel that fits gives the outputs' default types, so new ones go last.
    for place, kernel in enumerate(old.kernels):
        if new.kernels[place : place + 1] != [kernel]:
            yield f"does not have {kernel} at place {place}"


def breaks(released: str, offered: str) -> list[str]:
    """Each way in which a program that was written against `released` could fail."""
    functions = parse(offered)
    return [
        f"{name} {reason}"
        for name, old in parse(released).items()
        for reason in (function_breaks(old, functions[name]) if name in functions else ["is gone"])
    ]
