"""PyTorch's side of `whole_models.py`: merged projections, written as one would to compile them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

E4M3 = torch.float8_e4m3fn


class FullCache:
    """Keys and values of a fixed length, of which each call writes the last."""

    def __init__(self, layers: int, shape: tuple[int, ...], like: Tensor) -> None:
        self.pairs = [[like.new_empty(shape).normal_() for _ in range(2)] for _ in range(layers)]
        for pair in self.pairs:
            for tensor in pair:
                torch._dynamo.mark_static_address(tensor)

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> list[Tensor]:
        for kept, new in zip(self.pairs[layer], (keys, values), strict=True):
            kept[:, :, -new.shape[2] :] = new
        return self.pairs[layer]


def attend(_: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **named: Any) -> Any:
    """With the signature of transformers' attention functions."""
    is_causal = q.shape[2] > 1
    heads = functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)
    return heads.transpose(1, 2), None


def _by_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scales = (x.float().abs().amax(-1, keepdim=True) / 448).clamp(1e-30)
    return (x.float() / scales).to(E4M3), scales


class _Linear(nn.Module):
    def __init__(self, is_fp8: bool, *layers: Any) -> None:
        super().__init__()
        weight = torch.cat([layer.weight.detach() for layer in layers])
        weight, scales = _by_rows(weight) if is_fp8 else (weight, None)
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.scales = None if scales is None else nn.Parameter(scales.T, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.scales is None:
            return functional.linear(x, self.weight)
        a, scales = _by_rows(x.flatten(0, -2))
        y: Tensor = torch._scaled_mm(a, self.weight.T, scales, self.scales, out_dtype=x.dtype)
        return y.view(*x.shape[:-1], -1)


class _Layer(nn.Module):
    def __init__(self, layer: Any, is_fp8: bool) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        inputs = attention.q_proj, attention.k_proj, attention.v_proj
        self.index, self.head = attention.layer_idx, attention.head_dim
        self.widths = [each.out_features for each in inputs]
        self.first_norm, self.second_norm = layer.input_layernorm, layer.post_attention_layernorm
        self.qkv, self.out = _Linear(is_fp8, *inputs), _Linear(is_fp8, attention.o_proj)
        self.gate_up = _Linear(is_fp8, mlp.gate_proj, mlp.up_proj)
        self.down = _Linear(is_fp8, mlp.down_proj)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: FullCache) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            first, second = heads.chunk(2, -1)
            return heads * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

        parts = self.qkv(self.first_norm(x)).split(self.widths, -1)
        q, k, v = (each.unflatten(-1, (-1, self.head)).transpose(1, 2) for each in parts)
        heads, _ = attend(None, rotated(q), *cache.update(rotated(k), v, self.index))
        x = x + self.out(heads.flatten(2))
        gates, ups = self.gate_up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gates) * ups)  # type: ignore[no-any-return]


class MergedLlama(nn.Module):
    """What transformers' `model` computes."""

    def __init__(self, model: Any, is_fp8: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(layer, is_fp8) for layer in model.layers)
        self.angles, self.norm = model.rotary_emb, model.norm

    def forward(self, x: Tensor, positions: Tensor, cache: FullCache) -> Any:
        cos, sin = self.angles(x, positions)
        for layer in self.layers:
            x = layer(x, cos, sin, cache)
        return self.norm(x)


class GeluBlocks(nn.Module):
    """The MLPs of an encoder, each with its LayerNorm and residual."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, 4 * width),
                nn.GELU(),
                nn.Linear(4 * width, width),
            )
            for _ in range(count)
        )

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = x + block(x)
        return x


def mixture(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, top: int) -> Tensor:
    logits, chosen = functional.linear(x, router).float().topk(top)
    experts, order = chosen.flatten().sort(stable=True)
    each = torch.arange(len(router), device=x.device)
    ends = (experts <= each[:, None]).sum(1, dtype=torch.int32)
    gates, ups = torch._grouped_mm(x[order // top], gate_up.mT, ends).chunk(2, -1)
    y = torch._grouped_mm(functional.silu(gates) * ups, down.mT, ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (y[places.view(-1, top)] * logits.softmax(-1)[..., None]).sum(1).to(x.dtype)
