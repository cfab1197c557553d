"""One call of a fusion: bind the keywords, choose a line, allocate the outputs and launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import index
from typing import Any

from .._catalogue import (
    EXACT,
    HOST_KINDS,
    NIBBLES,
    NUMBER_KINDS,
    WIDE_FLOATS,
    Fusion,
    Inputs,
    Line,
    Operand,
    Options,
    convolving,
)
from .._catalogue.geometry import KEYWORD, parse
from .._launch.arrays import (
    HAS_TORCH,
    TYPE_NAMES,
    Framework,
    Product,
    as_number,
    element_of,
    is_array,
)
from .._launch.dlpack import Dlpack
from .._launch.shapes import extent_of, output_shape

if HAS_TORCH:
    from torch import Tensor

    from .._packed import PackedWeight
    from .._torch import Torch, check_beside_foreign
    from .._torch.operators import has_proxy, record
    from .._torch.tensors import is_traced_number, needs_operator, wants_gradient

_GROUPINGS = ("row_groups", "depth_groups", "group_shapes")
_SIZES = ("valid_rows", "gather_rows", *_GROUPINGS)
_differentiate: Callable[..., Any]


def differentiate_with(function: Callable[..., Any]) -> None:
    """Has `function` make the calls that need a gradient. It is itself made of calls."""
    global _differentiate
    _differentiate = function


def call(function: Callable[..., Any], fusion: Fusion, given: dict[str, Any]) -> Any:
    """`given` holds only keywords of the fusion's `function`, and none that is None."""
    if HAS_TORCH and has_proxy(given.values()):
        return record(function, (), given)
    if HAS_TORCH and wants_gradient(given.values()):
        return _differentiate(fusion.namespace, fusion.operator, tuple(given), *given.values())
    line, product, values, options, framework = bind(fusion, given)
    outputs = _outputs(line, product, values, framework)
    framework.launch(line, product, values, options)
    return as_returned(fusion, outputs)


def as_returned(fusion: Fusion, outputs: Sequence[Any]) -> Any:
    if fusion.returns is None:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
    # What is updated in place comes first, and is not returned.
    results = outputs[len(outputs) - len(results_of(fusion)) :]
    return tuple(results) if fusion.returns == "tuple" else results[0] if results else None


def bind(
    fusion: Fusion, given: dict[str, Any]
) -> tuple[Line, Product, list[Any], Options, Framework]:
    """A call's line and what that is to be launched on, with True for each output to allocate."""
    given = _spread(fusion, given) if fusion.returns else given
    packed = given["b"] if HAS_TORCH and isinstance(given.get("b"), PackedWeight) else None
    given = given if packed is None else _with_parts(given, packed)
    arrays = {name: value for name, value in given.items() if is_array(value)}
    if not arrays:
        raise TypeError(f"{fusion.name} needs arrays: tensors, or any that support DLPack")
    is_direct = not (HAS_TORCH and needs_operator(arrays.values()))
    if not is_direct:
        arrays = {name: value for name, value in arrays.items() if not is_traced_number(value)}
    framework = _framework(fusion, arrays, is_direct, given.get("stream"))
    product = _product(given, arrays, framework) if fusion.takes_product else Product()
    _check_depth_and_scales(product, packed)

    values, traits = [], {}
    for at, operand in enumerate(fusion.lines[0].operands):
        name = operand.keyword
        if name in arrays and operand.kind not in HOST_KINDS:
            value = framework.adopt(name, arrays[name], operand.is_output)
        else:
            value = _host_value(fusion, operand, given)
        values.append(value)
        if value is not None and at in fusion.typed:
            dtype = given.get(f"{name}_dtype") if operand.kind == "Out" else None
            trait = _trait(operand, value, dtype)
            if trait is not None:
                traits[at] = trait
    has_out = "out" in arrays or "out[0]" in arrays
    inputs, product = _inputs(
        fusion, product, packed, traits, framework, has_out, given.get("read_as")
    )
    if KEYWORD in given:
        geometry = parse(given[KEYWORD])
        line = convolving(fusion.choose(inputs, False, traits, geometry.side), geometry)
    else:
        line = fusion.choose(inputs, product.a_scales is not None, traits)

    for at, operand in enumerate(line.operands):
        if operand.kind == "Parameter" and values[at] is not None:
            values[at] = _fields(operand, values[at])
    return line, product, values, _options(given), framework


def results_of(fusion: Fusion) -> list[Operand]:
    return [each for each in fusion.lines[0].operands if each.is_output and each.kind != "InOut"]


def _spread(fusion: Fusion, given: dict[str, Any]) -> dict[str, Any]:
    """A traced function's keywords, with `out` and `out_dtype` dealt out to its results."""
    spread = {name: value for name, value in given.items() if name not in ("out", "out_dtype")}
    for operand in fusion.lines[0].operands:
        if operand.default is not None and operand.keyword not in spread:
            spread[operand.keyword] = operand.default
    results = results_of(fusion)
    outs = given.get("out", [None] * len(results))
    if fusion.returns != "tuple" and "out" in given:
        outs = [outs]
    elif not isinstance(outs, (tuple, list)) or len(outs) != len(results):
        raise TypeError(f"`out`: expected a tuple of {len(results)}, each an array or None")
    for operand, out in zip(results, outs, strict=True):
        if out is not None:
            spread[operand.keyword] = out
        if operand.generic and "out_dtype" in given:
            spread[f"{operand.keyword}_dtype"] = given["out_dtype"]
    return spread


