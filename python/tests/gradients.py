"""Gradients beside those of a formula under autograd in float64."""

import torch
from torch import Tensor

from oracle import f64


def as_tuple(results) -> tuple:
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


def assert_near(found: Tensor, expected: Tensor, error: float, name: str = "") -> None:
    """Each element is within `error` of the tensor's greatest: a gradient is a sum that cancels."""
    bound = error * expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        f64(found), expected, rtol=0, atol=bound, msg=lambda x: f"{name}: {x}"
    )


def check(function, formula, given: dict, error: float = 0.02, frozen=()) -> None:
    """Both take `given` as keywords. A result that the formula gives as None gets no gradient."""
    names = [x for x, y in given.items() if torch.is_tensor(y) and y.is_floating_point()]
    trained = [name for name in names if name not in frozen]
    ours = given | {name: given[name].detach().requires_grad_() for name in trained}
    wide = {name: x.cpu() if torch.is_tensor(x) else x for name, x in given.items()}
    wide |= {name: f64(given[name]).requires_grad_(name in trained) for name in names}
    pairs = zip(as_tuple(function(**ours)), as_tuple(formula(**wide)), strict=True)
    found, expected = zip(*((x, y) for x, y in pairs if y is not None), strict=True)
    seeds = [torch.randn(x.shape).to(x.dtype) for x in found]
    for x, y in zip(found, expected, strict=True):
        # NaN marks what is not computed.
        assert_near(f64(x).where(~y.isnan(), 0), y.detach().nan_to_num(), error, "a result")
    on_device = [seed.to(x.device) for seed, x in zip(seeds, found, strict=True)]
    gradients = torch.autograd.grad(found, [ours[x] for x in trained], on_device)
    references = torch.autograd.grad(expected, [wide[x] for x in trained], [*map(f64, seeds)])
    for name, gradient, reference in zip(trained, gradients, references, strict=True):
        is_narrow = gradient.itemsize == 1
        assert_near(gradient, reference, max(error, 0.07 * is_narrow), name)


def saved_bytes(run) -> int:
    """What autograd keeps of a call, beyond tensors that require a gradient themselves."""
    sizes = []

    def note(tensor):
        sizes.append(0 if tensor.requires_grad and tensor.is_leaf else tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        run()
    return sum(sizes)
