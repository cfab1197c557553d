"""The quantiser, the norm, and the steps of a mixture."""

import pytest
import torch

import evt
from oracle import BF16, E4M3, F32, assert_rounded, assert_same_bits, exact, f64, normal, spread

I32 = torch.int32


def _matrices(device, dtype):
    """Whole units and ragged ones, rows longer than a block holds, and strides of each kind."""
    yield from (normal(device, dtype, *x) for x in [(1, 8), (37, 768), (3, 20000), (5, 131)])
    yield normal(device, dtype, 6, 300)[:, 1:257]
    yield normal(device, dtype, 40, 9).T


def _normed(x, weight, offset):
    return f64(x) * (f64(x).square().mean(-1, keepdim=True) + 1e-5).rsqrt() * (f64(weight) + offset)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, F32])
def test_rms_norm(dtype, device: str) -> None:
    for x in (*_matrices(device, dtype), normal(device, dtype, 2, 0, 8)):
        weight = normal(device, dtype, x.shape[-1])
        assert_rounded(evt.rms_norm(x, weight, 1e-5, 1.0), _normed(x, weight, 1))


@pytest.mark.parametrize("is_normed", [False, True])
@pytest.mark.parametrize("scale", ["row", "block"])
@pytest.mark.parametrize(("dtype", "largest"), [(E4M3, 448), (torch.int8, 127)])
def test_measured_scales(dtype, largest, scale, is_normed, device: str) -> None:
    for x in _matrices(device, BF16):
        weight = normal(device, BF16, x.shape[1])
        values = _normed(x, weight, 0) if is_normed else f64(x)
        y, found = evt.quantize(x, dtype, scale=scale, norm=(weight, 1e-5) if is_normed else None)
        pieces = values.split(128 if scale == "block" else x.shape[1], 1)
        scales = torch.stack([each.abs().amax(1) for each in pieces], 1) / largest
        torch.testing.assert_close(f64(found).reshape(scales.shape), scales, rtol=1e-5, atol=0)
        scaled = values / (spread(scales, *x.shape) if scale == "block" else scales)
        if dtype == E4M3:
            assert_rounded(y, scaled)
        else:
            assert (f64(y) - scaled).abs().max() < 0.501


def test_a_static_scale_saturates_and_a_row_of_zeros_stays_zeros(device: str) -> None:
    x, scale = normal(device, BF16, 2, 3, 64), torch.tensor(0.003, device=device)
    assert_rounded(evt.quantize(x, scale=scale)[0], (f64(x) / f64(scale)).clamp(-448, 448))
    x[0, 1] = 0
    y, scales = evt.quantize(x, power_of_two=True)
    assert (scales.frexp().mantissa == 0.5).all() and not f64(y)[0, 1].any()
    assert_rounded(y, f64(x) / f64(scales)[..., None])


@pytest.mark.parametrize("over_all", [False, True])
@pytest.mark.parametrize(("tokens", "experts", "top"), [(1, 1, 1), (70, 128, 8), (9, 500, 32)])
def test_experts_are_chosen_and_grouped(tokens, experts, top, over_all, device: str) -> None:
    logits = exact(device, F32, tokens, experts)
    chosen, weights = evt.choose_experts(logits, top, over_all=over_all)
    best, expected = (x[:, :top] for x in f64(logits).sort(descending=True, stable=True))
    assert torch.equal(chosen.cpu().long(), expected)
    assert_rounded(
        weights, best.exp() / (f64(logits) if over_all else best).exp().sum(1, True), 1e-5
    )

    rows, ends, positions = (x.cpu().long() for x in evt.group_by_expert(chosen, experts))
    order = expected.flatten().argsort(stable=True)
    assert torch.equal(rows, order // top) and torch.equal(positions.flatten(), order.argsort())
    assert torch.equal(ends, expected.flatten().bincount(minlength=experts).cumsum(0))


def test_a_choice_that_is_no_expert_adds_nothing(device: str) -> None:
    chosen = torch.tensor([[1, -1], [7, 0], [2, 1]], device=device)
    _, ends, positions = evt.group_by_expert(chosen, 3)
    assert (ends.tolist(), positions.tolist()) == ([1, 3, 4], [[1, -1], [-1, 0], [3, 2]])
    for cols in (64, 13):
        y, weights = normal(device, BF16, 6, cols), normal(device, F32, 3, 2)
        residual, y[4:] = normal(device, BF16, 3, cols), torch.nan
        terms = (f64(y)[positions.cpu()] * f64(weights)[..., None]).nan_to_num()
        found = evt.combine_experts(y, positions, weights, residual)
        assert_rounded(found, terms.sum(1) + f64(residual))


def test_gathered_rows_give_the_product_of_their_copy(device: str) -> None:
    for m, k in [(3, 64), (300, 200), (40, 67)]:
        a, b = exact(device, BF16, 50, k), exact(device, BF16, 72, k)
        rows = torch.randint(-1, 51, (m,))
        expected = torch.nn.functional.pad(f64(a), (0, 0, 0, 1))[rows] @ f64(b).T
        for dtype in (I32, torch.int64):
            assert_rounded(evt.scaled_acc(a, b, gather_rows=rows.to(device, dtype)), expected)


def test_block_sum(device: str) -> None:
    @evt.epilogue
    def shares(acc: evt.Acc):
        return acc - evt.block_sum(acc, 16)

    a, b = exact(device, BF16, 19, 32), exact(device, BF16, 80, 32)
    heads = (f64(a) @ f64(b).T).unflatten(1, (-1, 16))
    assert_rounded(shares(a, b), (heads - heads.sum(2, True)).flatten(1))


def test_they_compile_with_dynamic_shapes(device: str) -> None:
    def step(x, weight):
        chosen, shares = evt.choose_experts(x[:, :8].float(), 2)
        rows, _, positions = evt.group_by_expert(chosen, 8)
        y = evt.combine_experts(evt.rms_norm(x, weight, 1e-5)[rows], positions, shares)
        return evt.quantize(y, scale="block")

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (5, 11):
        given = normal(device, BF16, rows, 256), normal(device, BF16, 256)
        for found, expected in zip(compiled(*given), step(*given), strict=True):
            assert_same_bits(found, expected)


def test_refusals_name_their_cause(device: str) -> None:
    x, rows = normal(device, BF16, 4, 16), torch.zeros(4, 2, dtype=I32, device=device)
    for call, cause in [
        (lambda: evt.quantize(rows), "`x`"),
        (lambda: evt.quantize(x, BF16), "`dtype`"),
        (lambda: evt.quantize(x, scale="column"), "`scale`"),
        (lambda: evt.quantize(x, scale=x), "one value"),
        (lambda: evt.quantize(x, norm=x[0]), "`norm`"),
        (lambda: evt.rms_norm(x, x[0, :8], 1e-5), "`weight`"),
        (lambda: evt.rms_norm(x.clone().requires_grad_(), x[0], 1e-5), "grad"),
        (lambda: evt.choose_experts(x.float(), 17), "`top`"),
        (lambda: evt.group_by_expert(rows, 0), "`experts`"),
        (lambda: evt.combine_experts(x, rows, x), "`weights`"),
        (lambda: evt.scaled_acc(x, x, gather_rows=rows), "`gather_rows`"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=cause):
            call()


def test_a_gradient_is_refused_under_the_callers_name() -> None:
    x = torch.ones(2, 8, requires_grad=True)
    for call in (lambda: evt.quantize(x), lambda: evt.rms_norm(x.detach(), x[0], 1e-6)):
        with pytest.raises(ValueError, match="quantize and rms_norm have no derivative"):
            call()
