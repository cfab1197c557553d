"""A moment of `python -m soak`. `EVT_SEED` gives other lines."""

import os

import pytest

from soak import Line, products

FIRST = int(os.environ.get("EVT_SEED", 0)) * 1000


@pytest.mark.parametrize("seed", range(FIRST, FIRST + 8))
def test_random_calls(device: str, seed: int) -> None:
    line = Line(seed)
    for call in range(8):
        assert line.check(call, device), "it made no launch"


def test_a_wrong_result_is_noticed() -> None:
    line = next(x for x in map(Line, range(FIRST, FIRST + 99)) if x.form is products.check)
    right = line.tree.epilogue
    line.tree.epilogue = lambda *, s, **rest: right(s=s + 0.25, **rest)
    with pytest.raises(AssertionError, match="not close"):
        for call in range(8):
            line.check(call, "cpu")
