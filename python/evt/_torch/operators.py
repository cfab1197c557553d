"""PyTorch's operators, through which whatever traces or transforms a call gets to see it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad

from .tensors import check

_BACKENDS = (torch.DispatchKey.CPU, torch.DispatchKey.CUDA)
#: An operator lasts only as long as its library.
_LIBRARIES: list[torch.library.Library] = []


def define(
    namespace: str,
    name: str,
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    differentiate: Callable[..., Any],
) -> Any:
    """Defines `torch.ops.<namespace>.<name>`. Each of the three functions takes its arguments.

    `differentiate` stands in for `run` when an argument requires a gradient. A recorded graph
    calls the operator and not its function, so all that must be refused is refused here too.
    `torch.library.custom_op` has no place for that: it drops a tangent without a word.
    """
    library = torch.library.Library(namespace, "FRAGMENT")
    _LIBRARIES.append(library)
    library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(getattr(torch.ops, namespace), name).default
    names = [argument.name for argument in operator._schema.arguments]

    def checked(function: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*arguments: Any) -> Any:
            check(zip(names, arguments, strict=False))
            return function(*arguments)

        return kernel

    on_backend = checked(run)

    def on_autograd(keys: Any, *arguments: Any) -> Any:
        if forward_ad._current_level >= 0:
            _refuse_tangents(name, zip(names, arguments, strict=False))
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            if torch._C._are_functorch_transforms_active():
                raise NotImplementedError(f"{name} has no derivative under torch.func")
            return differentiate(*arguments)
        below = keys & torch._C._after_autograd_keyset
        if below.highestPriorityTypeId() in _BACKENDS:
            return on_backend(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(below, *arguments)

    library.impl(name, _disable_dynamo(on_backend), "CompositeExplicitAutograd")
    library.impl(name, _disable_dynamo(on_autograd), "Autograd", with_keyset=True)
    torch.library.register_fake(operator, checked(fake), lib=library)
    return operator


def _refuse_tangents(operator: str, named: Iterable[tuple[str, Any]]) -> None:
    for name, value in named:
        if isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None:
            raise NotImplementedError(
                f"`{name}` has a tangent, but {operator} has no forward-mode derivative"
            )


def has_proxy(values: Iterable[Any]) -> bool:
    """Whether `torch.fx.symbolic_trace` is calling, with values that have no type or shape."""
    return any(isinstance(value, torch.fx.Proxy) for value in values)


def record(function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Puts a call that has a proxy in its graph, as a call of the function itself."""
    return torch.fx.Proxy.__torch_function__(function, (), tuple(arguments), keywords)
