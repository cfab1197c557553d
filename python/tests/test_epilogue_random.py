"""Random expression graphs against float64. `EVT_SEED` gives others, and `EVT_GRAPHS` more."""

import os
import random

import pytest
import torch

import graphs
from oracle import BF16, E4M3, F32, exact, f64, normal

FIRST = int(os.environ.get("EVT_SEED", 0)) * 1000


@pytest.mark.parametrize("seed", range(FIRST, FIRST + int(os.environ.get("EVT_GRAPHS", 12))))
def test_a_random_graph(device: str, seed: int) -> None:
    draw = random.Random(seed)
    run = graphs.formula(seed, draw.choice([3, 8, 16, 30]))
    m, n, k = draw.choice([1, 7, 150, 700]), 2 * draw.choice([4, 37, 192]), draw.choice([8, 48])
    dtype = draw.choice([BF16, torch.float16, E4M3])
    a, b = exact(device, dtype, m, k), exact(device, dtype, n, k)
    shapes = {"s": (), "r": (m,), "c": (n,), "x": (m, n)}
    operands = {name: normal(device, draw.choice([BF16, F32]), *x) for name, x in shapes.items()}
    found = graphs.traced(run)(a, b, **operands, out_dtype=F32)
    expected = graphs.in_float64(run, f64(a) @ f64(b).T, *map(f64, operands.values()))
    # A GPU's tanh is good to 2^-11, and a sum adds up its terms' errors.
    error = 5e-5 if device == "cpu" else 4e-3
    for each, wanted in zip(found, expected, strict=True):
        terms = expected[0].numel() / wanted.numel()
        torch.testing.assert_close(f64(each), wanted, rtol=error, atol=error * max(terms, 1) ** 0.5)
