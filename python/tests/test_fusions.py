"""The generated functions: each kind of operand, each way of grouping, and what they refuse."""

import ast
import inspect
import re
from typing import Any

import numpy as np
import pytest
import torch

import evt
from evt import _native
from evt._catalogue import Fusion, Line
from evt._torch.tensors import DTYPES
from oracle import BF16, E4M3, F32, ROOT, assert_rounded, exact, f64, gelu, normal, scales

M, N, K = 37, 72, 48


def test_the_flagship_returns_its_outputs_in_order(device: str) -> None:
    a, b, bias = exact(device, E4M3, M, K), exact(device, E4M3, N, K), normal(device, BF16, N)
    scale_a = scales(device)
    d, amax_d, aux, amax_aux = evt.scaled_lin_comb_per_col_bias_elt_act_amax_aux(
        a,
        b,
        activation="gelu_tanh",
        scale_a=scale_a,
        scale_b=0.5,
        bias=bias,
        scale_d=3,
        amax_d=True,
        aux=True,
        amax_aux=True,
    )
    z = f64(scale_a) * 0.5 * f64(a) @ f64(b).T + f64(bias)
    assert (d.dtype, aux.dtype, d.device) == (E4M3, E4M3, a.device)
    assert_rounded(d, 3 * gelu(z), 3e-3)
    assert_rounded(aux, z)
    assert_rounded(amax_d, gelu(z).abs().max())
    assert_rounded(amax_aux, z.abs().max())


def test_out_may_be_strided_and_updated_in_place(device: str) -> None:
    a, b = normal(device, BF16, K, M).T, normal(device, BF16, N, 2 * K)[:, ::2]
    whole = normal(device, F32, M, N + 5)
    expected, out, version = f64(whole), whole[:, 3 : N + 3], whole._version
    expected[:, 3 : N + 3] = 2 * f64(a) @ f64(b).T - f64(out)
    assert evt.linear_combination(a, b, alpha=2, c=out, beta=-1.0, out=out) is out
    assert_rounded(whole, expected)
    assert whole._version > version


@pytest.mark.parametrize("order", ["gate_first", "up_first", "alternating"])
def test_a_gate_halves_the_width(device: str, order: str) -> None:
    a, b = exact(device, BF16, M, K), exact(device, BF16, N, K)
    d, row_amax = evt.gated_act(a, b, activation="relu", order=order, row_amax=True)
    z = f64(a) @ f64(b).T
    pairs = {"gate_first": z.chunk(2, 1), "up_first": z.chunk(2, 1)[::-1]}
    gate, up = pairs.get(order, (z[:, ::2], z[:, 1::2]))
    assert_rounded(d, gate.relu() * up)
    assert_rounded(row_amax, (gate.relu() * up).abs().amax(1))


