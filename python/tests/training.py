"""A model's gradients, beside those of the same model unpatched and in float64."""

import copy

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from oracle import f64


def gradients(model: nn.Module, batches: list[Tensor], run=None) -> dict[str, Tensor]:
    """Summed over the batches, with the sum of the losses."""
    model.zero_grad()
    total = 0
    for ids in batches:
        loss = (model if run is None else run)(ids, labels=ids, use_cache=False).loss
        loss.backward()
        total += f64(loss)
    found = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    whole = {name: x.full_tensor() if isinstance(x, DTensor) else x for name, x in found.items()}
    return {name: f64(x) for name, x in whole.items()} | {"loss": total}


def exact_gradients(model: nn.Module, batches: list[Tensor]) -> dict[str, Tensor]:
    return gradients(copy.deepcopy(model).cpu().double(), [ids.cpu() for ids in batches])


def assert_like(found: dict[str, Tensor], expected: dict[str, Tensor], error: float = 0.08) -> None:
    """Each element is within `error` of its tensor's greatest."""
    assert found.keys() == expected.keys()
    # A key's bias changes no attention, so its gradient is only rounding.
    floor = max(x.abs().max().item() for name, x in expected.items() if name != "loss") / 50
    for name, each in expected.items():
        bound = max(each.abs().max().item(), floor) * (error / 10 if name == "loss" else error)
        torch.testing.assert_close(
            found[name], each, rtol=0, atol=bound, msg=lambda x, name=name: f"{name}: {x}"
        )
