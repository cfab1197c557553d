"""The products before and after attention.

The cache, the masks and attention itself differ between families and between versions of
transformers. So its own `forward` runs, on a stand-in for the module whose projections are done.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._catalogue.instances import HEADS
from ..nn import _epilogues, _training
from ..nn._projection import Projection
from ..nn._weights import Weights
from ..nn._whole import concatenate
from . import stock, stream
from .half import Call, Half, find_dropout
from .linears import Linears
from .stream import Following, Norm, Stream

_ROPE = "apply_rotary_pos_emb"
#: Any other function might want the module itself.
_IMPLEMENTATIONS = ("eager", "sdpa", "flex_attention", "flash_attention_")


def _already_rotated(q: Tensor, k: Tensor, *rest: Any, **named: Any) -> tuple[Tensor, Tensor]:
    return q, k


def _without_rope(forward: Any) -> Any:
    # With the module's name, torch.compile would look in the module and not in these globals.
    scope = {name: value for name, value in forward.__globals__.items() if name != "__name__"}
    scope[_ROPE] = _already_rotated
    return FunctionType(forward.__code__, scope, None, forward.__defaults__, forward.__closure__)


def _add(out: Projection, heads: Tensor, hidden: Tensor, following: Following) -> Stream:
    return stream.add(out, out.prepare(heads.flatten(0, -2)), hidden, following)


def _heads(
    attend: Any, module: Any, qkv: Tensor, widths: list[int], hidden: Tensor, call: Call
) -> Any:
    q, k, v = qkv.unflatten(0, hidden.shape[:-1]).split(widths, -1)
    module.q_proj, module.k_proj, module.v_proj = lambda _: q, lambda _: k, lambda _: v
    module.o_proj = stock.same
    return attend(module, hidden_states=hidden, **call.keywords)[0]


class _Attention(Half):
    def add_trained(self, out: Weights, heads: Tensor, hidden: Tensor, call: Call) -> Tensor:
        rows, settings = heads.flatten(0, -2), self.settings(1, heads, call)
        return _training.linear(rows, out, settings, hidden.flatten(0, -2))  # type: ignore[no-any-return]

    def unfused(self, layer: Any, normed: Tensor, hidden: Tensor, call: Call) -> Tensor:
        result: Tensor = (
            hidden + getattr(layer, self.name)(hidden_states=normed, **call.keywords)[0]
        )
        return result

    def obstacle(self, module: Any, call: Call) -> str | None:
        if stock.is_recorded("output_attentions", module, call.keywords):
            return "the call asks for `output_attentions`"
        implementation = module.config._attn_implementation or "eager"
        if not implementation.startswith(_IMPLEMENTATIONS):
            return f"evt does not know the attention function {implementation!r}"
        return None


class _Found(NamedTuple):
    module: Any
    qkv: Projection
    out: Projection


class RotaryAttention(_Attention):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer, "input_layernorm", "self_attn", stock.names("Attention"))
        if self.expected.forward is None:
            return
        module, forward = layer.self_attn, inspect.unwrap(self.expected.forward)
        self._qkv = Linears(module, "q_proj", "k_proj", "v_proj")
        self._out = Linears(module, "o_proj")
        self._project = _epilogues.activated(self.norm.rms, "identity", False, "none")
        self.norm.precede(self._qkv.scales)
        self._heads = [Norm(module, name) for name in ("q_norm", "k_norm") if hasattr(module, name)]
        self._unrotated = self._why_unrotated(module, forward)
        if self._unrotated is None and self._qkv.widths:
            head = [each.rms for each in self._heads[:1]]
            self._rotate = _epilogues.rotated(self.norm.rms, sum(self._qkv.widths[:2]), *head)
            self._attend = _without_rope(forward)

    def _why_unrotated(self, module: Any, forward: Any) -> str | None:
        forms = [each.rms for each in self._heads]
        if forms and forms != [(module.head_dim, forms[0][1])] * 2:
            return "the norms of its heads differ, or are not the family's own"
        if module.head_dim not in HEADS:
            return f"heads have {module.head_dim} columns, and not one of {HEADS}"
        if _ROPE not in forward.__code__.co_names or not stock.is_stock(forward.__globals__[_ROPE]):
            return f"`{_ROPE}` has been replaced"
        return None

    def find_in(self, module: Any, hidden: Tensor, call: Call) -> _Found | str:
        qkv: Any = self._qkv.find(module, hidden)
        out: Any = self._out.find(module, hidden)
        return stock.first_reason(qkv, out, self.obstacle(module, call)) or _Found(module, qkv, out)

    def fused(
        self, layer: nn.Module, found: _Found, given: Stream, following: Following, call: Call
    ) -> Stream:
        hidden, x = given.hidden, self.norm.apply(layer, given, found.qkv)
        norms = [each.find(found.module, hidden) for each in self._heads]
        is_rotated = not (self._unrotated or stock.first_reason(*norms))
        table = _table(call, hidden, found.module.head_dim) if is_rotated else None
        module: Any = stock.StandIn(found.module)
        if table is None:
            attend: Any = self.expected.forward
            qkv = found.qkv.multiply(self._project, x, out_dtype=hidden.dtype)
        else:
            attend, angles = self._attend, {"table": table, "period": table.shape[0]}
            if norms:
                angles["gamma"], module.q_norm, module.k_norm = (
                    self._gamma(*norms),
                    stock.same,
                    stock.same,
                )
            qkv = found.qkv.multiply(self._rotate, x, out_dtype=hidden.dtype, **angles)
        heads = _heads(attend, module, qkv, self._qkv.widths, hidden, call)
        return _add(found.out, heads, hidden, following)

    def find_trained(self, module: Any, like: Tensor, call: Call) -> Any:
        qkv, out = self._qkv.find_trained(module, like), self._out.find_trained(module, like)
        return stock.first_reason(qkv, out, self.obstacle(module, call)) or (module, qkv, out)

    def trained(self, found: Any, x: Tensor, hidden: Tensor, call: Call) -> Tensor:
        module, qkv, out = found
        is_rotated = not (self._unrotated or self._heads) and self._qkv.widths
        table = _table(call, hidden, module.head_dim) if is_rotated else None
        widths = [part.shape[0] for part in qkv[0]]
        rotation = None if table is None else (table, widths[0] + widths[1])
        projected = _training.linear(x, qkv, self.settings(0, x, call), None, rotation)
        attend = self.expected.forward if table is None else self._attend
        stand_in = stock.StandIn(module)
        for norm in self._heads:
            setattr(stand_in, norm.name, partial(norm.trained, module))
        heads = _heads(attend, stand_in, projected, widths, hidden, call)
        return self.add_trained(out, heads.to(x.dtype), hidden, call)

    def _gamma(self, q_norm: Any, k_norm: Any) -> Tensor:
        """The norms' weight for each column. Those of v are not read."""
        (q, k, v), head = self._qkv.widths, self._heads[0].rms[0]
        pairs = ((q_norm, q), (k_norm, k + v))
        return concatenate([x.weight.expand(width // head, head) for x, width in pairs]).flatten()

    def _why_not_now(self, found: _Found) -> str | None:
        if self._unrotated or not self._heads:
            return self._unrotated
        like = next(found.module.q_norm.parameters(), found.qkv.weight)
        return stock.first_reason(*(each.find(found.module, like) for each in self._heads))

    def summary(self, found: _Found) -> str:
        rope = (
            "" if self._why_not_now(found) else ", each head's norm" * bool(self._heads) + ", RoPE"
        )
        return f"q, k and v as one{rope}; o with the residual"

    def left_out(self, found: _Found) -> Iterator[tuple[str, str]]:
        if reason := self._why_not_now(found):
            yield "RoPE", reason


def _table(call: Call, hidden: Tensor, head: int) -> Tensor | None:
    """For each token its cosines and then its sines, of which transformers holds two copies."""
    cos, sin = call.keywords["position_embeddings"]
    if cos.shape[1:] != (hidden.shape[1], head) or cos.shape[0] not in (1, hidden.shape[0]):
        return None
    if cos.dtype != hidden.dtype or cos.requires_grad or sin.requires_grad:
        return None
    if "table" not in call.shared:
        halves = [cos[..., : head // 2], sin[..., : head // 2]]
        call.shared["table"] = torch.cat(halves, -1).flatten(0, 1)
    table: Tensor = call.shared["table"]
    return table


class Gpt2Attention(_Attention):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer, "ln_1", "attn", ("GPT2Attention",))
        self._first, self._out = Linears(layer.attn, "c_attn"), Linears(layer.attn, "c_proj")
        self._dropout = stock.Expected(layer.attn, "resid_dropout", ("Dropout",))

    def find_in(self, module: Any, hidden: Tensor, call: Call) -> Any:
        out, dropout = self._out.find(module, hidden), find_dropout(self._dropout, module)
        return stock.first_reason(out, dropout, self.obstacle(module, call)) or (module, out)

    def fused(
        self, layer: Any, found: Any, given: Stream, following: Following, call: Call
    ) -> Stream:
        module: Any = stock.StandIn(found[0])
        module.c_proj = module.resid_dropout = stock.same
        attend: Any = self.expected.forward
        heads = attend(module, layer.ln_1(given.hidden), **call.keywords)[0]
        return _add(found[1], heads, given.hidden, following)

    def find_trained(self, module: Any, like: Tensor, call: Call) -> Any:
        first, out = self._first.find_trained(module, like), self._out.find_trained(module, like)
        dropout = find_dropout(self._dropout, module)
        return stock.first_reason(first, out, dropout, self.obstacle(module, call)) or (
            module,
            first,
            out,
        )

    def trained(self, found: Any, x: Tensor, hidden: Tensor, call: Call) -> Tensor:
        module: Any = stock.StandIn(found[0])
        module.c_attn = module.c_proj = module.resid_dropout = stock.same
        attend: Any = self.expected.forward
        qkv = _training.linear(x, found[1], self.settings(0, x, call))
        heads = attend(module, qkv.unflatten(0, hidden.shape[:-1]), **call.keywords)[0]
        return self.add_trained(found[2], heads.to(x.dtype), hidden, call)

    def summary(self, found: Any) -> str:
        return "c_proj with its bias and the residual"

    def left_out(self, found: Any) -> Iterator[tuple[str, str]]:
        yield "c_attn", "it is one product already, with nothing after it but its bias"
