"""A moment of `python -m soak`. `EVT_SEED` gives other lines."""

import os

import pytest

from soak import Line

FIRST = int(os.environ.get("EVT_SEED", 0)) * 1000


@pytest.mark.parametrize("seed", range(FIRST, FIRST + 8))
def test_random_calls(device: str, seed: int) -> None:
    line = Line(seed)
    for call in range(8):
        assert line.check(call, device), "it made no launch"
