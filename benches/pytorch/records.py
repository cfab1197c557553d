"""Comparisons as rows of `cargo bench`'s JSON, from which `figures.py` has a chart drawn."""

import json
import os

import torch

#: Names a file to which each row is added as a line. Processes that are timed in turn share it.
VARIABLE = "EVT_ROWS"
Time = dict[str, float]


def keep(case: str, shape: str, ours: Time, peers: dict[str, Time]) -> None:
    if path := os.environ.get(VARIABLE):
        entries = {name: {"variant": "default", **time} for name, time in peers.items()}
        setup = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
        row = {"case": case, "shape": shape, "setup": setup, "ours": ours, "peers": entries}
        with open(path, "a") as file:
            print(json.dumps(row), file=file)