def _with_parts(given: dict[str, Any], b: PackedWeight) -> dict[str, Any]:
    for name in ("a_scales", "b_scales"):
        if name in given:
            raise ValueError(f"`{name}`: expected None, as `b` is packed with its own scales")
    order = {} if b.order is None else {"b_order": b.order}
    return {**given, "b": b.codes, "b_scales": b.scales, **order}


def _check_depth_and_scales(product: Product, packed: PackedWeight | None) -> None:
    if packed is None:
        if (product.a_scales is None) != (product.b_scales is None):
            raise ValueError("`a_scales` and `b_scales`: expected both or neither, found one")
    elif product.a.shape[-1] != packed.columns:
        found = product.a.shape[-1]
        raise ValueError(f"`a`: expected the K = {packed.columns} of `b`, found {found}")


def _framework(fusion: Fusion, arrays: dict[str, Any], is_direct: bool, stream: Any) -> Framework:
    name, first = next(iter(arrays.items()))
    if HAS_TORCH:
        if isinstance(first, Tensor):
            return Torch(fusion, arrays, is_direct, stream)
        check_beside_foreign(arrays)
    return Dlpack(name, first, stream)


def _product(given: dict[str, Any], arrays: dict[str, Any], framework: Framework) -> Product:
    parts = []
    for name in Product._fields:
        array = None
        if name in arrays:
            array = framework.adopt(name, arrays[name], False)
            if name in _SIZES and element_of(array.dtype) == "i64":
                array = framework.cast(name, array, "i32")
        elif name in given or name in ("a", "b"):
            raise TypeError(f"`{name}`: expected an array, found {type(given.get(name)).__name__}")
        parts.append(array)
    product = Product(*parts)
    if KEYWORD not in given:
        _check_axes(product, [name for name in _GROUPINGS if name in given])
    return product


def _check_axes(product: Product, groupings: list[str]) -> None:
    a_axes, b_axes = product.a.ndim, product.b.ndim
    if b_axes not in (2, 3):
        raise ValueError(f"`b`: expected 2 or 3 axes, found {b_axes}")
    if a_axes == 0:
        raise ValueError("`a`: expected 1 axis or more, found 0")
    if a_axes not in (2, 3) and (b_axes == 3 or groupings):
        cause = f"`{groupings[0]}` is given" if groupings else "`b` is a batch"
        raise ValueError(f"`a`: expected 2 or 3 axes, as {cause}, found {a_axes}")
    if product.gather_rows is not None:
        for name, axes in (("a", 2), ("gather_rows", 1)):
            if (found := getattr(product, name).ndim) != axes:
                raise ValueError(f"`{name}`: expected {axes} axes to gather rows, found {found}")
    if len(groupings) > 1:
        raise ValueError(f"`{groupings[1]}`: expected None, as `{groupings[0]}` is given")
    for name in groupings:
        shape, count = getattr(product, name).shape, product.b.shape[0]
        if len(shape) == 0:
            raise ValueError(f"`{name}`: expected an item for each group, found no axes")
        is_list = len(shape) == (2 if name == "group_shapes" else 1)
        if name != "depth_groups" and is_list and b_axes == 3 and count not in (1, shape[0]):
            raise ValueError(
                f"`{name}`: expected {count} items, one for each matrix of `b`, found {shape[0]}"
            )


def _host_value(fusion: Fusion, operand: Operand, given: dict[str, Any]) -> Any:
    """A value that is no array, None, or True for an output that is yet to be allocated."""
    name, kind = operand.keyword, operand.kind
    value = given.get(name)
    if operand.is_output and kind != "InOut":
        wanted = not operand.optional or f"{name}_dtype" in given
        if value is None or value is True or (value is False and not wanted):
            return True if wanted or value else None
        expected = "an array or True"
    elif value is None:
        if not operand.optional:
            raise TypeError(f"{fusion.name} needs the keyword argument `{name}`")
        return "gate_first" if kind == "Gate" else None
    elif kind == "Parameter" or (kind == "Gate" and isinstance(value, str)):
        return value
    else:
        number = as_number(value) if kind in NUMBER_KINDS or kind == "DiagonalBlocks" else None
        if number is not None:
            return number
        expected = {"Gate": "a string", "DiagonalBlocks": "a count"}.get(kind, "an array")
        expected += " or a number" if kind in NUMBER_KINDS else ""
    raise TypeError(f"`{name}`: expected {expected}, found {type(value).__name__}")


