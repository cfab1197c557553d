"""Any framework's arrays, read in place through DLPack."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Sequence
from typing import Any

from .. import _launch
from .._catalogue import Line, Options
from .arrays import SIZE_RANGE, TYPE_NAMES, Product, as_number

_CPU, _CUDA = 1, 2
_LEGACY_STREAM = 1
_READ_ONLY, _COPIED = 1, 2
#: By DLPack's type code. The first three take their width from its count of bits.
_TYPE_CODES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat16", 5: "complex{}", 6: "bool"}
_TYPE_CODES |= {10: "float8_e4m3fn", 12: "float8_e5m2"}


class _Tensor(ctypes.Structure):
    """`DLTensor`, with which the unversioned `DLManagedTensor` begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed:
    """An array's memory, with the attributes of a `torch.Tensor` that a launch reads."""

    def __init__(self, name: str, source: Any, writes: bool, stream: int) -> None:
        kind, ordinal = source.__dlpack_device__()
        if kind not in (_CPU, _CUDA):
            raise ValueError(f"`{name}`: expected a CPU or CUDA array, found device type {kind}")
        self.source = source
        self.device = "cpu" if kind == _CPU else f"cuda:{ordinal}"
        self.place = None if kind == _CPU else (ordinal, stream)
        # The capsule is never marked as used, so it frees its tensor when this object goes.
        self._capsule = _export(name, source, None if kind == _CPU else stream)
        tensor, flags = _open(name, self._capsule)
        if writes and flags & (_READ_ONLY | _COPIED):
            raise ValueError(f"`{name}`: expected an array to write, found a read-only one")
        dtype = _TYPE_CODES.get(tensor.code, f"DLPack type {tensor.code}").format(tensor.bits)
        self.dtype = dtype if tensor.lanes == 1 else f"{dtype} x {tensor.lanes}"
        self.shape = tuple(tensor.shape[: tensor.ndim])
        packed = (math.prod(self.shape[axis + 1 :]) for axis in range(tensor.ndim))
        self._strides = tuple(tensor.strides[: tensor.ndim] if tensor.strides else packed)
        if any(stride < 0 for stride in self._strides):
            raise ValueError(f"`{name}`: expected no negative stride, found {self._strides}")
        self._address: int = (tensor.data or 0) + tensor.byte_offset

    def __dlpack__(self, **options: Any) -> Any:
        return self.source.__dlpack__(**options)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def data_ptr(self) -> int:
        return self._address

    def stride(self) -> tuple[int, ...]:
        return self._strides

    def as_strided(self, shape: Sequence[int], strides: Sequence[int]) -> Borrowed:
        other = copy.copy(self)
        other.shape, other._strides = tuple(shape), tuple(strides)
        return other


def _export(name: str, source: Any, stream: int | None) -> Any:
    """The exporter makes `stream` wait for the work that it has queued on the array."""
    try:
        try:
            return source.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:
            # Exporters from before DLPack 1.0 do not know the keyword.
            return source.__dlpack__(stream=stream)
    except BufferError as error:
        raise ValueError(f"`{name}`: DLPack cannot share it: {error}") from error


def _open(name: str, capsule: Any) -> tuple[_Tensor, int]:
    label = _capsule_name(capsule)
    if label == b"dltensor":
        return _Tensor.from_address(_capsule_pointer(capsule, label)), 0
    if label == b"dltensor_versioned":
        managed = _Versioned.from_address(_capsule_pointer(capsule, label))
        if managed.major == 1:
            return managed.tensor, managed.flags
    raise ValueError(f"`{name}`: expected an unused capsule of DLPack 0.x or 1.x")


def _library(array: Any) -> Any:
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else None


class Dlpack:
    """The framework of a call whose first array is not PyTorch's."""

    def __init__(self, name: str, first: Any, stream: Any) -> None:
        handle = 0 if stream is None else as_number(stream)
        # To DLPack, -1 means that the exporter is to order nothing.
        if type(handle) is not int or not 0 <= handle < 2**64:
            raise ValueError(f"`stream`: expected a CUDA stream's handle, found {stream!r}")
        self._stream = handle or _LEGACY_STREAM
        self._first = self.adopt(name, first, False)
        if stream is not None and self._first.place is None:
            raise ValueError("`stream`: expected None, as the arrays are on the CPU")

    def adopt(self, name: str, array: Any, writes: bool) -> Borrowed:
        return Borrowed(name, array, writes, self._stream)

    def preferred_input(self) -> None:
        return None

    def cast(self, name: str, array: Borrowed, element: str) -> Borrowed:
        library = _library(array.source)
        # On a GPU, the library might reuse a copy's memory before our stream has read it.
        if library is None or array.place is not None:
            raise TypeError(f"`{name}`: expected {TYPE_NAMES[element]}, found {array.dtype}")
        clamped = library.clip(array.source, *SIZE_RANGE)
        return self.adopt(name, library.asarray(clamped, dtype=library.int32), False)

    def empty(self, name: str, shape: Sequence[int], element: str, transposed: bool) -> Borrowed:
        like, dtype = self._first.source, TYPE_NAMES[element]
        library = _library(like)
        if library is None or not hasattr(library, dtype):
            owner = type(like).__name__
            raise TypeError(f"`{name}`: expected an array, as a {owner} cannot make one of {dtype}")
        # Not every library has views, so the result is row-major even if `transposed`.
        array = library.empty(tuple(shape), dtype=getattr(library, dtype), device=like.device)
        return self.adopt(name, array, True)

    def needs_resize(self, array: Borrowed) -> bool:
        return False

    def launch(self, line: Line, product: Product, values: list[Any], options: Options) -> None:
        _launch.run(line, self._first.device, self._first.place, product, values, options)

    def give_back(self, array: Borrowed) -> Any:
        return array.source
