"""Graphs as Inductor would give them to the back end, and their recipes read in float64."""

import operator

import torch
import torch.nn.functional as F
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch.fx.experimental.proxy_tensor import make_fx

from evt._backend import entry, recipe
from evt._backend.launch import FUSED_TAIL
from evt._torch.tensors import DTYPES
from oracle import BF16, F32, exact, f64

K, N = 64, 32
F16, I8, I32 = torch.float16, torch.int8, torch.int32


def graph_of(function, inputs, mode="fake"):
    module = make_fx(function, select_decomp_table(), tracing_mode=mode)(*inputs)
    module.graph.eliminate_dead_code()
    view_to_reshape(module)
    return module


def fused(function, inputs, mode="fake"):
    module = graph_of(function, inputs, mode)
    entry.fuse(module.graph, is_testing=True)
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
