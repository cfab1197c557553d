"""A fusion's call on PyTorch's tensors, and its operator."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _launch
from .._catalogue import NUMBER_KINDS, Fusion, Line, Operand, Options
from .._catalogue.activations import MOST_FIELDS
from .._launch.arrays import ELEMENTS, SIZE_RANGE, Product
from . import operators
from .tensors import (
    DTYPES,
    PLAIN,
    autocast_dtype,
    check,
    holds,
    needs_operator,
    place_of,
    wants_gradient,
)
from .workspace import submit

_HOST_SCHEMAS = {"Gate": "str?", "DiagonalBlocks": "SymInt?"}


class Torch:
    """The framework of a call whose first array is a `torch.Tensor`."""

    def __init__(
        self, fusion: Fusion, arrays: dict[str, Any], is_direct: bool, stream: int | None
    ) -> None:
        """`is_direct` is the opposite of what `needs_operator` says of the arrays."""
        if stream is not None:
            raise ValueError("`stream`: expected None, as tensors use PyTorch's current stream")
        self._fusion, self._is_direct = fusion, is_direct
        #: New outputs are made by this tensor, so that they are of its kind.
        self._model: Tensor = next(iter(arrays.values()))
        if not is_direct:
            check(arrays.items())
            tensors = [each for each in arrays.values() if isinstance(each, Tensor)]
            self._model = next((each for each in tensors if type(each) not in PLAIN), self._model)

    def adopt(self, name: str, array: Any, writes: bool) -> Any:
        if self._is_direct:
            return array
        if not isinstance(array, Tensor):
            if writes:
                raise TypeError(f"`{name}`: expected a tensor, like the first array")
            # This has the exporter make PyTorch's current stream wait for the array.
            return torch.utils.dlpack.from_dlpack(array)
        if writes and not torch.compiler.is_compiling() and array.is_neg():
            raise ValueError(f"`{name}`: expected a tensor to write, found a negated view")
        return array

    def preferred_input(self) -> str | None:
        return ELEMENTS.get(autocast_dtype(self._model))

    def cast(self, name: str, array: Tensor, element: str) -> Tensor:
        return (array.clamp(*SIZE_RANGE) if element == "i32" else array).to(DTYPES[element])

    def empty(self, name: str, shape: Sequence[int], element: str, transposed: bool) -> Tensor:
        if transposed:
            return self.empty(name, (*shape[:-2], shape[-1], shape[-2]), element, False).mT
        return self._model.new_empty(shape, dtype=DTYPES[element])

    def needs_resize(self, array: Tensor) -> bool:
        return array.numel() == 0 if self._is_direct else holds(array.numel() == 0)

    def launch(self, line: Line, product: Product, values: list[Any], options: Options) -> None:
        if self._is_direct:
            _run(line, self._model, product, values, options)
            return
        # That exporter would take an operator that returns nothing for dead code.
        if not torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export():
            raise RuntimeError(f"{self._fusion.name} cannot be exported to ONNX")
        slots: list[Any] = []
        for at, (operand, value) in enumerate(zip(line.operands, values, strict=True)):
            if operand.kind == "Parameter":
                # TorchScript's `Scalar` cannot be a bool.
                fields = [int(x) if isinstance(x, bool) else x for x in value or []]
                padding = [None] * (_most_fields(self._fusion, at) - len(fields))
                slots += [value is not None, *fields, *padding]
            elif operand.kind in NUMBER_KINDS:
                must_be_zero = operand.factor_of is not None and values[operand.factor_of] is None
                value = self._for_graph(operand, value, must_be_zero)
                slots += [value, None] if isinstance(value, Tensor) else [None, value]
            else:
                slots.append(value)
        operator = getattr(getattr(torch.ops, self._fusion.namespace), self._fusion.operator)
        operator.default(*product, *slots, line.name, *options)

    def _for_graph(self, operand: Operand, value: Any, must_be_zero: bool) -> Any:
        """A scalar or a vector, in the form that an operator can carry."""
        if isinstance(value, (int, torch.SymInt)):
            # An operator's integers are signed, and a seed's bits are all that matter.
            wraps = "u64" in operand.elements and holds(value >= 2**63) and holds(value < 2**64)
            return value - 2**64 if wraps else value
        if isinstance(value, float) and operand.element == "f32" and torch.compiler.is_compiling():
            from torch.fx.experimental.symbolic_shapes import has_static_value

            # A factor of 0 stays on the host, where it excuses a missing `c`.
            if must_be_zero and holds(value == 0):
                return 0.0
            # Each value of a float that an operator takes is compiled anew, but not a factor's.
            if not has_static_value(value):
                return torch.ones((), dtype=torch.float32, device=self._model.device) * value
        return value

    def give_back(self, array: Tensor) -> Tensor:
        return array


def check_beside_foreign(arrays: dict[str, Any]) -> None:
    """Refuses a tensor that cannot be read through DLPack, of which PyTorch would see nothing."""
    for name, array in arrays.items():
        if isinstance(array, Tensor) and needs_operator([array]):
            check([(name, array)])
            raise ValueError(
                f"`{name}`: expected an ordinary tensor that nothing traces or differentiates, "
                "as the first array is not PyTorch's"
            )


def _run(line: Line, first: Tensor, product: Product, values: list[Any], options: Options) -> None:
    _launch.run(line, first.device, place_of("a", first), product, values, options, submit)
    # Autograd must learn that what it may have saved has changed.
    pairs = zip(line.operands, values, strict=True)
    written = [value for operand, value in pairs if operand.is_output and value is not None]
    torch.autograd.graph.increment_version(written)


def register(fusion: Fusion) -> None:
    """Defines `torch.ops.<namespace>.<fusion>`, which writes the outputs that it is given."""
    operands, named = fusion.lines[0].operands, functools.cache(fusion.named)
    widths = [_most_fields(fusion, at) for at in range(len(operands))]

    def run(*arguments: Any) -> None:
        *arrays, kernel, fast, invariant, max_sms = arguments
        count = len(Product._fields)
        slots, values = iter(arrays[count:]), []
        for operand, width in zip(operands, widths, strict=True):
            value = next(slots)
            if operand.kind == "Parameter":
                fields = [next(slots) for _ in range(width)]
                value = [field for field in fields if field is not None] if value else None
            elif operand.kind in NUMBER_KINDS:
                number = next(slots)
                value = number if value is None else value
            values.append(value)
        first = next(each for each in arrays if isinstance(each, Tensor))
        _run(named(kernel), first, Product(*arrays[:count]), values, (fast, invariant, max_sms))

    def differentiate(*arguments: Any) -> None:
        pairs = zip(parameters, arguments, strict=False)
        name = next(parameter.split()[-1] for parameter, x in pairs if wants_gradient([x]))
        raise ValueError(
            f"`{name}` requires a gradient, but a recorded call of {fusion.name} has no "
            "derivative: call the function itself, or use torch.no_grad()"
        )

    parameters = [f"Tensor? {name}" for name in Product._fields]
    for at, operand in enumerate(operands):
        parameters += _parameters(at, operand, widths[at], fusion.returns is not None)
    parameters += ["str kernel", "bool fast_accumulation", "bool batch_invariant"]
    parameters += ["SymInt? max_sms"]
    schema = f"({', '.join(parameters)}) -> ()"
    # It allocates nothing, so on fake tensors there is nothing to do.
    operators.define(fusion.namespace, fusion.operator, schema, run, lambda *_: None, differentiate)


def _most_fields(fusion: Fusion, at: int) -> int:
    is_open = fusion.make is not None and fusion.lines[0].operands[at].generic == "Act"
    return max([len(line.operands[at].fields) for line in fusion.lines] + [MOST_FIELDS * is_open])


def _parameters(index: int, operand: Operand, fields: int, is_traced: bool) -> Iterator[str]:
    # A user's name could be a keyword of the schema's language, or another parameter's.
    name = f"{operand.name}_{index}" if is_traced else operand.keyword
    if operand.is_output:
        yield f"Tensor(w{index}!)? {name}"
    elif operand.kind == "Parameter":
        # A list of floats could hold no symbolic number.
        yield f"bool {name}"
        yield from (f"Scalar? {name}_field{at}" for at in range(fields))
    else:
        yield f"{_HOST_SCHEMAS.get(operand.kind, 'Tensor?')} {name}"
        if operand.kind in NUMBER_KINDS:
            yield f"Scalar? {name}_number"
