"""Fills the contenders' caches on disk from several processes, since each compiles on one core."""

import multiprocessing
from collections.abc import Iterator
from itertools import islice

import torch

from cases import CASES
from contest import Case, Contender
from problems import Shape


def precompile(work: list[tuple[Case, Shape]], jobs: int) -> None:
    shapes: dict[str, list[Shape]] = {}
    for case, shape in work:
        shapes.setdefault(case.name, []).append(shape)
    # A forked process cannot use CUDA.
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=_work, args=(shapes, job, jobs)) for job in range(jobs)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def _work(shapes: dict[str, list[Shape]], job: int, jobs: int) -> None:
    for case, shape, contenders in islice(_builds(shapes), job, None, jobs):
        try:
            x = case.inputs(shape, "cuda")
            for contender in contenders:
                contender.call(contender.arrange(x))
        except Exception as error:
            print(f"{case.name} at {shape}: {error}", flush=True)
        # All the processes share the card's memory.
        torch.cuda.empty_cache()


def _builds(shapes: dict[str, list[Shape]]) -> Iterator[tuple[Case, Shape, list[Contender]]]:
    """Calls that may each compile another kernel, in the same order in every process."""
    cases = [case for case in CASES if case.name in shapes]
    yield from ((case, shape, [case.ours]) for case in cases for shape in shapes[case.name])
    peers = ((case, peer) for case in cases for peer in case.peers)
    for case, peer in peers:
        try:
            contenders = list(peer.variants().values())
        # The timed run reports why.
        except Exception:
            continue
        if peer.compiles_for_each == "shape":
            yield from ((case, shape, contenders) for shape in shapes[case.name])
        elif peer.compiles_for_each == "variant":
            yield from ((case, shapes[case.name][-1], [each]) for each in contenders)
