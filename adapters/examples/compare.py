"""Compares the logits that `generate --save-logits` wrote with those of transformers in float32.

transformers reads the same tokens, so one different choice does not spoil the later steps. Its own
bfloat16 is shown too, as a measure of how much of the difference is rounding.
"""

import argparse

import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint", help="the folder or the name that `generate` was given")
    parser.add_argument("file", help="what it saved")
    arguments = parser.parse_args()
    saved = load_file(arguments.file)
    tokens, steps = saved["tokens"].long(), len(saved["logits"])

    @torch.inference_mode()
    def logits_in(dtype: torch.dtype) -> torch.Tensor:
        model = AutoModelForCausalLM.from_pretrained(arguments.checkpoint, dtype=dtype)
        return model(tokens[None, :-1]).logits[0, -steps:].float()

    reference = logits_in(torch.float32)
    for name, logits in [("evt", saved["logits"]), ("transformers", logits_in(torch.bfloat16))]:
        errors = (logits - reference).abs()
        same = (logits.argmax(1) == reference.argmax(1)).sum()
        print(
            f"{name} in bf16: mean error {errors.mean():.3f}, greatest {errors.max():.3f}, "
            f"the same token in {same} of {steps} steps"
        )


if __name__ == "__main__":
    main()
