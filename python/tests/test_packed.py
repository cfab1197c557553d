"""Weights of 4 and 8 bits, under prebuilt and traced epilogues."""

import pytest
import torch
from torch.nn import functional

import evt
from checkpoints import drawn, stored
from oracle import BF16, F32, assert_rounded, assert_same_bits, f64, normal


def _packed(weight, device, bits=4, group=32):
    codes, scales, zeros, g_idx = weight
    made = evt.PackedWeight.from_codes(
        codes, scales, zeros, bits=bits, group_size=group, g_idx=g_idx
    )
    return made.to(device)


@pytest.mark.parametrize(("bits", "dtype"), [(4, BF16), (8, BF16), (4, torch.float16)])
def test_the_product_is_that_of_the_rounded_weight(bits, dtype, device: str) -> None:
    for m, n, k, group in [
        (1, 8, 32, 32),
        (5, 67, 328, 96),
        (37, 200, 1100, 128),
        (150, 33, 77, 77),
    ]:
        weight, a = drawn(n, k, bits=bits, group=group), normal(device, dtype, m, k)
        b = _packed(weight, device, bits, group)
        assert torch.equal(f64(b.dequantize(dtype)), weight.floats(dtype))
        for _ in range(2):
            assert_rounded(evt.scaled_acc(a, b), f64(a) @ weight.floats(dtype).T)


@pytest.mark.parametrize(
    ("layout", "bits"),
    [("gptq", 4), ("gptq", 8), ("gptq_v2", 4), ("awq", 4), ("compressed-tensors", 4)],
)
def test_each_layout_is_read(layout, bits, device: str) -> None:
    weight = drawn(24, 160, bits=bits, order=None if layout == "awq" else torch.randperm(160))
    state = {key: x.to(device) for key, x in stored(weight, layout, bits, "up.").items()}
    b = evt.PackedWeight.from_state_dict(state, "up.", layout=layout, bits=bits, group_size=32)
    a = normal(device, BF16, 2, 3, 160)
    assert_rounded(evt.scaled_acc(a, b), f64(a) @ weight.floats(BF16).T)


@evt.epilogue
def _gated(acc: evt.Acc):
    gates, ups = evt.split_pairs(acc)
    return evt.silu(gates) * ups


def test_gated_experts_with_gathered_rows(device: str) -> None:
    halves = [[drawn(40, 96) for _ in range(2)] for _ in range(3)]
    b = evt.PackedWeight.stack(
        [evt.PackedWeight.concatenate([_packed(x, device) for x in pair]) for pair in halves]
    )
    a, rows = normal(device, BF16, 9, 96), torch.randint(9, (25,), dtype=torch.int32)
    ends = torch.tensor([20, 20, 25], dtype=torch.int32, device=device)
    expected = [
        functional.silu(x @ gate.floats(BF16).T) * (x @ up.floats(BF16).T)
        for x, (gate, up) in zip(f64(a)[rows].split([20, 0, 5]), halves, strict=True)
    ]
    assert_rounded(_gated(a, b, row_groups=ends, gather_rows=rows.to(device)), torch.cat(expected))


def test_it_compiles_to_one_graph(device: str) -> None:
    a, b = normal(device, BF16, 3, 64), _packed(drawn(16, 64, order=torch.randperm(64)), device)
    compiled = torch.compile(lambda a, b: evt.scaled_acc(a, b), backend="aot_eager", fullgraph=True)
    assert_same_bits(compiled(a, b), evt.scaled_acc(a, b))


@pytest.mark.parametrize("bits", [4, 8])
def test_floats_are_rounded_to_within_half_a_step(bits: int) -> None:
    weight = torch.randn(2, 5, 100)
    weight[0, 0] = 0
    found = evt.PackedWeight.from_float(weight, bits=bits, group_size=-1).dequantize(F32)
    step = weight.abs().amax(2, keepdim=True) / (2 ** (bits - 1) - 0.5)
    assert ((found - weight).abs() <= 0.505 * step).all()


def test_refusals_name_their_cause(device: str) -> None:
    weight, make = drawn(8, 64), evt.PackedWeight.from_codes
    b, (codes, scales, *_) = _packed(weight, device), weight
    read, state = evt.PackedWeight.from_state_dict, stored(weight, "gptq", 4)
    for call, cause in [
        (lambda: make(codes + 1, scales, group_size=32), "`codes`: expected 0 to 15"),
        (lambda: make(codes, scales), "`scales`: expected the shape"),
        (lambda: make(codes, scales, bits=3), "`bits`"),
        (lambda: make(codes, scales, group_size=48), "`group_size`"),
        (lambda: make(codes, scales, group_size=32, g_idx=torch.zeros(64)), "`g_idx`"),
        (lambda: evt.PackedWeight.from_float(scales / 0), "finite"),
        (lambda: evt.PackedWeight.stack([b, _packed(drawn(8, 96), device)]), "the same bits, K"),
        (lambda: read(state, layout="marlin"), "`layout`"),
        (lambda: read(state, "up.", layout="gptq"), "`up.qweight`"),
        (lambda: read(state, layout="gptq", bits=8, group_size=32), "`qweight`"),
        (lambda: evt.scaled_acc(normal(device, BF16, 2, 56), b), "64"),
        (lambda: evt.scaled_acc(normal(device, F32, 2, 64), b), "float16"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            call()
