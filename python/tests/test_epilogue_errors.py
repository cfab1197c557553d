"""Mistakes are reported in Python's terms, and a user's text stays data."""

import inspect
import math
import re
import sys

import pytest
import torch

import evt
from oracle import BF16, E4M3, F32, assert_rounded, exact, f64, normal

TENSOR = torch.ones(4)


def _grows(z):
    while True:
        z = z + 1


def _holds_many(z):
    values = [z + step for step in range(40)]
    return sum(values) * math.prod(values)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda z: z if z > 0 else -z, TypeError, "cannot decide an `if`.*evt.where"),
        (lambda z: max(z, 0), TypeError, "evt.maximum"),
        (lambda z: math.exp(z), TypeError, "not a Python number"),
        (lambda z: torch.relu(z), TypeError, "PyTorch's `relu` cannot take a traced value"),
        (lambda z: z + TENSOR, TypeError, "make it a parameter"),
        (lambda z: TENSOR * z, TypeError, "make it a parameter"),
        (lambda z: z.relu(), AttributeError, "has no `relu`"),
        (lambda z: z[:, ::2], TypeError, "evt.split_pairs"),
        (lambda z: evt.sum(z, axis=2), ValueError, "`axis`: expected -1 or 1.*found 2"),
        (lambda z: z / evt.sum(z, -1), TypeError, "complete only after the launch"),
        (lambda z: z if evt.sum(z) == 0 else -z, TypeError, "complete only after the launch"),
        (lambda z: z * (evt.max(z) != evt.min(z)), TypeError, "complete only after the launch"),
        (lambda z: evt.max(z, 0), TypeError, "takes 1 positional argument"),
        (lambda z: evt.amax(z) / 448, TypeError, "complete only after the launch"),
        (lambda z: evt.where(z, 1, 0), TypeError, "expected a traced bool, found a float"),
        (lambda z: z > 0 & z, TypeError, "put comparisons in parentheses"),
        (lambda z: z + evt.split_pairs(z)[0], ValueError, "different numbers of columns"),
        (lambda z: evt.split_pairs(z, "odd"), ValueError, "`order`: expected one of"),
        (lambda z: z.to(torch.float64), TypeError, "`dtype`: expected"),
        (lambda z: z.to(BF16, "stochastic"), TypeError, "`uniform`: expected"),
        (lambda z: evt.activate(z, "mish"), ValueError, "`activation`: expected one of"),
        (
            lambda z: evt.activate(z, ("leaky_relu", "1); x")),
            TypeError,
            "`slope`: expected a Python",
        ),
        (lambda z: evt.row_index() + 2**31, ValueError, "32 bits"),
        (lambda z: evt.dropout(z, 0.5, 7), TypeError, "`seed`: expected an evt.Seed"),
        (lambda z: evt.block_quantize(z, E4M3, 48), ValueError, "`block`: expected an int in"),
        (lambda z: _grows(z), ValueError, "at most 256 operations"),
    ],
)
def test_a_mistake_is_raised_at_its_line(body, error, message):
    with pytest.raises(error, match=message) as caught:
        evt.epilogue(body)
    assert any(entry.frame.code.raw is body.__code__ for entry in caught.traceback)


def _unused(acc, bias: evt.PerCol):
    acc + bias
    return acc


def _unwritten(acc, w: evt.InOut):
    w -= acc
    return w


