"""Four layers of Llama-3 8B's width, and Qwen3-30B-A3B's mixture, beside PyTorch's best.

    python benches/pytorch/whole_models.py [CASE]...

Each case compiles in a process of its own, and they are timed one at a time.
"""

import argparse
import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

import evt
import records
import timing
from plain_models import FullCache, GeluBlocks, MergedLlama, attend, mixture

BF16 = torch.bfloat16
#: The widths of the MLPs that the back end of `torch.compile` is given.
_MLPS = {"backend-mlp-256": 256, "backend-mlp-1024": 1024}
CASES = ("bf16", "fp8", "int4", "mixture", "eager", "backend-llama", *_MLPS)
_ROUNDS = 31
#: PyTorch's first, and then evt's.
Contenders = dict[str, Callable[[], Tensor]]


class Sizes(NamedTuple):
    hidden: int = 4096
    inner: int = 14336
    heads: int = 32
    layers: int = 4
    #: Of a mixture: its width, that of an expert, their number, and each token's.
    experts: tuple[int, int, int, int] = (2048, 768, 128, 8)


class Step(NamedTuple):
    sequences: int
    tokens: int
    #: The length of the cache, these tokens included.
    context: int


STEPS = {"decode": Step(16, 1, 1024), "prefill": Step(1, 4096, 4096)}


def _backends(model: Any, compile: Any, *inputs: Any) -> Contenders:
    backends = {"PyTorch": "inductor", "evt": "evt"}
    return {name: partial(compile(model, backend=x), *inputs) for name, x in backends.items()}


def _llama(case: str, sizes: Sizes, step: Step, device: str, compile: Any) -> Contenders:
    # transformers makes no mask for an attention function that it does not know.
    transformers.AttentionInterface.register("sdpa_unmasked", attend)
    config = transformers.LlamaConfig(
        hidden_size=sizes.hidden,
        intermediate_size=sizes.inner,
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.heads // 4,
        num_hidden_layers=sizes.layers,
        vocab_size=8,
        initializer_range=0.5 / sizes.hidden**0.5,
    )
    with torch.device(device):
        model = transformers.AutoModel.from_config(config, dtype=BF16).eval()
        x = torch.randn(step.sequences, step.tokens, sizes.hidden, dtype=BF16)
        positions = torch.arange(step.context - step.tokens, step.context)[None]
    model.config._attn_implementation = "sdpa_unmasked"
    shape = step.sequences, sizes.heads // 4, step.context, config.head_dim
    cache = FullCache(sizes.layers, shape, x)
    if case == "backend-llama":
        return _backends(MergedLlama(model, False), compile, x, positions, cache)
    ours = copy.deepcopy(model)
    evt.patch(ours, quantize={"fp8": "fp8", "int4": "int4"}.get(case))  # type: ignore[arg-type]

    def call(model: Any) -> Callable[[], Tensor]:
        return lambda: model(inputs_embeds=x, position_ids=positions, past_key_values=cache)[0]

    if case == "eager":
        return {"PyTorch": call(model), "evt": call(ours)}
    merged = compile(MergedLlama(model, case == "fp8"))
    return {
        "PyTorch": lambda: merged(x, positions, cache),
        "evt": call(compile(ours)),
        "evt, not compiled": call(ours),
    }


def _mixture(sizes: Sizes, step: Step, device: str, compile: Any) -> Contenders:
    hidden, inner, count, top = sizes.experts
    shapes = (count, hidden), (count, 2 * inner, hidden), (count, hidden, inner)
    router, gate_up, down = (
        torch.randn(x, device=device, dtype=BF16) / x[-1] ** 0.5 for x in shapes
    )
    x = torch.randn(step.sequences * step.tokens, hidden, device=device, dtype=BF16)
    plain, ours = compile(mixture), evt.nn.Mixture(router, gate_up, down, top)
    return {"PyTorch": lambda: plain(x, router, gate_up, down, top), "evt": lambda: ours(x)}


def contenders(case: str, sizes: Sizes, step: Step, device: str, compile: Any) -> Contenders:
    if case == "mixture":
        return _mixture(sizes, step, device, compile)
    if case in _MLPS:
        x = torch.randn(step.sequences * step.tokens, _MLPS[case], device=device, dtype=BF16)
        return _backends(GeluBlocks(_MLPS[case], sizes.layers).to(device, BF16), compile, x)
    return _llama(case, sizes, step, device, compile)


def check(case: str, calls: Contenders) -> None:
    """Against PyTorch's result, in most tokens: rounding changes a few of a router's choices."""
    expected, *others = (call().flatten(0, -2).float() for call in calls.values())
    for found in others:
        errors = (found - expected).norm(dim=1) / expected.norm(dim=1)
        error = errors.quantile(0.75).item()
        assert error < {"fp8": 0.1, "int4": 0.2}.get(case, 0.02), f"{case}: an error of {error}"


def _eager(calls: Contenders) -> dict[str, dict[str, float]]:
    micros: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            call()
            torch.cuda.synchronize()
            micros[name].append((time.perf_counter() - start) * 1e6)
    return {name: timing.summary(times) for name, times in micros.items()}


@torch.no_grad()
def _prepare(case: str, step: str) -> Callable[[], None]:
    torch.cuda.set_stream(torch.cuda.Stream())
    calls = contenders(case, Sizes(), STEPS[step], "cuda", torch.compile)
    check(case, calls)
    turns = {} if case == "eager" else timing.capture_each(calls, 8 if step == "decode" else 1)

    @torch.no_grad()
    def report() -> None:
        times = timing.race(turns, _ROUNDS) if turns else _eager(calls)
        records.keep(f"{case}, {step}", step, times["evt"], {"PyTorch": times["PyTorch"]})
        peer = times.pop("PyTorch")["median_us"]
        for name, ours in times.items():
            cells = f"{peer:.0f} | {ours['median_us']:.0f} | {peer / ours['median_us']:.2f}"
            print(f"| {case} | {step} | {name} | {cells} | {ours['spread']:.0%} |")

    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=", ".join(CASES))
    cases = parser.parse_args().cases or CASES
    print("| case | step | ours | PyTorch, us | ours, us | ratio | spread |\n" + "|---" * 7 + "|")
    timing.in_turn([partial(_prepare, case, step) for case in cases for step in STEPS])


if __name__ == "__main__":
    main()
