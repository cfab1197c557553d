"""How long a traced epilogue's first call takes: with empty caches, and then in a new process."""

import os
import subprocess
import sys
import tempfile
import time

import torch

from cases_traced import CASES
from problems import Shape

_SHAPES = ("16x4096x4096", "8192x28672x4096")


def _time(name: str, shape: str) -> float:
    case = next(case for case in CASES if case.name == name)
    x = case.inputs(Shape.parse(shape), "cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    case.ours.call(x)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def report() -> None:
    print("| epilogue | shape | new, s | cached, s |\n|---|---|---|---|")
    for name in (case.name for case in CASES if case.name.startswith("new-")):
        for shape in _SHAPES:
            with tempfile.TemporaryDirectory() as folder:
                caches = {"EVT_CACHE_DIR": f"{folder}/evt", "CUDA_CACHE_PATH": f"{folder}/driver"}
                command = sys.executable, __file__, name, shape
                times = [subprocess.check_output(command, env=os.environ | caches) for _ in "12"]
            print(
                f"| {name} | {shape} | {float(times[0]):.2f} | {float(times[1]):.3f} |", flush=True
            )


if __name__ == "__main__":
    print(_time(*sys.argv[1:]))
