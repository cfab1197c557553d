"""A mixture of experts: a router and two grouped products, with no wait for the device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._trace.structured import MOST_KEPT
from . import epilogues, stock
from .experts import mix
from .half import Call, Half
from .linears import unfit
from .projection import Activation, Projection, scaling_of
from .quantized import Quantized
from .stream import Following, Stream

KINDS = stock.names("SparseMoeBlock")
#: The most that one tile can rank.
_MOST_EXPERTS = 256


class Found(NamedTuple):
    router: Any
    #: Its weight, or why it must be called.
    routing: Projection | str
    gate_up: Projection
    down: Projection


class Mixture(Half):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer, "post_attention_layernorm", "mlp", KINDS)
        block = layer.mlp
        self._router = stock.Expected(block, "gate", stock.names("TopKRouter"))
        self._experts = stock.Expected(
            block, "experts", (*stock.names("Experts"), "QuantizedExperts")
        )
        self._activation = stock.ExpectedActivation(block.experts)
        scales = _scales(block.experts, "down_proj")
        self._activate = Activation(self.norm.rms, self._activation.function, True, scales)
        self._top = getattr(block.gate, "top_k", 1)
        self._route = epilogues.routed(self.norm.rms, min(self._top, MOST_KEPT))

    def find_in(self, module: Any, hidden: Tensor, call: Call) -> Found | str:
        if module.training and getattr(module, "jitter_noise", 0) > 0:
            return "the router's jitter is active: call model.eval()"
        experts = self._experts.find(module)
        if isinstance(experts, str):
            return experts
        if getattr(experts, "_is_expert_parallel", False):
            return "its experts are divided among ranks"
        gate_up, down = (_weight(experts, name, hidden) for name in ("gate_up_proj", "down_proj"))
        if reason := stock.first_reason(gate_up, down, self._activation.find(experts)):
            return reason
        if scaling_of(down.scales) != self._activate.scaling:
            return "its experts have been quantised anew"
        return Found(module.gate, self._find_routing(module, hidden, call), gate_up, down)

    def _find_routing(self, module: Any, hidden: Tensor, call: Call) -> Any:
        router = self._router.find(module)
        if isinstance(router, str):
            return router
        if stock.is_recorded("output_router_logits", module.experts, call.keywords):
            return "the call asks for `output_router_logits`"
        if not getattr(router, "norm_topk_prob", True):
            return "its softmax is over all the experts"
        if router.top_k != self._top or self._top > MOST_KEPT or router.num_experts > _MOST_EXPERTS:
            return f"evt ranks up to {_MOST_EXPERTS} experts, for a fixed k of up to {MOST_KEPT}"
        return _weight(router, "weight", hidden)

    def takes_begun_norm(self, found: Found) -> bool:
        return not isinstance(found.routing, str)

    def fused(
        self, layer: nn.Module, found: Found, given: Stream, following: Following, call: Call
    ) -> Stream:
        x = self.norm.apply(layer, given)
        if isinstance(found.routing, str):
            _, weights, chosen = found.router(x.values)
        else:
            chosen, weights = self._route(x.values, found.routing.weight, squares=x.squares)
        mixed = mix((found.gate_up, found.down), self._activate, x, chosen, weights)
        return Stream(given.hidden + mixed.view(given.hidden.shape))

    def summary(self, found: Found) -> str:
        router = "" if isinstance(found.routing, str) else "the router with its top k; "
        return f"{router}all experts in two products, with the activation and the router's weights"

    def left_out(self, found: Found) -> Iterator[tuple[str, str]]:
        if isinstance(found.routing, str):
            yield "gate", found.routing


def _weight(module: nn.Module, name: str, like: Tensor) -> Any:
    weight = module._parameters.get(name)
    if weight is None:
        return f"`{name}` is computed"
    scales = _scales(module, name)
    return unfit(name, weight, like, scales is not None) or Projection(weight, None, scales)


def _scales(module: nn.Module, name: str) -> Any:
    return module.scales[name] if isinstance(module, Quantized) else None
