"""Makes a module's functions, with their signatures and docstrings, from its kernels."""

from __future__ import annotations

import inspect
import os
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

from . import _catalogue, _compiler, _instances, _router
from ._activations import ACTIVATIONS
from ._call import HAS_TORCH, call, parameter_form, results_of
from ._catalogue import NUMBER_KINDS, Fusion, Operand
from ._geometry import KEYWORD

if HAS_TORCH:
    from torch import Tensor

    from . import _torch
    from ._shortcut import TORCH, context
    from ._tensors import DTYPES, NARROW, WIDE

_REQUIRED = inspect.Parameter.empty
_PRIMITIVES = {"f32": "float", "i32": "int", "u32": "int", "bool": "bool"}
_SHAPES = {
    "Scalar": "One value, or one for each group.",
    "PerRow": "M values.",
    "PerCol": "N values.",
    "InOut": "It is updated in place.",
    "Gate": "'gate_first', 'up_first' or 'alternating'.",
}


class _Keyword(NamedTuple):
    name: str
    annotation: str
    default: Any
    doc: str


_INPUTS = (
    _Keyword("a", "Array", _REQUIRED, "M x K, with any batch axes and strides, or one row."),
    _Keyword("b", "Array", _REQUIRED, "N x K, like a linear layer's weight; a batch; or packed."),
)
_BLOCK_SCALES = (
    _Keyword("a_scales", "Array | None", None, "A's block scales: M x ceil(K/128) float32."),
    _Keyword("b_scales", "Array | None", None, "B's: ceil(N/128) or N rows of ceil(K/128)."),
)
_PRODUCT_OPTIONS = (
    _Keyword("valid_rows", "Array | None", None, "How many rows of each group to compute."),
    _Keyword("row_groups", "Array | None", None, "Where each group of A's rows ends."),
    _Keyword("depth_groups", "Array | None", None, "Where each group ends along K."),
    _Keyword("group_shapes", "Array | None", None, "Each batch's own M, N and K."),
    _Keyword("gather_rows", "Array | None", None, "The row of A for each row of the product."),
    _Keyword("fast_accumulation", "bool", False, "Sum fp8 products in the tensor cores alone."),
    _Keyword("batch_invariant", "bool", False, "Give a row the same bits whatever M is."),
    _Keyword(
        "read_as",
        "str | tuple[str, str] | None",
        None,
        "'exact' or 'tf32' for float32; 's4', 'u4' or one of each for uint8 that holds two.",
    ),
)
_OPTIONS = (
    _Keyword("max_sms", "int | None", None, "The most multiprocessors to use."),
    _Keyword("stream", "int | None", None, "The CUDA stream for arrays that are not PyTorch's."),
)


class Tuning:
    """The tuning file, which every module follows."""

    def __init__(self) -> None:
        self.path: str | None = None

    def use(self, path: str | os.PathLike[str] | None) -> None:
        path = None if path is None else os.path.abspath(path)
        for runtime in _RUNTIMES.values():
            runtime.use_tuning(path)
        self.path = path


TUNING = Tuning()
#: By namespace, the `Runtime` of `binding/src/module.rs`.
_RUNTIMES: dict[str, Any] = {}


def export(module: ModuleType, kernels: Sequence[Any], version: str, runtime: Any) -> None:
    """Fills an extension module, which calls this as it is imported."""
    namespace = module.__name__.partition(".")[0]
    if namespace != "evt" and version != (ours := sys.modules["evt"].__version__):
        raise ImportError(f"{namespace} was built with evt {version}, but {ours} is installed")
    _RUNTIMES[namespace] = runtime
    runtime.use_tuning(TUNING.path)
    is_routine = {kernel: kernel.describe()["is_routine"] for kernel in kernels}
    fusions = _catalogue.read(namespace, [each for each in kernels if not is_routine[each]])
    routines = _catalogue.read(namespace, [each for each in kernels if is_routine[each]])
    vars(module).update({f"_{routine.name}": define(routine) for routine in routines})
    if namespace == "evt":
        fusions = [replace(fusion, make=_instances.make) for fusion in fusions]
        _complete(module, fusions)
    vars(module).update({fusion.name: define(fusion) for fusion in fusions})
    names = [fusion.name for fusion in fusions]
    vars(module).update(__all__=names, __version__=version, _fusions=fusions)


