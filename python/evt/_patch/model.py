"""Finds a model's layers, patches them and reports on them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import _has_any_global_hook

from ..nn._children import is_wrapped
from ..nn._recipe import Fp8Recipe, check_for_experts
from . import head, mixture, published, quantizing, stock
from . import layer as layers
from .half import Call
from .layer import Patched
from .quantized import Quantized
from .report import PatchReport

_FAMILIES = "Llama, Mistral, Qwen2, Qwen3, Qwen3-MoE, Mixtral, Gemma or GPT-2"


def patch_layers(
    model: nn.Module, quantize: str | None, recipe: Fp8Recipe | None, fuse_loss: bool
) -> PatchReport:
    if quantize is not None:
        quantizing.check(model, quantize)
    modules = dict(model.named_modules())
    found = {name: each for name, each in modules.items() if _is_layer(each)}
    if not found:
        remedy = 'try torch.compile(model, backend="evt")'
        return PatchReport(unfused={"": f"it has no layer of {_FAMILIES} as they ship: {remedy}"})
    if recipe is not None:
        _check_recipe(recipe, quantize, modules.values())
    for module in modules.values():
        if isinstance(module, Quantized):
            module.refresh()
    left = published.adopt(model)
    group_size = -1 if quantize is None else quantizing.group_size(found.values(), quantize)
    for name, layer in found.items():
        if quantize is not None:
            for child, module in quantizing.projections(layer):
                if reason := quantizing.quantize(module, quantize, group_size):
                    left[_within(name, child)] = f"not quantised, as {reason}"
        _patch(layer, recipe)
    if quantize is not None:
        quantizing.record(model, quantize, group_size)
    stacks: dict[str, Any] = {name: each for name, each in modules.items() if _is_stack(each)}
    before: dict[nn.Module, nn.Module] = {}
    for stack in stacks.values():
        if _pass_relay not in stack._forward_pre_hooks.values():
            stack.register_forward_pre_hook(_pass_relay, with_kwargs=True)
        if _can_relay(stack):
            before.update(zip(stack.layers[1:], stack.layers, strict=False))

    report = PatchReport()
    for name, layer in found.items():
        _describe(report, name, layer, before.get(layer))
    report.unfused |= {_within(name, "norm"): "the model returns its result" for name in stacks}
    report.unfused |= left
    for name, module in modules.items():
        if isinstance(module, head.PatchedModel) or stock.name_of(type(module)) in head.KINDS:
            _patch_head(report, _within(name, "lm_head"), module, fuse_loss)
    report.fused |= {name: x.summary() for name, x in modules.items() if isinstance(x, Quantized)}
    return report


def _is_layer(module: nn.Module) -> bool:
    return isinstance(module, Patched) or stock.name_of(type(module)) in layers.KINDS


def _is_stack(module: nn.Module) -> bool:
    """Whether its `forward` is known to give each layer's result to the next, untouched."""
    return stock.name_of(type(module)) in stock.names("Model")


def _check_recipe(recipe: Fp8Recipe, quantize: str | None, modules: Iterable[nn.Module]) -> None:
    for module in modules:
        if quantize is not None or isinstance(module, Quantized):
            raise ValueError("`recipe`: expected None, as quantised weights do not train")
        if stock.name_of(type(module)) in mixture.KINDS:
            check_for_experts(recipe)


def _patch_head(report: PatchReport, name: str, model: Any, fuse_loss: bool) -> None:
    if not isinstance(model, head.PatchedModel):
        kind: Any = type(model)
        model.__class__ = head.patched(kind)
    model._evt_fuses_loss = fuse_loss
    if reason := head.obstacle(model) if fuse_loss else "`fuse_loss` is off":
        report.unfused[name] = reason
    else:
        report.fused[name] = "in training, with the loss; the model then returns no logits"


def _patch(layer: Any, recipe: Fp8Recipe | None) -> None:
    if not isinstance(layer, Patched):
        kind: Any = type(layer)
        layer.__class__ = layers.patched(kind)
        layer.register_load_state_dict_post_hook(layers.after_loading)
    layer._evt_recipe = recipe
    layers.prepare(layer)


def _can_relay(stack: Any) -> bool:
    """A hook or a wrapper of a layer might change its result in place."""
    for layer in stack.layers:
        if not isinstance(layer, Patched) or stock.has_hooks(layer) or is_wrapped(layer):
            return False
    return not _has_any_global_hook()


def _pass_relay(stack: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    # A checkpointed layer runs twice, and must not change what it is given.
    if (stack.training and torch.is_grad_enabled()) or not _can_relay(stack):
        return None
    return arguments, {**keywords, layers.RELAY: layers.Relay(stack.layers)}


def _within(name: str, child: str) -> str:
    return f"{name}.{child}" if name else child


def _fusions(layer: Any) -> list[Any]:
    """What each half would find in a usual call."""
    if is_wrapped(layer):
        return ["the layer has had its call wrapped"] * 2
    return [half.find(layer, _input_of(layer), Call({}, {})) for half in layer._evt_halves]


def _input_of(layer: Any) -> torch.Tensor:
    norm = getattr(layer, layer._evt_halves[0].norm.name)
    weight = next(itertools.chain(norm.parameters(), layer.parameters()))
    return torch.empty(0, dtype=weight.dtype, device=weight.device)


def _describe(report: PatchReport, name: str, layer: Any, before: nn.Module | None) -> None:
    earlier = _fusions(before)[1] if before else ""
    for half, found in zip(layer._evt_halves, _fusions(layer), strict=True):
        module, norm = _within(name, half.name), _within(name, half.norm.name)
        if isinstance(found, str):
            report.unfused[module] = found
        else:
            report.fused[module] = half.summary(found)
            report.unfused |= {f"{module}.{part}": why for part, why in half.left_out(found)}
            if reason := stock.first_reason(half.norm.find(layer, _input_of(layer))):
                report.unfused[norm] = reason
            elif half.norm.can_begin(_input_of(layer)) and not isinstance(
                earlier, str | mixture.Found
            ):
                report.fused[norm] = "in the products around it; for few tokens, in one launch"
            else:
                report.fused[norm] = "in one launch, with any quantiser"
        earlier = found
