"""One call of a fusion: bind the keywords, choose a line, allocate the outputs and launch."""

from __future__ import annotations

import importlib.util
import numbers
from typing import Any

from ._catalogue import HOST_KINDS, NUMBER_KINDS, Fusion, Line, Operand, Options
from ._dlpack import Dlpack
from ._launch import Framework, Product, element_of, is_array, product_shape

HAS_TORCH = importlib.util.find_spec("torch") is not None
if HAS_TORCH:
    from torch import Tensor

    from ._torch import Torch

_HOST_TYPES: dict[str, type] = {"Parameter": object, "Gate": str}
_HOST_TYPES |= dict.fromkeys((*NUMBER_KINDS, "DiagonalBlocks"), numbers.Real)
_GROUPINGS = ("row_groups", "depth_groups", "group_shapes")


def call(fusion: Fusion, given: dict[str, Any]) -> Any:
    """`given` holds only keywords of the fusion's function, and none that is None."""
    operands = fusion.lines[0].operands
    framework = _framework(fusion, given)
    product = _product(fusion, given, framework)
    values = [_value(fusion, operand, given, framework) for operand in operands]

    traits = {}
    for at, operand in enumerate(operands):
        trait = _trait(operand, values[at], given.get(f"{operand.keyword}_dtype"))
        if trait is not None and (at in fusion.varying or operand.kind in ("Out", "Parameter")):
            traits[at] = trait
    inputs = None
    if fusion.takes_product:
        inputs = element_of("a", product.a.dtype), element_of("b", product.b.dtype)
    line = fusion.choose(inputs, product.a_scales is not None, traits)

    for at, operand in enumerate(line.operands):
        if operand.kind == "Parameter" and values[at] is not None:
            values[at] = _fields(operand, values[at])
    for at, operand in enumerate(line.operands):
        if operand.is_output and values[at] is True:
            shape = _output_shape(line, operand, product, values)
            # A block-scaled product reads a column of scales at a time.
            transposed = operand.kind == "PerBlockOut"
            values[at] = framework.empty(operand.keyword, shape, operand.element, transposed)
    framework.launch(line, product, values, _options(given))

    pairs = zip(operands, values, strict=True)
    outputs = [
        framework.give_back(v) for operand, v in pairs if operand.is_output and v is not None
    ]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _framework(fusion: Fusion, given: dict[str, Any]) -> Framework:
    for name, value in given.items():
        if HAS_TORCH and isinstance(value, Tensor):
            return Torch(fusion, value, given.get("stream"))
        if is_array(value):
            return Dlpack(name, value, given.get("stream"))
    raise TypeError(f"{fusion.name} needs arrays: tensors, or any that support DLPack")


def _product(fusion: Fusion, given: dict[str, Any], framework: Framework) -> Product:
    if not fusion.takes_product:
        return Product()
    arrays = []
    for name in Product._fields:
        value = given.get(name)
        if (value is not None or name in ("a", "b")) and not is_array(value):
            raise TypeError(f"`{name}`: expected an array, found {type(value).__name__}")
        arrays.append(None if value is None else framework.adopt(name, value, False))
    product = Product(*arrays)
    for name, matrix in (("a", product.a), ("b", product.b)):
        if len(matrix.shape) not in (2, 3):
            raise ValueError(f"`{name}`: expected 2 or 3 axes, found {len(matrix.shape)}")
    if (product.a_scales is None) != (product.b_scales is None):
        raise ValueError("`a_scales` and `b_scales`: expected both or neither, found one")
    groupings = [name for name in _GROUPINGS if name in given]
    if len(groupings) > 1:
        raise ValueError(f"`{groupings[1]}`: expected None, as `{groupings[0]}` is given")
    for name in groupings:
        if len(given[name].shape) == 0:
            raise ValueError(f"`{name}`: expected an item for each group, found no axes")
    return product


