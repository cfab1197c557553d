"""Swaps a language model's MLPs for evt's, in bf16 and in fp8, and compares perplexities.

    python examples/pytorch/perplexity.py openai-community/gpt2
    python examples/pytorch/perplexity.py HuggingFaceTB/SmolLM2-135M-Instruct --text my.txt

A value that rounds the other way changes every later layer's rounding, so on a short text each
change has a sampling error, which is printed. It fails if a perplexity is more than 1%, and more
than four standard errors, from that of the same arithmetic in plain PyTorch.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from mlps import PAIRS, weights_of

TOLERANCE = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on Hugging Face or a folder; like GPT-2 or Llama")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("text.txt"))
    parser.add_argument("--tokens", type=int, default=1024, help="read no more than this many")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--save-layer",
        type=Path,
        metavar="FILE",
        help="also save the middle MLP's weights and its input, for one_layer.py",
    )
    options = parser.parse_args()

    try:
        text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as reason:
        parser.error(f"--text: cannot read {options.text} as UTF-8: {reason}")
    if options.save_layer and not options.save_layer.parent.is_dir():
        parser.error(f"--save-layer: there is no folder {options.save_layer.parent}")
    try:
        torch.empty(0, device=options.device)
    except (AssertionError, RuntimeError) as reason:
        parser.error(f"--device: {reason}")
    try:
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
        ids = AutoTokenizer.from_pretrained(options.model)(text).input_ids
    except (OSError, ValueError, SafetensorError) as reason:
        parser.error(f"cannot load the model {options.model}: {reason}")
    model.to(options.device).eval()
    for layer in model.modules():
        if isinstance(layer, Conv1D):
            # On a CPU, PyTorch is many times slower in bf16 unless K is contiguous.
            layer.weight.data = layer.weight.data.t().contiguous().t()
    ids = ids[: max(0, min(options.tokens, model.config.max_position_embeddings))]
    if len(ids) < 3:
        parser.error("this needs at least three tokens")
    tokens = torch.tensor([ids], device=options.device)
    blocks = [module for module in model.modules() if hasattr(module, "mlp")]
    try:
        weights = [weights_of(block.mlp, model.config) for block in blocks]
    except ValueError as refusal:
        parser.error(str(refusal))
    if not blocks:
        parser.error("the model has no module called `mlp`")
    if options.save_layer:
        middle = len(blocks) // 2
        blocks[middle].mlp.register_forward_pre_hook(
            lambda _, inputs: save_file({**weights[middle], "x": inputs[0][0]}, options.save_layer)
        )

    print(f"{options.model}: {len(blocks)} MLPs, {len(ids)} tokens, on {options.device}")
    print(f"{'':6}{'PyTorch':>10}{'evt':>10}{'change':>10}{'std. error':>12}")
    passed = True
    for precision, makers in PAIRS.items():
        losses: list[torch.Tensor] = []
        for make in makers:
            # The first of all is the model as it came.
            if losses or precision != "bf16":
                for block, entries in zip(blocks, weights, strict=True):
                    block.mlp = make(entries)
            losses.append(token_losses(model, tokens))
        before, after = (float(each.mean().exp()) for each in losses)
        change, error = after / before - 1, float((losses[1] - losses[0]).std()) / len(ids) ** 0.5
        print(f"{precision:6}{before:10.3f}{after:10.3f}{change:+10.2%}{error:12.2%}", flush=True)
        passed &= abs(change) <= max(TOLERANCE, 4 * error)
    if not passed:
        sys.exit("a perplexity changed by more than rounding explains")


@torch.no_grad()
def token_losses(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    # GPT-2's logits are near -100, where bf16's steps of 0.5 would drown what is being measured.
    hidden = model.base_model(tokens).last_hidden_state[0, :-1]
    logits = hidden.float() @ model.get_output_embeddings().weight.float().T
    return torch.nn.functional.cross_entropy(logits, tokens[0, 1:], reduction="none")


if __name__ == "__main__":
    main()
