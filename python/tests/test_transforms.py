"""Whatever traces or transforms a call sees its operator, or is refused."""

import io
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import evt
from layers import FEATURES, LAYERS
from oracle import BF16, E4M3, assert_rounded, assert_same_bits, exact, f64, normal

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"
)


def _fusion(x: Tensor, w: Tensor) -> Tensor:
    return evt.rms_scaled(x, w, sum_squares=6.0, norm=(2, 1.0), bias=0)


def _scaled(x: Tensor, w: Tensor) -> Tensor:
    half = w[:1, :1].float().mul(0).add(0.5)
    return evt.scaled_mm(x.to(E4M3), w.to(E4M3).T, half, half * 2, out_dtype=BF16)


def _grouped(x: Tensor, w: Tensor) -> Tensor:
    return evt.grouped_mm(x[None], w.T[None])[0] / 2


@pytest.fixture(params=[_fusion, _scaled, _grouped])
def call(request: pytest.FixtureRequest) -> Any:
    """Each computes `x @ w.T / 2`."""
    return request.param


def _inputs(device: str) -> tuple[Tensor, Tensor]:
    return exact(device, BF16, 8, 32), exact(device, BF16, 16, 32)


def _assert_right(found: Tensor, x: Tensor, w: Tensor) -> None:
    assert_rounded(found, f64(x) @ f64(w).T / 2)


