"""The derivatives of Python epilogues."""

import math

import pytest
import torch
from torch.nn import functional

import evt
from gradients import check, saved_bytes
from oracle import BF16, E4M3, F32, exact, f64, normal, scales

M, N, K = 21, 38, 27


def factors(device, m=M, n=N, k=K):
    return {"a": normal(device, BF16, m, k) / 2, "b": normal(device, BF16, n, k) / 2}


@evt.epilogue
def layer(acc, scale: evt.Scalar, rows: evt.PerRow, bias: evt.PerCol, residual: evt.In):
    y = evt.silu(acc * scale * rows + bias) + residual
    return y, evt.sum_of_squares(y, axis=-1)


def operands(device, *lead, m=M):
    shapes = {"scale": lead, "rows": (m,), "bias": (*lead, N), "residual": (m, N)}
    return {name: normal(device, F32, *shape) for name, shape in shapes.items()}


def formula(acc, scale, rows, bias, residual, is_computed=None):
    y = functional.silu(acc * scale * rows[..., None] + bias) + residual
    if is_computed is None:
        return y, y.square().sum(-1)
    return y.where(is_computed, math.nan), y.where(is_computed, 0).square().sum(-1)


def test_every_kind_of_operand(device):
    given = factors(device) | operands(device)
    check(layer, lambda a, b, **rest: formula(a @ b.mT, **rest), given)


@pytest.mark.parametrize(("a", "b"), [((2, 3, M), (N,)), ((3, M), (3, N)), ((1, M), (3, N))])
def test_batches_and_broadcast_operands(device, a, b):
    given = {"a": normal(device, BF16, *a, K) / 2, "b": normal(device, BF16, *b, K) / 2}
    given |= operands(device) | {"bias": normal(device, F32, 1, N)}
    if len(b) == 2:
        given |= {"scale": normal(device, F32, 3, 1, 1), "bias": normal(device, F32, 3, 1, N)}
    check(layer, lambda a, b, **rest: formula(a @ b.mT, **rest), given)


def test_one_row(device):
    given = factors(device) | operands(device, m=1) | {"a": normal(device, BF16, K)}
    check(layer, lambda a, b, **x: [y[0] for y in formula(a[None] @ b.mT, **x)], given)


@pytest.mark.parametrize("sizes", [(0, N, K), (M, N, 0), (1, N, 1)])
def test_empty_and_thin_products(device, sizes):
    given = factors(device, *sizes) | operands(device, m=sizes[0])
    check(layer, lambda a, b, **rest: formula(a @ b.mT, **rest), given)


def counts(device, *values):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.mark.parametrize("more", ["", "gather_rows", "valid_rows"])
def test_groups_of_rows(device, more):
    """One is empty, and the last rows are in none."""
    ends, valid = [5, 5, 17], [3, 9, 40] if more == "valid_rows" else [M] * 3
    given = {"a": normal(device, BF16, M, K) / 2, "b": normal(device, BF16, 3, N, K) / 2}
    given |= operands(device, 3) | {"row_groups": counts(device, *ends)}
    if more:
        gathered = torch.randint(-1, M, (M,)).tolist()
        given[more] = counts(device, *(valid if more == "valid_rows" else gathered))
    group = torch.tensor([0] * 5 + [2] * 16)
    is_computed = torch.tensor([x < min(valid[0], 5) or 5 <= x < 17 for x in range(M)])[:, None]

    def expected(a, b, scale, bias, row_groups, gather_rows=None, valid_rows=None, **rest):
        a = a if gather_rows is None else a[gather_rows] * (gather_rows >= 0)[:, None]
        acc = torch.einsum("mk,mnk->mn", a, b[group])
        return formula(acc, scale[group, None], bias=bias[group], is_computed=is_computed, **rest)

    check(layer, expected, given)


def test_groups_along_k(device):
    given = factors(device) | operands(device) | {"depth_groups": counts(device, 9, 9, 20)}

    def expected(a, b, depth_groups, **rest):
        parts = slice(9), slice(0), slice(9, 20)
        return formula(torch.stack([a[:, k] @ b[:, k].mT for k in parts]), **rest)

    check(layer, expected, given)


