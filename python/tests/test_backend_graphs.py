"""The pass of `torch.compile(backend="evt")`, on the graphs that Inductor would give it.

A kernel takes seconds to compile, so most tests read the recipes with `evaluate`, in float64.
"""

import logging
import operator
import random

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.fx.experimental.proxy_tensor import make_fx

from evt._backend import entry, products, recipe
from evt._backend.launch import FUSED_TAIL
from evt._backend.nodes import family
from evt._backend.rewrite import rewrite
from evt._backend.tails import Tail
from evt._tensors import DTYPES
from oracle import BF16, E4M3, F32, assert_rounded, exact, f64, scales

K, N = 64, 32
F16, I8, I32 = torch.float16, torch.int8, torch.int32
aten = torch.ops.aten


def graph_of(function, inputs, mode="fake"):
    module = make_fx(function, select_decomp_table(), tracing_mode=mode)(*inputs)
    module.graph.eliminate_dead_code()
    view_to_reshape(module)
    return module


def fused(function, inputs, mode="fake"):
    module = graph_of(function, inputs, mode)
    entry.fuse(module.graph, takes_cpu=True)
    module.graph.lint()
    module.recompile()
    return module


def recipes(module):
    return [node.args[0] for node in module.graph.nodes if node.target is FUSED_TAIL]


def steps(module):
    """Of each recipe, without their arguments."""
    return [" ".join(step.split()[0] for step in each.split(";")) for each in recipes(module)]


_STEPS = {
    "to": lambda x, element: (
        x
        if x.is_floating_point() and element in ("f32", "bf16", "f16")
        else x.to(DTYPES.get(element, torch.bool)).double()
    ),
    "gates": lambda x, order: x[..., ::2] if order == "alternating" else x.chunk(2, -1)[0],
    "ups": lambda x, order: x[..., 1::2] if order == "alternating" else x.chunk(2, -1)[1],
    "gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "silu": F.silu,
    "where": lambda condition, x, y: torch.where(condition != 0, x, y),
    "maximum": lambda x, y: x.clamp(min=y),
    "minimum": lambda x, y: x.clamp(max=y),
    "max": torch.amax,
    "min": torch.amin,
    "amax": lambda x, axes: x.abs().amax(axes),
    "sum_of_squares": lambda x, axes: x.square().sum(axes),
}


def evaluate(text, a, b, operands, *_):
    """A recipe's results with no rounding, in the shapes that an epilogue gives them."""
    values, results, given = [], [], iter(operands)
    product = f64(a) @ f64(b).mT
    for name, *words in (step.split() for step in text.split(";")):
        arguments = [recipe._argument(word, values) for word in words]
        function = _STEPS.get(name) or getattr(operator, name, None) or getattr(torch, name, None)
        if name == "Acc":
            value = product
        elif name in recipe.LEAVES:
            value = f64(next(given))
            value = value.unsqueeze(-1 if name == "PerRow" else -2) if "Per" in name else value
        elif name == "store":
            results.append(value := arguments[0])
        elif name in recipe.RESULTS:
            axes = tuple(range(product.ndim)) if arguments[1] == "all" else arguments[1]
            results.append(value := function(arguments[0], axes))
        else:
            value = function(*arguments)
        values.append(value)
    return results


class InFloat64(torch.fx.Interpreter):
    """Runs a graph with no float narrower than that."""

    def call_function(self, target, args, kwargs):
        if target is FUSED_TAIL:
            return evaluate(*args)
        args, kwargs = torch.utils._pytree.tree_map_only(
            torch.dtype, lambda x: torch.float64 if x in (BF16, F16, F32) else x, (args, kwargs)
        )
        return target(*args, **kwargs)


def widened(inputs):
    return [f64(x) if x.is_floating_point() else x.cpu() for x in inputs]


