"""ATen's pointwise operators, as terms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from .._launch.arrays import element_of
from .nodes import Unfit, arguments, aten, family, prims, value_of
from .terms import Term, apply, as_kind, kind_of, simplify

#: Gives the term or the number of an argument, for use in arithmetic of the given type.
Resolve = Callable[[Node, torch.dtype], Any]
CAST = prims.convert_element_type

_FLOAT, _NUMBER, _BITS = ("float",), ("float", "int"), ("int", "bool")
_ANY = ("float", "int", "bool")


class _Rule(NamedTuple):
    #: Takes the operator's arguments in order, all of one kind.
    build: Callable[..., Term]
    #: The kinds for which it means what the operator does.
    kinds: tuple[str, ...]
    #: Whether it computes in its arguments' type, and not in its result's.
    compares: bool = False


def _step(name: str) -> Callable[..., Term]:
    return functools.partial(apply, name)


def times(x: Any, factor: Any) -> Any:
    if not isinstance(x, Term) and not isinstance(factor, Term):
        return x * factor
    return x if factor == 1 else apply("mul", x, factor)


def _test(name: str, x: Any, y: Any) -> Term:
    return apply(name, x, y, kind="bool")


def _divide(x: Any, y: Any, rounding: str | None = None) -> Term:
    quotient = apply("floordiv" if rounding == "floor" else "truediv", x, y)
    return apply("trunc", quotient) if rounding == "trunc" else quotient


def _clamp(x: Term, low: Any = None, high: Any = None) -> Term:
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def _round(x: Term, decimals: float = 0) -> Term:
    if decimals:
        raise Unfit("an epilogue rounds only to whole numbers")
    return apply("round", x)


def _sign(x: Term) -> Term:
    above, below = (as_kind(_test(name, x, as_kind(0, x.kind)), x.kind) for name in ("gt", "lt"))
    return apply("sub", above, below)


_RULES: dict[Any, _Rule] = {
    aten.add: _Rule(lambda x, y, alpha=1: apply("add", x, times(y, alpha)), _NUMBER),
    aten.sub: _Rule(lambda x, y, alpha=1: apply("sub", x, times(y, alpha)), _NUMBER),
    aten.div: _Rule(_divide, _FLOAT),
    aten.reciprocal: _Rule(lambda x: apply("truediv", 1.0, x), _FLOAT),
    aten.remainder: _Rule(_step("mod"), _NUMBER),
    aten.round: _Rule(_round, _FLOAT),
    aten.sign: _Rule(_sign, _NUMBER),
    aten.clamp: _Rule(_clamp, _NUMBER),
    aten.clamp_min: _Rule(_step("maximum"), _NUMBER),
    aten.clamp_max: _Rule(_step("minimum"), _NUMBER),
    aten.where: _Rule(_step("where"), _ANY),
    aten.clone: _Rule(lambda x, _=None: x, _ANY),
    aten.isnan: _Rule(lambda x: _test("ne", x, x), _FLOAT, True),
    aten.isinf: _Rule(lambda x: _test("eq", apply("abs", x), math.inf), _FLOAT, True),
}
for _name in ("mul", "neg", "abs", "relu", "maximum", "minimum"):
    _RULES[getattr(aten, _name)] = _Rule(_step(_name), _NUMBER)
for _name in (
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "pow", "erf", "sin", "cos"),
    *("atan2", "tanh", "sigmoid", "silu", "gelu", "floor", "ceil", "trunc"),
):
    _RULES[getattr(aten, _name)] = _Rule(_step(_name), _FLOAT)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _RULES[getattr(aten, _name)] = _Rule(functools.partial(_test, _name), _ANY, True)
for _name, _own in {"and": "and_", "or": "or_", "xor": "xor", "not": "invert"}.items():
    _RULES[getattr(aten, f"bitwise_{_name}")] = _Rule(_step(_own), _BITS)
    _RULES[getattr(aten, f"logical_{_name}")] = _Rule(_step(_own), ("bool",))


def is_known(node: Node) -> bool:
    return family(node) is CAST or family(node) in _RULES


def is_widening(node: Node) -> bool:
    """Whether it is a cast that changes no value and takes more room."""
    if family(node) is not CAST:
        return False
    source, result = node.all_input_nodes[0].meta["val"].dtype, node.meta["val"].dtype
    return bool(
        source.itemsize < result.itemsize and (result.is_floating_point or source == torch.bool)
    )


def translate(node: Node, resolve: Resolve) -> Term:
    """As in Inductor, arithmetic on 16-bit floats is done in float32, and is not rounded."""
    given, dtype = arguments(node), value_of(node).dtype
    if family(node) is CAST:
        source = node.all_input_nodes[0]
        return _cast(resolve(source, dtype), value_of(source).dtype, dtype)
    rule = _RULES[family(node)]
    if rule.compares:
        examples = [_example(each) for each in given.values()]
        dtype = torch.result_type(examples[0], examples[-1])
    kind = kind_of(dtype)
    # Arithmetic on bytes would have to wrap at each step.
    is_byte = dtype.itemsize == 1 and kind != "bool" and family(node) is not aten.clone
    if kind not in rule.kinds or is_byte:
        raise Unfit(f"an epilogue does not compute it in {dtype}")

    def argument(name: str, value: Any) -> Any:
        wanted = torch.bool if name == "condition" else dtype
        value = resolve(value, wanted) if isinstance(value, Node) else value
        if isinstance(value, complex):
            raise Unfit("an epilogue has no complex numbers")
        if name == "memory_format" or not isinstance(value, (Term, int, float)):
            return value
        value = as_kind(value, kind_of(wanted))
        return rounded(value, dtype) if rule.compares else value

    values = [argument(*pair) for pair in given.items()]
    if not any(isinstance(each, Term) for each in values):
        raise Unfit("it is a constant")
    term = rule.build(*values)
    if family(node) is aten.where:
        term.kind = kind
    return simplify(term)


def rounded(value: Any, dtype: torch.dtype) -> Any:
    """A term or a number, as a tensor of `dtype` would hold it."""
    if not dtype.is_floating_point or dtype.itemsize >= 4:
        return value
    element = element_of(dtype)
    if isinstance(value, Term):
        is_held = value.operand.dtype == dtype if value.operand else False
        is_cast = value.step == "to" and value.arguments[1] == element
        return value if is_held or is_cast else apply("to", value, element)
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return torch.tensor(value, dtype=torch.float64).to(dtype).item()


def _example(argument: Any) -> Any:
    value = argument.meta["val"] if isinstance(argument, Node) else argument
    if isinstance(value, (Tensor, int, float, complex)):
        return value
    return 0.0 if isinstance(value, torch.SymFloat) else 0


def _cast(x: Any, source: torch.dtype, dtype: torch.dtype) -> Term:
    if not isinstance(x, Term):
        raise Unfit("it is a constant")
    kind = kind_of(dtype)
    if kind != "int":
        result: Term = rounded(as_kind(x, kind), dtype)
        return result
    if x.kind == "float":
        return apply("to", apply("trunc", x), element_of(dtype), kind=kind)
    x = as_kind(x, kind)
    if dtype.itemsize == 1 and source not in (dtype, torch.bool):
        # PyTorch keeps an integer's low byte, where evt would saturate.
        low = torch.iinfo(dtype).min
        return apply("add", apply("and_", apply("sub", x, low), 255), low)
    return x  # type: ignore[no-any-return]
