"""A patched language model, which trains its head and its loss as one."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook

from .._loss import linear_cross_entropy
from .._torch.tensors import autocast_dtype
from ..nn._children import are_ordinary
from ..nn._trained import is_transformed
from ..nn._weights import main_grad
from . import stock

KINDS = (*stock.names("ForCausalLM"), "GPT2LMHeadModel")
#: Enough tokens that adding to the weight's gradient hides behind the product.
_CHUNK = 2048


class PatchedModel(nn.Module):
    _evt_stock: ClassVar[type[Any]]
    _evt_fuses_loss: bool

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (self._evt_stock,), self.__getstate__()  # type: ignore[no-untyped-call]


def obstacle(model: Any) -> str | None:
    """Why the model must make its logits."""
    head = model.lm_head
    if stock.name_of(type(head)) != "Linear":
        return f"it is a {type(head).__name__} whose code evt does not know"
    if not are_ordinary(head.weight, head.bias):
        return "its weight is sharded"
    if getattr(model.loss_function, "__name__", "") != "ForCausalLMLoss":
        return "the model has a loss of its own"
    return stock.obstacle("lm_head", head)


def _loss(
    head: nn.Linear,
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """`ForCausalLMLoss`, which gets the head's input in place of its `logits`."""
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    x, target = logits.flatten(0, -2), shift_labels.flatten().to(logits.device)
    reduction: Any = "mean" if num_items_in_batch is None else "sum"
    options = {"ignore_index": ignore_index, "reduction": reduction}
    # With fewer tokens no logit is computed twice anyway.
    if len(x) > x.shape[1] and main_grad(head.weight) is None:
        options["chunk_size"] = _CHUNK
    loss = linear_cross_entropy(x, head.weight, target, head.bias, **options)
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def _suits(model: Any, keywords: dict[str, Any]) -> bool:
    if not (model._evt_fuses_loss and model.training and torch.is_grad_enabled()):
        return False
    # Inductor's own loss is as fast, and keeps the graph whole.
    if keywords.get("labels") is None or torch.compiler.is_compiling() or is_transformed():
        return False
    returns_dict = keywords.get("return_dict")
    if not (model.config.return_dict if returns_dict is None else returns_dict):
        return False
    if _has_any_global_hook() or obstacle(model):
        return False
    weight = model.lm_head.weight
    return (autocast_dtype(weight) or weight.dtype) in (torch.bfloat16, torch.float16)


@functools.cache
def patched(kind: Any) -> type[PatchedModel]:
    # `generate` reads the signature.
    @functools.wraps(kind.forward)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not _suits(self, keywords):
            return kind.forward(self, *arguments, **keywords)
        model: Any = stock.StandIn(self)
        model.lm_head, model.loss_function = stock.same, functools.partial(_loss, self.lm_head)
        output = kind.forward(model, *arguments, **keywords)
        return type(output)(**{name: x for name, x in output.items() if name != "logits"})

    # transformers finds a model's source and its settings by the name and the module of its class.
    members = {"_evt_stock": kind, "forward": forward, "__module__": kind.__module__}
    return type(kind.__name__, (PatchedModel, kind), members)


def _blank(kind: Any) -> nn.Module:
    return object.__new__(patched(kind))