def test_a_mask_of_bits_goes_from_forward_to_backward(device: str) -> None:
    a, b = exact(device, BF16, M, K), exact(device, BF16, N, K)
    _, mask = evt.lin_comb_per_col_bias_elt_act_aux(a, b, activation="relu", aux=True)
    assert (mask.dtype, mask.shape) == (torch.uint8, (M, N // 8))
    d, dbias = evt.lin_comb_de_elt_act_de_per_col_bias(a, b, activation="relu", aux=mask)
    assert_rounded(d, (f64(a) @ f64(b).T).relu())
    assert_rounded(dbias, (f64(a) @ f64(b).T).relu().sum(0))


@pytest.mark.parametrize("norm", [(K, 0.5), {"epsilon": 0.5, "width": K}])
def test_a_parameter_is_a_tuple_or_a_dictionary(device: str, norm: Any) -> None:
    a, b, sums = normal(device, BF16, M, K), normal(device, BF16, N, K), scales(device, M)
    d = evt.rms_scaled(a, b, sum_squares=sums, norm=norm)
    assert_rounded(d, f64(a) @ f64(b).T / (f64(sums)[:, None] / K + 0.5).sqrt())


def test_a_list_is_as_long_as_its_parameter_says(device: str) -> None:
    a, b = normal(device, BF16, M, K), normal(device, BF16, N, K)
    indices, weights = evt.top_k_router(a, b, top=3)
    best = (f64(a) @ f64(b).T).topk(3)
    assert torch.equal(indices.cpu().long(), best.indices)
    assert_rounded(weights, best.values.softmax(1))


def test_a_quantiser_takes_no_product(device: str) -> None:
    x = normal(device, BF16, M, 200)
    d, blocks = evt.quantize_blocks(x)
    amax = torch.stack([part.abs().amax(1) for part in f64(x).split(128, 1)], 1)
    assert_rounded(blocks * 448, amax, 1e-6)
    assert_rounded(d, f64(x) / f64(blocks).repeat_interleave(128, 1)[:, :200])


def test_a_seed_is_a_number_or_a_tensor(device: str) -> None:
    a, b = exact(device, BF16, M, K), exact(device, BF16, N, K)
    first, second, other = (
        evt.elt_act_dropout(a, b, activation="identity", dropout=0.5, seed=seed)
        for seed in (2**64 - 2, torch.tensor(-2, device=device), 7)
    )
    assert torch.equal(first, second) and not torch.equal(first, other)
    assert_rounded(first, 2 * f64(a) @ f64(b).T * (f64(first) != 0))


def test_batches_and_valid_rows(device: str) -> None:
    a, b, bias = normal(device, BF16, 2, M, K), normal(device, BF16, N, K), scales(device, 2, N)
    expected = f64(a) @ f64(b).T + f64(bias)[:, None]
    out = evt.lin_comb_per_col_bias(a, b, bias=bias)
    assert_rounded(out, expected)
    count = torch.tensor([M, 5], dtype=torch.int32, device=device)
    evt.lin_comb_per_col_bias(a, b, bias=bias, valid_rows=count, out=out.zero_())
    expected[1, 5:] = 0
    assert_rounded(out, expected)


def test_numpy_numbers_are_numbers(device: str) -> None:
    def results(real: Any, whole: Any, flag: Any) -> list[Any]:
        return [
            evt.elt_act_dropout(
                a, b, activation="identity", dropout=real(0.5), seed=whole(3), alpha=real(2)
            ),
            evt.linear_combination_grouped_wgrad(a[:36], b, groups=whole(2), max_sms=whole(4)),
            *evt.top_k_router(a, b, top=whole(2)),
            *evt.quantize_blocks(a, power_of_two=flag(True)),
        ]

    a, b = exact(device, BF16, M, K), exact(device, BF16, N, K)
    expected = results(float, int, bool)
    for types in ((np.float32, np.int64, np.bool_), (np.float16, np.uint8, np.bool_)):
        # A default device is a mode, under which calls go through their operators.
        with torch.device(device):
            observed = results(*types)
        for found in (results(*types), observed):
            assert all(map(torch.equal, map(f64, found), map(f64, expected)))


def test_every_activation_in_the_manual_works(device: str) -> None:
    formulas = {
        '"silu"': torch.nn.functional.silu,
        '"gelu_tanh"': gelu,
        '"gelu_erf"': torch.nn.functional.gelu,
        '"relu"': torch.relu,
        '("leaky_relu", 0.1)': lambda z: torch.nn.functional.leaky_relu(z, 0.1),
    }
    manual = (ROOT / "docs/python.md").read_text()
    (row,) = re.findall(r"^\| `activation` \|(.*)", manual, re.MULTILINE)
    spelled = {*re.findall(r"`(.*?)`", row), *re.findall(r'activation=("\w+")', manual)}
    assert spelled == formulas.keys()
    a, b = exact(device, BF16, M, K), exact(device, BF16, N, K)
    for text, formula in formulas.items():
        found = evt.lin_comb_per_col_bias_elt_act(a, b, activation=ast.literal_eval(text))
        assert_rounded(found, formula(f64(a) @ f64(b).T), 3e-3)


@pytest.mark.parametrize("adjacent", [False, True])
@pytest.mark.parametrize("head_size", [None, 128])
def test_rope_turns_the_start_of_each_head(device: str, adjacent: bool, head_size: Any) -> None:
    a, b = exact(device, BF16, M, K), exact(device, BF16, 384, K)
    angles, positions = 6 * torch.rand(9, 32), torch.randint(9, (M,))
    found = evt.rotary_embedding(
        a,
        b,
        rotary=(0, 256, adjacent),
        cos_sin=torch.cat([angles.cos(), angles.sin()], 1).to(device),
        positions=positions.to(device),
        **({} if head_size is None else {"head_size": head_size}),
    )
    expected = f64(a) @ f64(b).T
    turned = expected[:, :256].unflatten(1, (-1, head_size or 64))[..., :64]
    x, y = (turned[..., ::2], turned[..., 1::2]) if adjacent else turned.chunk(2, -1)
    cos, sin = f64(angles)[positions, None].cos(), f64(angles)[positions, None].sin()
    x[:], y[:] = x * cos - y * sin, y * cos + x * sin
    assert_rounded(found, expected)


def _plausible(line: Line, device: str) -> dict[str, Any]:
    """Arguments for `line` at M = 8 and N = 128, which pin all its types."""
    fields = {"k": 2, "width": 32, "epsilon": 1e-5, "probability": 0.5, "end": 128}
    given: dict[str, Any] = {}
    for operand in line.operands:
        name, dtype = operand.keyword, DTYPES[operand.element]
        width = 128 // (1 + line.gated) * operand.parts // (8 if operand.is_bits else 1)
        if operand.kind == "Out":
            given[f"{name}_dtype"] = dtype
        elif operand.is_output:
            given[name] = True
        elif name in ("head_size", "experts", "top") and operand.parameter == "u32":
            given[name] = 2 if name == "top" else 128
        elif operand.kind == "Parameter":
            given[name] = (operand.parameter, *(fields.get(x, 0) for x in operand.fields))
        elif not operand.optional:
            shapes = {"In": (8, width), "Src": (8, width), "Table": (2, operand.columns)}
            ones = torch.ones(shapes.get(operand.kind, ())).to(dtype).to(device)
            given[name] = 2 if operand.kind == "DiagonalBlocks" else ones
    if line.block_scaled:
        given |= {"a_scales": scales(device, 8, 1), "b_scales": scales(device, 1, 1)}
    return given


@pytest.mark.parametrize("fusion", _native._fusions, ids=lambda fusion: fusion.name)
def test_every_kernel_is_documented_and_can_be_reached(device: str, fusion: Fusion) -> None:
    function = getattr(evt, fusion.name)
    for name in inspect.signature(function).parameters:
        assert f"\n    {name}: " in function.__doc__
    assert len({line.name for line in fusion.lines}) == len(fusion.lines)
    for line in fusion.lines:
        given = _plausible(line, device)
        read_as = {"exact": F32, "s4": torch.uint8}
        for name, rows, element in zip("ab", (8, 128), line.inputs, strict=True):
            if fusion.takes_product:
                dtype = read_as.get(element) or DTYPES[element]
                given[name] = torch.randint(2, (rows, 32)).to(dtype).to(device)
                given |= {"read_as": element} if element in read_as else {}
        result = function(**given)
        outputs = result if isinstance(result, tuple) else (result,)
        expected = [DTYPES[operand.element] for operand in line.operands if operand.is_output]
        assert [output.dtype for output in outputs] == expected
        assert all(f64(output).isfinite().all() for output in outputs), line.name


_ENDS = torch.tensor([M], dtype=torch.int32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"bais": 1.0}, TypeError, "unexpected argument `bais`"),
        ({"activation": None}, TypeError, "needs the keyword argument `activation`"),
        ({"activation": "mish"}, TypeError, "(?s)activation=mish.*activation=silu"),
        ({"activation": ("relu", 1.0)}, TypeError, "`activation`: expected 'relu'"),
        ({"a": torch.ones(M, K)}, TypeError, "no kernel for a=f32"),
        ({"a": torch.ones((), dtype=BF16)}, ValueError, "`a`: expected 1 axis or more"),
        ({"a": torch.ones(K, dtype=BF16), "row_groups": _ENDS}, ValueError, "`a`.*`row_groups`"),
        ({"a": torch.ones(M, K).double()}, TypeError, "no kernel for a=torch.float64"),
        ({"alpha": torch.ones(()).double()}, TypeError, "`alpha`: expected float32, found"),
        ({"alpha": 1j}, TypeError, "`alpha`: expected an array or a number"),
        ({"b": None}, TypeError, "`b`: expected an array"),
        ({"b": torch.ones(N, K + 1, dtype=BF16)}, ValueError, "`b`: expected N x K"),
        ({"bias": torch.ones(N + 1)}, ValueError, f"`bias`: expected {N} elements"),
        ({"bias": torch.ones(N).double()}, TypeError, "`bias`: expected float32"),
        ({"bias": torch.ones(1, 1, N)}, ValueError, "`bias`.*too many axes"),
        ({"bias": (1, "f32", (N,), (1,))}, TypeError, "`bias`: expected an array or a number"),
        ({"bias": torch.ones(N, requires_grad=True)}, ValueError, "`bias` requires a gradient"),
        ({"beta": 2.0}, ValueError, "`beta`: expected `c` too"),
        ({"out": torch.ones(M, 1, dtype=BF16)}, ValueError, f"`out`: expected {M} x {N}"),
        ({"out": torch.ones(N, dtype=BF16).expand(M, N)}, ValueError, "`out`"),
        ({"out_dtype": F32}, ValueError, "`out`: expected f32"),
        ({"row_groups": _ENDS.float()}, ValueError, "`row_groups`: expected elements of i32"),
        ({"row_groups": _ENDS.long() + 2**32}, ValueError, "`row_groups`"),
        (
            {"row_groups": _ENDS, "b": torch.ones(2, N, K, dtype=BF16)},
            ValueError,
            "`row_groups`: expected 2 items",
        ),
        ({"row_groups": _ENDS, "depth_groups": _ENDS}, ValueError, "`depth_groups`"),
        ({"fast_accumulation": True}, ValueError, "`fast_accumulation`: expected fp8"),
        ({"max_sms": -1}, ValueError, "`max_sms`"),
        ({"stream": 5}, ValueError, "`stream`"),
    ],
)
def test_errors_name_the_argument(change: Any, error: type[Exception], message: str) -> None:
    a, b, out = normal("cpu", BF16, M, K), normal("cpu", BF16, N, K), torch.zeros(M, N, dtype=BF16)
    with pytest.raises(error, match=message):
        evt.lin_comb_per_col_bias_elt_act(
            **{"a": a, "b": b, "activation": "relu", "out": out, **change}
        )
    assert not out.any()


def test_arrays_must_share_a_device(gpu: str) -> None:
    with pytest.raises(ValueError, match="`b`: expected an array on cuda:0, found one on cpu"):
        evt.scaled_acc(normal(gpu, BF16, M, K), normal("cpu", BF16, N, K))
