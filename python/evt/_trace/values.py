"""Traced values, and their operators."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, NoReturn

from .._catalogue import FLOATS, NIBBLES
from .._launch.arrays import as_number, element_of
from .graph import KINDS, Graph, Kind, Node, Output, Width, current, single

_INTEGER_RANGES = {"i8": (-128, 127), "u8": (0, 255), "s4": (-8, 7), "u4": (0, 15), "i32": None}
_ROUNDINGS = {
    "nearest": "RoundNearest",
    "down": "RoundDown",
    "up": "RoundUp",
    "toward_zero": "RoundTowardZero",
    "saturate": "Saturate",
    "stochastic": "RoundStochastic",
}
Rounding = Literal["nearest", "down", "up", "toward_zero", "saturate", "stochastic"]
_RUST_KINDS = {"bool": "bool", "int": "i32", "float": "f32"}
#: Python's remainder has the divisor's sign, and Rust's the dividend's.
_REMAINDERS = {
    "int": "{ let r = a.checked_rem(b).unwrap_or(0); "
    "if r != 0 && (r ^ b) < 0 { r + b } else { r } }",
    "float": "{ let r = a % b; if r != 0.0 && (r < 0.0) != (b < 0.0) { r + b } else { r } }",
}
#: The quotient that goes with that remainder.
_FLOAT_QUOTIENT = (
    "if b == 0.0 { a / b } else { let r = a % b; "
    "math::round((a - r) / b) - f32::from(r != 0.0 && (r < 0.0) != (b < 0.0)) }"
)
#: A negative power is 0, or that of 1 or -1.
_INTEGER_POWER = "if b < 0 && a != 1 && a != -1 { 0 } else { a.wrapping_pow(b.unsigned_abs()) }"
_QUOTIENT = (
    "if b == 0 { 0 } else { a.wrapping_div(b) - i32::from(a.wrapping_rem(b) != 0 && (a ^ b) < 0) }"
)


class Bits:
    """The type of a mask with eight columns in each byte, the first in the lowest bit."""


class Traced:
    """What exists only while a function is traced."""

    def __init__(self) -> None:
        self._graph = current()

    def _check(self, graph: Graph) -> None:
        if self._graph is not graph:
            raise ValueError("this value is from the tracing of another function")


def node_of(value: Any, kind: Kind | None = None) -> Node:
    """The node of a value or a number, converted to `kind`, which must be as wide as its own."""
    graph = current()
    if isinstance(value, Value):
        value._check(graph)
        node = value._node
    elif (number := None if isinstance(value, Traced) else as_number(value)) is not None:
        own: Kind = "float" if isinstance(number, float) or kind == "float" else "int"
        node = graph.constant(number, own)
        if isinstance(number, bool) and kind in (None, "bool"):
            node = compute("NotEqual", (node, graph.constant(0, "int")), "bool")
    else:
        raise TypeError(_why_not_a_value(value))
    if kind is None or node.kind == kind:
        return node
    if KINDS.index(node.kind) > KINDS.index(kind):
        remedy = "compare it with something" if kind == "bool" else "convert it with .to(int)"
        raise TypeError(f"expected a traced {kind}, found a {node.kind}; {remedy}")
    return compute("ToF32" if kind == "float" else "ToI32", (node,), kind)


def _why_not_a_value(value: Any) -> str:
    if isinstance(value, Result):
        return "a reduction, a list or a block's scale is complete only after the launch: return it"
    if hasattr(value, "__dlpack__"):
        return "an array cannot be a constant: make it a parameter, such as `bias: evt.PerCol`"
    if value is None:
        return "expected a traced value, found None; test an optional operand with `is not None`"
    return f"expected a traced value or a number, found {type(value).__name__}"


def kind_of(*values: Any, least: Kind = "int") -> Kind:
    """The kind in which an operation on all of these is done."""

    def own(value: Any) -> Kind:
        number = None if isinstance(value, Traced) else as_number(value)
        if number is None:
            return node_of(value).kind
        return "bool" if isinstance(number, bool) else "int" if isinstance(number, int) else "float"

    return max((least, *map(own, values)), key=KINDS.index)


def joined(nodes: tuple[Node, ...]) -> Width | None:
    widths = [node.width for node in nodes if node.width is not None]
    if not all(width.match(widths[0]) for width in widths):
        raise ValueError(
            "these values have different numbers of columns: "
            "evt.split_pairs halves a value's, and evt.join_pairs doubles them"
        )
    return widths[0] if widths else None


def compute(functor: str, inputs: tuple[Node, ...], kind: Kind) -> Node:
    """`functor` is the Rust of one in that module."""
    operation = functor.partition("::")[0]
    functor = "functor::" + functor.replace("{", "{{").replace("}", "}}")
    places = ", ".join(f"{{{at}}}" for at in range(len(inputs)))
    form = f"Compute::new({functor}, ({places}))" if inputs[1:] else f"{{0:r}}.apply({functor})"
    return current().add(Node(form, inputs, kind, joined(inputs), operation=operation))


def total(function: str, cost: int, kind: Kind, *values: Any) -> Value:
    """A Rust function of values of one kind, which takes about `cost` instructions."""
    inputs = tuple(node_of(value, kind) for value in values)
    return named(compute(f"NeverPanics::<_, {cost}>({function})", inputs, kind), function)


def named(node: Node, operation: str, *details: Any) -> Value:
    """The node's value, once it is marked with what picks its derivative."""
    node.operation, node.details = operation, details
    return Value(node)


