"""The clocks: CUDA graphs replayed between events in shuffled rounds, and the host's own time."""

import multiprocessing
import random
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch

from problems import Inputs, Shape

_WARM_UP_ROUNDS = 3
#: Only a toy shape needs more than this to outgrow the cache.
_MOST_COPIES = 64
#: Too few to fill the driver's queue, which would make the host wait for the GPU.
_HOST_CALLS = 64
_HOST_ROUNDS = 51

Name = TypeVar("Name")
Given = TypeVar("Given")


class Turn(NamedTuple):
    """One contender's part in a round, and what its last call wrote."""

    graph: torch.cuda.CUDAGraph
    calls: int
    outputs: Any


def summary(micros: Sequence[float]) -> dict[str, float]:
    """The median, and the distance between the quartiles as a fraction of it."""
    low, median, high = torch.tensor(micros).quantile(torch.tensor([0.25, 0.5, 0.75])).tolist()
    return {"median_us": median, "spread": (high - low) / median}


def rotation(x: Inputs, shape: Shape, seconds: float) -> list[Inputs]:
    """The inputs of each call in a turn: `x` last, and copies that total twice the L2 cache."""
    cache = torch.cuda.get_device_properties(x.a.device).L2_cache_size
    size = x.a.nbytes + x.b.nbytes
    # Only the length of a turn depends on these rates.
    flops = 2 * (shape.groups or 1) * shape.m * shape.n * shape.k
    calls = max(1, round(seconds / max(flops * x.a.itemsize / 1.3e15, size / 3e12, 4e-6)))
    count = min(2 * cache // size + 1, _MOST_COPIES)
    copies = [x.copy() for _ in range(count - 1)] + [x]
    return copies * -(-calls // count)


def capture(contender: Callable[[Given], Any], calls: Sequence[Given]) -> Turn:
    """Captures a turn on the current stream, which is not the default one, and replays it once."""
    # A first call may compile, load a module or set up a library, which a capture forbids.
    contender(calls[0])
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for x in calls[:-1]:
            contender(x)
        outputs = contender(calls[-1])
    finally:
        graph.capture_end()
    graph.replay()
    return Turn(graph, len(calls), outputs)


def capture_each(calls: dict[Name, Callable[[], Any]], repeats: int) -> dict[Name, Turn]:
    return {name: capture(lambda call: call(), [call] * repeats) for name, call in calls.items()}


def _race(
    turns: dict[Name, tuple[Callable[[], Any], int]], rounds: int
) -> dict[Name, dict[str, float]]:
    """Clocks drift, so each round has a new order, and none is awaited until all are enqueued."""
    laps: dict[Name, list[Any]] = {name: [] for name in turns}
    for _ in range(_WARM_UP_ROUNDS + rounds):
        for name in random.sample(list(turns), len(turns)):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            turns[name][0]()
            end.record()
            laps[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: summary([a.elapsed_time(b) * 1e3 / calls for a, b in laps[name][_WARM_UP_ROUNDS:]])
        for name, (_, calls) in turns.items()
    }


def race(turns: dict[Name, Turn], rounds: int) -> dict[Name, dict[str, float]]:
    return _race({name: (turn.graph.replay, turn.calls) for name, turn in turns.items()}, rounds)


def race_eagerly(
    calls: dict[Name, Callable[[], Any]], repeats: int, rounds: int
) -> dict[Name, dict[str, float]]:
    """For calls that keep the GPU busy for longer than the host."""

    def repeat(call: Callable[[], Any]) -> None:
        for _ in range(repeats):
            call()

    return _race({name: (partial(repeat, call), repeats) for name, call in calls.items()}, rounds)


def _take_turn(prepare: Callable[[], Callable[[], None]], ready: Any, turn: Any) -> None:
    try:
        report = prepare()
        torch.cuda.synchronize()
    finally:
        ready.wait()
    turn.wait()
    report()


def in_turn(jobs: Sequence[Callable[[], Callable[[], None]]]) -> NoReturn:
    """Runs each job in a process of its own, and then what they return, one by one in order."""
    sys.stdout.flush()
    # A forked process cannot use CUDA.
    spawn = multiprocessing.get_context("spawn")
    ready, turns = spawn.Barrier(len(jobs)), [spawn.Event() for _ in jobs]
    workers = [
        spawn.Process(target=_take_turn, args=(job, ready, turn))
        for job, turn in zip(jobs, turns, strict=True)
    ]
    for worker in workers:
        worker.start()
    for worker, turn in zip(workers, turns, strict=True):
        turn.set()
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))


def host_cost(calls: dict[str, Callable[[], Any]]) -> dict[str, dict[str, float]]:
    """How long each call keeps the host, when it waits for nothing."""
    micros: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_WARM_UP_ROUNDS + _HOST_ROUNDS):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_HOST_CALLS):
                call()
            micros[name].append((time.perf_counter() - start) * 1e6 / _HOST_CALLS)
    return {name: summary(times[_WARM_UP_ROUNDS:]) for name, times in micros.items()}
