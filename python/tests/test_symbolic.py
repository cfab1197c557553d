"""Numbers and sizes that `torch.compile` and `torch.export` make symbolic."""

from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor
from torch._dynamo.testing import CompileCounterWithBackend

import evt
from oracle import BF16, E4M3, assert_rounded, assert_same_bits, exact, f64, scales


@pytest.fixture(autouse=True)
def _reset() -> None:
    torch.compiler.reset()


def _numbers(x: Tensor, w: Tensor, factor: float, count: int, seed: int) -> tuple[Tensor, ...]:
    """Every way for a number to reach a kernel."""
    rows, width = x.shape[-2:]
    table = torch.arange(2 * 64, device=x.device).view(2, 64) / 64
    return (
        evt.scaled_acc(x, w, alpha=width**-0.5, max_sms=count),
        evt.linear_combination(x, w, alpha=rows, beta=0.0),
        evt.rms_scaled(x, w, sum_squares=factor, norm={"width": width, "epsilon": factor}),
        evt.elt_act_dropout(x, w, activation="identity", dropout=factor, seed=seed),
        evt.rotary_embedding(x, w, rotary=(0, 64 * count, False), cos_sin=table, positions=1),
        *evt.top_k_router(x, w[:64], top=count),
    )


@pytest.mark.parametrize("dynamic", [None, True])
def test_numbers_and_sizes_may_change(device: str, dynamic: bool | None) -> None:
    compiled = torch.compile(_numbers, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    for rows, width, *numbers in ((5, 16, 0.5, 2, 7), (9, 24, 0.25, 3, 2**64 - 3)):
        inputs = exact(device, BF16, rows, width), exact(device, BF16, 192, width), *numbers
        for found, expected in zip(compiled(*inputs), _numbers(*inputs), strict=True):
            assert_same_bits(found, expected)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_factor_and_a_seed_are_not_compiled_in(device: str, backend: str) -> None:
    def step(x: Tensor, alpha: float, seed: int) -> Tensor:
        return evt.elt_act_dropout(x, x, activation="identity", dropout=0.5, alpha=alpha, seed=seed)

    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(step, fullgraph=True, backend=counter)
    x = exact(device, BF16, 8, 16)
    # More values than the compiler would compile for.
    for seed in range(2, 14):
        assert_same_bits(compiled(x, 1 / seed, seed), step(x, 1 / seed, seed))
    assert counter.frame_count == 2


def test_numpy_numbers_compile(device: str) -> None:
    def step(x: Tensor, alpha: Any, width: Any) -> Tensor:
        return evt.rms_scaled(x, x, sum_squares=alpha, norm=(width, 1.0))

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    x = exact(device, BF16, 8, 16)
    for alpha, width in ((6.0, 2), (45.0, 3)):
        expected = f64(x) @ f64(x).T / (alpha / width + 1) ** 0.5
        assert_rounded(compiled(x, np.float32(alpha), np.int64(width)), expected)


class _Block(torch.nn.Module):
    def forward(self, x: Tensor, w: Tensor, offs: Tensor) -> tuple[Tensor, ...]:
        flat, row_scales = x.flatten(0, 1), x[0, :, :1].float()
        q, by_rows = evt.quantize_rows(flat, row_amax=evt.row_amax(flat))
        return (
            evt.gated_act(x, w, activation="silu", scale_a=row_scales, scale_b=x.shape[-1] ** -0.5),
            evt.rms_scaled(x, w, sum_squares=1.0, norm=(x.shape[-1], 1e-5)),
            evt.scaled_mm(q, w.to(E4M3).T, by_rows[:, None], by_rows[:1], out_dtype=BF16),
            evt.grouped_mm(flat, w.T.expand(2, -1, -1), offs * flat.shape[0]),
        )


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_shapes(device: str, strict: bool) -> None:
    def inputs(batch: int, rows: int, width: int) -> tuple[Tensor, ...]:
        offs = torch.tensor([0, 1], device=device)
        return exact(device, BF16, batch, rows, width), exact(device, BF16, 16, width), offs

    batch, rows, width = torch.export.dims("batch", "rows", "width", min=2, max=100)
    shapes = {0: batch, 1: rows, 2: width}, {1: width}, None
    program = torch.export.export(_Block(), inputs(2, 5, 24), dynamic_shapes=shapes, strict=strict)
    others = inputs(3, 3, 40)
    for found, expected in zip(program.module()(*others), _Block()(*others), strict=True):
        assert_same_bits(found, expected)


def test_a_size_may_depend_on_data(device: str) -> None:
    def step(x: Tensor, keep: Tensor) -> Tensor:
        kept = x[keep > 1]
        return evt.scaled_acc(kept, x, out=kept.new_empty(kept.shape[0], 8))

    x, keep = exact(device, BF16, 8, 16), scales(device, 8)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        found = torch.compile(step, fullgraph=True, backend="aot_eager")(x, keep)
    assert_rounded(found, f64(x[keep > 1]) @ f64(x).T)
