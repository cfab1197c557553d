"""What a traced epilogue can say, element by element against float64."""

from __future__ import annotations

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import evt
from evt._catalogue.activations import ACTIVATIONS
from evt.nn._activations import activate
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

M, N, K = 70, 144, 48
F16, I8, I32 = torch.float16, torch.int8, torch.int32


def product(device, dtype=BF16, n=N):
    a, b = exact(device, dtype, M, K), exact(device, dtype, n, K)
    return a, b, f64(a) @ f64(b).T


def integers(device, *shape, dtype=I32):
    return torch.randint(-100, 100, shape, dtype=dtype).to(device)


@evt.epilogue
def fc1(acc, bias: evt.PerCol, scale: evt.Scalar):
    z = evt.relu(acc + bias)
    return z * scale, evt.amax(z)


@pytest.mark.parametrize(
    ("dtype", "result"), [(BF16, BF16), (F16, F16), (F32, F32), (E4M3, BF16), (I8, BF16)]
)
def test_each_type_of_input(device, dtype, result):
    a, b, z = product(device, dtype)
    if dtype == I8:
        a, b = integers(device, M, K, dtype=I8), integers(device, N, K, dtype=I8)
        z = f64(a) @ f64(b).T
    bias = normal(device, BF16, N)
    z = (z + f64(bias)).relu()
    for scale in (
        0.5,
        3,
        torch.tensor(0.25, device=device),
        torch.tensor(2.0, dtype=BF16, device=device),
    ):
        d, amax = fc1(a, b, bias=bias, scale=scale)
        assert (d.dtype, amax.dtype) == (result, F32)
        assert_rounded(d, z * float(scale))
        assert_rounded(amax, z.amax())


def test_block_scales_batches_and_groups(device):
    a, b = exact(device, E4M3, M, 256), exact(device, E4M3, 3, N, 256)
    a_scales, b_scales, bias = (
        scales(device, M, 2),
        scales(device, 3, 2, 2),
        normal(device, F32, 3, N),
    )
    wide_a = f64(a) * spread(a_scales, M, 256)
    z = [
        (wide_a @ (f64(b[g]) * spread(b_scales[g], N, 256)).T + f64(bias[g])).relu()
        for g in range(3)
    ]
    given = {"bias": bias, "scale": 1.0, "a_scales": a_scales, "b_scales": b_scales}
    d, amax = fc1(a, b, **given)
    assert_rounded(d, torch.stack(z))
    assert_rounded(amax, torch.stack(z).amax())
    ends, each = torch.tensor([20, 20, M], device=device), torch.empty(3, device=device)
    d, _ = fc1(a, b, **given, row_groups=ends, out=(None, each))
    assert_rounded(d, torch.cat([z[0][:20], z[2][20:]]))
    assert_rounded(
        each, torch.stack([z[0][:20].amax(), torch.zeros(()).double(), z[2][20:].amax()])
    )


def test_outputs_may_be_given_and_typed(device):
    (a, b, z), out = product(device), torch.empty(N, M, dtype=F16, device=device).T
    assert fc1(a, b, bias=0.0, scale=1.0, out=(out, None))[0] is out
    assert_rounded(out, z.relu())
    assert_same_bits(fc1(a, b, bias=0.0, scale=1.0, out_dtype=F16)[0], out)


_MATH = {
    "exp": torch.exp, "exp2": torch.exp2, "expm1": torch.expm1, "log": torch.log,
    "log2": torch.log2, "log1p": torch.log1p, "sqrt": torch.sqrt, "rsqrt": torch.rsqrt,
    "reciprocal": torch.reciprocal, "sin": torch.sin, "cos": torch.cos, "erf": torch.erf,
    "floor": torch.floor, "ceil": torch.ceil, "trunc": torch.trunc, "round": torch.round,
}  # fmt: skip


@pytest.mark.parametrize("names", [list(_MATH)[:8], list(_MATH)[8:]])
def test_the_elementary_functions(device, names):
    @evt.epilogue
    def each(x: evt.In):
        return [getattr(evt, name)(x) for name in names]

    x = (torch.randint(-24, 25, (M, N)) / 8).to(device)
    for name, found in zip(names, each(x), strict=True):
        expected = _MATH[name](f64(x))
        torch.testing.assert_close(f64(found), expected, rtol=2e-6, atol=2e-6, equal_nan=True)


@pytest.mark.parametrize("names", [list(ACTIVATIONS)[:6], list(ACTIVATIONS)[6:]])
def test_each_activation_and_its_derivative(device, names):
    forms = [(name, *[-0.3, 0.7][: len(ACTIVATIONS[name])]) for name in names]

    @evt.epilogue
    def each(x: evt.In):
        return [y for form in forms for y in (evt.activate(x, form), evt.backward(2.0, x, form))]

    x = normal(device, F32, M, N)
    found, wide = iter(each(x)), f64(x).requires_grad_()
    for form in forms:
        y = activate(wide, form)
        assert_rounded(next(found), y.detach(), 2e-3)
        assert_rounded(next(found), 2 * torch.autograd.grad(y.sum(), wide)[0], 4e-3)