@pytest.mark.parametrize("keyword", ["valid_rows", "group_shapes"])
def test_what_lies_outside_a_batch_may_be_nan(device, keyword):
    shapes = [[7, 30, 9], [0, N, K]] if keyword == "group_shapes" else [[7, N, K], [M, N, K]]
    given = {"a": normal(device, BF16, 2, M, K) / 2, "b": normal(device, BF16, 2, N, K) / 2}
    is_computed = torch.zeros(2, M, N, dtype=torch.bool)
    for at, (m, n, k) in enumerate(shapes):
        given["a"][at, m:] = given["a"][at, :, k:] = given["b"][at, n:] = math.nan
        given["b"][at, :, k:], is_computed[at, :m, :n] = math.nan, True
    sizes = counts(device, *(shapes if keyword == "group_shapes" else [7, M]))

    def expected(a, b, valid_rows=None, group_shapes=None, **rest):
        return formula(a.nan_to_num() @ b.nan_to_num().mT, is_computed=is_computed, **rest)

    check(layer, expected, given | operands(device) | {keyword: sizes})


def test_fp8_with_block_scales(device):
    given = {"a": exact(device, E4M3, M, 144), "b": exact(device, E4M3, N, 144)}
    given |= {"a_scales": scales(device, M, 2), "b_scales": scales(device, 1, 2)}

    def expected(a, b, a_scales, b_scales, **rest):
        a_scales, b_scales = (x.repeat_interleave(128, 1)[:, :144] for x in (a_scales, b_scales))
        return formula((a * a_scales) @ (b * b_scales).mT, **rest)

    check(layer, expected, given | operands(device))


def test_the_input_of_a_packed_weight(device):
    b = evt.PackedWeight.from_float(normal(device, BF16, N, 64) / 4, group_size=32)
    given = {"a": normal(device, BF16, M, 64) / 2} | operands(device)
    weight = f64(b.dequantize(BF16))
    check(lambda **x: layer(b=b, **x), lambda a, **rest: formula(a @ weight.mT, **rest), given)


