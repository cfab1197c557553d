"""Forward and backward passes at Llama-3 8B's widths, beside torch.compile, torchao and Liger.

    pip install torchao==0.18.0 liger-kernel==0.8.7
    python benches/pytorch/training_steps.py [CASE]...

Each case compiles in a process of its own, and they are timed one at a time.
"""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaMLP

import evt
import records
import timing

BF16 = torch.bfloat16
CASES = ("mlp-bf16", "mlp-delayed", "mlp-row", "mlp-block", "loss", "model")
_ROUNDS = 15
#: A step gives its gradients. The names of evt's begin with "evt".
Steps = dict[str, Callable[[], tuple[Tensor, ...]]]


class Sizes(NamedTuple):
    hidden: int = 4096
    inner: int = 14336
    heads: int = 32
    vocabulary: int = 128256
    layers: int = 4
    sequences: int = 2
    length: int = 4096

    def config(self) -> Any:
        return transformers.LlamaConfig(
            hidden_size=self.hidden,
            intermediate_size=self.inner,
            num_attention_heads=self.heads,
            num_key_value_heads=self.heads // 4,
            num_hidden_layers=self.layers,
            vocab_size=self.vocabulary,
            initializer_range=0.5 / self.hidden**0.5,
            use_cache=False,
        )


def _sharing(module: nn.Module) -> Any:
    """A copy with the same parameters."""
    return copy.deepcopy(module, {id(each): each for each in module.parameters()})


def _in_torchao(mlp: Any, scaling: str) -> Any:
    if scaling == "block":
        from torchao.prototype.blockwise_fp8_training.linear import Float8BlockwiseLinear

        for name in ("gate_proj", "up_proj", "down_proj"):
            setattr(mlp, name, Float8BlockwiseLinear.from_float(getattr(mlp, name)))
        return mlp
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    # It has no delayed scaling, and measures each tensor first.
    recipe = Float8LinearConfig.from_recipe_name("rowwise" if scaling == "row" else "tensorwise")
    return convert_to_float8_training(mlp, config=recipe)


def _mlp(scaling: Any, sizes: Sizes) -> Steps:
    mlp = LlamaMLP(sizes.config()).to(BF16)
    x, dy = torch.randn(2, sizes.sequences * sizes.length, sizes.hidden, dtype=BF16)
    x, peer = x.clone().requires_grad_(), copy.deepcopy(mlp)
    recipe = None if scaling == "bf16" else evt.nn.Fp8Recipe(scaling)
    ours = evt.nn.GatedMLP(mlp.gate_proj, mlp.up_proj, mlp.down_proj, trainable=True, recipe=recipe)

    def step(module: Any) -> tuple[Tensor, ...]:
        return torch.autograd.grad(module(x), [x, *module.parameters()], dy)

    name, peer = ("torchao", _in_torchao(peer, scaling)) if recipe else ("torch.compile", peer)
    return {name: partial(step, torch.compile(peer)), "evt": partial(step, ours)}


def _plain_loss(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return nn.functional.cross_entropy((x @ weight.T).float(), target)


def _loss(sizes: Sizes) -> Steps:
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    tokens, liger = sizes.sequences * sizes.length, LigerFusedLinearCrossEntropyLoss()
    x = torch.randn(tokens, sizes.hidden, dtype=BF16).requires_grad_()
    weight = (torch.randn(sizes.vocabulary, sizes.hidden, dtype=BF16) / 32).requires_grad_()
    target = torch.randint(sizes.vocabulary, (tokens,))
    losses: dict[str, Any] = {
        "torch.compile": torch.compile(_plain_loss),
        "Liger": lambda x, weight, target: liger(weight, x, target),
        "evt": evt.linear_cross_entropy,
        "evt, chunks of 2048": partial(evt.linear_cross_entropy, chunk_size=2048),
    }

    def step(loss: Any) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss(x, weight, target), [x, weight])

    return {name: partial(step, loss) for name, loss in losses.items()}


def _model(sizes: Sizes) -> Steps:
    from liger_kernel.transformers import apply_liger_kernel_to_llama

    ours = transformers.AutoModelForCausalLM.from_config(sizes.config(), dtype=BF16).train()
    peer, fp8 = _sharing(ours), _sharing(ours)
    ids = torch.randint(sizes.vocabulary, (sizes.sequences, sizes.length))
    evt.patch(ours)
    evt.patch(fp8, recipe=evt.nn.Fp8Recipe("row"))
    # It also replaces functions of transformers, so it comes last.
    apply_liger_kernel_to_llama(model=peer)

    def step(model: Any) -> tuple[Tensor, ...]:
        gradients = torch.autograd.grad(model(ids, labels=ids).loss, list(model.parameters()))
        return gradients[-12:]

    models = {"Liger": peer, "evt": ours, "evt, fp8 by rows": fp8}
    return {name: partial(step, model) for name, model in models.items()}


def steps(case: str, sizes: Sizes, device: str) -> Steps:
    with torch.device(device):
        if case.startswith("mlp-"):
            return _mlp(case.removeprefix("mlp-"), sizes)
        return _loss(sizes) if case == "loss" else _model(sizes)


def check(case: str, calls: Steps) -> None:
    """Each gradient against the first contender's."""
    expected = next(iter(calls.values()))()
    for name, call in calls.items():
        is_fp8 = "fp8" in name or case in CASES[1:4]
        for found, reference in zip(call(), expected, strict=True):
            error = torch.dist(found.float(), reference.float()) / reference.float().norm()
            assert error < (0.4 if is_fp8 else 0.08), f"{case}, {name}: an error of {error}"


def _peak_megabytes(call: Callable[[], Any]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def _prepare(case: str, sizes: Sizes, tuning: str | None) -> Callable[[], None]:
    calls = steps(case, sizes, "cuda")
    check(case, calls)
    peaks = {name: _peak_megabytes(call) for name, call in calls.items()}
    torch.cuda.empty_cache()

    def report() -> None:
        # Tuning needs the GPU to itself.
        if tuning is not None:
            evt.use_tuning(tuning)
            evt.tune(calls["evt"])
        repeats = 4 if case.startswith("mlp-") else 1
        times = timing.race_eagerly(calls, repeats, _ROUNDS)
        peers = {name: each for name, each in times.items() if not name.startswith("evt")}
        best = min(each["median_us"] for each in peers.values())
        for name, each in times.items():
            if name not in peers:
                records.keep(case + name.removeprefix("evt"), "a step", each, peers)
            cells = f"{each['median_us'] / 1e3:.2f} | {best / each['median_us']:.2f}"
            print(f"| {case} | {name} | {cells} | {peaks[name]:.0f} | {each['spread']:.0%} |")

    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--layers", type=int, default=Sizes().layers, help="of the model")
    parser.add_argument("--tuning", metavar="FILE", help="tune evt's plans first, into this file")
    arguments = parser.parse_args()
    print(
        "| case | contender | ms | the fastest peer's over it | MB | spread |\n" + "|---" * 6 + "|"
    )
    sizes = Sizes(layers=arguments.layers)
    timing.in_turn(
        [partial(_prepare, case, sizes, arguments.tuning) for case in arguments.cases or CASES]
    )


if __name__ == "__main__":
    main()
