"""Makes a module's functions, with their signatures and docstrings, from its kernels."""

from __future__ import annotations

import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from . import _catalogue
from ._call import HAS_TORCH, call, parameter_form
from ._catalogue import NUMBER_KINDS, Fusion, Kernel, Operand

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
    _Keyword("b", "Array", _REQUIRED, "N x K, like a linear layer's weight, or a batch of such."),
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
    _Keyword("fast_accumulation", "bool", False, "Sum fp8 products in the tensor cores alone."),
    _Keyword("batch_invariant", "bool", False, "Give a row the same bits whatever M is."),
)
_OPTIONS = (
    _Keyword("max_sms", "int | None", None, "The most multiprocessors to use."),
    _Keyword("stream", "int | None", None, "The CUDA stream for arrays that are not PyTorch's."),
)


def export(module: ModuleType, kernels: Sequence[Kernel], version: str) -> None:
    """Fills an extension module, which calls this as it is imported."""
    namespace = module.__name__.partition(".")[0]
    if namespace != "evt" and version != (ours := sys.modules["evt"].__version__):
        raise ImportError(f"{namespace} was built with evt {version}, but {ours} is installed")
    fusions = _catalogue.read(namespace, kernels)
    vars(module).update({fusion.name: _function(fusion) for fusion in fusions})
    names = [fusion.name for fusion in fusions]
    vars(module).update(__all__=names, __version__=version, _fusions=fusions)
    if HAS_TORCH:
        from . import _torch

        for fusion in fusions:
            _torch.register(fusion)


def _function(fusion: Fusion) -> Callable[..., Any]:
    keywords = list(_keywords(fusion))
    known = frozenset(keyword.name for keyword in keywords)
    positional = tuple(keyword.name for keyword in keywords[: 2 if fusion.takes_product else 1])

    def function(*arrays: Any, **named: Any) -> Any:
        if len(arrays) > len(positional):
            raise TypeError(f"{fusion.name} takes only {', '.join(positional)} by position")
        given = {positional[at]: array for at, array in enumerate(arrays) if array is not None}
        for name, value in named.items():
            if name not in known or name in given:
                problem = "a second" if name in given else "the unexpected"
                raise TypeError(f"{fusion.name} got {problem} argument `{name}`")
            if value is not None:
                given[name] = value
        return call(function, fusion, given)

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
    # Compilers limit how often one code object is specialised, so each function gets its own.
    function.__code__ = function.__code__.replace(co_name=fusion.name)
    function.__name__ = function.__qualname__ = fusion.name
    function.__module__ = fusion.namespace
    function.__doc__ = _docstring(fusion, keywords)
    vars(function)["__signature__"] = inspect.Signature(parameters)
    return function


def _keywords(fusion: Fusion) -> Iterator[_Keyword]:
    operands = list(enumerate(fusion.lines[0].operands))
    if fusion.takes_product:
        yield from _INPUTS
    for at, operand in operands:
        if not operand.is_output or operand.kind == "InOut":
            yield _input(operand, [line.operands[at] for line in fusion.lines])
    for _, operand in operands:
        if operand.is_output and operand.kind != "InOut":
            name = operand.keyword
            usage = "Pass True to have it allocated." if operand.optional else ""
            yield _Keyword(name, "Array | bool | None", None, f"{operand.doc} {usage}")
            if operand.kind == "Out":
                yield _Keyword(
                    f"{name}_dtype", "DType | None", None, f"The type of a new `{name}`."
                )
    if any(line.block_scaled for line in fusion.lines):
        yield from _BLOCK_SCALES
    if fusion.takes_product:
        yield from _PRODUCT_OPTIONS
    yield from _OPTIONS


def _input(operand: Operand, in_each_line: list[Operand]) -> _Keyword:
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
    elif operand.kind == "DiagonalBlocks":
        annotation = "int"
    elif operand.kind in NUMBER_KINDS:
        annotation = "Array | float"
    if operand.optional:
        return _Keyword(operand.keyword, f"{annotation} | None", None, doc)
    return _Keyword(operand.keyword, annotation, _REQUIRED, doc)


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
        f"Returns:\n    {several if len(outputs) > 1 else f'`{outputs[0]}`.'}",
    ]
    # A lone kernel with no types to choose has no name.
    if kernels := [line.name for line in fusion.lines if line.name]:
        sections.append("\n    ".join(["Kernels (the first that fits is used):", *kernels]))
    return "\n\n".join(sections).strip()
