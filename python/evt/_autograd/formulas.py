"""The prebuilt fusions as traced functions, from which their derivatives follow.

A formula takes the operands that a call has, by their keywords, and gives every output that it can.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from .._catalogue import FLOATS, Fusion, Operand
from .._torch.tensors import DTYPES
from .._trace import operands
from .._trace.derivatives import mask_bit, through_mask
from .._trace.elementwise import activate, backward, rsqrt, where
from .._trace.parameters import Parameter
from .._trace.program import Program
from .._trace.structured import (
    amax,
    col_index,
    dropout,
    join_pairs,
    logsumexp,
    max,
    rope,
    split_pairs,
    sum,
    sum_of_squares,
    top_k_softmax,
    uniform,
)
from .._trace.values import Bits, Value

Given = dict[str, Any]
_FP8 = ("e4m3", "e5m2")
#: Each operand that has no effect without another.
_NEEDS = {"c": "beta", "beta": "c", "scale_c": "c", "scale_aux": "aux"}


def _scaled(x: Value, given: Given, *factors: str) -> Any:
    return math.prod((given[name] for name in factors if name in given), start=x)


def _product(given: Given) -> Any:
    acc = given["acc"]
    if "zero_point" in given:
        acc = (acc - given["zero_point"] * given["weight_sums"]).to(float)
    if "norm" in given:
        width, epsilon = given["norm"]
        acc = acc * rsqrt(given["sum_squares"] / width + epsilon)
    z = _scaled(acc, given, "alpha", "scale_a", "scale_b")
    return z + given["bias"] if "bias" in given else z


def _plus_c(x: Value, given: Given) -> Any:
    if "c" not in given:
        return x
    c, beta = given["c"], _scaled(given["beta"], given, "scale_c")
    # A factor of 0 excuses a C that is not finite.
    return x + where((beta == 0) & ~(abs(c) < math.inf), 0.0, c) * beta


def _activated(x: Value, given: Given) -> Value:
    return activate(x, given["activation"]) if "activation" in given else x


def _bit(x: Value, given: Given) -> Value:
    if (bit := mask_bit(x, given["activation"])) is None:
        raise TypeError("`aux`: this derivative needs more than a mask")
    return bit


def _linear(given: Given) -> Given:
    z = _plus_c(_product(given), given)
    y = _activated(z, given)
    aux = _bit(z, given) if given["types"].get("aux") == "u8" else _scaled(z, given, "scale_aux")
    folds = {"amax_d": amax(y), "amax_aux": amax(z), "row_amax": amax(y, -1)}
    return {"out": _scaled(y, given, "scale_d"), "aux": aux, **folds}


def _residual_last(given: Given) -> Given:
    return {"out": _plus_c(_activated(_product(given), given), given)}


def _through_activation(given: Given) -> Any:
    gradient, aux = _plus_c(_product(given), given), given["aux"]
    if aux._node.kind != "bool":
        return backward(gradient, aux, given["activation"])
    _bit(gradient, given)
    return through_mask(gradient, aux, given["activation"])


def _backward(axis: int) -> Callable[[Given], Given]:
    return lambda given: {"out": (d := _through_activation(given)), "dbias": sum(d, axis)}


def _gated(given: Given) -> Given:
    gates, ups = split_pairs(z := _product(given), given["order"])
    y = _activated(gates, given) * ups
    return {"out": y, "pre_activation": z, "row_amax": amax(y, -1)}


def _gated_backward(given: Given) -> Given:
    g, (gates, ups) = _product(given), split_pairs(given["pre_activation"], given["order"])
    d_gates = backward(g * ups, gates, given["activation"])
    return {"out": join_pairs(d_gates, g * _activated(gates, given))}


def _residual_sum_squares(given: Given) -> Given:
    y = _product(given) + given["residual"]
    return {"y": y, "weighted": y * given["gamma"], "sum_squares": sum_of_squares(y, -1)}


def _dropout(given: Given) -> Given:
    factor = dropout(1.0, given["dropout"][0], given["seed"], 0)
    y = _activated(_product(given), given) * factor
    return {"out": y + given["residual"] if "residual" in given else y, "mask": factor != 0}


def _stochastic(given: Given) -> Given:
    exact, dtype = _plus_c(_product(given), given), DTYPES[given["types"]["out"]]
    return {"out": exact.to(dtype, "stochastic", uniform(given["seed"], 1))}


def _rotary(given: Given) -> Given:
    (start, end, adjacent), (head_size,) = given["rotary"], given.get("head_size", [None])
    layout = {"start": start, "end": end, "adjacent": bool(adjacent), "head_size": head_size}
    return {"out": rope(_product(given), given["positions"], given["cos_sin"], **layout)}


def _top_k(given: Given) -> Given:
    results = top_k_softmax(_plus_c(_product(given), given), given["top"][0])
    return dict(zip(("out", "indices", "weights"), results, strict=True))


def _cross_entropy(given: Given) -> Given:
    ignored = given["targets"] == given.get("ignore_index", [-100])[0]
    z = where(ignored, where(col_index() == 0, 0.0, -math.inf), _product(given))
    of_target = where(col_index() == where(ignored, 0, given["targets"]), z, -math.inf)
    return {"log_sum_exp": logsumexp(z, -1), "target_logit": max(of_target, axis=-1)}


_FORMULAS: dict[str, Callable[[Given], Given]] = {
    **dict.fromkeys(
        [
            *("scaled_acc", "linear_combination", "linear_combination_grouped_wgrad"),
            *("lin_comb_elt_act", "rms_scaled", "rowwise_scaled", "rowwise_scaled_elt_act"),
            "rowwise_scaled_zero_point",
            *(
                name.format(axis)
                for axis in ("per_row", "per_col")
                for name in (
                    "lin_comb_{0}_bias",
                    "lin_comb_{0}_bias_elt_act",
                    "lin_comb_{0}_bias_elt_act_aux",
                    "{0}_lin_comb_{0}_bias_elt_act",
                    "scaled_lin_comb_{0}_bias_elt_act",
                    "scaled_lin_comb_{0}_bias_elt_act_amax_aux",
                )
            ),
        ],
        _linear,
    ),
    "per_col_res_add_per_col_bias_elt_act": _residual_last,
    "lin_comb_de_elt_act": _backward(-1),
    "lin_comb_de_elt_act_de_per_row_bias": _backward(-1),
    "lin_comb_de_elt_act_de_per_col_bias": _backward(-2),
    "gated_act": _gated,
    "rms_scaled_gated_act": _gated,
    "gated_act_backward": _gated_backward,
    "residual_sum_squares": _residual_sum_squares,
    "elt_act_dropout": _dropout,
    "lin_comb_stochastic_round": _stochastic,
    "rotary_embedding": _rotary,
    "lin_comb_top_k_softmax_col": _top_k,
    "top_k_router": _top_k,
    "cross_entropy": _cross_entropy,
    "row_amax": lambda given: {"row_amax": amax(given["x"], -1)},
}


def program(fusion: Fusion, pairs: list[tuple[Operand, Any]]) -> Program | None:
    """For a call that has these operands and outputs, if the fusion has a derivative."""
    if fusion.namespace != "evt" or fusion.name not in _FORMULAS:
        return None
    declared, constants, types = [], {}, {}
    if fusion.takes_product:
        declared.append(
            _parameter("acc", operands.Acc, "int" if fusion.needs_integers else "float")
        )
    for operand, value in _with_effect(pairs):
        if operand.is_output:
            types[operand.keyword] = operand.element
        elif operand.kind == "Gate":
            constants[operand.keyword] = value
        elif operand.kind == "Parameter":
            # A number that `torch.compile` has left open becomes part of the kernel.
            fields = (
                x if isinstance(x, (int, float)) else x.node.guard_float("", 0) for x in value
            )
            constants[operand.keyword] = (
                *[operand.parameter] * (operand.generic == "Act"),
                *fields,
            )
        else:
            declared.append(_declare(operand))
    return _trace(fusion.name, tuple(declared), tuple(constants.items()), tuple(types.items()))


def _with_effect(pairs: list[tuple[Operand, Any]]) -> list[tuple[Operand, Any]]:
    """Refuses what the prebuilt kernel would."""
    given = {operand.keyword: (operand, value) for operand, value in pairs}
    beta = given.get("beta", (None, None))[1]
    if "c" not in given and isinstance(beta, (int, float)) and beta == 0:
        del given["beta"]
    for name, other in _NEEDS.items():
        if name in given and other not in given:
            raise ValueError(f"`{name}`: expected `{other}` too, without which it has no effect")
    for name, output in (("scale_d", "out"), ("scale_aux", "aux")):
        if name in given and given[output][0].element not in _FP8:
            raise ValueError(f"`{name}`: expected it only where `{output}` is fp8")
    return list(given.values())


def _parameter(name: str, cls: type, kind: Any, is_bits: bool = False) -> Parameter:
    return Parameter(name, name, cls, kind, is_bits, False, None, False)


def _declare(operand: Operand) -> Parameter:
    if "u64" in operand.elements:
        return _parameter(operand.keyword, operands.Seed, "float")
    is_float = operand.element in FLOATS or operand.kind == "DiagonalBlocks"
    kind = "bool" if operand.is_bits else "float" if is_float else "int"
    cls = getattr(operands, "In" if operand.kind == "Src" else operand.kind)
    return _parameter(operand.keyword, cls, kind, operand.is_bits)


@cache
def _trace(
    name: str,
    declared: tuple[Parameter, ...],
    constants: tuple[tuple[str, Any], ...],
    types: tuple[tuple[str, str], ...],
) -> Program:
    def function(*values: Any) -> list[Any]:
        given = {each.keyword: value for each, value in zip(declared, values, strict=True)}
        results = _FORMULAS[name](given | dict(constants) | {"types": dict(types)})
        return [results[x].to(Bits) if element == "u8" else results[x] for x, element in types]

    function.__name__ = name
    return Program(function, declared, frozenset())
