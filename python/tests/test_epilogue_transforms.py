"""What is compiled on demand, under PyTorch's compiler, exporter and checks, and in Rust."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import evt
from oracle import BF16, E4M3, ROOT, assert_rounded, assert_same_bits, exact, f64, normal
from test_operators import _Recorder

F16 = torch.float16
IN_RUST = ROOT / "tests/cases/traced_source.rs"


@evt.epilogue
def layer(acc, state: evt.InOut, scale: evt.Scalar, bias: evt.PerCol | None = None):
    """A gate, a running mean of it, and its amax."""
    gate, up = evt.split_pairs(acc if bias is None else acc + bias)
    y = evt.where(evt.row_index() % 2 == 0, evt.silu(gate) * up, -up)
    state.store(0.5 * state + y)
    return y * scale, evt.amax(y)


class Block(torch.nn.Module):
    def forward(self, x, w, state, bias):
        y, amax = layer(x, w, state=state, scale=0.5)
        z, _ = layer(x, w, state=state, scale=amax, bias=bias, out_dtype=torch.float32)
        return y, z, evt.lin_comb_elt_act(x, w, activation=("clamp", -1.0, 2.0))


def inputs(device, rows=24):
    torch.manual_seed(rows)
    return [normal(device, F16, *shape) for shape in [(rows, 32), (64, 32), (rows, 32), (64,)]]


def assert_like_eager(function, device, rows=24):
    given, again = inputs(device, rows), inputs(device, rows)
    for found, expected in zip(
        (*function(*given), given[2]), (*Block()(*again), again[2]), strict=True
    ):
        assert_same_bits(found, expected)


@pytest.mark.parametrize(("backend", "sizes"), [("aot_eager", [24, 40, 56]), ("inductor", [24])])
def test_compile(device, backend, sizes):
    torch.compiler.reset()
    compiled = torch.compile(Block(), fullgraph=True, backend=backend)
    for rows in sizes:
        assert_like_eager(compiled, device, rows)


@pytest.mark.parametrize("strict", [False, True])
def test_export(device, strict):
    rows = torch.export.Dim("rows", min=2, max=500)
    shapes = {"x": {0: rows}, "w": None, "state": {0: rows}, "bias": None}
    program = torch.export.export(
        Block(), tuple(inputs(device)), dynamic_shapes=shapes, strict=strict
    )
    assert_like_eager(program.module(), device, 40)


def test_an_exported_program_runs_in_another_process(tmp_path):
    torch.export.save(torch.export.export(Block(), tuple(inputs("cpu"))), tmp_path / "block.pt2")
    script = (
        "import sys, torch, test_epilogue_transforms as tests\n"
        "tests.assert_like_eager(torch.export.load(sys.argv[1]).module(), 'cpu')"
    )
    command = sys.executable, "-c", script, tmp_path / "block.pt2"
    subprocess.run(command, check=True, cwd=Path(__file__).parent)


def test_opcheck(device):
    with _Recorder() as recorder:
        Block()(*inputs(device))
    assert len(recorder.calls) == 3
    for operator, arguments in recorder.calls:
        torch.library.opcheck(operator, arguments)


def test_meta_tensors_need_no_compiler(monkeypatch):
    expected = [(each.shape, each.dtype) for each in Block()(*inputs("cpu"))]
    monkeypatch.delattr(evt._native, "_compile")
    assert [(each.shape, each.dtype) for each in Block()(*inputs("meta"))] == expected


def test_fx_and_pickle_know_the_function_by_its_name():
    assert pickle.loads(pickle.dumps(layer)) is layer
    traced = torch.fx.symbolic_trace(lambda x, w, state: layer(x, w, state=state, scale=2.0))
    x, w, state, _ = inputs("cpu")
    assert_same_bits(traced(x, w, state)[0], layer(x, w, state=state, scale=2.0)[0])


def test_an_update_in_place_has_no_derivative():
    x, w, state, _ = inputs("cpu")
    with pytest.raises(ValueError, match="`a` requires a gradient, but the update of `state`"):
        layer(x.requires_grad_(), w, state=state, scale=1.0)


def test_compiling_during_a_capture(gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("EVT_CACHE_DIR", str(tmp_path))
    fresh = evt.epilogue(lambda acc: (acc * 1.0625, evt.sum(acc, -1)))
    a, b, graph = exact(gpu, BF16, 300, 64), exact(gpu, BF16, 400, 64), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        d, sums = fresh(a, b)
    for _ in range(2):
        a.copy_(exact(gpu, BF16, 300, 64))
        graph.replay()
        assert_rounded(d, 1.0625 * f64(a) @ f64(b).T)
        assert_rounded(sums, (f64(a) @ f64(b).T).sum(1))


def test_the_source_is_what_a_crate_of_the_tests_builds():
    if os.environ.get("EVT_SNAPSHOTS") == "overwrite":
        IN_RUST.write_text(layer.source())
    assert layer.source() == IN_RUST.read_text(), "set EVT_SNAPSHOTS=overwrite to renew it"


def test_the_source_of_a_call_has_its_types():
    x, w, state, _ = inputs("cpu")
    before = state.clone()
    source = layer.source(x.to(E4M3), w.to(E4M3), state=state, scale=1.0)
    assert (
        "inputs = (e4m3, e4m3)" in source and "InOut<f16, Half>" in source and "bias" not in source
    )
    assert_same_bits(state, before)
