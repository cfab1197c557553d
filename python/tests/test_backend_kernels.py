"""The kernels that the back end's recipes become, against PyTorch in float64."""

import pytest
import torch
import torch.nn.functional as F

from evt._backend import products
from evt._backend.launch import FUSED_TAIL
from evt._backend.nodes import family
from evt._backend.rewrite import ProductBuilder, rewrite
from evt._backend.tails import Tail
from oracle import BF16, E4M3, assert_rounded, f64, scales, spread
from recipes import (
    F16,
    I8,
    I32,
    ROWS,
    K,
    N,
    W,
    X,
    fused,
    graph_of,
    recipes,
    swiglu,
    tensors,
    widened,
)


def whole(function, inputs):
    """With the longest tail of its one product fused, whether or not that is worth it."""
    module = graph_of(function, inputs)
    (node,) = (each for each in module.graph.nodes if family(each) in products.READERS)
    tail = Tail(products.READERS[family(node)](node))
    assert not tail.stops
    rewrite(tail, ProductBuilder)
    module.recompile()
    return module


def test_a_kernel_agrees_with_pytorch_on_each_function_of_floats(device):
    functions = [
        *(torch.exp, torch.exp2, torch.expm1, torch.log, torch.log2, torch.log1p, torch.sqrt),
        *(torch.rsqrt, torch.reciprocal, torch.erf, torch.sin, torch.cos, torch.tanh, torch.sign),
        *(torch.floor, torch.ceil, torch.trunc, torch.round, torch.relu, F.gelu, F.silu),
        *(F.leaky_relu, F.hardtanh, lambda y: y**1.5, lambda y: y % -0.75, lambda y: 2 - y / 3),
        lambda y: torch.atan2(y, -y.abs()),
        lambda y: torch.div(y, 0.5, rounding_mode="floor"),
        lambda y: torch.div(y, 0.5, rounding_mode="trunc"),
        lambda y: torch.add(y, y, alpha=3),
        lambda y: (y.isnan() | y.isinf()) ^ torch.logical_and(y, ~(y <= 1)),
    ]

    def function(x, w, special, choice):
        y = x @ w.T + special
        result = y
        for at, each in enumerate(functions):
            result = torch.where(choice == at, each(y), result)
        return result

    x, w = tensors((len(functions), K), W, device=device)
    special = torch.zeros(N, device=device)
    special[:3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    choice = torch.arange(len(functions), dtype=I32, device=device)[:, None].repeat(1, N)
    inputs = x, w, special, choice
    expected = function(*widened(inputs))
    # PyTorch's own GELU of an infinity differs from one device to another.
    expected[functions.index(F.gelu), 1:3] = expected[functions.index(F.silu), 1:3] = 0
    found = f64(whole(function, inputs)(*inputs))
    found[functions.index(F.gelu), 1:3] = found[functions.index(F.silu), 1:3] = 0
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-5, equal_nan=True)


def test_a_kernel_agrees_with_pytorch_on_integers(device):
    def tail(y, bias):
        y = y + bias
        wrapped = y * 2**20
        return wrapped, y.to(I8), (y % -7 & ~bias).to(torch.uint8), (y / 1024).to(I32), y >= bias

    x, w = (torch.randint(-128, 128, (rows, 128), dtype=I8, device=device) for rows in (24, N))
    bias = torch.randint(-99, 99, (N,), dtype=I32, device=device)
    module = whole(lambda x, w, bias: tail(torch._int_mm(x, w.T), bias), (x, w, bias))
    expected = tail((f64(x) @ f64(w).T).to(I32), bias.cpu())
    torch.testing.assert_close([x.cpu() for x in module(x, w, bias)], expected, rtol=0, atol=0)


def test_a_kernel_gates_and_reduces_groups(device):
    def function(x, w, bias, gate, rows, shared):
        z = F.linear(x, w, bias).float()
        y = swiglu(*z.chunk(2, -1)) * gate * rows + shared
        return y.to(F16), y.mean(1), y.sum((0, 1)), y.abs().max(), z.amin(-1), z.argmax(-1)

    half = N // 2
    inputs = tensors(
        *[(F16, *x) for x in (X, W, (N,), (2, 1, half), ROWS, (128, half))], device=device
    )
    module = fused(function, inputs)
    assert len(recipes(module)) == 1 and not module.graph.find_nodes(
        op="call_function", target=torch.ops.aten.argmax.default
    )
    *found, indices = module(*inputs)
    *expected, greatest = function(*widened(inputs))
    for pair in zip(found, expected, strict=True):
        assert_rounded(pair[0], pair[1].double())
    assert torch.equal(indices.cpu(), greatest)


@pytest.mark.parametrize("is_blocked", [False, True])
def test_a_kernel_scales_a_product_of_float8(device, is_blocked):
    def function(x, w, scale_x, scale_w, bias):
        y = torch._scaled_mm(x, w.T, scale_x, scale_w, bias, out_dtype=BF16).relu()
        return y, y.float().max()

    x, w, bias = tensors((E4M3, 16, 256), (E4M3, 256, 256), (256,), device=device)
    if is_blocked:
        scale_x, scale_w = scales(device, 2, 16).T, scales(device, 2, 2).T
        left, right = spread(scale_x, 16, 256), spread(scale_w, 256, 256)
    else:
        scale_x, scale_w = scales(device, 16, 1), scales(device, 1, 256)
        left, right = f64(scale_x), f64(scale_w)
    inputs = x, w, scale_x, scale_w, bias
    module = fused(function, inputs)
    assert len(recipes(module)) == 1
    y, greatest = module(*inputs)
    assert_rounded(y, ((f64(x) * left) @ (f64(w).T * right) + f64(bias)).relu())
    assert greatest == y.max()


@pytest.mark.parametrize(
    "text", ["", "Acc float; system v0", "Acc float; store v7 f32", "Acc float; store v0 f32){"]
)
def test_what_is_no_recipe_is_refused(text):
    with pytest.raises(ValueError):
        FUSED_TAIL(text, *tensors((8, K), W), [])
