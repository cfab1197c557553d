"""Convolutions in bfloat16 beside cuDNN with its autotuner on.

A cell is cuDNN's µs, evt's, and their ratio.

python benches/pytorch/convolutions.py [--nchw] [BATCH,SIDE,IN,OUT,FILTER,STRIDE[,GROUPS] ...]
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import evt
import records
import timing

_ROUNDS, _CALLS = 15, 12
SHAPES = [
    "128,56,64,64,3,1",
    "128,28,128,128,3,1",
    "128,14,256,256,3,1",
    "128,7,512,512,3,1",
    "128,56,64,256,1,1",
    "128,56,128,128,3,2",
    "128,224,3,64,7,2",
    "8,128,320,320,3,1",
    "1,512,256,256,3,1",
]
CASES = "forward", "+ bias, ReLU", "+ bias, residual, ReLU", "data gradient", "weight gradient"
Call = Callable[[], Tensor]


@evt.epilogue
def activated(acc: evt.Acc, bias: evt.PerCol, residual: evt.In | None = None) -> Any:
    return evt.relu(acc + bias if residual is None else acc + bias + residual)


def _calls(convolve: Any, fused: Any, tensors: list[Tensor], sizes: dict[str, Any]) -> list[Call]:
    """One for each of `CASES`."""
    x, w, bias, y = tensors

    def gradient(at: int) -> Call:
        inputs = [each.detach().requires_grad_(own == at) for own, each in enumerate((x, w))]
        result = convolve(*inputs, **sizes)
        return lambda: torch.autograd.grad(result, inputs[at], y, retain_graph=True)[0]

    plain = partial(convolve, x, w, **sizes)
    return [
        plain,
        *(partial(fused, x, w, bias, z, sizes) for z in (None, y)),
        *map(gradient, (0, 1)),
    ]


def _by_cudnn(
    x: Tensor, w: Tensor, bias: Tensor, z: Tensor | None, sizes: dict[str, Any]
) -> Tensor:
    rest = sizes["stride"], sizes["padding"], (1, 1), sizes["groups"]
    if z is None:
        return torch.cudnn_convolution_relu(x, w, bias, *rest)
    return torch.cudnn_convolution_add_relu(x, w, z, 1, bias, *rest)


def _by_evt(x: Tensor, w: Tensor, bias: Tensor, z: Tensor | None, sizes: dict[str, Any]) -> Any:
    return evt.conv2d(x, w, bias, **sizes, epilogue=activated, residual=z)


def measure(shape: str, layout: torch.memory_format) -> list[tuple[float, float]]:
    batch, side, channels, outputs, taps, stride, groups = [*map(int, shape.split(",")), 1][:7]
    sizes: dict[str, Any] = {"stride": (stride,) * 2, "padding": (taps // 2,) * 2, "groups": groups}
    after = (side + taps // 2 * 2 - taps) // stride + 1
    shapes = (batch, channels, side, side), (outputs, channels // groups, taps, taps)
    x, w, y = (
        torch.randn(each, device="cuda").to(torch.bfloat16, memory_format=layout)
        for each in (*shapes, (batch, outputs, after, after))
    )
    tensors = [x, w / w[0].numel() ** 0.5, torch.randn(outputs).to(x), y]
    peers = _calls(functional.conv2d, _by_cudnn, tensors, sizes)
    found = []
    for case, peer, ours in zip(
        CASES, peers, _calls(evt.conv2d, _by_evt, tensors, sizes), strict=True
    ):
        expected = peer()
        assert (ours() - expected).abs().max() <= expected.abs().max() / 50, shape
        times = timing.race(timing.capture_each({"peer": peer, "ours": ours}, _CALLS), _ROUNDS)
        records.keep(case, shape, times["ours"], {"cuDNN": times["peer"]})
        found.append((times["peer"]["median_us"], times["ours"]["median_us"]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    parser.add_argument("--nchw", action="store_true", help="with the channels first")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"| batch, side, in, out, filter, stride | {' | '.join(CASES)} |\n" + "|---" * 6 + "|")
    ratios = []
    for shape in options.shapes:
        times = measure(shape, torch.contiguous_format if options.nchw else torch.channels_last)
        ratios.append([peer / ours for peer, ours in times])
        cells = (f"{peer:.0f} / {ours:.0f} = {peer / ours:.2f}" for peer, ours in times)
        print(f"| {shape.replace(',', ', ')} | {' | '.join(cells)} |", flush=True)
    means = (f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True))
    print(f"| geometric mean | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
