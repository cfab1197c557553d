"""Activations with any number of axes, and vectors shaped for broadcasting."""

from typing import Any

import numpy as np
import pytest
import torch

import evt
from oracle import BF16, E4M3, F32, assert_rounded, assert_same_bits, exact, f64, normal, scales

N, K = 24, 32


@pytest.mark.parametrize("rows", [(), (5,), (2, 3, 5), (2, 1, 3, 2, 5), (2, 3, 1), (2, 0, 5)])
def test_any_number_of_axes(device: str, rows: tuple[int, ...]) -> None:
    a, b = exact(device, BF16, *rows, K), exact(device, BF16, N, K)
    residual, gamma = normal(device, BF16, *rows, N), scales(device, N)
    y, weighted, squares = evt.residual_sum_squares(a, b, residual=residual, gamma=gamma)
    expected = f64(a) @ f64(b).T + f64(residual)
    assert_rounded(y, expected)
    assert_rounded(weighted, expected * f64(gamma), 5e-3)
    assert_rounded(squares, expected.square().sum(-1), 1e-2)
    for sums in (squares, squares[..., None]):
        normed = evt.rms_scaled(a, b, sum_squares=sums, norm=(N, 1.0))
        assert_rounded(normed, f64(a) @ f64(b).T / (f64(squares)[..., None] / N + 1).sqrt())


@pytest.mark.parametrize("rows", [(), (2, 3, 5)])
def test_quantisers_and_block_scales_take_any_number_of_axes(device: str, rows: Any) -> None:
    x, w = normal(device, BF16, *rows, 200), exact(device, E4M3, N, 200)
    q, blocks = evt.quantize_blocks(x)
    flat = evt.quantize_blocks(x.view(-1, 200))
    assert_same_bits(q, flat[0].view(*rows, 200))
    assert_same_bits(blocks, flat[1].reshape(*rows, 2))
    y = evt.scaled_acc(q, w, a_scales=blocks, b_scales=torch.ones(1, 2, device=device))
    assert_rounded(y, f64(q) * f64(blocks).repeat_interleave(128, -1)[..., :200] @ f64(w).T, 1e-2)


def test_batch_axes_may_be_permuted_or_broadcast(device: str) -> None:
    a, b = exact(device, BF16, 2, 5, 3, K).transpose(1, 2), exact(device, BF16, N, K)
    c, alpha = normal(device, BF16, 1, 3, 5, N), scales(device, 2, 1, 1, 1)
    bias = scales(device, 2, 3, 1, N)
    call = {"a": a, "b": b, "alpha": alpha, "c": c, "beta": 1.0, "bias": bias}
    expected = f64(alpha) * (f64(a) @ f64(b).T) + f64(c) + f64(bias)
    assert_rounded(evt.lin_comb_per_col_bias(**call), expected)
    with pytest.raises(ValueError, match="`out`: expected batch axes that can be viewed as one"):
        evt.lin_comb_per_col_bias(**call, out=a.new_empty(3, 2, 5, N).transpose(0, 1))
    with pytest.raises(ValueError, match=r"`c`: expected the batch axes \[2, 3\]"):
        evt.lin_comb_per_col_bias(**{**call, "c": a.new_empty(3, 2, 5, N)})


def test_numpy_arrays_with_four_axes_and_int64_groups() -> None:
    a = np.arange(48, dtype=np.float16).reshape(2, 2, 3, 4) % 5
    b = a[0]
    assert (evt.scaled_acc(a, b[0]) == a @ b[0].T).all()
    grouped = evt.scaled_acc(a[1, 1], b, row_groups=np.cumsum([1, 2]), out_dtype=np.float16)
    assert (grouped == np.concatenate([a[1, 1, :1] @ b[0].T, a[1, 1, 1:] @ b[1].T])).all()


@pytest.mark.parametrize("batch", [(), (4,), (5,), (5, 5)])
@pytest.mark.parametrize("per_batch", [False, True])
def test_vectors_broadcast_as_in_pytorch(device: str, batch: Any, per_batch: bool) -> None:
    a, b = exact(device, E4M3, *batch, 5, K), exact(device, E4M3, N, K)
    own = batch if per_batch else ()
    rows, cols, bias = scales(device, *own, 5, 1), scales(device, N, 1), scales(device, *own, 1, N)
    found = evt.rowwise_scaled(a, b, scale_a=rows, scale_b=cols, bias=bias)
    assert_rounded(found, (f64(a) * f64(rows)) @ (f64(b) * f64(cols)).T + f64(bias))


@pytest.mark.parametrize("shape", [(4, 1), (4, 1, 1), (5, 1, 1)])
def test_a_row_scale_for_each_batch(device: str, shape: tuple[int, ...]) -> None:
    a, b = exact(device, E4M3, shape[0], 5, K), exact(device, E4M3, N, K)
    each = scales(device, *shape)
    expected = f64(a) @ f64(b).T * f64(each).view(-1, 1, 1)
    assert_rounded(evt.rowwise_scaled(a, b, scale_a=each), expected)


def test_an_ambiguous_column_is_refused(device: str) -> None:
    a, column = exact(device, E4M3, N, N, K), scales(device, N, 1)
    with pytest.raises(ValueError, match=r"`scale_b`: the shape \[24, 1\] is ambiguous"):
        evt.rowwise_scaled(a, a[0], scale_b=column)
    with pytest.raises(ValueError, match=r"`alpha`: the shape \[24, 1\] is ambiguous"):
        evt.scaled_acc(a, a[0], alpha=column)


def test_a_reduction_may_keep_its_axis(device: str) -> None:
    x, amax = normal(device, BF16, 5, 5, K), torch.zeros(5, 5, 1, device=device)
    assert evt.row_amax(x, row_amax=amax) is amax
    assert_rounded(amax, f64(x).abs().amax(-1, keepdim=True))


def test_an_empty_output_is_resized(device: str) -> None:
    a, b, one = exact(device, E4M3, 5, K), exact(device, E4M3, N, K), torch.ones((), device=device)
    for call in (
        lambda out: evt.rowwise_scaled(a, b, out=out),
        lambda out: evt.scaled_mm(a, b.T, one, one, out=out),
        lambda out: evt.scaled_mm(a, b.T, one, (-one)._neg_view(), out=out),
    ):
        out = torch.empty(0, dtype=F32, device=device)
        assert call(out) is out
        assert_rounded(out, f64(a) @ f64(b).T)
        with pytest.raises(ValueError, match=f"`out`: expected 5 x {N}"):
            call(out[:3])
