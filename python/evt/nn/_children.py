"""Whether a layer may read a child's tensors in place of calling it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn.modules.module import _has_any_global_hook

#: Kept from the time of import, so that a later patch of the class counts as a change.
LINEAR_FORWARD = nn.Linear.forward
#: Any other subclass, such as a sharded or a quantised tensor, has a `linear` of its own.
_ORDINARY = (nn.Parameter, Tensor, type(None), FakeTensor, FunctionalTensor)


def is_wrapped(module: nn.Module) -> bool:
    """Whether the instance has a `forward` in place of its class's."""
    if "forward" not in module.__dict__:
        return False
    # accelerate leaves the class's own method on the instance when it takes its hooks off.
    return bool(module.forward != type(module).forward.__get__(module))


def runs_only(module: nn.Module, forward: Callable[..., Any]) -> bool:
    """Whether `module` has this `forward`, and nothing of its own that a call would also run."""
    kind = type(module)
    if kind.forward is not forward or kind.__call__ is not nn.Module.__call__:
        return False
    return not (
        is_wrapped(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def can_bypass(module: nn.Module, forward: Callable[..., Any]) -> bool:
    return runs_only(module, forward) and not _has_any_global_hook()


def are_ordinary(*tensors: Tensor | None) -> bool:
    return all(type(tensor) in _ORDINARY for tensor in tensors)