def test_the_operators_of_floats(device):
    def formulas(x, y):
        return (
            x % y,
            x // y,
            x // 0.10000000149011612,
            2 / y,
            x**3,
            abs(y) ** x,
            y**-2,
            (x > y) * 2.5,
            np.float32(2) * x,
        )

    @evt.epilogue
    def each(x: evt.In, y: evt.In):
        return (*formulas(x, y), evt.atan2(x, y))

    x = (torch.randint(-24, 25, (M, N)) / 8).to(device)
    y = (torch.randint(-4, 4, (M, N)) / 2 + 0.25).to(device)
    expected = (*formulas(f64(x), f64(y)), torch.atan2(f64(x), f64(y)))
    for found, wanted in zip(each(x, y=y), expected, strict=True):
        assert_rounded(found, wanted.double(), 1e-6)


def test_integers_are_exact(device):
    def formulas(z, y):
        return (
            z,
            z // y,
            z % y,
            y // 7,
            y % 7,
            y**5,
            2 ** (y & 15),
            7 - z * y,
            (z >> 2) ^ (~y << 3),
            -abs(z & 5) | y,
            z >= y,
        )

    @evt.epilogue
    def each(acc: evt.Acc[int], offset: evt.PerCol[int], y: evt.PerRow[int]):
        return (*formulas(acc + offset, y), acc // 0, acc.to(I8))

    a, b = integers(device, M, K, dtype=I8), integers(device, N, K, dtype=I8)
    offset, y = integers(device, N) + 2**24, integers(device, M, dtype=torch.int64) | 1
    acc = a.cpu().int() @ b.cpu().int().T
    expected = formulas(acc + offset.cpu(), y.cpu().int()[:, None])
    expected = (*expected, torch.zeros_like(acc), acc.clamp(-128, 127).to(I8))
    for found, wanted in zip(each(a, b, offset=offset, y=y), expected, strict=True):
        assert_same_bits(found, wanted.expand(M, N))


def test_each_fold_along_each_axis(device):
    @evt.epilogue
    def folds(acc):
        indices = [fold(acc, axis) for fold in (evt.argmax, evt.argmin) for axis in (None, 0, 1)]
        return *indices, evt.sum(acc, dim=-2).to(BF16), evt.argmax(acc, -1).to(torch.int64)

    a, b, z = product(device)
    *indices, sums, long = folds(a, b)
    expected = [fold(z, axis) for fold in (torch.argmax, torch.argmin) for axis in (None, 0, 1)]
    for found, wanted in zip(indices, expected, strict=True):
        assert_same_bits(found, wanted.int())
    assert_rounded(sums, z.sum(0))
    assert (sums.dtype, long.dtype) == (BF16, torch.int64)


def test_rounding_and_masks(device):
    @evt.epilogue
    def rounded(x: evt.In, keep: evt.In[bool]):
        low = x.to(E4M3)
        styles = [x.to(BF16, style) for style in ("down", "up", "toward_zero")]
        return (
            low,
            x - low,
            *styles,
            (x * 1e6).to(F16, "saturate"),
            (x * 99).to(I8),
            keep.to(evt.Bits),
        )

    @evt.epilogue
    def masked(x: evt.In, bits: evt.In[evt.Bits]):
        return evt.where(bits, x, -math.inf)

    x, keep = normal(device, F32, M, N), normal(device, F32, M, N) > 0
    low, rest, down, up, toward_zero, saturated, small, bits = rounded(x, keep=keep)
    assert_same_bits(low, x.to(E4M3))
    assert_same_bits(rest, x - low.float())
    cut = (x.view(I32) & -65536).view(F32)
    away = torch.where(cut == x, x, (cut.view(I32) + 65536).view(F32))
    for found, expected in [(down, cut.minimum(away)), (up, cut.maximum(away)), (toward_zero, cut)]:
        assert_same_bits(found, expected.to(BF16))
    assert_same_bits(saturated, (x * 1e6).clamp(-65504, 65504).half())
    assert_same_bits(small, (x * 99).round().clamp(-128, 127).to(I8))
    assert np.array_equal(bits.cpu(), np.packbits(keep.cpu(), axis=1, bitorder="little"))
    assert_same_bits(masked(x, bits=bits), x.masked_fill(~keep, -math.inf))


def test_updates_in_place(device):
    @evt.epilogue
    def momentum(gradient, w: evt.InOut, v: evt.InOut, rate: evt.Scalar = 0.25):
        v.store(new := 0.5 * v + gradient)
        w.store(w - rate * (new + v))

    @evt.epilogue
    def added(acc, c: evt.In):
        return acc + c

    (a, b, z), w, v = product(device), normal(device, BF16, M, N), normal(device, F32, M, N)
    for _ in range(2):
        old_w, old_v, version = f64(w), f64(v), w._version
        assert momentum(a, b, w=w, v=v) is None
        assert_rounded(v, 0.5 * old_v + z)
        assert_rounded(w, old_w - 0.25 * (1.5 * old_v + z))
        assert w._version > version
        old_w = f64(w)
        assert_rounded(added(a, b, c=w, out=w), old_w + z)


def test_an_optional_operand_is_none(device):
    @evt.epilogue
    def layer(acc, bias: evt.PerCol | None = None, *, residual: evt.In | None = None):
        z = acc if bias is None else acc + bias
        return z * 2 if residual is None else z + residual

    (a, b, z), bias, c = product(device), normal(device, F32, N), normal(device, F16, M, N)
    assert_rounded(layer(a, b), 2 * z)
    assert_rounded(layer(a, b, bias=bias, residual=None), 2 * (z + f64(bias)))
    assert_rounded(layer(a, b, residual=c), z + f64(c))
    assert_rounded(layer(a, b, bias=1.5, residual=c), z + 1.5 + f64(c))


def test_the_product_may_be_annotated_as_a_value(device):
    @evt.epilogue
    def doubled(acc: evt.Value) -> evt.Value:
        return acc * 2

    a, b = exact(device, BF16, 8, 16), exact(device, BF16, 8, 16)
    assert_rounded(doubled(a, b), 2 * f64(a) @ f64(b).T)


def _halves(x, order):
    return (
        (x[:, ::2], x[:, 1::2])
        if order == "alternating"
        else x.chunk(2, 1)[:: 1 if order == "gate_first" else -1]
    )


@pytest.mark.parametrize("order", ["gate_first", "up_first", "alternating"])
def test_gates_forward_and_backward(device, order):
    @evt.epilogue
    def forward(acc, bias: evt.PerCol, gain: evt.PerCol, r: evt.PerRow):
        gate, up = evt.split_pairs(z := acc + bias, order)
        y = evt.silu(gate) * up * gain * r
        return z, y, evt.sum(y, 0), evt.join_pairs(up, gate)

    @evt.epilogue
    def backward(acc, z: evt.In):
        gate, up = evt.split_pairs(z, order)
        both = evt.join_pairs(evt.backward(acc * up, gate, "silu"), acc * evt.silu(gate))
        return both, evt.silu(gate) * up, evt.sum(both, 0)

    a, b, z = product(device)
    bias, gain, r = (normal(device, F32, size) for size in (N, N // 2, M))
    pre, y, sums, swapped = forward(a, b, bias=bias, gain=gain, r=r)
    gate, up = _halves(z + f64(bias), order)
    expected = functional.silu(gate) * up * f64(gain) * f64(r)[:, None]
    assert_rounded(pre, z + f64(bias))
    assert_rounded(y, expected)
    assert_rounded(sums, expected.sum(0))
    assert_same_bits(torch.cat(_halves(swapped, order)), torch.cat(_halves(pre, order)[::-1]))

    wide = f64(pre).requires_grad_()
    gate, up = _halves(wide, order)
    y = functional.silu(gate) * up
    (gradient,) = torch.autograd.grad(y, wide, z[:, : N // 2])
    for found, wanted in zip(
        backward(a, b[: N // 2], z=pre), (gradient, y.detach(), gradient.sum(0)), strict=True
    ):
        assert_rounded(found, wanted)


@pytest.mark.parametrize(("block", "gated"), [(32, False), (128, True)])
def test_block_quantised_output(device, block, gated):
    @evt.epilogue
    def quantised(acc):
        z = math.prod(evt.split_pairs(acc)) if gated else acc
        return evt.block_quantize(z, E4M3, block, power_of_two=gated)

    a, b, z = product(device, n=512)
    q, found = quantised(a, b)
    z = (math.prod(z.chunk(2, 1)) if gated else z).unflatten(1, (-1, block))
    expected = z.abs().amax(2) / 448
    assert_rounded(found, expected.log2().ceil().exp2() if gated else expected, 1e-6)
    assert q.dtype == E4M3
    assert_rounded(q, (z / f64(found)[..., None]).flatten(1))


def test_random_numbers_are_those_of_the_prebuilt_fusions(device):
    @evt.epilogue
    def dropped(acc, seed: evt.Seed, p: evt.Scalar):
        by_constant, by_operand = evt.dropout(acc, 0.25, seed), evt.dropout(acc, p, seed, stream=0)
        return by_constant, by_operand, (acc * 1.001).to(BF16, "stochastic", evt.uniform(seed))

    a, b, z = product(device)
    for seed in (7, 2**63 + 1, torch.tensor([9], device=device)):
        by_constant, by_operand, rounded = dropped(a, b, seed=seed, p=0.25)
        expected = evt.elt_act_dropout(a, b, activation="identity", dropout=0.25, seed=seed)
        assert_same_bits(by_constant, expected)
        assert_same_bits(by_operand, expected)
        assert_same_bits(rounded, evt.lin_comb_stochastic_round(a, b, seed=seed, alpha=1.001))
        assert_rounded(by_constant, torch.where(f64(by_constant) == 0, 0, z / 0.75))


def test_tables_rotations_and_routers(device):
    @evt.epilogue
    def rotated(acc, position: evt.PerRow[int], cos_sin: evt.Table, slopes: evt.Table):
        z = acc + slopes[position, evt.col_index() % 4]
        return evt.rope(z, position, cos_sin, start=32, end=96)

    @evt.epilogue
    def routed(acc):
        dense, indices, weights = evt.top_k_softmax(acc + evt.col_index() / 4096, 3)
        return indices, weights, dense * 2

    a, b, z = product(device, n=128)
    position = torch.randint(9, (M,), device=device)
    cos_sin, slopes = normal(device, BF16, 9, 32), normal(device, F32, 5, 3)
    expected = z + functional.pad(f64(slopes), (0, 1, 0, 4))[position.cpu()].repeat(1, 32)
    cos, sin = f64(cos_sin)[position.cpu(), None].chunk(2, 2)
    x, y = expected[:, 32:96].unflatten(1, (2, 32)).chunk(2, 2)
    expected[:, 32:96] = torch.cat([x * cos - y * sin, y * cos + x * sin], 2).flatten(1)
    assert_rounded(rotated(a, b, position=position, cos_sin=cos_sin, slopes=slopes), expected)

    indices, weights, dense = routed(a, b)
    values, places = (z + torch.arange(128) / 4096).topk(3)
    assert_same_bits(indices, places.int())
    assert_rounded(weights, values.softmax(1))
    assert_rounded(dense, torch.zeros_like(z).scatter(1, places, 2 * values.softmax(1)))


def test_diagonal_blocks(device):
    @evt.epilogue
    def diagonal(acc, groups: evt.DiagonalBlocks):
        return acc + 1

    a, b, z = product(device)
    assert_rounded(diagonal(a, b, groups=2), torch.cat([z[:35, :72], z[35:, 72:]]) + 1)


def test_values_that_are_the_same_along_a_row(device):
    @evt.epilogue
    def spread_out(acc, r: evt.PerRow):
        scale = evt.scale_of_amax(r, E4M3)
        return math.prod(evt.split_pairs(acc)) / scale, evt.max(scale, axis=-1), r

    (a, b, z), r = product(device), scales(device, M) * 448
    d, scale, copies = spread_out(a, b, r=r)
    assert_rounded(d, math.prod(z.chunk(2, 1)) / f64(r)[:, None] * 448)
    assert_rounded(scale, f64(r) / 448)
    assert_rounded(copies, f64(r)[:, None].expand(M, N))


def test_the_largest_graph(device):
    def formula(z):
        earlier = []
        for _ in range(24):
            z = z * z * 0.25 - 0.5
            earlier.append(z)
        for each in earlier * 3:
            z = each - z * 0.5
        return z

    @evt.epilogue
    def deep(x: evt.In):
        return formula(x)

    x = scales(device, 9, 40)
    assert_rounded(deep(x), formula(f64(x)), 1e-5)


def test_a_long_chain_of_reused_values(device):
    def formula(z):
        for _ in range(40):
            z = z * (1 - z) * 2.5
        return z

    @evt.epilogue
    def chain(x: evt.In):
        return formula(x)

    x = scales(device, 9, 40) / 2
    assert_rounded(chain(x), formula(f64(x)), 1e-5)


def test_dropout_may_be_optional(device):
    @evt.epilogue
    def layer(acc, seed: evt.Seed | None = None):
        return acc if seed is None else evt.dropout(acc, 0.25, seed)

    a, b, z = product(device)
    assert_rounded(layer(a, b), z)
    assert_same_bits(
        layer(a, b, seed=3), evt.elt_act_dropout(a, b, activation="identity", dropout=0.25, seed=3)
    )


def test_numpy_arrays():
    a, b = np.ones((3, 8), np.float32), np.arange(32, dtype=np.float32).reshape(4, 8)
    d, amax = fc1(a, b, bias=np.full(4, -50, np.float32), scale=np.float32(2))
    assert np.array_equal(d, 2 * np.maximum(a @ b.T - 50, 0)) and amax == 170
