"""The prebuilt fusions and the drop-ins, in types and with activations that are not built in."""

import pytest
import torch
from torch.nn import functional

import evt
from oracle import (
    BF16,
    E4M3,
    F32,
    assert_rounded,
    assert_same_bits,
    exact,
    f64,
    normal,
    scales,
    spread,
)

M, N, K = 70, 192, 256
F16, E5M2 = torch.float16, torch.float8_e5m2


def product(device, dtype, n=N):
    a, b = exact(device, dtype, M, K), exact(device, dtype, n, K)
    return a, b, f64(a) @ f64(b).T


def test_float16_with_a_bias_or_a_gate(device):
    (a, b, z), bias = product(device, F16), normal(device, F16, N)
    d, aux = evt.lin_comb_per_col_bias_elt_act_aux(
        a, b, bias=bias, activation="squared_relu", aux=True
    )
    assert d.dtype == aux.dtype == F16
    assert_rounded(aux, z + f64(bias))
    assert_rounded(d, (z + f64(bias)).relu() ** 2)
    gate, up = z.chunk(2, 1)
    h, pre = evt.gated_act(a, b, activation="gelu_erf", pre_activation=True)
    assert h.dtype == pre.dtype == F16
    assert_rounded(h, functional.gelu(gate) * up)
    assert_rounded(evt.lin_comb_elt_act(a, b, activation=("clamp", -1, 2)), z.clamp(-1, 2))


def test_a_residual_on_fp8(device):
    (a, b, z), old, gamma = product(device, E4M3), normal(device, BF16, M, N), scales(device, N)
    y, weighted, squares = evt.residual_sum_squares(a, b, residual=old, gamma=gamma, alpha=0.5)
    expected = 0.5 * z + f64(old)
    assert_rounded(y, expected)
    assert_rounded(weighted, expected * f64(gamma))
    assert_rounded(squares, expected.square().sum(1))


@pytest.mark.parametrize(
    ("dtype", "head", "table"), [(E4M3, 64, F32), (BF16, 96, F32), (E4M3, 96, BF16)]
)
def test_rope(device, dtype, head, table):
    (a, b, z), cos_sin = product(device, dtype), normal(device, table, 9, head)
    positions = torch.randint(9, (M,), device=device)
    found = evt.rotary_embedding(a, b, rotary=(0, N, False), cos_sin=cos_sin, positions=positions)
    cos, sin = f64(cos_sin)[positions.cpu(), None].chunk(2, 2)
    x, y = z.unflatten(1, (-1, head)).chunk(2, 2)
    assert_rounded(found, torch.cat([x * cos - y * sin, y * cos + x * sin], 2).flatten(1))


def test_the_drop_ins(device):
    a, b, one = exact(device, E5M2, M, K), exact(device, E4M3, N, K), torch.ones((), device=device)
    assert_rounded(evt.scaled_mm(a, b.T, one, one, out_dtype=F32), f64(a) @ f64(b).T)
    a, by_a, by_b = exact(device, E4M3, M, K), scales(device, M, 2), scales(device, 2, 2)
    expected = (f64(a) * spread(by_a, M, K)) @ (f64(b) * spread(by_b, N, K)).T
    assert_rounded(evt.scaled_mm(a, b.T, by_a, by_b.T, out_dtype=F16), expected)

    a, b = (exact(device, F32, *shape).requires_grad_() for shape in [(M, K), (2, K, N)])
    y = evt.grouped_mm(a, b, torch.tensor([30, M], dtype=torch.int32, device=device))
    assert y.dtype == F32
    assert_rounded(y, torch.cat([f64(a)[:30] @ f64(b)[0], f64(a)[30:] @ f64(b)[1]]))
    y.sum().backward()
    assert_rounded(b.grad[1], f64(a)[30:].sum(0)[:, None].expand(K, N))


def test_quantisers_write_other_types(device):
    x = normal(device, F16, M, 128)
    q, found = evt.quantize_blocks(x, out_dtype=torch.int8)
    assert_rounded(found, f64(x).abs().amax(1, keepdim=True) / 127, 1e-6)
    assert (f64(q) - f64(x) / f64(found)).abs().max() <= 0.5001


@pytest.mark.parametrize(
    ("experts", "top", "rows"),
    [(512, 10, (M,)), (300, 2, (2, 3, 5)), (40, 32, ()), (512, 10, (0,))],
)
def test_a_wide_router(device, experts, top, rows):
    a, b = exact(device, BF16, *rows, K), exact(device, BF16, experts, K)
    bias = torch.arange(experts, device=device) / 2**14
    values, places = (f64(a) @ f64(b).T + f64(bias)).topk(top)
    for route in (
        evt.top_k_router,
        torch.compile(evt.top_k_router, fullgraph=True, backend="aot_eager"),
    ):
        indices, weights = route(a, b, bias=bias, top=top)
        assert_same_bits(indices, places.int())
        assert_rounded(weights, values.softmax(-1))


def test_a_wide_router_takes_numpy_arrays_and_writes_in_place():
    a, b = exact("cpu", F16, 2, 3, K), exact("cpu", F16, 300, K)
    bias, indices = torch.arange(300) / 2**14, torch.zeros(2, 3, 12, dtype=torch.int32)
    values, places = (f64(a) @ f64(b).T + f64(bias)).topk(12)
    _, weights = evt.top_k_router(
        a.numpy(), b.numpy(), bias=bias.numpy(), top=12, indices=indices.numpy()
    )
    assert_same_bits(indices, places.int())
    assert_rounded(torch.from_numpy(weights), values.softmax(-1))


X, WIDE = torch.ones(4, 16, dtype=BF16), torch.ones(40, 16, dtype=BF16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: evt.top_k_router(X, X.repeat(129, 1), top=2),
            "`b`: expected one matrix of at most 512",
        ),
        (lambda: evt.top_k_router(X, WIDE, top=33), "`top`: expected a `k` from 1 to 32"),
        (lambda: evt.top_k_router(X, X, top=9), "`top`: expected a `k` from 1 to 4"),
        (lambda: evt.top_k_router(X, WIDE, top=9, indices=X[:, :9]), "`indices`"),
        (
            lambda: evt.top_k_router(X, WIDE, top=9, weights=X.float()),
            "`weights`: expected the shape",
        ),
        (lambda: evt.top_k_router(X, WIDE, top=9, valid_rows=X), "`valid_rows`: expected None"),
        (lambda: evt.scaled_acc(X, X.half()), "`a` and `b` must be both"),
        (lambda: evt.scaled_acc(X, X, a_scales=X, b_scales=X), "only float8 inputs take block"),
        (lambda: evt.requantize(X, X, activation="relu"), "must be int8 or uint8"),
        (lambda: evt.scaled_acc(X, X, out_dtype=torch.int8), "`out` must be one of f32"),
        (
            lambda: evt.gated_act(X, X, activation="silu", out_dtype=F32, pre_activation_dtype=F16),
            "must be of one type",
        ),
        (
            lambda: evt.rotary_embedding(X, X, rotary=(0, 0, 0), cos_sin=X[:, :8], positions=0),
            "`cos_sin` must have one of",
        ),
        (
            lambda: evt.lin_comb_de_elt_act(X, X, aux=X.byte()[:, :1], activation="silu"),
            "(?s): this derivative needs more than a mask. It has",
        ),
    ],
)
def test_what_makes_no_sense_says_why(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