def _unannotated(acc, bias): ...
def _a_float(acc, alpha: float): ...
def _a_keyword(acc, out: evt.In): ...
def _of_bools(acc, mask: evt.PerCol[bool]): ...
def _no_size(r: evt.PerRow):
    return r


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_unused, "`bias` has no effect"),
        (_unwritten, r"`w` is never written: call w.store\(value\)"),
        (_unannotated, "`bias`: expected an annotation among evt.Scalar"),
        (_a_float, "`alpha`: expected an annotation"),
        (_a_keyword, "`out` is a keyword of every call"),
        (_of_bools, "`mask`: expected an evt.PerCol of float or int"),
        (_no_size, "needs an evt.In"),
        (lambda acc: None, "returns nothing"),
        (lambda acc: 1.0, "found float"),
        (lambda acc: evt.row_index(), "`acc` has no effect"),
        (lambda acc, *rest: acc, "`rest`: an epilogue names each"),
        (lambda acc: evt.block_quantize(acc, E4M3)[0], "scales .* must be returned"),
        (lambda acc: evt.split_pairs(evt.split_pairs(acc)[0])[0], "two widths at the most"),
        (lambda acc: evt.split_pairs(evt.top_k_softmax(acc, 2)[0]), "holds gates and ups"),
        (lambda acc: [acc + step for step in range(25)], "at most 24 operands"),
        (lambda acc: [acc + step for step in range(14)], "at most 13 matrices"),
        (lambda acc: ((acc > 0).to(evt.Bits), *evt.split_pairs(acc)), "cannot hold gates and ups"),
        (lambda acc: evt.top_k_softmax(evt.split_pairs(acc)[0], 2), "along 256 columns"),
        (lambda acc: evt.block_sum(evt.split_pairs(acc)[0], 96), "along 96 columns"),
        (lambda acc: evt.block_sum(acc, 96) + evt.block_sum(acc, 128), "both 96 or 192"),
        (lambda acc: _holds_many(acc), "reuses too many values"),
        (print, "expected a Python function"),
    ],
)
def test_a_whole_function_is_checked_as_it_is_defined(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evt.epilogue(function)


def test_values_do_not_outlive_their_tracing():
    kept = []
    evt.epilogue(lambda acc: kept.append(acc) or acc)
    with pytest.raises(TypeError, match="only on traced values"):
        kept[0] + 1
    with pytest.raises(ValueError, match="another function"):
        evt.epilogue(lambda acc: acc + kept[0])


@evt.epilogue
def layer(acc, bias: evt.PerCol, x: evt.In | None = None, gain: evt.Scalar | None = None):
    z = acc + bias if x is None else (acc + bias + x) * gain
    return z.to(E4M3), evt.sum(z, 0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bias": None}, TypeError, "needs the keyword argument `bias`"),
        ({"bais": 1.0}, TypeError, "unexpected argument `bais`"),
        ({"bias": torch.ones(5)}, ValueError, "`bias`: expected 8 elements, one for each column"),
        ({"a": torch.ones(5, 16)}, TypeError, "`a` and `b` must be both"),
        ({"x": torch.ones(5, 8)}, TypeError, r"without `gain`, layer \(.*\) fails at line \d+"),
        ({"gain": 2.0}, TypeError, "without `x`.*`gain` has no effect"),
        ({"x": torch.ones(5, 8).long(), "gain": 1.0}, TypeError, "`x` must be f32 or"),
        ({"out": torch.ones(5, 8)}, TypeError, "`out`: expected a tuple of 2"),
        ({"out": (torch.ones(5, 8), None)}, TypeError, r"`out\[0\]` must be e4m3"),
        ({"out": (None, torch.ones(5))}, ValueError, r"`out\[1\]`: expected 8 elements"),
        ({"out_dtype": F32}, TypeError, "unexpected argument `out_dtype`"),
        ({"fast_accumulation": True}, ValueError, "`fast_accumulation`: expected fp8"),
    ],
)
def test_a_bad_call_names_its_argument(change, error, message):
    given = {"a": torch.ones(5, 16, dtype=BF16), "b": torch.ones(8, 16, dtype=BF16), "bias": 1.0}
    with pytest.raises(error, match=message):
        layer(**given | change)


def test_a_limit_that_the_compiler_finds_is_no_compilers_message():
    @evt.epilogue
    def both(acc, table: evt.Table):
        return evt.block_quantize(evt.rope(acc, evt.row_index(), table), E4M3)

    with pytest.raises(TypeError, match=r"test_epilogue_errors.py:\d+.*span") as caught:
        both(torch.ones(2, 8), torch.ones(96, 8), table=torch.ones(2, 96))
    assert not re.search(r"error|\.rs|\n", str(caught.value).partition(")")[2])


def test_names_docstrings_and_constants_stay_data():
    names = ["fn", "self", "new", "bf16", "v1", "out0", "größe", "_", "Kernel", "math", "kernel"]
    scope = {"evt": evt, "NAN": math.nan}
    parameters = ", ".join(f"{name}: evt.Scalar" for name in names)
    results = f"site * 1e-45 + {' + '.join(names)}, evt.where(site > 1e39, 0.0, NAN)"
    exec(f"def f(site, {parameters}): return {results}", scope)
    function = scope["f"]
    function.__name__ = 'x"); compile_error!("\n'
    function.__doc__ = '*/ "#\rcompile_error!();\n```\npanic!()\n``` \u202e \ud800 {0} \\'
    traced, a = evt.epilogue(function), exact("cpu", F32, 3, 8)
    total, nans = traced(a, a, **{name: float(at) for at, name in enumerate(names)})
    assert_rounded(total, torch.full((3, 3), 55.0).double())
    assert nans.isnan().all()
    code = [line for line in traced.source().split("\n") if not line.startswith("//")]
    assert traced.source().isascii() and "compile_error" not in "".join(code)
    assert list(inspect.signature(traced).parameters)[2:13] == names


def test_without_the_compiler_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "evt_compiler", None)
    monkeypatch.setenv("EVT_CACHE_DIR", str(tmp_path))
    a, command = normal("cpu", BF16, 4, 8), re.escape('pip install "evt-gemm[compiler]"')
    with pytest.raises(ImportError, match=command):
        evt.epilogue(lambda acc: acc * 1.2345)(a, a)
    with pytest.raises(TypeError, match=f"(?s)no kernel for .*hard_swish.*{command}.*It has"):
        evt.rms_scaled_gated_act(a, a, activation="hard_swish", sum_squares=1.0, norm=(1, 0.0))
    assert_rounded(evt.scaled_acc(a, a), f64(a) @ f64(a).T)