def _trait(operand: Operand, value: Any, dtype: Any) -> str | None:
    """What the caller asks of `Operand.trait`, if anything."""
    name = operand.keyword
    if operand.kind == "Parameter":
        first = value[0] if isinstance(value, (tuple, list)) and value else value
        return first if isinstance(first, str) else None
    # Such an operand takes any type, and is left out of a traced function unless it is given.
    if operand.kind in NUMBER_KINDS and operand.generic:
        return "given"
    asked = None if dtype is None else element_of(dtype)
    if not is_array(value):
        return asked
    element = element_of(value.dtype)
    if element == "u8" and (nibbles := asked or operand.element) in NIBBLES:
        return nibbles
    if asked is not None and asked != element:
        keyword = f"{name.partition('[')[0]}_dtype"
        raise ValueError(f"`{name}`: expected {asked}, as `{keyword}` says, found {element}")
    # The width picks the kernel, so `index` fixes a symbolic one.
    is_table = operand.kind == "Table" and value.ndim > 0
    return f"{element} x {index(value.shape[-1])}" if is_table else element


def _inputs(
    fusion: Fusion,
    product: Product,
    packed: PackedWeight | None,
    traits: dict[int, str],
    framework: Framework,
    has_out: bool,
    read_as: Any,
) -> tuple[Inputs, Product]:
    """The input types of a call's line, and the product in those."""
    if not fusion.takes_product:
        return None, product
    inputs = element_of(product.a.dtype), element_of(product.b.dtype)
    if read_as is not None:
        return _read_as(inputs, read_as), product
    # As in PyTorch, autocast leaves alone a call that is given its `out`.
    low = None if has_out else framework.preferred_input()
    if packed is not None:
        if low is not None and inputs[0] in WIDE_FLOATS:
            product = Product(framework.cast("a", product.a, low), *product[1:])
        inputs = element_of(product.a.dtype), f"W{packed.bits}"
    elif low is not None and fusion.under_autocast(inputs, low, traits) != inputs:
        a, b = framework.cast("a", product.a, low), framework.cast("b", product.b, low)
        product, inputs = Product(a, b, *product[2:]), (low, low)
    return inputs, product


def _read_as(held: tuple[str, str], choice: Any) -> tuple[str, str]:
    """The inputs of a line, for an A and a B in arrays of these types."""
    a, b = choice if isinstance(choice, tuple) and len(choice) == 2 else (choice, choice)
    if a == b and a in (EXACT, "tf32"):
        expected, inputs = "f32", (EXACT, EXACT) if a == EXACT else held
    elif a in tuple(NIBBLES) and b in tuple(NIBBLES):
        expected, inputs = "u8", (a, b)
    else:
        forms = "'exact', 'tf32', 's4', 'u4' or a pair of the last two"
        raise ValueError(f"`read_as`: expected {forms}, found {choice!r}")
    for name, element in zip("ab", held, strict=True):
        if element != expected:
            found = TYPE_NAMES.get(element, element)
            cause = f"as `read_as` is {choice!r}"
            raise TypeError(f"`{name}`: expected {TYPE_NAMES[expected]}, {cause}, found {found}")
    return inputs


def _fields(operand: Operand, value: Any) -> list[Any]:
    """A parameter's fields, from one value, a dictionary or a tuple that may begin with a name."""
    if isinstance(value, dict) and sorted(value) == sorted(operand.fields):
        items = [value[field] for field in operand.fields]
    else:
        items = list(value) if isinstance(value, (tuple, list)) else [value]
        items = items[1:] if items and isinstance(items[0], str) else items
    fields = [as_number(item) for item in items]
    if len(fields) != len(operand.fields) or any(field is None for field in fields):
        raise TypeError(f"`{operand.keyword}`: expected {parameter_form(operand)}, found {value!r}")
    return fields


def parameter_form(operand: Operand) -> str:
    """How a caller writes this parameter."""
    if not operand.fields:
        return repr(operand.parameter)
    if len(operand.fields) == 1:
        return operand.fields[0] or operand.parameter
    return f"({', '.join(operand.fields)})"


def _outputs(line: Line, product: Product, values: list[Any], framework: Framework) -> list[Any]:
    """Allocates or resizes those of `values` that need it, and gives all that will be written."""
    extent, outputs = extent_of(line, product, values), []
    for at, operand in enumerate(line.operands):
        value = values[at]
        if not operand.is_output or value is None:
            continue
        if value is True:
            shape = output_shape(line, operand, extent, values)
            # A block-scaled product reads a column of scales at a time.
            transposed = operand.kind == "PerBlockOut" and len(shape) > 1
            values[at] = framework.empty(operand.keyword, shape, operand.held, transposed)
        elif operand.kind != "InOut" and framework.needs_resize(value):
            shape = output_shape(line, operand, extent, values)
            if value.ndim == 1 or 0 not in shape:
                value.resize_(shape)
        outputs.append(framework.give_back(values[at]))
    return outputs


def _options(given: dict[str, Any]) -> Options:
    max_sms = None
    if "max_sms" in given:
        max_sms = as_number(given["max_sms"])
        if max_sms is None or isinstance(max_sms, float) or not 0 < max_sms < 2**32:
            raise ValueError(f"`max_sms`: expected a positive count, found {given['max_sms']!r}")
    return bool(given.get("fast_accumulation")), bool(given.get("batch_invariant")), max_sms
