"""How long an eager call of each function keeps the host, beside `torch.mm`."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import evt
import timing
from cases_traced import relu_amax
from problems import BF16, Inputs, Shape

_SHAPE = Shape(256, 256, 256)
Calls = Iterator[tuple[str, Callable[[], Any]]]


def _fusions(device: str) -> Calls:
    """Each with its first kernel's types, and with what it requires."""
    x, size = Inputs.random(_SHAPE, "block", device), _SHAPE.m
    matrix, vector = x.a.to(BF16), torch.ones(size, device=device)
    counts = torch.zeros(size, dtype=torch.int32, device=device)
    operands = {
        **dict.fromkeys(("x", "aux", "residual"), matrix),
        **dict.fromkeys(("row_amax", "gamma", "sum_squares"), vector),
        **dict.fromkeys(("targets", "positions", "zero_point", "weight_sums"), counts),
        "pre_activation": torch.cat([matrix, matrix], 1),
        "cos_sin": torch.ones(4, 128, device=device),
        "rotary": (0, size, False),
        "norm": (size, 1e-6),
        "amax": vector[0],
        "largest": 448.0,
        "dropout": 0.1,
        "seed": 1,
        "groups": 2,
        "top": 2,
    }
    for name in evt._native.__all__:
        function = getattr(evt, name)
        signature = inspect.signature(function).parameters
        kernel = function.__doc__.partition("\nKernels ")[2].split("\n    ")[1:2] or [""]
        words = dict(word.partition("=")[::2] for word in kernel[0].strip().split(", "))
        inputs = {"bf16": matrix, "e4m3": x.a, "i8": matrix.to(torch.int8)}.get(words.get("a", ""))
        known = operands | {"a": inputs, "b": inputs, "activation": words.get("activation")}
        given = {key: known[key] for key, each in signature.items() if each.default is each.empty}
        if "block scales" in words:
            given |= {"a_scales": x.scale_a, "b_scales": x.scale_b}
        yield name, partial(function, **given)


def calls(device: str) -> Calls:
    for scales in ("tensor", "row", "block"):
        x = Inputs.random(_SHAPE, scales, device)
        scale_b = x.scale_b.view(1, -1) if scales == "row" else x.scale_b.t()
        call = partial(evt.scaled_mm, x.a, x.b.T, x.scale_a, scale_b, out_dtype=BF16)
        yield f"scaled_mm, {scales} scales", call
    x = Inputs.random(Shape(64, 256, 256, groups=4), None, device)
    yield "grouped_mm", partial(evt.grouped_mm, x.a, x.b.mT, x.offs)
    yield "a traced epilogue", partial(relu_amax, x.a, x.b[0], bias=x.bias, scale=0.5)
    yield from _fusions(device)


def report() -> None:
    x = Inputs.random(_SHAPE, None, "cuda")
    times = timing.host_cost({"torch.mm": partial(torch.mm, x.a, x.b.T), **dict(calls("cuda"))})
    print("| call | us | over torch.mm |\n|---|---|---|")
    for name, time in times.items():
        micros = time["median_us"]
        print(f"| {name} | {micros:.1f} | {micros / times['torch.mm']['median_us']:.2f} |")