def _closure(body: str, cost: int, kind: Kind, left: Any, right: Any) -> Value:
    rust = _RUST_KINDS[kind]
    return total(f"|a: {rust}, b: {rust}| {body}", cost, kind, left, right)


def _arithmetic(sign: str, functor: str, left: Any, right: Any, least: Kind = "int") -> Value:
    kind = kind_of(left, right, least=least)
    inputs = node_of(left, kind), node_of(right, kind)
    # Rust has the operators on nodes only for `f32` constants.
    if kind == "int" and inputs[0].constant is not None:
        return Value(compute(functor, inputs, kind))
    node = Node(f"{{0:r}} {sign} {{1:r}}", inputs, kind, joined(inputs), True)
    return named(current().add(node), functor)


def _compare(functor: str, left: Any, right: Any) -> Value:
    kind = kind_of(left, right)
    return Value(compute(functor, (node_of(left, kind), node_of(right, kind)), "bool"))


def _bitwise(body: str, left: Any, right: Any, least: Kind = "bool") -> Value:
    kind = kind_of(left, right, least=least)
    if kind == "float":
        raise TypeError("&, |, ^, ~ and shifts need bools or ints; put comparisons in parentheses")
    return _closure(body, 1, kind, left, right)


def _divide(left: Any, right: Any) -> Value:
    divisor = node_of(right, "float").constant
    # As in PyTorch, a constant divides as its reciprocal multiplies.
    if divisor is not None and 2**-126 <= abs(single(divisor)) <= 2**126:
        return _arithmetic("*", "Multiplies", left, 1 / divisor, "float")
    return _arithmetic("/", "Divides", left, right, "float")


def _by_count(method: str, left: Any, right: Any) -> Value | None:
    """With an integer and a positive constant, Rust's Euclidean division is Python's."""
    count = node_of(right).constant if kind_of(left, right) == "int" else None
    if count is None or count <= 0:
        return None
    return total(f"|x: i32| x.{method}_euclid({int(count)})", 6, "int", left)


def _floor_divide(left: Any, right: Any) -> Value:
    if (quotient := _by_count("div", left, right)) is not None:
        return quotient
    if kind_of(left, right) == "int":
        return _closure(_QUOTIENT, 20, "int", left, right)
    return named(_closure(_FLOAT_QUOTIENT, 30, "float", left, right)._node, "//")


def _remainder(left: Any, right: Any) -> Value:
    if (remainder := _by_count("rem", left, right)) is not None:
        return remainder
    kind = kind_of(left, right)
    return named(_closure(_REMAINDERS[kind], 20, kind, left, right)._node, "%")


