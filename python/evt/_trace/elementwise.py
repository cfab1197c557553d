"""Functions of single elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from .._catalogue import FLOATS
from .._catalogue.activations import ACTIVATIONS, camel_case
from .._launch.arrays import as_number, element_of
from .graph import Node, current, literal
from .values import Traced, Value, compute, kind_of, named, node_of, total

Number = Value | float
Activation = str | tuple[Any, ...]


def constant(name: str, value: Any) -> Any:
    """A number that goes into the source."""
    number = None if isinstance(value, Traced) else as_number(value)
    if number is None:
        raise TypeError(f"`{name}`: expected a Python number, found {type(value).__name__}")
    return number


def _activation(activation: Activation) -> str:
    items: Any = activation if isinstance(activation, tuple) and activation else [activation]
    name, *values = items
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise ValueError(f"`activation`: expected one of {list(ACTIVATIONS)}, found {name!r}")
    fields = ACTIVATIONS[name]
    if len(values) != len(fields):
        form = f"({name!r}, {', '.join(fields)})" if fields else repr(name)
        raise TypeError(f"`activation`: expected {form}, found {activation!r}")
    values = [constant(*pair) for pair in zip(fields, values, strict=True)]
    if name == "clamp" and not values[0] <= values[1]:
        raise ValueError(f"`min`: expected at most the `max` of {values[1]}, found {values[0]}")
    pairs = ", ".join(f"{field}: {literal(x)}" for field, x in zip(fields, values, strict=True))
    return f"functor::{camel_case(name)}" + (f" {{ {pairs} }}" if fields else "")


def activate(x: Number, activation: Activation) -> Value:
    """Any activation that the prebuilt fusions take, such as "silu" or ("leaky_relu", 0.1)."""
    rust, node = _activation(activation).replace("{", "{{").replace("}", "}}"), node_of(x, "float")
    node = Node(f"{{0:r}}.activate({rust})", (node,), "float", node.width)
    return named(current().add(node), "activate", *_as_tuple(activation))


def _as_tuple(activation: Activation) -> tuple[Any, ...]:
    return activation if isinstance(activation, tuple) else (activation,)


def backward(gradient: Number, x: Number, activation: Activation) -> Value:
    """`gradient` times the activation's derivative at `x`; 0 wherever the activation is flat."""
    inputs = node_of(gradient, "float"), node_of(x, "float")
    node = compute(f"Backward({_activation(activation)})", inputs, "float")
    return named(node, "backward", *_as_tuple(activation))


def relu(x: Number) -> Value:
    """`max(x, 0)`."""
    return maximum(x, 0) if kind_of(x) == "int" else activate(x, "relu")


def leaky_relu(x: Number, slope: Number = 0.01) -> Value:
    """`x` above zero, and `slope * x` elsewhere."""
    if isinstance(slope, Value):
        x = Value(node_of(x, "float"))
        return where(x > 0, x, x * slope)
    return activate(x, ("leaky_relu", slope))


def gelu(x: Number, approximate: Literal["none", "tanh"] = "none") -> Value:
    """GELU by the error function or, at half the cost, by tanh."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"`approximate`: expected 'none' or 'tanh', found {approximate!r}")
    return activate(x, "gelu_tanh" if approximate == "tanh" else "gelu_erf")


def silu(x: Number) -> Value:
    """`x * sigmoid(x)`."""
    return activate(x, "silu")


def sigmoid(x: Number) -> Value:
    """`1 / (1 + exp(-x))`."""
    return activate(x, "sigmoid")


def tanh(x: Number) -> Value:
    """The hyperbolic tangent. A GPU gives it to a relative error of 2^-11."""
    return activate(x, "tanh")


def _extreme(functor: str, a: Number, b: Number) -> Value:
    kind = kind_of(a, b)
    return Value(compute(functor, (node_of(a, kind), node_of(b, kind)), kind))


def maximum(a: Number, b: Number) -> Value:
    """The greater of two values, or NaN if either is."""
    return _extreme("Maximum", a, b)


def minimum(a: Number, b: Number) -> Value:
    """The lesser of two values, or NaN if either is."""
    return _extreme("Minimum", a, b)


def clamp(x: Number, min: Number | None = None, max: Number | None = None) -> Value:
    """`x`, limited to the range from `min` to `max`, of which one may be left out."""
    if min is None:
        if max is None:
            raise TypeError("clamp needs `min`, `max` or both")
        return minimum(x, max)
    return maximum(x, min) if max is None else minimum(maximum(x, min), max)


def where(condition: Value, a: Number, b: Number) -> Value:
    """`a` where `condition` holds, and else `b`. Both are computed."""
    kind = kind_of(a, b, least="bool")
    inputs = node_of(condition, "bool"), node_of(a, kind), node_of(b, kind)
    return Value(compute("Select", inputs, kind))


def atan2(y: Number, x: Number) -> Value:
    """The angle of the point (x, y)."""
    return total("math::atan2", 80, "float", y, x)


def scale_functor(dtype: Any, power_of_two: bool) -> str:
    element = element_of(dtype)
    if element not in (*FLOATS, "i8", "u8"):
        raise TypeError(f"`dtype`: expected a float of at most 32 bits or a byte, found {dtype}")
    return f"ScaleOfAmax::to::<{element}>()" + (".power_of_two(true)" if power_of_two else "")


def scale_of_amax(amax: Number, dtype: Any, power_of_two: bool = False) -> Value:
    """The divisor that brings `amax` to the largest value of `dtype`. It is never 0."""
    node = compute(scale_functor(dtype, power_of_two), (node_of(amax, "float"),), "float")
    return named(node, "scale_of_amax")


def _unary(name: str, doc: str, rust: str = "", cost: int = 0) -> Callable[[Number], Value]:
    """Without a cost, `rust` is a functor that knows its own."""

    def function(x: Number) -> Value:
        if cost == 0:
            return Value(compute(rust, (node_of(x, "float"),), "float"))
        return total(f"math::{rust or name}", cost, "float", x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def erf(x: Number) -> Value:
    """The error function, to an absolute error of 2e-6."""
    x = Value(node_of(x, "float"))
    # GELU's derivative is the normal distribution plus `t` times its density.
    t = clamp(x, -8.0, 8.0) * math.sqrt(2)
    density = exp(t * t * -0.5) * (1 / math.sqrt(2 * math.pi))
    return (backward(1.0, t, "gelu_erf") - t * density) * 2 - 1


exp = _unary("exp", "e to the power `x`. It is approximate.", "Exp")
exp2 = _unary("exp2", "2 to the power `x`. It is approximate.", cost=1)
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near 0 too.", "exp_m1", 60)
log = _unary("log", "The natural logarithm. It is approximate.", "Log")
log2 = _unary("log2", "The logarithm to base 2. It is approximate.", cost=3)
log1p = _unary("log1p", "`log(1 + x)`, accurate near 0 too.", "ln_1p", 60)
sqrt = _unary("sqrt", "The square root, correctly rounded.", "Sqrt")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`. It is approximate.", "Rsqrt")
reciprocal = _unary(
    "reciprocal", "`1 / x`. It is approximate, and far quicker than `/`.", "recip", 1
)
sin = _unary("sin", "The sine, of radians.", cost=80)
cos = _unary("cos", "The cosine, of radians.", cost=80)
floor = _unary("floor", "The greatest whole number that is not above `x`.", cost=1)
ceil = _unary("ceil", "The least whole number that is not below `x`.", cost=1)
trunc = _unary("trunc", "The whole part.", cost=1)
round = _unary("round", "The nearest whole number, with ties to even.", cost=1)
