"""Checks random calls for a time, and counts the kinds of plan that they had."""

import argparse
import itertools
import multiprocessing
import re
import sys
import time
from collections import Counter

import torch

from . import Line

_TRAITS = "ping-pong|cooperative|solo|multistage|cluster|K split|K spread|stream-K|repacked"


def work(options: argparse.Namespace, job: int) -> Counter:
    torch.set_num_threads(1)
    counts, end = Counter(), time.monotonic() + options.seconds
    for seed in itertools.count(options.seed + job, options.jobs):
        line = Line(seed)
        counts["lines"] += 1
        for call in range(options.calls):
            if time.monotonic() > end:
                return counts
            try:
                plans = line.check(call, options.device)
            except AssertionError as failure:
                print(failure, end="\n\n", flush=True)
                counts["failures"] += 1
                break
            counts.update(["calls", line.kind.name, *re.findall(_TRAITS, " ".join(plans))])


def main() -> None:
    parser = argparse.ArgumentParser("python -m soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1000, help="of the first line")
    parser.add_argument("--calls", type=int, default=40, help="of each line")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args()
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        counts = sum(pool.starmap(work, [(options, x) for x in range(options.jobs)]), Counter())
    print(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    sys.exit(counts["failures"] > 0)


main()
