"""Packed weights and the quantisers, beside the speed of a large copy and PyTorch's products.

python benches/pytorch/memory_bound.py [packed | rows]
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import evt
import records
import timing

BF16 = torch.bfloat16
WEIGHTS = ((6144, 4096), (4096, 14336), (28672, 4096))
ROWS = (1, 16, 32, 64, 128)
MATRICES = ((4096, 4096), (16384, 4096), (8192, 14336), (65536, 768))
_ROUNDS, _GROUP = 15, 128


def _copies(tensors: tuple[Tensor, ...]) -> list[tuple[Tensor, ...]]:
    """So many that none stays in the L2 cache."""
    cache = torch.cuda.get_device_properties(tensors[0].device).L2_cache_size
    count = 3 * cache // sum(each.nbytes for each in tensors) + 2
    return [tuple(each.clone() for each in tensors) for _ in range(count)]


def _race(calls: dict[str, tuple[Callable[..., Any], list[Any]]]) -> dict[str, records.Time]:
    def turn(call: Callable[..., Any], copies: list[Any]) -> timing.Turn:
        return timing.capture(lambda x: call(*x), copies * -(-32 // len(copies)))

    return timing.race({name: turn(*each) for name, each in calls.items()}, _ROUNDS)


def copy_rate() -> float:
    """In bytes a microsecond, read and written."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    # In a graph `copy_` would go to the copy engine, which is a third slower than a kernel.
    turns = timing.capture_each({0: lambda: torch.neg(source, out=target)}, 2)
    micros = timing.race(turns, _ROUNDS)[0]
    return 2 * source.nbytes / micros["median_us"]


def _of_pytorch(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    words = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    return words, torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()


def _int4(x: Tensor, words: Tensor, scales: Tensor) -> Tensor:
    return torch._weight_int4pack_mm(x, words, _GROUP, scales)


def _ours(x: Tensor, like: evt.PackedWeight, codes: Tensor, scales: Tensor) -> Any:
    return evt.scaled_acc(x, like._replace(codes=codes, scales=scales))


def packed(rate: float) -> Iterator[str]:
    theirs = "PyTorch's int4 | PyTorch's bf16"
    yield f"| M x N x K | evt, 4 bits, us | of the copy's speed | {theirs} | evt, 8 bits |"
    yield "|---" * 6 + "|"
    for n, k in WEIGHTS:
        codes = torch.randint(16, (n, k), dtype=torch.uint8, device="cuda")
        scales = (torch.rand(n, k // _GROUP, device="cuda") / 100).to(BF16)
        four, eight = (evt.PackedWeight.from_codes(codes, scales, bits=bits) for bits in (4, 8))
        weights = [four[:2], _of_pytorch(codes, scales), (four.dequantize(BF16),), eight[:2]]
        copies = [_copies(each) for each in weights]
        for m in ROWS:
            x = torch.randn(m, k, device="cuda", dtype=BF16)
            ours, wider = partial(_ours, x, four), partial(_ours, x, eight)
            calls = [ours, partial(_int4, x), partial(torch.nn.functional.linear, x), wider]
            floats = [four.dequantize(BF16)] * 3 + [eight.dequantize(BF16)]
            for call, weight, values in zip(calls, weights, floats, strict=True):
                expected = x.double() @ values.double().T
                assert (call(*weight) - expected).abs().max() < 0.01 * expected.abs().max()
            names = "evt", "int4", "bf16", "wider"
            times = _race(dict(zip(names, zip(calls, copies, strict=True), strict=True)))
            peers = {f"PyTorch's {name}": times[name] for name in ("int4", "bf16")}
            records.keep("4-bit weights", f"{m}x{n}x{k}", times["evt"], peers)
            us = {name: each["median_us"] for name, each in times.items()}
            share = sum(each.nbytes for each in four[:2]) / us["evt"] / rate
            others = " | ".join(f"{us[name]:.1f}" for name in names[1:])
            yield f"| {m}x{n}x{k} | {us['evt']:.1f} | {share:.0%} | {others} |"


def rows(rate: float) -> Iterator[str]:
    yield "| M x N | by rows | by blocks | norm, then by rows | `rms_norm` |\n" + "|---" * 5 + "|"
    for m, n in MATRICES:
        x, gamma = (torch.randn(shape, device="cuda", dtype=BF16) for shape in ((m, n), (n,)))
        calls: dict[str, Any] = {
            "rows": evt.quantize,
            "blocks": partial(evt.quantize, scale="block"),
            "both": partial(evt.quantize, norm=(gamma, 1e-6)),
            "norm": lambda x, gamma=gamma: (evt.rms_norm(x, gamma, 1e-6), x.new_ones(0)),
        }
        normed, moved = torch.nn.functional.rms_norm(x.float(), (n,), gamma.float(), 1e-6), {}
        for name, call in calls.items():
            y, scales = call(x)
            moved[name] = x.nbytes + y.nbytes + scales.nbytes
            found = y.float().view(m, -1, n if name != "blocks" else 128)
            found = found * scales.view(m, -1, 1) if name != "norm" else found
            expected = normed if name in ("both", "norm") else x.float()
            torch.testing.assert_close(found.view(m, n), expected, rtol=0.07, atol=1e-3)
        copies = _copies((x,))
        times = _race({name: (call, copies) for name, call in calls.items()})
        cells = (f"{moved[name] / times[name]['median_us'] / rate:.0%}" for name in calls)
        yield f"| {m}x{n} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=("packed", "rows"))
    chosen = parser.parse_args().table
    torch.cuda.set_stream(torch.cuda.Stream())
    rate = copy_rate()
    print(f"A copy moves {rate / 1e6:.2f} TB/s on an {torch.cuda.get_device_name()}.\n")
    for table in (packed, rows):
        if chosen in (None, table.__name__):
            print(*table(rate), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
