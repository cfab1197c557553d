"""Which of PyTorch's tensors a kernel may be given, and when PyTorch must see the call."""

from __future__ import annotations

from collections.abc import Iterable
from operator import mul
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling

from .._catalogue import EXACT, Place
from .._launch import wrong_device
from .._launch.arrays import ELEMENTS, NUMBER_TYPES, TYPE_NAMES

DTYPES = {element: getattr(torch, name) for element, name in TYPE_NAMES.items()}
ELEMENTS.update({dtype: element for element, dtype in DTYPES.items()})
NUMBER_TYPES += [torch.SymInt, torch.SymFloat, torch.SymBool]

#: What the routines read, and what they quantise to.
WIDE = (torch.bfloat16, torch.float16, torch.float32)
NARROW = (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8)
PLAIN = (Tensor, torch.nn.Parameter)


def place_of(name: str, tensor: Tensor) -> Place:
    """Where work on `tensor` goes now."""
    if tensor.is_cuda:
        ordinal = tensor.get_device()
        # `torch.cuda.current_stream` gives the same handle, in several microseconds.
        return ordinal, torch._C._cuda_getCurrentRawStream(ordinal)
    if tensor.is_cpu:
        return None
    raise ValueError(f"`{name}`: expected a CPU or CUDA tensor, found one on {tensor.device}")


def dtype_or_class(value: Any) -> torch.dtype | str:
    """What an error says was found. Another library's dtype would read like the expected one."""
    return value.dtype if isinstance(value, Tensor) else type(value).__name__


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The type to which autocast would now cast the inputs of `torch.mm` on this device."""
    if not torch._C._is_any_autocast_enabled():
        return None
    kind = tensor.device.type
    is_enabled = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_enabled else None


def allows_tf32() -> bool:
    # It is what `torch.backends.cuda.matmul.fp32_precision` calls. Every eager call asks.
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"


def allows_tf32_convolutions() -> bool:
    return torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"


# `torch.compile` guards on the first switch itself, and does not look inside.
vars(allows_tf32)["_dynamo_marked_constant"] = True
vars(allows_tf32_convolutions)["_dynamo_marked_constant"] = True


def precision_of(x: Tensor) -> str | None:
    """The `read_as` under which a product of `x` follows PyTorch's tf32 switch."""
    is_exact = x.dtype == torch.float32 and autocast_dtype(x) is None and not allows_tf32()
    return EXACT if is_exact else None


def is_watched() -> bool:
    """Whether something traces or transforms the calls that are made now."""
    return bool(
        is_compiling()
        or _len_torch_dispatch_stack()
        or _is_torch_function_mode_enabled()
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def needs_operator(values: Iterable[Any]) -> bool:
    """False if nothing watches the call, and each value is None or a tensor that is only memory.

    Going round the dispatcher then saves most of a call's time. Otherwise `check` comes next.
    """
    if is_watched():
        return True
    try:
        for tensor in values:
            if tensor is not None and (
                type(tensor) not in PLAIN
                or not (tensor.is_cuda or tensor.is_cpu)
                or tensor.is_nested
                or tensor.is_neg()
                or (tensor.requires_grad and torch.is_grad_enabled())
                or _lacks_storage(tensor)
            ):
                return True
    except RuntimeError:
        # It has no storage to ask about, as a sparse tensor has none.
        return True
    return False


def wants_gradient(values: Iterable[Any]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in values
    )


def _lacks_storage(tensor: Tensor) -> bool:
    """Whether it reaches past its storage, as after FSDP has resized that to 0."""
    if tensor.is_contiguous():
        end = tensor.nbytes
    else:
        strides = tensor.stride()
        end = (sum(map(mul, tensor.shape, strides)) - sum(strides) + 1) * tensor.itemsize
    if offset := tensor.storage_offset():
        end += int(offset) * tensor.itemsize
    return end > tensor.untyped_storage().nbytes() and tensor.numel() != 0


def check(named: Iterable[tuple[str, Any]]) -> None:
    """Refuses the tensors among these that no operator can take, or not together."""
    device = None
    for name, tensor in named:
        if not isinstance(tensor, Tensor):
            continue
        # Dynamo cannot read a layout in a backward pass. The operator checks again.
        if not is_dynamo_compiling() and (tensor.is_nested or tensor.layout != torch.strided):
            found = "nested" if tensor.is_nested else tensor.layout
            raise TypeError(f"`{name}`: expected a dense tensor, found a {found} one")
        device = device or tensor.device
        if tensor.device != device:
            raise wrong_device(name, device, tensor.device)
        if _is_in_memory(tensor) and _lacks_storage(tensor):
            raise ValueError(
                f"`{name}`: expected storage that holds all its elements, found one of "
                f"{tensor.untyped_storage().nbytes()} bytes: it has been freed or resized"
            )


def _is_in_memory(tensor: Tensor) -> bool:
    """False of what stands for a tensor. The operator checks again when it gets the real one."""
    return (
        not is_compiling()
        and not _is_tracing()
        and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
        and not tensor.is_meta
        and torch._C._has_storage(tensor)
        and not torch._is_functional_tensor(tensor)
    )


def is_traced_number(array: Any) -> bool:
    """Whether it is a NumPy number, which `torch.compile` shows as an array."""
    return is_dynamo_compiling() and type(array).__module__ == "numpy" and array.ndim == 0


def holds(condition: Any) -> bool:
    """A condition on numbers that may be symbolic. It is false if it depends on a tensor's data."""
    if isinstance(condition, torch.SymBool) or is_compiling():
        # This import takes a second, which a program that traces has already spent.
        from torch.fx.experimental.symbolic_shapes import guard_or_false

        return guard_or_false(condition)
    return bool(condition)
