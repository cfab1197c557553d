"""An epilogue as a line of text, from which any process can trace it again.

Inductor's caches hold the code that calls an operator, and skip the pass that would have defined
one. So there is one operator for all epilogues, and a recipe is among its arguments:

    Acc float; PerCol float; add v0 v1; relu v2; store v3 bf16; amax v3 -1 f32

`v2` is the value of the third step. A step's words select among the functions here, and its numbers
are parsed, so no part of the text reaches a compiler.
"""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .._torch.tensors import DTYPES
from .._trace import elementwise, operands, structured
from .._trace.decorator import Epilogue, epilogue
from .._trace.values import Value


class Step(NamedTuple):
    """What a recipe can do."""

    function: Callable[..., Any]
    #: Roughly, the instructions that it takes for each element.
    cost: int = 1


def _to(x: Value, element: str) -> Value:
    return x.to(bool if element == "bool" else DTYPES[element])


def _fold(function: Callable[..., Any], cost: int = 1) -> Step:
    def fold(x: Value, axis: int | str, element: str) -> Any:
        return function(x, axis=None if axis == "all" else axis).to(DTYPES[element])

    return Step(fold, cost)


def _steps(home: Any, **costs: int) -> dict[str, Step]:
    return {name: Step(getattr(home, name), cost) for name, cost in costs.items()}


LEAVES: dict[str, Any] = {
    name: getattr(operands, name) for name in ("Acc", "Scalar", "PerRow", "PerCol", "In")
}
#: Each of these steps is one of the epilogue's results.
RESULTS = {
    "store": Step(_to),
    "sum": _fold(structured.sum),
    "sum_of_squares": _fold(structured.sum_of_squares),
    "max": _fold(structured.max),
    "min": _fold(structured.min),
    "amax": _fold(structured.amax),
    "argmax": _fold(structured.argmax, 4),
    "argmin": _fold(structured.argmin, 4),
}
STEPS = {
    **RESULTS,
    **_steps(operator, add=1, sub=1, mul=1, neg=1, abs=1, truediv=8, mod=20, floordiv=30, pow=80),
    **_steps(operator, eq=1, ne=1, lt=1, le=1, gt=1, ge=1, and_=1, or_=1, xor=1, invert=1),
    **_steps(elementwise, where=1, maximum=1, minimum=1, floor=1, ceil=1, trunc=1, round=1),
    **_steps(elementwise, relu=1, tanh=1, sigmoid=4, silu=5, gelu=12, erf=25),
    **_steps(elementwise, exp=2, exp2=1, log=2, log2=2, sqrt=8, rsqrt=1),
    **_steps(elementwise, expm1=60, log1p=60, sin=80, cos=80, atan2=80),
    "to": Step(_to),
    "gates": Step(lambda x, order: structured.split_pairs(x, order)[0], 0),
    "ups": Step(lambda x, order: structured.split_pairs(x, order)[1], 0),
}
_HOLDS = {"float": float, "int": int, "bool": bool}
_TRUTHS = {"True": True, "False": False}


class Traced(NamedTuple):
    """A recipe's epilogue, and the keywords of its operands in order."""

    function: Epilogue
    keywords: tuple[str, ...]


@functools.cache
def trace(recipe: str) -> Traced:
    """Raises a `ValueError` if this is no recipe, or if it exceeds a limit of evt's."""
    steps = [step.split() for step in recipe.split(";")]

    def compiled_tail(*leaves: Value) -> tuple[Any, ...]:
        given, values, results = iter(leaves), list[Any](), []
        for name, *words in steps:
            if name in LEAVES:
                values.append(next(given))
            else:
                values.append(STEPS[name].function(*(_argument(x, values) for x in words)))
            if name in RESULTS:
                results.append(values[-1])
        return tuple(results)

    try:
        kinds = [LEAVES[name][_HOLDS[words[0]]] for name, *words in steps if name in LEAVES]
        parameters = [
            inspect.Parameter(f"x{at}", inspect.Parameter.POSITIONAL_ONLY, annotation=kind)
            for at, kind in enumerate(kinds)
        ]
        vars(compiled_tail)["__signature__"] = inspect.Signature(parameters)
        return Traced(epilogue(compiled_tail), tuple(each.name for each in parameters[1:]))
    except (LookupError, TypeError) as error:
        raise ValueError(f"`recipe`: cannot trace {recipe!r}: {error!r}") from None


def _argument(word: str, values: list[Any]) -> Any:
    if re.fullmatch(r"v\d+", word):
        return values[int(word[1:])]
    for parse in (int, float):
        try:
            return parse(word)
        except ValueError:
            continue
    return _TRUTHS.get(word, word)
