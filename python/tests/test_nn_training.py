"""The layers that train, in 16 bits and in each fp8 recipe."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import evt
from evt.nn import Fp8Recipe
from gradients import assert_near
from oracle import BF16, E4M3, F32, assert_same_bits, f64, gelu, normal, spread

E5M2 = torch.float8_e5m2
FEATURES, INNER = 40, 136
RECIPES = {
    "bf16": None,
    "delayed": Fp8Recipe("delayed"),
    "row": Fp8Recipe("row"),
    "block": Fp8Recipe("block"),
}


def linear(inputs, outputs, dtype=BF16):
    return nn.Linear(inputs, outputs, dtype=dtype)


def make(kind, recipe, dtype=BF16):
    if kind == "linear":
        return evt.nn.Linear(FEATURES, FEATURES, dtype=dtype, recipe=recipe)
    first, last = linear(FEATURES, INNER, dtype), linear(INNER, FEATURES, dtype)
    if kind == "mlp":
        return evt.nn.MLP(first, last, recipe=recipe)
    return evt.nn.GatedMLP(
        first, linear(FEATURES, INNER, dtype), last, trainable=True, recipe=recipe
    )


def rounded(x, dtype, rows, cols):
    """With a power of two for each block of `rows` x `cols`."""
    amax = functional.max_pool2d(x.abs()[None], (rows, cols), ceil_mode=True)[0]
    scales = (amax / torch.finfo(dtype).max).clamp(2.0**-126).log2().ceil().exp2()
    scales = scales.repeat_interleave(rows, 0).repeat_interleave(cols, 1)[: len(x), : x.shape[1]]
    return (x / scales).to(dtype).double() * scales


class Product(torch.autograd.Function):
    """`x @ weight.T`, with the factors of all three products rounded as a recipe says."""

    @staticmethod
    def forward(ctx, x, weight, recipe):
        ctx.save_for_backward(x, weight)
        ctx.recipe = recipe
        return Product.of(recipe, x, E4M3, weight, True)

    @staticmethod
    def backward(ctx, g):
        (x, weight), recipe = ctx.saved_tensors, ctx.recipe
        dtype = recipe.gradients or (E5M2 if recipe.scaling == "delayed" else E4M3)
        dx = Product.of(recipe, g, dtype, weight.T, True)
        return dx, Product.of(recipe, g.T, dtype, x.T, False), None

    @staticmethod
    def of(recipe, a, dtype, b, is_weight):
        def block(x, is_weight):
            blocks = {"delayed": x.shape, "row": (1, x.shape[1])}
            return blocks.get(recipe.scaling, (128 if is_weight else 1, 128))

        a, b = (x.to(BF16).double() for x in (a, b))
        return rounded(a, dtype, *block(a, False)) @ rounded(b, E4M3, *block(b, is_weight)).T


def formula(kind, recipe, x, *parameters):
    def project(x, weight, bias):
        return (x @ weight.T if recipe is None else Product.apply(x, weight, recipe)) + bias

    if kind == "linear":
        return project(x, *parameters)
    if kind == "mlp":
        return project(gelu(project(x, *parameters[:2])), *parameters[2:])
    z = project(x, torch.cat(parameters[:4:2]), torch.cat(parameters[1:4:2]))
    return project(functional.silu(z[:, :INNER]) * z[:, INNER:], *parameters[4:])


def step(layer, x, seed, run=None):
    x = x.detach().requires_grad_()
    y = (layer if run is None else run)(x)
    leaves = [x, *(each for each in layer.parameters() if each.requires_grad)]
    return y, *torch.autograd.grad(y, leaves, seed.to(y.dtype), allow_unused=True)


def expected_step(kind, recipe, layer, x, seed):
    wide = [f64(each).requires_grad_() for each in (x, *layer.parameters())]
    y = formula(kind, recipe, *wide)
    return y.detach(), *torch.autograd.grad(y, wide, f64(seed))


def data(device, tokens=139):
    """Gradients are far too small for fp8 as they are."""
    return normal(device, BF16, tokens, FEATURES), normal(device, BF16, tokens, FEATURES) * 1e-7


@pytest.mark.parametrize("kind", ["linear", "mlp", "gated"])
@pytest.mark.parametrize("name", RECIPES)
def test_gradients_are_those_of_the_recipe(device, kind, name):
    layer, (x, seed), recipe = make(kind, RECIPES[name]).to(device), data(device), RECIPES[name]
    found = step(layer, x, seed)
    # A value near a tie may round to either neighbour in fp8.
    for pair in zip(found, expected_step(kind, recipe, layer, x, seed), strict=True):
        assert_near(*pair, 0.008 if kind == "linear" else 0.05 if recipe else 0.015)
    for pair in zip(found, expected_step(kind, None, layer, x, seed), strict=True):
        assert_near(*pair, 0.15)
    with torch.no_grad():
        assert_near(layer(x), f64(found[0]), 0.035)


@pytest.mark.parametrize("recipe", [Fp8Recipe("delayed", E4M3), Fp8Recipe("row", E5M2)])
def test_gradients_of_the_other_type(device, recipe):
    layer, (x, seed) = make("linear", recipe).to(device), data(device)
    for pair in zip(
        step(layer, x, seed), expected_step("linear", recipe, layer, x, seed), strict=True
    ):
        assert_near(*pair, 0.008)


def test_a_layer_that_has_moved_may_evaluate_first(device):
    with torch.device("meta"):
        layer = make("linear", RECIPES["delayed"])
    layer.to_empty(device=device).reset_parameters()
    x, seed = data(device)
    with torch.inference_mode():
        y = layer(x)
    assert_same_bits(step(layer, x, seed)[0], y)


def test_delayed_scales_follow_the_history(device):
    layer, (x, seed) = make("linear", Fp8Recipe("delayed", history=2)).to(device), data(device)

    def error(size, gradient=seed):
        found, expected = (
            step(layer, x * size, gradient),
            expected_step("linear", None, layer, x * size, seed),
        )
        return max(
            ((f64(a) - b).norm() / b.norm()).item() for a, b in zip(found, expected, strict=True)
        )

    # Neither a gradient of 0 nor one that overflows spoils the next step.
    error(1, seed * 0), error(1, seed * math.inf)
    assert error(1) < 0.1
    assert error(64) > 0.5 and error(64) < 0.1
    assert error(2**-12) > 0.5 and error(2**-12) > 0.5 and error(2**-12) < 0.1


@pytest.mark.parametrize("name", RECIPES)
def test_checkpoints_and_the_compiler_change_no_bit(device, name):
    layer = make("gated", RECIPES[name]).to(device)
    checkpointed, compiled = copy.deepcopy(layer), copy.deepcopy(layer).to("meta")
    compiled.to_empty(device=device).load_state_dict(layer.state_dict())
    torch.compiler.reset()
    graph = torch.compile(compiled, fullgraph=True, backend="aot_eager", dynamic=True)
    for size, tokens in ((1, 139), (8, 139), (8, 50)):
        x, seed = data(device, tokens)
        expected = step(layer, x * size, seed)
        again = step(
            checkpointed, x * size, seed, lambda x: checkpoint(checkpointed, x, use_reentrant=False)
        )
        for found in (again, step(compiled, x * size, seed, graph)):
            for pair in zip(found, expected, strict=True):
                assert_same_bits(*pair)


@pytest.mark.parametrize("name", ["bf16", "row"])
def test_main_grads_are_added_to_and_frozen_weights_skipped(device, name):
    layer, (x, seed) = make("gated", RECIPES[name]).to(device), data(device)
    _, dx, gate, _, _, _, down, _ = step(layer, x, seed)
    layer.up_proj.requires_grad_(False)
    for child in (layer.gate_proj, layer.down_proj):
        child.weight.main_grad = torch.zeros_like(child.weight, dtype=F32)
    for _ in range(2):
        found = step(layer, x, seed)
    assert found[2] is None and found[4] is None
    assert_same_bits(found[1], dx)
    assert_near(layer.gate_proj.weight.main_grad, 2 * f64(gate), 2**-8)
    assert_near(layer.down_proj.weight.main_grad, 2 * f64(down), 2**-8)
    layer.down_proj.weight.main_grad = down
    with pytest.raises(TypeError, match="`main_grad`: expected a tensor of float32"):
        layer(x)


@pytest.mark.parametrize("name", ["bf16", "block"])
def test_autocast_gives_float32_weights_their_own_gradients(device, name):
    layer, (x, seed) = make("gated", RECIPES[name], F32).to(device), data(device)
    with torch.autocast(device, BF16):
        y, *gradients = found = step(layer, x.float(), seed)
    assert y.dtype == BF16 and {each.dtype for each in gradients} == {F32}
    for pair in zip(found, expected_step("gated", None, layer, x, seed), strict=True):
        assert_near(*pair, 0.15 if RECIPES[name] else 0.02)


@pytest.mark.parametrize("name", RECIPES)
def test_no_tokens_give_gradients_of_zero(device, name):
    y, _, *gradients = step(make("gated", RECIPES[name]).to(device), *data(device, 0))
    assert y.shape == (0, FEATURES) and not any(each.any() for each in gradients)


@pytest.mark.parametrize("name", ["bf16", "block"])
def test_experts_train(device, name):
    """One expert gets no token, and some choices are another rank's."""
    shapes = (5, FEATURES), (4, 2 * INNER, FEATURES), (4, FEATURES, INNER)
    tensors = [normal(device, BF16, *shape) / 8 for shape in shapes]
    x, seed = data(device)
    x[:, 0], tensors[0][2, 0] = 1, -100
    layer = evt.nn.Mixture(*tensors, 2, trainable=True, recipe=RECIPES[name])
    wide, router, gate_up, down = leaves = [f64(each).requires_grad_() for each in (x, *tensors)]
    logits, chosen = (wide @ router.T).topk(2)
    weights = torch.zeros(len(x), 5).double().scatter(1, chosen, logits.softmax(1))
    gates, ups = (wide @ gate_up.mT).chunk(2, -1)
    y = (weights.T[:4, :, None] * (functional.silu(gates) * ups @ down.mT)).sum(0)
    expected = y.detach(), *torch.autograd.grad(y, leaves, f64(seed))
    found = step(layer, x, seed)
    assert not found[3][2].any() and not found[4][2].any()
    for pair in zip(found, expected, strict=True):
        assert_near(*pair, 0.15 if RECIPES[name] else 0.02)
    assert not any(each.any() for each in step(layer, x[:0], seed[:0]))