def _complete(native: ModuleType, fusions: list[Fusion]) -> None:
    """Lets each product have every tile. The cost model knows nothing of the other fusions."""
    kit = _compiler.kit()
    for fusion in fusions:
        for line in fusion.lines if fusion.takes_product else ():
            native._complete(line.kernel, _instances.source(fusion, line), _instances.FAMILY, kit)


def with_shortcut(
    namespace: str,
    name: str,
    long_way: Callable[[tuple[Any, ...], dict[str, Any]], Any],
    numbers: dict[str, str],
) -> Callable[..., Any]:
    """A function that calls `long_way` with its arguments, or else repeats an earlier launch.

    `numbers` has the keywords whose numbers go straight to an operand, and that operand's name.
    """
    shortcut = _RUNTIMES[namespace].shortcut(long_way, numbers, TORCH).call if HAS_TORCH else None

    def function(*arrays: Any, **named: Any) -> Any:
        state = context() if HAS_TORCH else None
        return long_way(arrays, named) if state is None else shortcut(state, arrays, named)  # type: ignore[misc]

    # Compilers limit how often one code object is specialised, so each function gets its own.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def define(fusion: Fusion) -> Callable[..., Any]:
    """The fusion's function. Its operator is defined too, unless an equal fusion's has been."""
    first = _catalogue.FUSIONS.setdefault((fusion.namespace, fusion.operator), fusion)
    if HAS_TORCH and first is fusion:
        _torch.register(fusion)
    keywords = list(keywords_of(fusion))
    known = frozenset(keyword.name for keyword in keywords)
    positional = tuple(keyword.name for keyword in keywords[: 2 if fusion.takes_product else 1])

    own_name = fusion.operator if fusion.namespace == "evt" else None

    def long_way(arrays: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(arrays) > len(positional):
            raise TypeError(f"{fusion.name} takes only {', '.join(positional)} by position")
        given = {positional[at]: array for at, array in enumerate(arrays) if array is not None}
        for name, value in named.items():
            if (name not in known and name != KEYWORD) or name in given:
                problem = "a second" if name in given else "the unexpected"
                raise TypeError(f"{fusion.name} got {problem} argument `{name}`")
            if value is not None:
                given[name] = value
        if own_name == "top_k_router" and _router.is_wide(given):
            return _router.route(given)
        if own_name == "quantize_blocks" and HAS_TORCH and _is_for_quantize(given):
            x, dtype = given.pop("x"), given.pop("out_dtype", DTYPES["e4m3"])
            return sys.modules["evt"].quantize(x, dtype, scale="block", **given)
        return call(function, fusion, given)

    numbers = {x.keyword: x.name for x in fusion.lines[0].operands if x.kind in NUMBER_KINDS}
    function = with_shortcut(fusion.namespace, fusion.name, long_way, numbers)
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if name in positional
            else inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=annotation,
        )
        for name, annotation, default, _ in keywords
    ]
    function.__name__ = function.__qualname__ = fusion.name
    function.__module__ = fusion.namespace
    function.__doc__ = _docstring(fusion, keywords)
    vars(function)["__signature__"] = inspect.Signature(parameters)
    vars(function)["_fusion"] = fusion.namespace, fusion.operator
    return function


def _is_for_quantize(given: dict[str, Any]) -> bool:
    """Whether `evt.quantize` takes this call of `quantize_blocks`: to the same bits, and faster."""
    x, dtype = given.get("x"), given.get("out_dtype", DTYPES["e4m3"])
    is_usual = all(name in ("x", "out_dtype", "power_of_two") for name in given)
    if not (is_usual and isinstance(x, Tensor) and x.ndim == 2 and not x.requires_grad):
        return False
    is_flag = isinstance(given.get("power_of_two", False), bool)
    return is_flag and x.dtype in WIDE and dtype in NARROW