def listed(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def assert_equivalent(module, function, inputs):
    """The graph computes the function, and its results have the function's types and strides."""
    wide = widened(inputs)
    original = graph_of(function, inputs)
    torch.testing.assert_close(InFloat64(module).run(*wide), InFloat64(original).run(*wide))
    with torch._subclasses.FakeTensorMode() as mode:
        fakes = [mode.from_tensor(each) for each in inputs]
        for found, expected in zip(listed(module(*fakes)), listed(original(*fakes)), strict=True):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            assert (
                found.is_contiguous()
                if expected.is_contiguous()
                else found.stride() == expected.stride()
            )


def tensors(*shapes, device="cpu"):
    """Each shape may begin with a type."""
    typed = (
        shape if shape and isinstance(shape[0], torch.dtype) else (BF16, *shape) for shape in shapes
    )
    return [
        exact(device, *shape)
        if shape[0].is_floating_point
        else torch.randint(0, 2, shape[1:], device=device).to(shape[0])
        for shape in typed
    ]


X, W, Y, ROWS = (2, 128, K), (N, K), (2, 128, N), (2, 128, 1)


def swiglu(gate, up):
    return F.silu(gate) * up


def two_outputs(x, w, bias):
    y = F.linear(x, w, bias)
    return y, y.relu().transpose(0, 1)


def late_operand(x, w, other):
    y = (x @ w.T).relu()
    return y.cumsum(1), y * other.cumsum(0)


def cycle(x, w):
    y = (x @ w.T).relu()
    return y * y.cumsum(1)


def residual_and_norm(x, w, residual):
    h = residual + x @ w.T
    wide = h.float()
    return h, (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(BF16)


def scaled_by_its_amax(x, w):
    y = (x @ w.T).relu().float()
    return y / y.abs().max()


def kept_view(x, w, other):
    y = x @ w.T
    return y.chunk(2, -1)[1], y * other.cumsum(0)


TAKEN = {
    "bias and GELU": (
        lambda x, w, b: F.gelu(F.linear(x, w, b)),
        [X, W, (N,)],
        "Acc PerCol add gelu store",
    ),
    "GELU by tanh": (lambda x, w: F.gelu(x @ w, approximate="tanh"), [X, (K, N)], "Acc gelu store"),
    "two outputs": (two_outputs, [X, W, (N,)], "Acc PerCol add store to relu store"),
    "a wider result": (lambda x, w: (x @ w.T).float(), [X, W], "Acc store"),
    "a residual": (lambda x, w, r: r + x @ w.T, [X, W, Y], "Acc In add store"),
    "rows and scalars": (
        lambda x, w, r, s: (x @ w.T) * r - s,
        [X, W, ROWS, (F32, 1)],
        "Acc PerRow mul Scalar sub store",
    ),
    "rows that batches share": (
        lambda x, w, r: (x @ w.T) * r,
        [X, W, (torch.int64, 128, 1)],
        "Acc PerRow mul store",
    ),
    "a vector for each batch": (
        lambda x, w, g: (x @ w.T) * g,
        [X, W, (2, 1, N)],
        "Acc PerCol mul store",
    ),
    "a matrix for all batches": (lambda x, w, p: x @ w.T + p, [X, W, (128, N)], "Acc In add store"),
    "a mask of rows": (
        lambda x, w, m: (x @ w.T).masked_fill(m, -2.0),
        [X, W, (torch.bool, *ROWS)],
        "Acc PerRow to where store",
    ),
    "an operand's own arithmetic": (
        lambda x, w, z: (x @ w.T) * z.sigmoid(),
        [X, W, Y],
        "Acc In sigmoid mul store",
    ),
    "a batch": (
        lambda x, w, m: (x @ w.mT + m).exp(),
        [(2, 3, 8, K), (2, 3, N, K), (2, 1, 1, N)],
        "Acc PerCol add exp store",
    ),
    "baddbmm": (
        lambda c, x, w: torch.baddbmm(c, x, w, beta=2, alpha=3).relu(),
        [(8, N), (2, 8, K), (2, K, N)],
        "Acc mul In mul add relu store",
    ),
    "a beta of 0": (
        lambda c, x, w: torch.addmm(c / 0, x, w, beta=0).relu(),
        [(N,), (8, K), (K, N)],
        "Acc relu store",
    ),
    "chunks": (
        lambda x, w: swiglu(*(x @ w.T).chunk(2, -1)),
        [X, W],
        "Acc gates silu to ups mul store",
    ),
    "slices, ups first": (
        lambda x, w: swiglu((y := x @ w.T)[..., -16:], y[..., :16]),
        [X, W],
        "Acc ups silu to gates mul store",
    ),
    "alternating": (
        lambda x, w: swiglu((y := x @ w.T)[..., ::2], y[..., 1::2]),
        [X, W],
        "Acc gates silu to ups mul store",
    ),
    "pairs": (
        lambda x, w: swiglu(*(x @ w.T).unflatten(-1, (-1, 2)).unbind(-1)),
        [X, W],
        "Acc gates silu to ups mul store",
    ),
    "glu": (lambda x, w: F.glu(x @ w.T), [X, W], "Acc gates ups sigmoid mul store"),
    "two products": (
        lambda x, w, v: swiglu(x @ w.T, x @ v.T),
        [X, W, W],
        "Acc silu to In mul store",
    ),
    "sums of squares": (
        lambda x, w: (x @ w.T).float().square().sum(-1),
        [X, W],
        "Acc sum_of_squares",
    ),
    "a mean of all": (lambda x, w: (x @ w.T).mean(), [X, W], "Acc sum"),
    "a mean of each batch": (lambda x, w: (x @ w.T).relu().mean(1), [X, W], "Acc relu sum"),
    "each batch's maximum": (lambda x, w: (x @ w.T).amax((1, 2), keepdim=True), [X, W], "Acc max"),
    "columns of a batch": (lambda x, w: (x @ w).amin((0, 1)), [X, (2, K, N)], "Acc min"),
    "an amax that is used": (scaled_by_its_amax, [X, W], "Acc relu store to amax"),
    "an operand from further on": (late_operand, [X, W, Y], "Acc relu store to In mul store"),
    "a view that is returned": (kept_view, [X, W, Y], "Acc store to In mul store"),
    "a cycle": (cycle, [X, W], "Acc relu store"),
    "a norm": (residual_and_norm, [X, W, Y], "Acc In add store"),
}


@pytest.mark.parametrize("case", TAKEN)
def test_a_tail_is_taken(case):
    function, shapes, expected = TAKEN[case]
    inputs = tensors(*shapes)
    module = fused(function, inputs)
    assert steps(module) == [expected]
    assert_equivalent(module, function, inputs)


def after_a_write(x, w):
    gate = x[..., :N].sigmoid()
    x.add_(1)
    return (x @ w.T) * gate


def before_a_write(x, w, z):
    y = x @ w.T
    x.zero_()
    return y * z


def long_tail(x, w):
    y = x @ w.T
    for _ in range(30):
        y = y.relu() - 1
    return y


LEFT = {
    "a bare product": (lambda x, w: x @ w.T, [X, W], "cuBLAS does all"),
    "a bias": (F.linear, [X, W, (N,)], "cuBLAS does all"),
    "a bias apart": (lambda x, w, b: x @ w.T + b, [X, W, (N,)], "cuBLAS does all"),
    "a softmax": (lambda x, w: (x @ w.T / 8).softmax(-1), [X, W], "a kernel that it needs anyway"),
    "dropout": (
        lambda x, w: (x @ w.T).relu() * torch.ops.prims.inductor_random(Y, x, "rand"),
        [X, W],
        "no traffic",
    ),
    "a short K": (lambda x, w: (x @ w.T).relu(), [(8, 32), (N, 32)], "too short"),
    "an unaligned K": (lambda x, w: (x @ w.T).relu(), [(8, 65), (N, 65)], "repack"),
    "an unaligned N": (lambda x, w: (x @ w.T).relu(), [X, (N + 1, K)], "cannot write the rows"),
    "a transposed operand": (lambda x, w, z: x @ w.T + z.T, [(8, K), W, (N, 8)], "TMA cannot read"),
    "a transposed result": (lambda x, w, z: z.T + x @ w.T, [(8, K), W, (N, 8)], "not contiguous"),
    "alternating in memory": (
        lambda x, w: (y := x @ w)[..., ::2] * y[..., 1::2],
        [X, (K, N)],
        "cannot separate",
    ),
    "thirds": (lambda x, w: (x @ w.T).chunk(3, -1)[0].relu(), [X, (48, K)], "rearranges"),
    "other bits": (lambda x, w: (x @ w.T).view(F16).relu(), [X, W], "rearranges"),
    "a broadcast product": (
        lambda x, w, z: x @ w.T * z,
        [(8, K), W, (2, 8, N)],
        "broadcasts the product",
    ),
    "short groups": (lambda x, w, g: x @ w.T * g, [(8, 4, K), W, (8, 1, N)], "groups of 4 rows"),
    "a half-shared mask": (
        lambda x, w, m: x @ w + m,
        [(2, 2, 8, K), (2, 2, K, N), (2, 1, 8, N)],
        "some batch axes",
    ),
    "int64": (lambda x, w: (x @ w.T).long(), [X, W], "no values of torch.int64"),
    "float64": (
        lambda x, w: (x @ w.T).relu(),
        [(torch.float64, *X), (torch.float64, *W)],
        "does not multiply",
    ),
    "float32": (lambda x, w: (x @ w.T).relu(), [(F32, *X), (F32, *W)], "tf32"),
    "no rows": (lambda x, w: (x @ w.T).relu(), [(0, K), W], "empty"),
    "costly arithmetic": (lambda x, w: (x @ w.T).sin(), [X, W], "does not hide"),
    "a long tail": (long_tail, [X, W], "too long"),
    "after a write": (after_a_write, [X, W], "writes in place"),
    "before a write": (before_a_write, [X, W, Y], "cuBLAS does all"),
}


@pytest.mark.parametrize("case", LEFT)
def test_a_product_is_left_and_the_log_says_why(case, caplog):
    function, shapes, reason = LEFT[case]
    module = graph_of(function, tensors(*shapes))
    before = str(module.graph)
    with caplog.at_level(logging.INFO, "evt.compile"):
        entry.fuse(module.graph, takes_cpu=True)
    assert str(module.graph) == before
    (message,) = (each.message for each in caplog.records if each.name == "evt.compile")
    assert message.startswith("left ") and reason in message


def test_what_is_taken_depends_on_the_device_and_on_pytorchs_settings(monkeypatch):
    def count(device, dtype=BF16):
        with torch._subclasses.FakeTensorMode():
            inputs = [torch.empty(shape, dtype=dtype, device=device) for shape in [(8, K), (K, N)]]
            module = graph_of(lambda x, w: torch.mm(x, w).relu(), inputs)
        entry.fuse(module.graph, takes_cpu=False)
        return len(recipes(module))

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    assert count("cpu") == count("meta") == count("cuda") == 0
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert count("cuda") == 1
    with torch._inductor.config.patch(emulate_precision_casts=True):
        assert count("cuda") == 0


def test_float32_is_taken_where_tf32_is_allowed():
    switches = torch.backends.cuda.matmul
    before, switches.fp32_precision = switches.fp32_precision, "tf32"
    try:
        module = fused(lambda x, w: (x @ w.T).relu(), tensors((F32, *X), (F32, *W)))
    finally:
        switches.fp32_precision = before
    assert steps(module) == ["Acc relu store"]


def test_one_graph_serves_every_size():
    def function(x, w, gate, rows):
        # A model's weights have fixed sizes.
        y = swiglu(*(x @ w.view(W).T).chunk(2, -1)).view(x.shape[0], -1, N // 2) * gate * rows
        return y / x.shape[1], y.mean(1)

    def inputs(batch, length):
        return tensors((batch, length, K), W, (batch, 1, N // 2), (length, 1))

    module = graph_of(function, inputs(3, 128), "symbolic")
    shapes = next(iter(module.graph.nodes)).meta["val"].fake_mode.shape_env
    guards = len(shapes.guards)
    entry.fuse(module.graph, takes_cpu=True)
    module.recompile()
    assert len(shapes.guards) == guards
    assert "Scalar" in steps(module)[0] and "sum" in steps(module)[0]
    for sizes in [(3, 128), (5, 7)]:
        assert_equivalent(module, function, inputs(*sizes))


def random_function(seed):
    """Two products, and a graph on them of what evt can take and what it cannot."""
    shapes = [X, W, W, (N,), (2, 1, N), ROWS, (128, N), Y, ()]

    def function(x, w, v, *operands):
        draw = random.Random(seed)
        values = [F.linear(x, w, operands[0]), x @ v.T][: draw.choice([1, 2])]
        results = []
        for _ in range(draw.randint(2, 7)):
            y = draw.choice(values[-3:])
            width = y.shape[-1]
            others = [z[..., :width] if z.ndim else z for z in operands]
            others += [z for z in values if z.shape == y.shape] * 2
            z = draw.choice(others)
            choices = [
                *[lambda y, z: y + z, lambda y, z: z * y, lambda y, z: z - y.float()] * 2,
                lambda y, z: torch.where(y > z, y, 0.5),
                lambda y, z: torch.maximum(y, z.abs()),
                lambda y, z: y.flatten(0, 1).tanh().view(y.shape),
                lambda y, z: F.gelu(y).to(BF16),
                lambda y, z: y.flip(1),
                lambda y, z: y - y.amax(-1, keepdim=True),
                lambda y, z: swiglu(*y.chunk(2, -1)) if y.shape[-1] == N else -y,
            ]
            values.append(draw.choice(choices)(y, z))
            if draw.random() < 0.3:
                axes = draw.choice([-1, 0, 1, (0, 1), (1, 2), (0, 2), (0, 1, 2)])
                fold = draw.choice([torch.sum, torch.mean, torch.amax])
                results.append(fold(values[-1], axes, keepdim=draw.random() < 0.5))
        return *results, values[-1], draw.choice(values)

    return function, tensors(*shapes)


def test_random_graphs():
    taken = 0
    for seed in range(30):
        function, inputs = random_function(seed)
        module = fused(function, inputs)
        assert_equivalent(module, function, inputs)
        taken += bool(recipes(module))
    assert taken >= 15


def whole(function, inputs):
    """With the longest tail of its one product fused, whether or not that is worth it."""
    module = graph_of(function, inputs)
    (node,) = (each for each in module.graph.nodes if family(each) in products.READERS)
    tail = Tail(products.READERS[family(node)](node))
    assert not tail.stops
    rewrite(tail)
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
        op="call_function", target=aten.argmax.default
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
        left, right = (
            f64(scale_x).repeat_interleave(128, 1),
            f64(scale_w).repeat_interleave(128, 0).repeat_interleave(128, 1),
        )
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
