"""A mixture of experts: a router and two grouped products, with no wait for the device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._catalogue import MOST_CHOSEN, MOST_EXPERTS
from ..nn import _epilogues, _training
from ..nn._experts import mix, route
from ..nn._projection import Activation, Projection, scaling_of
from ..nn._weights import weights_of
from . import stock
from .half import Call, Half
from .linears import unfit, untrainable
from .quantized import Quantized
from .stream import Following, Stream

KINDS = stock.names("SparseMoeBlock")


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
        self._activate = Activation(_epilogues.NO_NORM, self._activation.function, True, scales)

    def _find_experts(self, module: Any) -> Any:
        if module.training and getattr(module, "jitter_noise", 0) > 0:
            return "the router's jitter is active: call model.eval()"
        experts = self._experts.find(module)
        if isinstance(experts, str):
            return experts
        if getattr(experts, "_is_expert_parallel", False):
            return "its experts are divided among ranks"
        return experts

    def find_trained(self, module: Any, like: Tensor, call: Call) -> Any:
        if isinstance(experts := self._find_experts(module), str):
            return experts
        if isinstance(experts, Quantized):
            return "its experts are quantised"
        weights = {name: experts._parameters.get(name) for name in ("gate_up_proj", "down_proj")}
        reasons = [untrainable(name, weight, like) for name, weight in weights.items()]
        reason = stock.first_reason(*reasons, self._activation.find(experts))
        return reason or (module.gate, *[weights_of([weight]) for weight in weights.values()])

    def trained(self, found: Any, x: Tensor, hidden: Tensor, call: Call) -> Tensor:
        """The model's own router runs, since its logits may have a loss of their own."""
        (_, weights, chosen), settings = found[0](x), self.settings(0, x, call)
        y: Tensor = _training.mixture(
            x, chosen, weights, found[1], found[2], self._activation.function, settings
        )
        return hidden.flatten(0, -2) + y

    def find_in(self, module: Any, hidden: Tensor, call: Call) -> Found | str:
        if isinstance(experts := self._find_experts(module), str):
            return experts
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
        if router.top_k > MOST_CHOSEN or router.num_experts > MOST_EXPERTS:
            return f"evt chooses up to {MOST_CHOSEN} of {MOST_EXPERTS} experts"
        return _weight(router, "weight", hidden)

    def fused(
        self, layer: nn.Module, found: Found, given: Stream, following: Following, call: Call
    ) -> Stream:
        # The router reads floats, whatever the experts do.
        x = self.norm.apply(layer, given, Projection(given.hidden)).values
        if isinstance(found.routing, str):
            _, weights, chosen = found.router(x)
        else:
            over_all = not getattr(found.router, "norm_topk_prob", True)
            chosen, weights = route(x, found.routing.weight, found.router.top_k, over_all)
        products, residual = (found.gate_up, found.down), given.hidden.flatten(0, -2)
        mixed = mix(products, self._activate, x, chosen, weights, residual)
        return Stream(mixed.view(given.hidden.shape))

    def summary(self, found: Found) -> str:
        router = "" if isinstance(found.routing, str) else "the router with its top k; "
        return (
            f"{router}all experts in two products, with the activation; their sum with the residual"
        )

    def left_out(self, found: Found) -> Iterator[tuple[str, str]]:
        if isinstance(found.routing, str):
            yield "gate", found.routing


def _weight(module: nn.Module, name: str, like: Tensor) -> Any:
    weight = module._parameters.get(name)
    if weight is None:
        return f"`{name}` is computed"
    scales = _scales(module, name)
    return unfit(name, weight, like, scales) or Projection(weight, None, scales)


def _scales(module: nn.Module, name: str) -> Any:
    return module.scales[name] if isinstance(module, Quantized) else None
