"""The text of `evt/_native.pyi`, which shows type checkers and editors what is made at import."""

import inspect
import textwrap

import evt

_HEAD = '''\
"""Written by the tests from the kernels' descriptions; see `python/tests/stub.py`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ._launch.arrays import Array
from ._catalogue import Fusion, Kernel

DType: TypeAlias = Any

__version__: str
_fusions: list[Fusion]

def _compile(source: str, family: str, kit: str | None, on_cpu: bool) -> Kernel: ...
def _compile_ahead(kernels: Sequence[tuple[Kernel, bool]], gpu: int | None) -> None: ...
def _scale_rows(x: Array, **operands: Any) -> Any: ...
def _scale_tiles(x: Array, **operands: Any) -> Any: ...
def _measure_tiles(x: Array, **operands: Any) -> Any: ...
def _choose_experts(logits: Array, **operands: Any) -> Any: ...
def _group_by_expert(chosen: Array, **operands: Any) -> Any: ...
def _combine_experts(y: Array, **operands: Any) -> Any: ...
'''
_PRECISE = {
    "activation": "str | tuple[Any, ...]",
    "float | tuple | dict": "float | tuple[Any, ...] | dict[str, Any]",
}


def _function(name: str) -> str:
    function, lines = getattr(evt, name), []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in lines:
            lines.append("*")
        annotation = _PRECISE.get(each.name) or _PRECISE.get(each.annotation) or each.annotation
        default = "" if each.default is each.empty else f" = {each.default!r}"
        lines.append(f"{each.name}: {annotation}{default}")
    # Its first paragraph has the formula. `help` has the rest.
    doc = textwrap.indent(function.__doc__.partition("\n\nArgs:")[0], "    ").strip()
    parameters = "".join(f"    {line},\n" for line in lines)
    return f'\ndef {name}(\n{parameters}) -> Any:\n    """{doc}\n    """\n'


def stub() -> str:
    names = sorted(evt._native.__all__)
    listed = "".join(f'    "{name}",\n' for name in names)
    return f"{_HEAD}\n__all__ = [\n{listed}]\n" + "".join(map(_function, names))