@pytest.mark.parametrize(
    ("scale", "block"), [("row", (1, 999)), ("block", (1, 128)), ("square", (128, 128))]
)
def test_a_matrix_and_its_transpose_are_quantised(device, scale, block):
    x = normal(device, BF16, 2, 131, 141) * torch.rand(141, device=device).to(BF16)
    found = evt.quantize_both(x, E5M2, scaling=scale, power_of_two=True)
    for values, scales, matrices in ((*found[:2], x), (*found[2:], x.mT)):
        for at, matrix in enumerate(matrices):
            factors = (
                f64(scales[at])[:, None] if scale == "row" else spread(scales[at], *matrix.shape)
            )
            assert torch.equal(f64(values[at]) * factors, rounded(f64(matrix), E5M2, *block))


def test_what_cannot_train_is_named():
    first, last = linear(FEATURES, INNER), linear(INNER, FEATURES)
    experts = [torch.zeros(shape, dtype=BF16) for shape in ((2, 8), (2, 16, 8), (2, 8, 8))]
    for call, words in [
        (lambda: Fp8Recipe("tensor"), "`scaling`"),
        (lambda: Fp8Recipe(gradients=BF16), "`gradients`"),
        (lambda: Fp8Recipe("row", history=4), "`history`"),
        (lambda: evt.nn.MLP(first, last, recipe="row"), "`recipe`"),
        (lambda: evt.nn.GatedMLP(first, first, last, recipe=Fp8Recipe()), "`trainable`"),
        (lambda: evt.nn.Mixture(*experts, 1, trainable=True, recipe=Fp8Recipe()), "'block'"),
        (lambda: evt.nn.Linear.from_linear(first)(torch.ones(FEATURES).half()), "`x`"),
        (lambda: evt.quantize_both(experts[0], torch.int8), "`dtype`"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call()
    first.register_forward_hook(lambda *_: None)
    with pytest.warns(
        UserWarning, match="does not use its fp8 recipe, as one of its linear layers"
    ):
        evt.nn.MLP(first, last, recipe=Fp8Recipe())(torch.ones(FEATURES, dtype=BF16))
