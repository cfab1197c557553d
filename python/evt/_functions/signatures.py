"""The keywords of a fusion's function, and its docstring."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._catalogue import NUMBER_KINDS, Fusion, Operand
from .._catalogue.activations import ACTIVATIONS
from .calls import parameter_form, results_of

_REQUIRED = inspect.Parameter.empty
_PRIMITIVES = {"f32": "float", "i32": "int", "u32": "int", "bool": "bool"}
_SHAPES = {
    "Scalar": "One value, or one for each group.",
    "PerRow": "M values.",
    "PerCol": "N values.",
    "InOut": "It is updated in place.",
    "Gate": "'gate_first', 'up_first' or 'alternating'.",
}


class Keyword(NamedTuple):
    name: str
    annotation: str
    default: Any
    doc: str


_INPUTS = (
    Keyword("a", "Array", _REQUIRED, "M x K, with any batch axes and strides, or one row."),
    Keyword("b", "Array", _REQUIRED, "N x K, like a linear layer's weight; a batch; or packed."),
)
_BLOCK_SCALES = (
    Keyword("a_scales", "Array | None", None, "A's block scales: M x ceil(K/128) float32."),
    Keyword("b_scales", "Array | None", None, "B's: ceil(N/128) or N rows of ceil(K/128)."),
)
_PRODUCT_OPTIONS = (
    Keyword("valid_rows", "Array | None", None, "How many rows of each group to compute."),
    Keyword("row_groups", "Array | None", None, "Where each group of A's rows ends."),
    Keyword("depth_groups", "Array | None", None, "Where each group ends along K."),
    Keyword("group_shapes", "Array | None", None, "Each batch's own M, N and K."),
    Keyword("gather_rows", "Array | None", None, "The row of A for each row of the product."),
    Keyword("fast_accumulation", "bool", False, "Sum fp8 products in the tensor cores alone."),
    Keyword("batch_invariant", "bool", False, "Give a row the same bits whatever M is."),
    Keyword(
        "read_as",
        "str | tuple[str, str] | None",
        None,
        "'exact' or 'tf32' for float32; 's4', 'u4' or one of each for uint8 that holds two.",
    ),
)
_OPTIONS = (
    Keyword("max_sms", "int | None", None, "The most multiprocessors to use."),
    Keyword("stream", "int | None", None, "The CUDA stream for arrays that are not PyTorch's."),
)


def signature(keywords: list[Keyword], positional: tuple[str, ...]) -> inspect.Signature:
    kinds = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature(
        [
            inspect.Parameter(name, kinds[name in positional], default=default, annotation=type_)
            for name, type_, default, _ in keywords
        ]
    )


def keywords_of(fusion: Fusion) -> Iterator[Keyword]:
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


def _outputs(fusion: Fusion) -> Iterator[Keyword]:
    for operand in results_of(fusion):
        name = operand.keyword
        usage = "Pass True to have it allocated." if operand.optional else ""
        yield Keyword(name, "Array | bool | None", None, f"{operand.doc} {usage}")
        if operand.kind == "Out":
            yield Keyword(f"{name}_dtype", "DType | None", None, f"The type of a new `{name}`.")


def _traced_outputs(fusion: Fusion) -> Iterator[Keyword]:
    if results := results_of(fusion):
        form = "tuple[Array | None, ...]" if fusion.returns == "tuple" else "Array"
        yield Keyword("out", f"{form} | None", None, "Where to put what is returned.")
    if any(operand.generic for operand in results):
        yield Keyword("out_dtype", "DType | None", None, "The type of the matrices of floats.")


def _input(operand: Operand, in_each_line: list[Operand], can_compile: bool) -> Keyword:
    annotation, doc = "Array", f"{operand.doc} {_SHAPES.get(operand.kind, '')}"
    if operand.kind == "Gate":
        return Keyword(operand.keyword, "str", "gate_first", doc)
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
        return Keyword(operand.keyword, f"{annotation} | None", None, doc)
    default = _REQUIRED if operand.default is None else operand.default
    return Keyword(operand.keyword, annotation, default, doc)


def docstring(fusion: Fusion, keywords: list[Keyword]) -> str:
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
