"""`torch.compile(backend="evt")` from end to end, with Inductor and evt's kernels."""

import copy
import os
import subprocess
import sys
from importlib import metadata

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.custom_graph_pass import CustomGraphPass

import evt
from evt._backend.entry import compile_graph
from evt._launch import intercepted
from oracle import BF16, assert_rounded, exact, f64, normal

TESTING = {"evt.testing": True}


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()


def compiled(function, **keywords):
    return torch.compile(function, backend=compile_graph, fullgraph=True, **keywords)


def counted(function, *arguments):
    """The result, and how many kernels of evt's it took."""
    launches = []

    def launch(each):
        launches.append(each)
        each.kernel.run(*each[1:])

    with intercepted(launch):
        return function(*arguments), len(launches)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.mix = torch.nn.Linear(64, 192), torch.nn.Linear(64, 64)
        self.up, self.down = torch.nn.Linear(64, 256), torch.nn.Linear(128, 64)

    def forward(self, x):
        heads = self.qkv(F.rms_norm(x, [64])).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, up = self.up(F.rms_norm(x, [64])).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


@torch.no_grad()
def test_a_transformer_block_of_any_size(device):
    block = Block().to(device, BF16)
    wide, fast = copy.deepcopy(block).cpu().double(), compiled(block, dynamic=True, options=TESTING)
    for stance, shape in [("default", (2, 24, 64)), ("fail_on_recompile", (5, 7, 64))]:
        x = normal(device, BF16, *shape)
        with torch.compiler.set_stance(stance):
            y, launches = counted(fast, x)
        assert launches == 3
        assert_rounded(y, wide(f64(x)), 2e-2)


def layer(x, w, bias):
    return F.linear(x, w, bias).relu()


def layer_inputs(device):
    return [exact(device, BF16, *shape) for shape in [(24, 64), (32, 64), (32,)]]


def test_gradients_are_right(device):
    inputs = [each.requires_grad_() for each in layer_inputs(device)]
    wide, gradient = [f64(each).requires_grad_() for each in inputs], exact(device, BF16, 24, 32)
    y, launches = counted(compiled(layer, options=TESTING), *inputs)
    assert launches == 1
    assert_rounded(y, layer(*wide).detach())
    expected = torch.autograd.grad(layer(*wide), wide, f64(gradient))
    for pair in zip(torch.autograd.grad(y, inputs, gradient), expected, strict=True):
        assert_rounded(*pair)


def test_the_cpu_is_left_to_inductor_even_with_a_fused_graph_in_the_cache():
    inputs = layer_inputs("cpu")
    for options, expected in [(TESTING, 1), (None, 0)]:
        y, launches = counted(compiled(layer, options=options), *inputs)
        assert launches == expected
        assert_rounded(y, layer(*map(f64, inputs)))


def test_inductor_gets_the_mode_the_options_and_a_pass_of_the_users(monkeypatch):
    seen = []

    def own_pass(graph):
        seen.append((torch._inductor.config.triton.cudagraphs, torch._inductor.config.size_asserts))

    class Cached(CustomGraphPass):
        __call__ = staticmethod(own_pass)

        def uuid(self):
            return os.urandom(8)

    x = torch.ones(8, 8)
    with torch._inductor.config.patch(post_grad_custom_pre_pass=Cached()):
        compiled(lambda x: x @ x, mode="reduce-overhead")(x)
    # A plain function has no key, so it must run each time.
    options = {**TESTING, "size-asserts": False, "post_grad_custom_pre_pass": own_pass}
    for _ in range(2):
        torch.compiler.reset()
        assert counted(compiled(layer, options=options), *layer_inputs("cpu"))[1] == 1
    assert seen == [(True, True), (False, False), (False, False)]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"evt.gpu": True}}, "`options`: expected 'evt.testing' or .* found 'evt.gpu'"),
        ({"options": {"evt.testing": "no"}}, "`evt.testing`: expected True or False, found 'no'"),
        ({"mode": "fastest"}, "mode=fastest"),
    ],
)
def test_a_wrong_setting_is_named(keywords, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(layer, **keywords)(*layer_inputs("cpu"))


def test_without_the_compiler_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(evt._catalogue.compiler, "kit", lambda: None)
    monkeypatch.setenv("EVT_CACHE_DIR", str(tmp_path))
    with pytest.raises(ImportError, match=r'pip install "evt-gemm\[compiler\]"'):
        compiled(lambda x, w, _: x @ w.T * 1.03125, options=TESTING)(*layer_inputs("cpu"))


_SCRIPT = """
import torch
from torch._dynamo.utils import counters

x, w = (torch.arange(4096.0).view(64, 64).remainder(each).sub(1).bfloat16() for each in (3, 5))
y = torch.compile(lambda x, w: (x @ w.T).relu(), backend="evt", options={"evt.testing": True})(x, w)
assert torch.equal(y, (x.double() @ w.double().T).relu().bfloat16())

from evt._backend.recipe import trace

print(counters["inductor"]["fxgraph_cache_hit"], trace.cache_info().currsize)
"""


def test_a_second_process_runs_the_cached_graph_by_the_back_ends_name(tmp_path):
    if not metadata.entry_points(group="torch_dynamo_backends", name="evt"):
        pytest.skip("evt is not installed, so PyTorch cannot find its entry point")
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    for hits in range(2):
        command = sys.executable, "-c", _SCRIPT
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stdout.split() == [str(hits), "1"], done.stderr
