"""Trains a small Llama on the bytes of Python's library, with PyTorch and in each of evt's recipes.

    python benches/pytorch/convergence.py convergence.svg

All runs have the same batches and, but for one that shows what a seed changes, the same start.
"""

import argparse
import math
import multiprocessing
import sysconfig
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import evt

STOCK, RESEEDED = "PyTorch", "PyTorch, other first weights"
RUNS: dict[str, Any] = {
    STOCK: None,
    RESEEDED: None,
    "evt, bf16": None,
    "evt, fp8 delayed": evt.nn.Fp8Recipe("delayed"),
    "evt, fp8 by rows": evt.nn.Fp8Recipe("row"),
    "evt, fp8 by blocks": evt.nn.Fp8Recipe("block"),
}
#: Steps whose losses are averaged.
_WINDOW = 20


def _text() -> Tensor:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return torch.frombuffer(bytearray(b"".join(x.read_bytes() for x in files)), dtype=torch.uint8)


def train(
    run: str, steps: int, device: str = "cuda", width: int = 512, length: int = 512
) -> list[float]:
    """Under autocast, with weights and AdamW in float32."""
    torch.manual_seed(run == RESEEDED)
    heads = {"num_attention_heads": max(width // 64, 2), "num_key_value_heads": 2}
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 4}
    config = transformers.LlamaConfig(vocab_size=256, use_cache=False, **sizes, **heads)
    model = transformers.LlamaForCausalLM(config).to(device).train()
    if run.startswith("evt"):
        evt.patch(model, recipe=RUNS[run])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, (0.9, 0.95), fused=True)
    text, order, losses = _text().to(device), torch.Generator().manual_seed(0), []
    for step in range(steps):
        warmed, decayed = min((step + 1) / (0.1 * steps), 1), math.cos(math.pi * step / steps)
        optimizer.param_groups[0]["lr"] = 1e-3 * warmed * (0.55 + 0.45 * decayed)
        starts = torch.randint(len(text) - length, (16, 1), generator=order)
        ids = text[starts + torch.arange(length)].long()
        with torch.autocast(device, torch.bfloat16):
            loss = model(ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def plot(curves: dict[str, Tensor], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for run, losses in curves.items():
        steps, style = _WINDOW * torch.arange(1, len(losses) + 1), "-" if "evt" in run else "--"
        left.plot(steps, losses, style, label=run)
        right.plot(steps, losses - curves[STOCK], style)
    left.set(xlabel="step", ylabel=f"loss, the mean of {_WINDOW} steps")
    right.set(xlabel="step", ylabel="less PyTorch's")
    left.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", type=Path, help="where to write it, which needs matplotlib")
    parser.add_argument(
        "--steps", type=int, default=600, choices=range(100, 10001, 100), metavar="N"
    )
    arguments = parser.parse_args()
    # A forked process cannot use CUDA.
    with multiprocessing.get_context("spawn").Pool(len(RUNS)) as pool:
        results = pool.starmap(train, [(run, arguments.steps) for run in RUNS])
    curves = {
        run: torch.tensor(x).view(-1, _WINDOW).mean(1) for run, x in zip(RUNS, results, strict=True)
    }
    print("| run | the last 100 steps' loss | greatest distance from PyTorch's |\n|---|---|---|")
    for run, losses in curves.items():
        distance = (losses - curves[STOCK]).abs().max()
        print(f"| {run} | {losses[-100 // _WINDOW :].mean():.3f} | {distance:.3f} |")
    plot(curves, arguments.plot)


if __name__ == "__main__":
    main()
