"""Small random models of each family, and their comparison with the same model in float64."""

import copy
from collections import Counter

import torch
import transformers
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from oracle import BF16, f64

LAYERS, VOCABULARY = 3, 97
# All share their widths, and so most of their kernels.
_COMMON = {
    "hidden_size": 64,
    "intermediate_size": 104,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-6,
}
FAMILIES = {
    "llama": _COMMON,
    "mistral": _COMMON | {"sliding_window": 3},
    "qwen2": _COMMON,
    "qwen3": _COMMON,
    "qwen3_moe": _COMMON
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 40,
        "norm_topk_prob": True,
        "mlp_only_layers": [1],
    },
    "mixtral": _COMMON | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "gemma": _COMMON,
    "gpt2": {"n_embd": 64, "n_head": 4},
}


def small(family: str, device: str = "cpu", dtype: torch.dtype = BF16, **changes) -> nn.Module:
    sizes = {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY, "max_position_embeddings": 64}
    special = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        family, **sizes | special | FAMILIES[family] | changes
    )
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=dtype, experts_implementation="eager"
    )
    # The usual initial values would hide a lost bias or a lost weight of a norm.
    for parameter in model.parameters():
        noise = torch.randn(parameter.shape)
        parameter.data.copy_(parameter + 0.3 * noise if noise.ndim == 1 else noise / 8)
    return model.to(device).eval()


def tokens(model: nn.Module, *shape: int) -> Tensor:
    """Such that no router's choice is close enough for rounding to change it."""
    routers = [each for name, each in model.named_modules() if name.endswith("mlp.gate")]
    gaps = []

    def measure(router, _, output):
        ranked = output[0].float().sort(descending=True).values
        gaps.append((ranked[:, router.top_k - 1] - ranked[:, router.top_k]).min())

    hooks = [router.register_forward_hook(measure) for router in routers]
    while True:
        gaps.clear()
        drawn = torch.randint(1, VOCABULARY, shape).to(model.device)
        if routers:
            logits(model, drawn)
        if all(gap > 0.06 for gap in gaps):
            break
    for hook in hooks:
        hook.remove()
    return drawn


@torch.no_grad()
def logits(model: nn.Module, ids: Tensor, **keywords) -> Tensor:
    return model(ids, **keywords).logits


class Judge:
    """Holds copies of a model that is yet to be patched."""

    def __init__(self, model: nn.Module) -> None:
        self.stock, self.exact = copy.deepcopy(model), copy.deepcopy(model).double()

    def change(self, function) -> None:
        for model in (self.stock, self.exact):
            function(model)

    def assert_like(self, found: Tensor, run) -> None:
        """Each element is as near the exact one as twice the unpatched model's worst."""
        with torch.no_grad():
            rounded, exact = run(self.stock), f64(run(self.exact))
        noise = (f64(rounded) - exact).abs().max().item()
        assert found.dtype == rounded.dtype and noise < 0.2 * exact.std()
        torch.testing.assert_close(f64(found), exact, rtol=0, atol=2 * noise)

    def check(self, model: nn.Module, ids: Tensor, **keywords) -> None:
        self.assert_like(logits(model, ids, **keywords), lambda x: logits(x, ids, **keywords))


class _Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        name = operator.name().removeprefix("aten::").partition(".")[0]
        self.counts[name.rpartition("_")[0] if name.startswith("evt::") else name] += 1
        return operator(*arguments, **(keywords or {}))


def operators(model: nn.Module, ids: Tensor, **keywords) -> Counter:
    """How often a call runs each, such as `mm` or `evt::add`."""
    with _Counting() as mode:
        logits(model, ids, **keywords)
    return mode.counts
