"""Random calls against float64: the tree, types, shape, strides, groups, geometry and plan.

A seed draws a *line*, which is what is compiled: a tree, its types and a kind of problem. Each of
its calls then draws the rest. `python -m soak`, in this folder's parent, runs for a given time.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from evt._catalogue.compiler import OnDemand
from evt._launch import Launch, intercepted

from . import convolutions, products
from .inputs import KINDS
from .trees import Tree

_KINDS = {
    products.check: KINDS,
    convolutions.check: [each for each in KINDS if not (each.has_blocks or each.packed_bits)],
    convolutions.check_gradients: [each for each in KINDS if each.has_gradients],
}
_FORMS = [products.check] * 5 + [convolutions.check] * 2 + [convolutions.check_gradients]


@contextmanager
def _any_plan(draw: random.Random, plans: list[str]) -> Iterator[None]:
    def run(launch: Launch) -> None:
        kernel, values = launch.kernel, launch.values
        if isinstance(kernel, OnDemand):
            kernel, values = kernel.compiled(launch.place is None), kernel.arrange(values)
        rank = 0 if draw.random() < 0.15 else draw.getrandbits(30)
        plans.append(kernel.run_candidate(rank, *launch[1:-1], values))

    with torch.autograd.set_multithreading_enabled(False), intercepted(run):
        yield


class Line:
    def __init__(self, seed: int) -> None:
        self.seed, draw = seed, random.Random(f"line {seed}")
        self.form = draw.choice(_FORMS)
        self.kind = draw.choice(_KINDS[self.form])
        self.tree = Tree(seed, draw)

    def check(self, call: int, device: str) -> list[str]:
        """Makes one call, and gives its plans. A failure says all that was drawn."""
        draw, plans, drawn = random.Random(f"call {self.seed} {call}"), [], {}
        torch.manual_seed(draw.getrandbits(32))
        try:
            with _any_plan(draw, plans):
                self.form(self.tree, self.kind, draw, device, drawn)
        except Exception as error:
            what = f"seed {self.seed}, call {call}: {self.kind.name}, {drawn}, {plans}"
            raise AssertionError(f"{what}\n{error}") from error
        return plans