def _value(fusion: Fusion, operand: Operand, given: dict[str, Any], framework: Framework) -> Any:
    """An array, a host value, None, or True for an output that is yet to be allocated."""
    name, kind = operand.keyword, operand.kind
    value = given.get(name)
    if is_array(value) and kind not in HOST_KINDS:
        return framework.adopt(name, value, operand.is_output)
    if operand.is_output and kind != "InOut":
        wanted = not operand.optional or f"{name}_dtype" in given
        if value is None or value is True or (value is False and not wanted):
            return True if wanted or value else None
        expected = "an array or True"
    elif value is None:
        if not operand.optional:
            raise TypeError(f"{fusion.name} needs the keyword argument `{name}`")
        return "gate_first" if kind == "Gate" else None
    elif isinstance(value, _HOST_TYPES.get(kind, ())):
        return value
    else:
        expected = {"Gate": "a string", "DiagonalBlocks": "a count"}.get(kind, "an array")
        expected += " or a number" if kind in NUMBER_KINDS else ""
    raise TypeError(f"`{name}`: expected {expected}, found {type(value).__name__}")


def _trait(operand: Operand, value: Any, dtype: Any) -> str | None:
    """What the caller asks of `Operand.trait`, if anything."""
    name = operand.keyword
    if operand.kind == "Parameter":
        first = value[0] if isinstance(value, (tuple, list)) and value else value
        return first if isinstance(first, str) else None
    asked = None if dtype is None else element_of(f"{name}_dtype", dtype)
    if not is_array(value):
        return asked
    element = element_of(name, value.dtype)
    if asked is not None and asked != element:
        raise ValueError(f"`{name}`: expected {asked}, as `{name}_dtype` says, found {element}")
    return f"{element} x {value.shape[-1]}" if operand.kind == "Table" and value.shape else element


def _fields(operand: Operand, value: Any) -> list[float]:
    """A parameter's fields, from one value, a dictionary or a tuple that may begin with a name."""
    if isinstance(value, dict) and sorted(value) == sorted(operand.fields):
        items = [value[field] for field in operand.fields]
    else:
        items = list(value) if isinstance(value, (tuple, list)) else [value]
        items = items[1:] if items and isinstance(items[0], str) else items
    if len(items) != len(operand.fields) or not all(isinstance(x, numbers.Real) for x in items):
        raise TypeError(f"`{operand.keyword}`: expected {parameter_form(operand)}, found {value!r}")
    return [float(item) for item in items]


def parameter_form(operand: Operand) -> str:
    """How a caller writes this parameter."""
    if not operand.fields:
        return repr(operand.parameter)
    if len(operand.fields) == 1:
        return operand.fields[0] or operand.parameter
    return f"({', '.join(operand.fields)})"


def _output_shape(line: Line, operand: Operand, product: Product, values: list[Any]) -> list[int]:
    a, b = product_shape(line, product, values)
    groups = list(a[:-2] if len(a) == 3 and (a[0] != 1 or len(b) == 2) else b[:-2])
    for sizes in (product.row_groups, product.depth_groups, product.group_shapes):
        groups = groups if sizes is None else [sizes.shape[0]]
    rows = [a[-2]] if product.row_groups is not None else [*groups, a[-2]]
    cols = b[-2] // (2 if line.gated else 1) * operand.parts
    if operand.kind == "ScalarOut":
        return []
    if operand.kind == "PerRowOut":
        return rows
    if operand.kind == "PerColOut":
        return [*groups, cols]
    # Sizes that make no sense are clamped, so that the launch gets to name their cause.
    if operand.kind == "PerRowListOut":
        lengths = None if operand.columns_from is None else values[operand.columns_from]
        return [
            *rows,
            min(max(int(lengths[0]), 0), operand.columns) if lengths else operand.columns,
        ]
    for other, value in zip(line.operands, values, strict=True):
        cols = cols // max(int(value), 1) if other.kind == "DiagonalBlocks" and value else cols
    unit = operand.columns if operand.kind == "PerBlockOut" else 8 if operand.is_bits else 1
    return [*rows, (cols + unit - 1) // unit]


def _options(given: dict[str, Any]) -> Options:
    max_sms = given.get("max_sms")
    if max_sms is not None and not (isinstance(max_sms, int) and 0 < max_sms < 2**32):
        raise ValueError(f"`max_sms`: expected a positive count, found {max_sms!r}")
    return bool(given.get("fast_accumulation")), bool(given.get("batch_invariant")), max_sms
