"""The derivative of each operation, as traced arithmetic. At a kink it is PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .elementwise import backward, cos, exp, log, reciprocal, sin, where
from .graph import Node, current
from .structured import col_index, join_pairs, split_pairs
from .values import Value

#: Of the result's gradient, the result and the inputs: one input's gradient.
Rule = Callable[..., Any]
_LN_2 = math.log(2)
#: Their derivative is 0 wherever they have one.
FLAT = ("math::floor", "math::ceil", "math::trunc", "math::round", "//")
_STRAIGHT = ("identity", "relu", "leaky_relu", "threshold_relu", "clamp")


class NoDerivative(ValueError):
    """Its text is the name of the node."""


def _same(g: Value, *_: Value) -> Value:
    return g


def _negated(g: Value, *_: Value) -> Value:
    return -g


def _if_greater(g: Value, own: Value, other: Value, sign: int) -> Value:
    """A tie is shared, unless it is with a constant: that is the bound of a clamp."""
    greater, lesser = (own, other)[::sign]
    if other._node.constant is not None:
        return where(greater >= lesser, g, 0.0)
    return where(greater > lesser, g, where(greater == lesser, 0.5 * g, 0.0))


def _extreme(sign: int) -> tuple[Rule, Rule]:
    return (
        lambda g, y, a, b: _if_greater(g, a, b, sign),
        lambda g, y, a, b: _if_greater(g, b, a, sign),
    )


#: For each input. Those of integers and bools are never asked for.
_RULES: dict[str, tuple[Rule | None, ...]] = {
    "Plus": (_same, _same),
    "Minus": (_same, _negated),
    "Negate": (_negated,),
    "Multiplies": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "Divides": (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    "%": (_same, lambda g, y, a, b: -g * (a // b)),
    "Abs": (lambda g, y, x: where(x > 0, g, where(x < 0, -g, 0.0)),),
    "Maximum": _extreme(1),
    "Minimum": _extreme(-1),
    "Select": (
        None,
        lambda g, y, condition, a, b: where(condition, g, 0.0),
        lambda g, y, condition, a, b: where(condition, 0.0, g),
    ),
    "Exp": (lambda g, y, x: g * y,),
    "math::exp2": (lambda g, y, x: g * y * _LN_2,),
    "math::exp_m1": (lambda g, y, x: g * exp(x),),
    "Log": (lambda g, y, x: g * reciprocal(x),),
    "math::log2": (lambda g, y, x: g * reciprocal(x * _LN_2),),
    "math::ln_1p": (lambda g, y, x: g * reciprocal(x + 1),),
    "Sqrt": (lambda g, y, x: g * reciprocal(y + y),),
    "Rsqrt": (lambda g, y, x: g * y**3 * -0.5,),
    "math::recip": (lambda g, y, x: -g * y * y,),
    "math::sin": (lambda g, y, x: g * cos(x),),
    "math::cos": (lambda g, y, x: -g * sin(x),),
    "math::atan2": (
        lambda g, _, y, x: g * x / (x * x + y * y),
        lambda g, _, y, x: -g * y / (x * x + y * y),
    ),
    "math::powf": (
        lambda g, y, x, power: where(power == 0, 0.0, g * power * x ** (power - 1)),
        lambda g, y, x, power: where((x == 0) & (power >= 0), 0.0, g * y * log(x)),
    ),
    "gates": (lambda g, y, x: join_pairs(g, 0.0),),
    "ups": (lambda g, y, x: join_pairs(0.0, g),),
    "pairs": (lambda g, *_: split_pairs(g)[0], lambda g, *_: split_pairs(g)[1]),
    # The row's sum of `g * y` has been taken from `g`.
    "top_k_softmax": (lambda g, y, x: g * y,),
    # A cast passes its gradient on, as PyTorch's does.
    **dict.fromkeys(
        ("RoundNearest", "RoundDown", "RoundUp", "RoundTowardZero", "RoundStochastic", "Saturate"),
        (_same,),
    ),
}


def mask_bit(x: Value, activation: tuple[Any, ...]) -> Value | None:
    """One bit that settles the activation's derivative, if any does."""
    name, fields = activation[0], [float(each) for each in activation[1:]]
    if name == "clamp":
        return (x >= fields[0]) & (x <= fields[1])
    return x > (fields[0] if name == "threshold_relu" else 0.0) if name in _STRAIGHT else None


def through_mask(g: Value, bit: Value, activation: tuple[Any, ...]) -> Value:
    name, *fields = activation
    if name == "identity":
        return g
    return where(bit, g, g * fields[0] if name == "leaky_relu" else 0.0)


def _of_activation(g: Value, x: Value, activation: tuple[Any, ...]) -> Value:
    if (bit := mask_bit(x, activation)) is not None:
        return through_mask(g, bit, activation)
    return backward(g, x, activation)


def _of_backward(g: Value, outer: Value, x: Value, activation: tuple[Any, ...]) -> Value:
    """In `x`, which takes the activation's second derivative. `erf` needs GELU's."""
    if activation[0] in _STRAIGHT:
        return g * 0.0
    if activation[0] != "gelu_erf":
        raise NoDerivative(f"evt.backward of {activation[0]}, in its `x`,")
    return g * outer * exp(x * x * -0.5) * (2 - x * x) * (1 / math.sqrt(2 * math.pi))


def _again(node: Node, x: Value) -> Value:
    """The same operation, on another first input."""
    return Value(current().add(replace(node, inputs=(x._node, *node.inputs[1:]))))


def _of_rope(node: Node, g: Value, head: int) -> Value:
    """Mirroring each pair before and after a rotation reverses it."""
    is_second = col_index() % 2 == 1 if node.details[0] else col_index() % head >= head // 2
    mirror = where(is_second, -1.0, 1.0)
    return _again(node, g * mirror) * mirror


def pull_back(node: Node, at: int, g: Value, heads: Mapping[str, int]) -> Value:
    """The gradient of the node's input `at`. `heads` has the width of each table."""
    y, inputs, operation = Value(node), [Value(each) for each in node.inputs], node.operation
    if operation == "activate":
        return _of_activation(g, inputs[0], node.details)
    if operation == "backward":
        if at == 0:
            return _of_activation(g, inputs[1], node.details)
        return _of_backward(g, inputs[0], inputs[1], node.details)
    if operation == "powi":
        (power,) = node.details
        return g * float(power) * inputs[0] ** (power - 1) if power else g * 0.0
    if operation == "block_sum":
        return _again(node, g)
    if operation == "rope":
        return _of_rope(node, g, heads[node.reads[0]])
    if operation not in _RULES or (rule := _RULES[operation][at]) is None:
        raise NoDerivative(f"evt.{operation}")
    gradient: Value = rule(g, y, *inputs)
    return gradient