class _Module(torch.nn.Module):
    def __init__(self, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.call = call

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        return self.call(x, w)


def _saved_trace(call: Any, inputs: Any) -> Any:
    file = io.BytesIO()
    torch.jit.save(torch.jit.freeze(torch.jit.trace(_Module(call).eval(), inputs)), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


TRACERS = {
    "jit.trace": torch.jit.trace,
    "jit.save": _saved_trace,
    "symbolic_trace": lambda call, inputs: torch.fx.symbolic_trace(call),
    "make_fx": lambda call, inputs: make_fx(call)(*inputs),
    "make_fx symbolic": lambda call, inputs: make_fx(call, tracing_mode="symbolic")(*inputs),
    "make_fx pre_dispatch": lambda call, inputs: make_fx(call, pre_dispatch=True)(*inputs),
    "export": lambda call, inputs: torch.export.export(_Module(call), inputs).module(),
    "export strict": lambda call, inputs: (
        torch.export.export(_Module(call), inputs, strict=True).run_decompositions({}).module()
    ),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_replays_on_other_inputs(device: str, call: Any, tracer: str) -> None:
    traced = TRACERS[tracer](call, _inputs(device))
    x, w = _inputs(device)
    _assert_right(traced(x, w), x, w)


def test_a_jit_trace_follows_the_rows(device: str, call: Any) -> None:
    traced = torch.jit.trace(call, _inputs(device))
    x, w = exact(device, BF16, 5, 32), _inputs(device)[1]
    _assert_right(traced(x, w), x, w)


def test_torchscript_refuses(call: Any) -> None:
    with pytest.raises((RuntimeError, torch.jit.frontend.NotSupportedError)):
        torch.jit.script(call)


def test_onnx_refuses(call: Any) -> None:
    with pytest.raises((RuntimeError, ValueError), match=r"evt::|exported to ONNX|JitScalarType"):
        torch.onnx.export(_Module(call), _inputs("cpu"), io.BytesIO(), dynamo=False)


@pytest.mark.parametrize("base", [TorchDispatchMode, TorchFunctionMode])
def test_a_mode_sees_the_operator(device: str, call: Any, base: Any) -> None:
    seen = []

    def note(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        seen.append(getattr(func, "namespace", None))
        return func(*args, **(kwargs or {}))

    hook = "__torch_dispatch__" if base is TorchDispatchMode else "__torch_function__"
    x, w = _inputs(device)
    with type("Mode", (base,), {hook: note})():
        result = call(x, w)
    assert seen.count("evt") == 1
    _assert_right(result, x, w)


def test_fake_tensors_give_shapes(device: str, call: Any) -> None:
    x, w = _inputs(device)
    with FakeTensorMode() as mode:
        fakes = mode.from_tensor(x), mode.from_tensor(w)
        inside = call(*fakes)
    for result in (inside, call(*fakes)):
        assert (type(result), result.shape, result.device) == (type(fakes[0]), (8, 16), x.device)


def test_a_subclass_gets_a_result_of_its_kind(device: str, call: Any) -> None:
    class Marked(Tensor):
        pass

    (x, w), (_, other) = _inputs(device), _inputs(device)
    marked = call(x, w.as_subclass(Marked))
    assert type(marked) is Marked
    _assert_right(marked.as_subclass(Tensor), x, w)
    both = call(x, TwoTensor(w, other))
    _assert_right(both.a, x, w)
    _assert_right(both.b, x, other)


def test_vmap_and_functionalize(device: str, call: Any) -> None:
    xs, w = exact(device, BF16, 3, 8, 32), _inputs(device)[1]
    mapped, functional = torch.vmap(call, (0, None)), torch.func.functionalize(call)
    if call is _fusion:
        # Its operator writes in place, for which neither has a rule.
        with pytest.raises(RuntimeError, match="evt::rms_scaled"):
            mapped(xs, w)
        with pytest.raises(RuntimeError, match="evt::rms_scaled"):
            functional(xs[0], w)
    else:
        _assert_right(mapped(xs, w), xs, w)
        _assert_right(functional(xs[1], w), xs[1], w)


def test_func_grad(device: str, call: Any) -> None:
    x, w = _inputs(device)
    gradient = torch.func.grad(lambda x: call(x, w).sum())
    if call is _grouped:
        assert_rounded(gradient(x), f64(w).sum(0).expand(8, 32) / 2)
    else:
        with pytest.raises((ValueError, NotImplementedError), match="has no derivative"):
            gradient(x)


@pytest.mark.parametrize("tracer", [None, "jit.trace", "make_fx"])
def test_a_tangent_is_refused(device: str, call: Any, tracer: str | None) -> None:
    x, w = _inputs(device)
    call = call if tracer is None else TRACERS[tracer](call, (x, w))
    with forward_ad.dual_level():
        _assert_right(call(x, w), x, w)
        with pytest.raises(RuntimeError, match="`b` has a tangent"):
            call(x, forward_ad.make_dual(w, w))
    with pytest.raises(RuntimeError, match=r"tangent|jvp|data pointer"):
        torch.func.jvp(lambda w: call(x, w), (w,), (w,))


def test_a_recorded_graph_drops_no_gradient(device: str, call: Any) -> None:
    x, w = _inputs(device)
    graph = make_fx(call)(x, w)
    x.requires_grad_()
    if call in (_grouped, _scaled):
        graph(x, w).sum().backward()
        assert_rounded(x.grad, f64(w).sum(0).expand(8, 32) / 2, 0.07 * (call is _scaled) + 1e-3)
    else:
        with pytest.raises((ValueError, NotImplementedError), match="has no derivative"):
            graph(x, w).sum().backward()


def test_a_negated_view_is_read_with_its_sign(device: str, call: Any) -> None:
    x, w = _inputs(device)
    _assert_right(call(x._neg_view(), w), -x, w)


def test_a_negated_output_and_a_conjugate_are_refused(device: str) -> None:
    x, w = _inputs(device)
    with pytest.raises(ValueError, match=r"`out`.*negated"):
        evt.scaled_acc(x, w, out=x.new_zeros(8, 16)._neg_view())
    with pytest.raises(TypeError, match=r"`alpha`.*complex64"):
        evt.scaled_acc(x, w, alpha=torch.tensor(1j, device=device).conj())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "convert",
    [
        Tensor.to_sparse,
        Tensor.to_sparse_csr,
        lambda x: torch.nested.nested_tensor([x, x[:3]]),
        lambda x: torch.nested.nested_tensor([x, x[:3]], layout=torch.jagged),
    ],
)
def test_sparse_and_nested_tensors_are_refused(device: str, convert: Any) -> None:
    x, w = _inputs(device)
    odd, one = convert(x), torch.ones((), device=device)
    for attempt in (
        lambda: evt.scaled_acc(odd, w),
        lambda: evt.scaled_mm(odd, w.T, one, one),
        lambda: evt.grouped_mm(odd, w.T[None]),
    ):
        with pytest.raises(TypeError, match="`a`: expected a dense tensor"):
            attempt()


def test_a_tensor_beside_foreign_arrays_cannot_be_traced() -> None:
    a = torch.ones(4, 8, dtype=torch.float16)
    array = a.numpy()
    with pytest.raises(ValueError, match="`b`: expected an ordinary tensor"):
        make_fx(lambda b: evt.scaled_acc(array, b))(a)


@pytest.mark.parametrize("tracer", ["jit.trace", "jit.save", "make_fx", "export"])
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_traced_layer_replays_on_other_inputs(device: str, name: str, tracer: str) -> None:
    layer = LAYERS[name]().to(device).eval()
    first, second = (normal(device, BF16, 2, 3, FEATURES) for _ in range(2))
    if tracer == "export":
        traced = torch.export.export(layer, (first,)).module()
    elif tracer == "jit.save":
        file = io.BytesIO()
        torch.jit.save(torch.jit.trace(layer, first), file)
        traced = torch.jit.load(io.BytesIO(file.getvalue()))
    else:
        traced = TRACERS[tracer](layer, (first,))
    assert_same_bits(traced(second), layer(second))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_drops_no_tangent(device: str, name: str) -> None:
    layer, x = LAYERS[name]().to(device), normal(device, BF16, 3, FEATURES)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x)
        if name == "mlp":
            assert forward_ad.unpack_dual(layer(dual)).tangent is not None
        else:
            with pytest.raises(RuntimeError, match="tangent"):
                layer(dual)
