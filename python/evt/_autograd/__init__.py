"""Derivatives of epilogues and prebuilt fusions."""

from typing import Any

from .._functions.calls import differentiate_with


def _differentiate(*arguments: Any) -> Any:
    # This imports PyTorch's compiler, which takes a second.
    from .function import differentiate

    return differentiate(*arguments)


differentiate_with(_differentiate)
