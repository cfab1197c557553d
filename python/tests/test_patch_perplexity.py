"""Real models keep their perplexity. With `-s`, this prints the rows of the manual's table."""

import os

import pytest
import torch
import transformers

import evt
from oracle import BF16, ROOT
from perplexity import token_losses
from rounding import simulated

TOKENS = int(os.environ.get("EVT_PERPLEXITY_TOKENS", "64"))


@pytest.mark.downloads
@pytest.mark.parametrize("format", [None, "fp8", "fp8-block", "int8", "int4"])
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_it_is_that_of_the_same_quantisation_in_pytorch(name: str, format: str | None) -> None:
    text = (ROOT / "examples/pytorch/text.txt").read_text()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(text, return_tensors="pt").input_ids[:, :TOKENS]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=BF16)
    if format is None:
        expected = token_losses(model.from_pretrained(name, dtype=BF16).float(), ids)
    else:
        expected = token_losses(simulated(model, format, torch.float32), ids)
    evt.patch(model, quantize=format)
    found = token_losses(model, ids)
    before, after = expected.mean().exp(), found.mean().exp()
    change, error = after / before - 1, (found - expected).std() / len(found) ** 0.5
    print(f"\n| {name} | {format} | {before:.2f} | {after:.2f} | {change:+.2%} | {error:.2%} |")
    assert error < 0.04 and abs(change) < max(0.01, 4 * error)
