"""The derivatives of the prebuilt fusions, and of `scaled_mm`."""

import pytest
import torch
from torch.nn import functional

import evt
from evt._autograd.formulas import _FORMULAS
from gradients import as_tuple, assert_near, check
from oracle import BF16, E4M3, F32, exact, f64, gelu, normal, scales

M, N, K = 20, 32, 27
_SHAPES = {
    "a": (M, K),
    "b": (N, K),
    **dict.fromkeys(("c", "aux", "residual", "x"), (M, N)),
    **dict.fromkeys(("alpha", "beta", "scale_c"), ()),
    **dict.fromkeys(("bias", "gamma", "scale_b"), (N,)),
    **dict.fromkeys(("scale_a", "sum_squares"), (M,)),
    "pre_activation": (M, 2 * N),
}
GELU = {"activation": "gelu_tanh"}


def _drawn(device, names, **shapes):
    shapes = _SHAPES | shapes
    wide = {name: scales(device, *shapes[name]) for name in names.split()}
    return {x: normal(device, BF16, *y.shape) / 2 if y.ndim == 2 else y for x, y in wide.items()}


def _glu(z):
    return functional.silu(z[:, : z.shape[1] // 2]) * z[:, z.shape[1] // 2 :]


def _pulled_back(function, x, gradient):
    return torch.func.vjp(function, x)[1](gradient)[0]


def _cross_entropy(a, b, bias, targets):
    z, is_counted = a @ b.mT + bias, targets != -100
    return z.logsumexp(1) * is_counted, z[range(M), targets.clamp(0)] * is_counted


def _top_k(z, top):
    values, indices = z.topk(top)
    return torch.zeros_like(z).scatter(1, indices, values.softmax(1)), None, values.softmax(1)


#: The tensors, the other keywords and the formula.
CASES = {
    "scaled_acc": ("a b alpha", {}, lambda a, b, alpha: alpha * a @ b.mT),
    "linear_combination": ("a b c beta", {}, lambda a, b, c, beta: a @ b.mT + beta * c),
    "lin_comb_per_col_bias_elt_act_aux": (
        "a b bias",
        GELU | {"aux": True},
        lambda a, b, bias: (gelu(z := a @ b.mT + bias), z),
    ),
    "per_col_res_add_per_col_bias_elt_act": (
        "a b c",
        {"activation": "relu", "beta": 2.0},
        lambda a, b, c: (a @ b.mT).relu() + 2 * c,
    ),
    "rowwise_scaled_elt_act": (
        "a b scale_a scale_b",
        GELU | {"row_amax": True},
        lambda a, b, scale_a, scale_b: (
            y := gelu(a @ b.mT * scale_a[:, None] * scale_b),
            y.abs().amax(1),
        ),
    ),
    "gated_act": ("a b bias", {"activation": "silu"}, lambda a, b, bias: _glu(a @ b.mT + bias)),
    "residual_sum_squares": (
        "a b residual gamma",
        {},
        lambda a, b, residual, gamma: (y := a @ b.mT + residual, y * gamma, y.square().sum(1)),
    ),
    "rms_scaled": (
        "a b sum_squares",
        {"norm": (4, 0.5)},
        lambda a, b, sum_squares: a @ b.mT * (sum_squares[:, None] / 4 + 0.5).rsqrt(),
    ),
    "lin_comb_de_elt_act_de_per_col_bias": (
        "a b aux",
        GELU,
        lambda a, b, aux: (d := _pulled_back(gelu, aux, a @ b.mT), d.sum(0)),
    ),
    "gated_act_backward": (
        "a b pre_activation",
        {"activation": "silu"},
        lambda a, b, pre_activation: _pulled_back(_glu, pre_activation, a @ b.mT),
    ),
    "lin_comb_stochastic_round": ("a b", {"seed": 3}, lambda a, b: a @ b.mT),
    "linear_combination_grouped_wgrad": (
        "a b",
        {"groups": 2},
        lambda a, b: (a.view(2, -1, K) @ b.view(2, -1, K).mT).flatten(0, 1),
    ),
    "lin_comb_top_k_softmax_col": (
        "a b",
        {"top": 3, "indices": True, "weights": True},
        lambda a, b: _top_k(a @ b.mT, 3),
    ),
    "row_amax": ("x", {}, lambda x: x.abs().amax(1)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fusion_has_the_gradients_of_its_formula(device, name):
    tensors, keywords, formula = CASES[name]
    function, given = getattr(evt, name), _drawn(device, tensors)
    check(lambda **x: function(**x, **keywords), formula, given, frozen=("aux", "pre_activation"))


def _arguments(fusion):
    """For every operand and output that the fusion's first kernel has."""
    line, given = fusion.lines[0], {}
    dtype = {"bf16": BF16, "e4m3": E4M3, "i8": torch.int8}[line.inputs[0]]
    if fusion.takes_product:
        given = {x: torch.randint(-2, 3, (y, 16)).to(dtype) for x, y in (("a", M), ("b", N))}
    special = {"top": 2, "norm": (4, 0.5), "dropout": 0.25, "rotary": (0, 16, True), "groups": 2}
    special |= {"order": "up_first", "seed": 7, "ignore_index": 3, "head_size": None}
    special |= {"cos_sin": torch.rand(8, 16), "activation": "silu"}
    shapes = {"Scalar": (), "PerRow": (M,), "PerCol": (N,)}
    for each in line.operands:
        width = N // 2 if "groups" in [x.keyword for x in line.operands] else N * each.parts
        if each.keyword in special or each.is_output:
            given[each.keyword] = special.get(each.keyword, True)
        elif each.element == "i32":
            given[each.keyword] = torch.randint(0, 8, shapes[each.kind])
        else:
            drawn = torch.rand(shapes.get(each.kind, (M, width))) + 0.5
            given[each.keyword] = drawn.to(BF16) if drawn.ndim == 2 else drawn
    for name in ("scale_d", "scale_aux"):
        given.pop(name, None)
    return given | {
        x.keyword + "_dtype": BF16
        for x in line.operands
        if x.generic in ("D", "Aux") and x.is_output
    }


#: The others differ from one of these only in the axis of a vector, or have fewer operands.
@pytest.mark.parametrize(
    "name",
    [
        "scaled_lin_comb_per_row_bias_elt_act_amax_aux",
        "rowwise_scaled_zero_point",
        "rms_scaled_gated_act",
        "lin_comb_de_elt_act_de_per_row_bias",
        "elt_act_dropout",
        "cross_entropy",
    ],
)
def test_a_gradient_does_not_change_the_results(name):
    given = _arguments(next(x for x in evt._native._fusions if x.name == name))
    expected = as_tuple(getattr(evt, name)(**given))
    given["alpha" if "alpha" in given else "bias"].requires_grad_()
    found = as_tuple(getattr(evt, name)(**given))
    assert found[0].requires_grad and [x.dtype for x in found] == [x.dtype for x in expected]
    for pair in zip(found, map(f64, expected), strict=True):
        assert_near(*pair, 2**-8)


def test_only_quantisers_and_the_like_have_no_derivative():
    lacking = {each.name for each in evt._native._fusions} - set(_FORMULAS)
    assert lacking == {
        *("elt_act_block_quant", "gated_act_block_quant", "quantize_blocks", "quantize_rows"),
        *("requantize", "delayed_scale"),
    }
    x = normal("cpu", BF16, M, N).requires_grad_()
    with pytest.raises(ValueError, match="`x` requires a gradient, but quantize_blocks has no"):
        evt.quantize_blocks(x)
    with pytest.raises(ValueError, match="`c`: expected `beta` too"):
        evt.linear_combination(x, x, c=torch.ones(M, M))


def test_cross_entropy(device):
    targets = torch.randint(0, N, (M,), device=device).index_fill(
        0, torch.tensor(3).to(device), -100
    )
    check(evt.cross_entropy, _cross_entropy, _drawn(device, "a b bias") | {"targets": targets})


@pytest.mark.parametrize(("experts", "top"), [(N, 3), (N, 9)])
def test_a_router(device, experts, top):
    given = _drawn(device, "a b", b=(experts, K))
    check(lambda **x: evt.top_k_router(**x, top=top), lambda a, b: _top_k(a @ b.mT, top)[1:], given)


@pytest.mark.parametrize("adjacent", [False, True])
def test_rope(device, adjacent):
    angles, positions = torch.rand(9, 8) * 6, torch.randint(0, 9, (M,))
    table = torch.cat([angles.cos(), angles.sin()], 1).to(device)
    keywords = {"rotary": (16, 32, adjacent), "cos_sin": table, "positions": positions.to(device)}

    def expected(a, b):
        kept, z = (a @ b.mT).split(16, 1)
        pairs = z.view(M, 8, 2) if adjacent else z.view(M, 2, 8).mT.contiguous()
        turned = torch.view_as_real(
            torch.view_as_complex(pairs) * (1j * f64(angles))[positions].exp()
        )
        return torch.cat([kept, (turned if adjacent else turned.mT).flatten(1)], 1)

    check(lambda **x: evt.rotary_embedding(**x, **keywords), expected, _drawn(device, "a b"))


@pytest.mark.parametrize("shapes", [((), ()), ((M, 1), (1, N)), ((M, 2), (2, 1))])
def test_scaled_mm(device, shapes):
    given = {"a": exact(device, E4M3, M, 144), "b": exact(device, E4M3, N, 144).mT}
    given |= {x: scales(device, *y) for x, y in zip(("scale_a", "scale_b"), shapes, strict=True)}

    def expected(a, b, scale_a, scale_b, bias):
        if shapes[0] == (M, 2):
            scale_a = scale_a.repeat_interleave(128, 1)[:, :144]
            scale_b = scale_b.repeat_interleave(128, 0)[:144]
        return (a * scale_a) @ (b * scale_b) + bias

    check(lambda **x: evt.scaled_mm(**x, out_dtype=F32), expected, given | _drawn(device, "bias"))


def test_the_scale_of_an_fp8_result(device):
    given = {"a": exact(device, E4M3, M, 16), "b": exact(device, E4M3, N, 16).mT}
    given |= {name: scales(device, 1) for name in ("scale_a", "scale_b", "scale_result")}

    def expected(a, b, scale_a, scale_b, scale_result, bias):
        return scale_result * (scale_a * scale_b * a @ b + bias)

    check(evt.scaled_mm, expected, given | _drawn(device, "bias"), 0.07)
