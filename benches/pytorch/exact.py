"""Exact float32 beside cuBLAS without tf32: products in each layout, and batches of vectors.

python benches/pytorch/exact.py
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import evt
import records
import timing

_ROUNDS = 15
#: Batches, M, N and K.
SHAPES = [(1, 4096, 4096, 4096), (1, 256, 256, 65536), (64, 1, 4096, 1024), (64, 4096, 1, 1024)]


def _random(batches: int, rows: int, depth: int, is_transposed: bool) -> Tensor:
    if is_transposed:
        return torch.randn(batches, depth, rows, device="cuda").mT
    return torch.randn(batches, rows, depth, device="cuda")


def main() -> None:
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    torch.cuda.set_stream(torch.cuda.Stream())
    print(
        "| batches x M x N x K | transposed | cuBLAS, µs | evt, µs | ratio |\n" + "|---" * 5 + "|"
    )
    for batches, m, n, k in SHAPES:
        for transposed in ("", "b", "a", "ab"):
            if any(
                side in transposed for side, rows in zip("ab", (m, n), strict=True) if rows == 1
            ):
                continue
            a = _random(batches, m, k, "a" in transposed).squeeze(0)
            b = _random(batches, n, k, "b" in transposed).squeeze(0)
            calls: dict[str, Any] = {
                "cuBLAS": partial(torch.matmul, a, b.mT),
                "evt": partial(evt.scaled_acc, a, b, read_as="exact"),
            }
            expected = a.double() @ b.double().mT
            for name, call in calls.items():
                assert (call() - expected).abs().max() < 1e-4 * k**0.5, name
            times = timing.race(timing.capture_each(calls, 4), _ROUNDS)
            shape = f"{batches}x{m}x{n}x{k} {transposed}"
            records.keep("exact f32", shape, times["evt"], {"cuBLAS": times["cuBLAS"]})
            peer, ours = (times[name]["median_us"] for name in calls)
            cells = f"{transposed or 'neither'} | {peer:.0f} | {ours:.0f} | {peer / ours:.2f}"
            print(f"| {batches}x{m}x{n}x{k} | {cells} |")


if __name__ == "__main__":
    main()
