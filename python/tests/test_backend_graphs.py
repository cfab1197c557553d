"""The pass of `torch.compile(backend="evt")`, on the graphs that Inductor would give it.

A kernel takes seconds to compile, so these tests read the recipes with `evaluate`, in float64.
"""

import logging
import random

import pytest
import torch
import torch.nn.functional as F

from evt._backend import entry
from oracle import BF16, F32
from recipes import (
    F16,
    ROWS,
    K,
    N,
    W,
    X,
    Y,
    assert_equivalent,
    fused,
    graph_of,
    recipes,
    steps,
    swiglu,
    tensors,
)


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
        entry.fuse(module.graph, is_testing=True)
    assert str(module.graph) == before
    (message,) = (each.message for each in caplog.records if each.name == "evt.compile")
    assert message.startswith("left ") and reason in message


def test_what_is_taken_depends_on_the_device_and_on_pytorchs_settings(monkeypatch):
    def count(device, dtype=BF16, rows=2**21 // N + 1):
        with torch._subclasses.FakeTensorMode():
            inputs = [torch.empty(x, dtype=dtype, device=device) for x in [(rows, K), (K, N)]]
            module = graph_of(lambda x, w: torch.mm(x, w).relu(), inputs)
        entry.fuse(module.graph, is_testing=False)
        return len(recipes(module))

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert count("cpu") == count("meta") == count("cuda") == 0
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    assert count("cuda", rows=16) == 0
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
    entry.fuse(module.graph, is_testing=True)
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