def _power(base: Any, exponent: Any) -> Value:
    known = None if isinstance(exponent, Traced) else as_number(exponent)
    if known in (1, 2, 3, 4):
        x = Value(node_of(base, kind_of(base, exponent)))
        half = x if known < 4 else x * x
        return x if known == 1 else half * half * x if known == 3 else half * half
    if kind_of(base, exponent) == "int":
        if known is not None and known < 0:
            raise ValueError("an integer has no negative power; convert it with .to(float)")
        return _closure(_INTEGER_POWER, 20, "int", base, exponent)
    if known in (0.5, -0.5):
        return Value(compute("Sqrt" if known > 0 else "Rsqrt", (node_of(base, "float"),), "float"))
    if known is not None and math.isfinite(known) and known == int(known) and abs(known) < 2**31:
        power = total(f"|x: f32| math::powi(x, {int(known)})", 20, "float", base)
        return named(power._node, "powi", int(known))
    return total("math::powf", 80, "float", base, exponent)


def _element(dtype: Any) -> str:
    own = {float: "f32", int: "i32", bool: "bool", Bits: "Bits"}
    return own[dtype] if isinstance(dtype, type) and dtype in own else element_of(dtype)


class Value(Traced):
    """One element of a matrix, as an epilogue sees it: a float32, an int32 or a bool.

    It has Python's arithmetic, comparisons, `&`, `|`, `^`, `~` and shifts, which promote from
    bool to int to float. Integers wrap, and give 0 when divided by 0.
    """

    # NumPy's numbers then leave their operators to this class.
    __array_ufunc__ = None

    def __init__(self, node: Node, stored: Output | None = None) -> None:
        super().__init__()
        self._node, self._stored = node, stored

    def to(self, dtype: Any, rounding: Rounding = "nearest", uniform: Value | None = None) -> Value:
        """The value, rounded to `dtype`. If it is returned, that is the matrix's type.

        `dtype` is any framework's, or `float`, `int`, `bool` or `evt.Bits`, or "s4" or "u4" for
        two columns in each uint8. Integers and float8 saturate. Stochastic rounding takes its
        random numbers from `evt.uniform`.
        """
        element = _element(dtype)
        if rounding not in _ROUNDINGS:
            raise ValueError(f"`rounding`: expected one of {list(_ROUNDINGS)}, found {rounding!r}")
        if (uniform is None) == (rounding == "stochastic"):
            raise TypeError(
                '`uniform`: expected evt.uniform(seed) with "stochastic", and only then'
            )
        if element in ("bool", "Bits"):
            if rounding != "nearest":
                raise ValueError(f"`rounding`: expected none for a mask, found {rounding!r}")
            mask = self if self._node.kind == "bool" else self != 0
            output = Output("Out", node_of(mask, "int"), "bool")
            is_bits = element == "Bits"
            return Value(
                mask._node, replace(output, element="u8", is_bits=True) if is_bits else output
            )
        if element not in (*FLOATS, *_INTEGER_RANGES):
            expected = "a float of at most 32 bits, int8, uint8, int32, bool, evt.Bits, s4 or u4"
            raise TypeError(f"`dtype`: expected {expected}, found {dtype}")
        if element in _INTEGER_RANGES and self._node.kind != "float":
            node = kept = node_of(self, "int")
            for functor, bound in zip(
                ("Maximum", "Minimum"), _INTEGER_RANGES[element] or (), strict=False
            ):
                kept = compute(functor, (kept, node_of(bound)), "int")
            return Value(kept, Output("Out", node, element))
        node = node_of(self, "float")
        if element in NIBBLES:
            if rounding != "nearest":
                raise ValueError(f"`rounding`: expected none for 4 bits, found {rounding!r}")
            return Value(compute("ToI32", (node,), "int")).to(element)
        if rounding != "nearest":
            inputs = (node,) if uniform is None else (node, node_of(uniform, "float"))
            node = compute(f"{_ROUNDINGS[rounding]}::to::<{element}>()", inputs, "float")
        # A store rounds by itself, so only further arithmetic pays for this.
        is_wide = element in ("f32", "i32")
        kept = node if is_wide else compute(f"RoundNearest::to::<{element}>()", (node,), "float")
        kept = compute("ToI32", (kept,), "int") if element in _INTEGER_RANGES else kept
        return Value(kept, Output("Out", node, element))

    def __add__(self, other: Value | float) -> Value:
        return _arithmetic("+", "Plus", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return _arithmetic("-", "Minus", self, other)

    def __rsub__(self, other: float) -> Value:
        return _arithmetic("-", "Minus", other, self)

    def __mul__(self, other: Value | float) -> Value:
        return _arithmetic("*", "Multiplies", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return _divide(self, other)

    def __rtruediv__(self, other: float) -> Value:
        return _divide(other, self)

    def __floordiv__(self, other: Value | float) -> Value:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: float) -> Value:
        return _floor_divide(other, self)

    def __mod__(self, other: Value | float) -> Value:
        return _remainder(self, other)

    def __rmod__(self, other: float) -> Value:
        return _remainder(other, self)

    def __pow__(self, other: Value | float) -> Value:
        return _power(self, other)

    def __rpow__(self, other: float) -> Value:
        return _power(other, self)

    def __neg__(self) -> Value:
        node = node_of(self, kind_of(self))
        return named(current().add(Node("-{0:r}", (node,), node.kind, node.width, True)), "Negate")

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return Value(compute("Abs", (node_of(self, kind_of(self)),), kind_of(self)))

    def __eq__(self, other: Value | float) -> Value:  # type: ignore[override]
        return _compare("Equal", self, other)

    def __ne__(self, other: Value | float) -> Value:  # type: ignore[override]
        return _compare("NotEqual", self, other)

    def __lt__(self, other: Value | float) -> Value:
        return _compare("Less", self, other)

    def __le__(self, other: Value | float) -> Value:
        return _compare("LessEqual", self, other)

    def __gt__(self, other: Value | float) -> Value:
        return _compare("Greater", self, other)

    def __ge__(self, other: Value | float) -> Value:
        return _compare("GreaterEqual", self, other)

    def __and__(self, other: Value | int) -> Value:
        return _bitwise("a & b", self, other)

    def __or__(self, other: Value | int) -> Value:
        return _bitwise("a | b", self, other)

    def __xor__(self, other: Value | int) -> Value:
        return _bitwise("a ^ b", self, other)

    def __invert__(self) -> Value:
        return self ^ (True if self._node.kind == "bool" else -1)

    def __lshift__(self, other: Value | int) -> Value:
        return _bitwise("a.unbounded_shl(b as u32)", self, other, "int")

    def __rlshift__(self, other: int) -> Value:
        return _bitwise("a.unbounded_shl(b as u32)", other, self, "int")

    def __rshift__(self, other: Value | int) -> Value:
        return _bitwise("a.unbounded_shr(b as u32)", self, other, "int")

    def __rrshift__(self, other: int) -> Value:
        return _bitwise("a.unbounded_shr(b as u32)", other, self, "int")

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a traced value is not known until the launch, so it cannot decide an `if`, "
            "`and`, `or`, `not`, `min` or `max`: use evt.where, &, |, ~, evt.minimum or evt.maximum"
        )

    def __float__(self) -> NoReturn:
        raise TypeError("a traced value is not a Python number: use evt's functions, as evt.exp")

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError(
            "a traced value is one element, and has no axes to index: see evt.split_pairs, "
            "evt.col_index and evt.Table"
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a traced value has no `{name}`: its one method is `to`, and evt has the functions, "
            "as in evt.relu(x) or evt.sum(x, axis=-1)"
        )

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"PyTorch's `{function.__name__}` cannot take a traced value: use evt's functions, and "
            "make each tensor a parameter, such as `bias: evt.PerCol`"
        )

    def __round__(self, digits: None = None) -> Value:
        if digits is not None:
            raise TypeError("a traced value rounds only to a whole number")
        return total("math::round", 1, "float", self)

    __index__ = __int__ = __float__


class Result(Traced):
    """A reduction, a list or the scales of blocks: what an epilogue can return but not read."""

    __array_ufunc__ = None

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def to(self, dtype: Any) -> Result:
        """A reduction in another type: any float for a value, and int32 or int64 for an index."""
        output, element = self._output, _element(dtype)
        allowed = (
            ()
            if not output.fold
            else ("i32", "i64")
            if output.element in ("i32", "i64")
            else FLOATS
        )
        if element != output.element and element not in allowed:
            raise TypeError(
                f"`dtype`: expected one of {allowed or (output.element,)}, found {dtype}"
            )
        return Result(replace(output, element=element) if allowed else output)

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(_why_not_a_value(self))

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __abs__ = __float__ = _refuse
    __hash__ = object.__hash__
