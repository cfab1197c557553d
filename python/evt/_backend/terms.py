"""The values of an epilogue while it is being found, and their recipe."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .._catalogue import FLOATS
from .._launch.arrays import element_of
from .nodes import Shape, Unfit
from .recipe import STEPS


@dataclass(eq=False)
class Operand:
    """A tensor that an epilogue reads."""

    node: Node
    #: As in `recipe.LEAVES`.
    kind: str
    #: That of the value which it meets.
    shape: Shape
    #: The type in which it is passed.
    dtype: torch.dtype
    #: How many of the axes of `shape` count groups, if it has a vector for each group, or one
    #: matrix for all.
    split: int | None = None


@dataclass(eq=False)
class Term:
    """One step of a recipe."""

    step: str
    #: Terms, numbers and words.
    arguments: tuple[Any, ...]
    #: "float", "int" or "bool".
    kind: str
    operand: Operand | None = None

    def round_to(self, element: str) -> None:
        """Makes all its users see it as it is stored."""
        if self.step != "to" or self.arguments[1] != element:
            unrounded = Term(self.step, self.arguments, self.kind, self.operand)
            self.step, self.arguments, self.operand = "to", (unrounded, element), None


def kind_of(dtype: torch.dtype) -> str:
    element = element_of(dtype)
    if element not in (*FLOATS, "i8", "u8", "i32", "bool"):
        raise Unfit(f"an epilogue has no values of {dtype}")
    return "float" if element in FLOATS else "bool" if element == "bool" else "int"


def apply(step: str, *arguments: Any, kind: str | None = None) -> Term:
    """Its kind is by default that of its first term."""
    return Term(step, arguments, kind or next(x.kind for x in arguments if isinstance(x, Term)))


def as_kind(value: Any, kind: str) -> Any:
    """A term or a number, converted as PyTorch promotes it."""
    if isinstance(value, Term):
        element = {"float": "f32", "int": "i32", "bool": "bool"}[kind]
        return value if value.kind == kind else apply("to", value, element, kind=kind)
    if kind == "int" and not -(2**31) <= value < 2**31:
        raise Unfit(f"an epilogue's integers cannot hold {value}")
    return float(value) if kind == "float" else int(value) if kind == "int" else bool(value)


def walk(roots: Sequence[Term]) -> list[Term]:
    """Each term after its arguments."""
    order: dict[Term, None] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        term, is_ready = pending.pop()
        if is_ready:
            order[term] = None
        elif term not in order:
            pending.append((term, True))
            pending += [(x, False) for x in reversed(term.arguments) if isinstance(x, Term)]
    return list(order)


def cost(term: Term) -> int:
    """Roughly, the instructions that it takes for each element."""
    last = term.arguments[-1]
    if (term.step == "truediv" and not isinstance(last, Term)) or (
        term.step == "pow" and last in (1, 2, 3, 4, -0.5)
    ):
        return 2
    return STEPS[term.step].cost if term.step in STEPS else 0


def write(results: Sequence[Term]) -> tuple[str, list[Operand]]:
    """The recipe, and its operands in order."""
    # The product is an epilogue's first parameter.
    terms = sorted(walk(results), key=lambda term: term.step != "Acc")
    names = {term: f"v{at}" for at, term in enumerate(terms)}
    steps = (
        " ".join(
            [term.step, *(names[x] if isinstance(x, Term) else str(x) for x in term.arguments)]
        )
        for term in terms
    )
    return "; ".join(steps), [term.operand for term in terms if term.operand]


_X = "x"


def _gelu_by_tanh(cube: Any) -> Any:
    inner = ("mul", ("add", _X, ("mul", cube, 0.044715)), math.sqrt(2 / math.pi))
    return ("mul", ("mul", _X, 0.5), ("add", ("tanh", inner), 1.0))


#: Inductor has taken these functions apart, and evt computes each more quickly as a whole.
_WHOLES: list[tuple[Any, tuple[str, ...]]] = [
    (("mul", ("mul", _X, 0.5), ("add", ("erf", ("mul", _X, math.sqrt(0.5))), 1.0)), ("gelu",)),
    (_gelu_by_tanh(("mul", ("mul", _X, _X), _X)), ("gelu", "tanh")),
    (_gelu_by_tanh(("pow", _X, 3.0)), ("gelu", "tanh")),
    (("mul", _X, ("sigmoid", _X)), ("silu",)),
    (("truediv", 1.0, ("sqrt", _X)), ("rsqrt",)),
    (("truediv", _X, ("add", ("exp", ("neg", _X)), 1.0)), ("silu",)),
]
_FOLDS = [
    ("max", ("abs", _X), "amax"),
    ("sum", ("mul", _X, _X), "sum_of_squares"),
    ("sum", ("pow", _X, 2.0), "sum_of_squares"),
]


def simplify(term: Term) -> Term:
    for pattern, (step, *words) in _WHOLES:
        for x in _matches(pattern, term, None):
            return apply(step, x, *words)
    return term


def fold(step: str, term: Term, axis: int | str, element: str) -> Term:
    for plain, pattern, fused in _FOLDS:
        for x in _matches(pattern, term, None) if plain == step else ():
            return apply(fused, x, axis, element)
    return apply(step, term, axis, element)


def _matches(pattern: Any, found: Any, x: Term | None) -> Iterator[Term | None]:
    """What `_X` stands for, in each way that the pattern fits."""
    if pattern == _X:
        if isinstance(found, Term) and x in (None, found):
            yield found
    elif isinstance(pattern, float):
        if isinstance(found, float) and math.isclose(pattern, found, rel_tol=1e-7):
            yield x
    elif isinstance(found, Term) and found.step == pattern[0]:
        commutes = found.step in ("add", "mul")
        for first, *others in [found.arguments, found.arguments[::-1]][: 1 + commutes]:
            for bound in _matches(pattern[1], first, x):
                yield from _matches(pattern[2], others[0], bound) if others else [bound]