def keywords_of(fusion: Fusion) -> Iterator[_Keyword]:
    operands = list(enumerate(fusion.lines[0].operands))
    if fusion.takes_product:
        yield from _INPUTS
    for at, operand in operands:
        if not operand.is_output or operand.kind == "InOut":
            yield _input(operand, [x.operands[at] for x in fusion.lines], fusion.make is not None)
    yield from _traced_outputs(fusion) if fusion.returns else _outputs(fusion)
    can_compile = fusion.takes_product and fusion.make is not None and not fusion.needs_integers
    if can_compile or any(line.block_scaled for line in fusion.lines):
        yield from _BLOCK_SCALES
    if fusion.takes_product:
        yield from _PRODUCT_OPTIONS
    yield from _OPTIONS


def _outputs(fusion: Fusion) -> Iterator[_Keyword]:
    for operand in results_of(fusion):
        name = operand.keyword
        usage = "Pass True to have it allocated." if operand.optional else ""
        yield _Keyword(name, "Array | bool | None", None, f"{operand.doc} {usage}")
        if operand.kind == "Out":
            yield _Keyword(f"{name}_dtype", "DType | None", None, f"The type of a new `{name}`.")


def _traced_outputs(fusion: Fusion) -> Iterator[_Keyword]:
    if results := results_of(fusion):
        form = "tuple[Array | None, ...]" if fusion.returns == "tuple" else "Array"
        yield _Keyword("out", f"{form} | None", None, "Where to put what is returned.")
    if any(operand.generic for operand in results):
        yield _Keyword("out_dtype", "DType | None", None, "The type of the matrices of floats.")


def _input(operand: Operand, in_each_line: list[Operand], can_compile: bool) -> _Keyword:
    annotation, doc = "Array", f"{operand.doc} {_SHAPES.get(operand.kind, '')}"
    if operand.kind == "Gate":
        return _Keyword(operand.keyword, "str", "gate_first", doc)
    if operand.parameter in _PRIMITIVES:
        annotation = _PRIMITIVES[operand.parameter]
    elif operand.kind == "Parameter":
        forms = dict.fromkeys(map(parameter_form, in_each_line))
        # The first kernel's form stands for all, so that a new kernel changes no signature.
        annotation = "float | tuple | dict" if operand.fields else "str"
        doc = f"{doc}Pass {' or '.join(forms)}."
        if operand.generic == "Act" and can_compile:
            doc = f"{operand.doc} One of {', '.join(ACTIVATIONS)}; with fields, in a tuple."
    elif operand.kind == "DiagonalBlocks":
        annotation = "int"
    elif operand.kind in NUMBER_KINDS:
        annotation = "Array | float"
    if operand.optional:
        return _Keyword(operand.keyword, f"{annotation} | None", None, doc)
    default = _REQUIRED if operand.default is None else operand.default
    return _Keyword(operand.keyword, annotation, default, doc)


def _docstring(fusion: Fusion, keywords: list[_Keyword]) -> str:
    arguments = [
        textwrap.fill(f"{name}: {doc}", 88, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, _, _, doc in keywords
    ]
    outputs = [each.keyword for each in fusion.lines[0].operands if each.is_output]
    several = f"Those of ({', '.join(outputs)}) that were written: one alone, or a tuple."
    sections = [
        fusion.doc + ("\n\n`acc` is `a @ b.mT`." if fusion.takes_product else ""),
        "\n".join(["Args:", *arguments]),
    ]
    if fusion.returns is None:
        sections.append(f"Returns:\n    {several if len(outputs) > 1 else f'`{outputs[0]}`.'}")
    # A lone kernel with no types to choose has no name.
    if kernels := [line.name for line in fusion.lines if line.name]:
        others = "; others are compiled" if fusion.make else ""
        sections.append(
            "\n    ".join([f"Kernels (the first that fits is used{others}):", *kernels])
        )
    return "\n\n".join(sections).strip()