def _functions(library, x, y):
    """`x` and `y` are from 0.5 to 1.5."""
    unary = ["exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "reciprocal"]
    unary += ["sin", "cos", "erf", "tanh", "sigmoid"]
    yield from (getattr(library, name)(x) for name in unary)
    yield from (library.atan2(x, y), x**y, x**-3, x / y, y % x, abs(x - 1), -x - y, x**3)
    yield from (library.maximum(x, y), library.minimum(x, y), library.clamp(x, 0.7, 1.2))
    yield from (library.where(x > y, x * x, y), library.floor(3 * x) * y, (x % 0.4) * x)


@pytest.mark.parametrize("part", range(7))
def test_each_elementary_function(device, part):
    @evt.epilogue
    def each(x: evt.In, y: evt.In):
        return [*_functions(evt, x, y)][part::7]

    given = {"x": scales(device, 5, 9), "y": scales(device, 5, 9)}
    check(each, lambda x, y: [*_functions(torch, x, y)][part::7], given, 2e-3)


def test_gates_with_operands_of_both_widths(device):
    @evt.epilogue
    def gated(acc, scale: evt.Scalar, bias: evt.PerCol, gamma: evt.PerCol):
        gate, up = evt.split_pairs(acc * scale + bias, "alternating")
        return evt.gelu(gate) * evt.leaky_relu(up, 0.25) * gamma + scale

    def expected(a, b, scale, bias, gamma):
        z = a @ b.mT * scale + bias
        return functional.gelu(z[:, ::2]) * functional.leaky_relu(z[:, 1::2], 0.25) * gamma + scale

    vectors = {"bias": normal(device, BF16, N), "gamma": normal(device, BF16, N // 2)}
    check(gated, expected, factors(device) | vectors | {"scale": scales(device, 1)})


def test_reductions_and_their_ties(device):
    @evt.epilogue
    def reduced(acc):
        extremes = evt.max(acc, axis=-1), evt.min(acc, axis=-2), evt.amax(acc)
        return evt.logsumexp(acc, axis=-1), evt.sum(acc, axis=-2), *extremes, evt.argmax(acc, -1)

    def expected(a, b):
        z = a @ b.mT
        return z.logsumexp(-1), z.sum(0), z.amax(-1), z.amin(0), z.abs().amax(), None

    check(reduced, expected, {"a": exact(device, BF16, M, 4), "b": exact(device, BF16, N, 4)})


def test_a_norm_of_each_head_with_dropout(device):
    @evt.epilogue
    def normed(acc, seed: evt.Seed):
        return evt.dropout(acc * evt.rsqrt(evt.block_sum(acc * acc, 16) + 1), 0.25, seed)

    given = factors(device, n=48)
    factor = f64(normed(**given, seed=5) != 0) / 0.75

    def expected(a, b, seed):
        z = (a @ b.mT).unflatten(1, (3, 16))
        return (z * (z.square().sum(-1, keepdim=True) + 1).rsqrt()).flatten(1) * factor

    check(normed, expected, given | {"seed": 5})


def test_it_saves_only_what_it_needs():
    a, b, bias = (normal("cpu", BF16, *x).requires_grad_() for x in ([M, K], [40, K], [40]))

    def saved(function):
        def epilogue(acc, bias: evt.PerCol):
            return function(acc + bias)

        return saved_bytes(lambda: evt.epilogue(epilogue)(a, b, bias=bias))

    assert saved(lambda z: z * 2) == 0
    assert saved(evt.exp) == M * 40 * 2
    assert saved(evt.relu) == M * 40 // 8
    assert saved(lambda z: evt.gelu(z) * evt.tanh(z)) == M * 40 * 2


def test_large_values_keep_their_gradients(device):
    @evt.epilogue
    def sensitive(acc, scale: evt.Scalar):
        return evt.logsumexp(acc, axis=-1), evt.sum(evt.sin(acc) * scale, axis=-1)

    def expected(a, b, scale):
        return (a @ b.mT).logsumexp(1), ((a @ b.mT).sin() * scale).sum(1)

    given = {"a": exact(device, BF16, M, K) * 129, "b": exact(device, BF16, N, K) * 3}
    check(sensitive, expected, given | {"scale": scales(device, 1)})
    # The product is past the range of float16.
    given = {name: x.half() * 32 for name, x in given.items()} | {"alpha": scales(device, 1) / 999}
    check(evt.scaled_acc, lambda a, b, alpha: alpha * a @ b.mT, given)


def test_a_gradient_that_is_passed_on_is_not_kept():
    @evt.epilogue
    def added(acc, first: evt.In, second: evt.In):
        return acc + first + second

    first, second = (
        torch.zeros(shape, dtype=BF16, requires_grad=True) for shape in [(M, N), (1, M, N)]
    )
    seed = torch.ones(M, N, dtype=BF16)
    for _ in range(3):
        added(**factors("cpu"), first=first, second=second).backward(seed)
    assert (seed == 1).all() and (first.grad == 3).all() and (second.grad == 3).all()


@pytest.mark.parametrize("frozen", [(), ("a", "b")])
def test_more_gradients_than_one_launch_can_take(device, frozen):
    """`rows` is used at both widths."""

    @evt.epilogue
    def many(acc, rows: evt.PerRow):
        return evt.split_pairs(acc)[0] + rows, *(acc * float(x) + rows for x in range(2, 7))

    def expected(a, b, rows):
        z, rows = a @ b.mT, rows[:, None]
        return z[:, : N // 2] + rows, *(z * x + rows for x in range(2, 7))

    check(many, expected, factors(device) | {"rows": scales(device, M)}, frozen=frozen)


def test_autocast_and_the_compiler(device):
    given = {name: x.float() for name, x in factors(device).items()} | operands(device)

    def cast(**given):
        with torch.autocast(device, BF16):
            return layer(**given)

    torch.compiler.reset()
    for function in (cast, torch.compile(cast, fullgraph=True, backend="aot_eager", dynamic=True)):
        check(function, lambda a, b, **rest: formula(a @ b.mT, **rest), given)


def test_a_backward_pass_is_explained_too(device):
    a, b = (x.requires_grad_() for x in factors(device).values())
    plans = evt.explain(lambda: layer(a, b, **operands(device))[0].sum().backward())
    assert len(plans.splitlines()) == 4


def test_a_node_with_no_derivative_is_named():
    @evt.epilogue
    def quantised(acc):
        return acc, *evt.block_quantize(acc, E4M3)

    @evt.epilogue
    def looked_up(acc, table: evt.Table):
        return acc * table[evt.row_index(), 0]

    @evt.epilogue
    def curved(acc):
        return evt.backward(1.0, acc, "silu")

    a, b = (x.requires_grad_() for x in factors("cpu").values())
    y, _, found = quantised(a, b)
    with pytest.raises(ValueError, match=r"evt\.block_quantize, in quantised, has no derivative"):
        found.sum().backward(retain_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(y.sum(), a, create_graph=True)
    with pytest.raises(ValueError, match="the table `table`, in looked_up, has no derivative"):
        looked_up(a, b, table=torch.ones(M, 4, requires_grad=True))
    with pytest.raises(ValueError, match=r"evt\.backward of silu"):
        curved(a, b)
    with pytest.raises(ValueError, match=r"`out\[0\]`: expected no array to write, as `a` req"):
        quantised(a, b, out=(torch.empty(M, N), None, None))
