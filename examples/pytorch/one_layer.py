"""Runs MLPs that `perplexity.py --save-layer` saved, where the whole model cannot be had.

It prints each token's distance from plain PyTorch's result, as a share of that result's length.
"""

import argparse
import sys
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from mlps import PAIRS

MEAN_TOLERANCE = 0.005
#: One large hidden value that rounds the other way in fp8 can move its token this far.
WORST_TOLERANCE = 0.06


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    passed = True
    for path in options.files:
        try:
            weights = load_file(path, device=options.device)
        except (OSError, SafetensorError) as error:
            parser.error(f"cannot read {path}: {error}")
        if (x := weights.pop("x", None)) is None:
            parser.error(f"{path} has no input `x`: make it with perplexity.py --save-layer")
        for precision, makers in PAIRS.items():
            plain, fused = (make(weights)(x).double() for make in makers)
            errors = (fused - plain).norm(dim=1) / plain.norm(dim=1)
            mean, worst = float(errors.mean()), float(errors.max())
            print(f"{path.name} on {x.device}, {precision}: mean {mean:.2%}, worst {worst:.2%}")
            passed &= mean <= MEAN_TOLERANCE and worst <= WORST_TOLERANCE
    if not passed:
        sys.exit("a result is too far from PyTorch's")


if __name__ == "__main__":
    main()
