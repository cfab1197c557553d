"""Kernels that are compiled when a call first needs them."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import EXACT, NIBBLES, Kernel, Options, Place

#: By source, and by whether it runs on the CPU. Lines whose source is the same share a kernel.
_COMPILED: dict[tuple[str, bool], Kernel] = {}


def kit() -> str | None:
    """The folder of the compiler's package, if that is installed."""
    package = importlib.util.find_spec("evt_compiler")
    folders = package and package.submodule_search_locations
    return folders[0] if folders else None


def rust_type(element: str) -> str:
    """The type in which a kernel reads an A or a B of this one."""
    return {"f32": "tf32", EXACT: "f32", **NIBBLES}.get(element, element)


def kernels_line(
    family: str,
    epilogue: str,
    inputs: tuple[str, str],
    block_scaled: bool,
    patches: int | None = None,
) -> str:
    types = enumerate(map(rust_type, inputs))
    a, b = (f"Patches<{name}>" if side == patches else name for side, name in types)
    scales = ", block_scaled" if block_scaled else ""
    return f"evt::kernels! {{ pub {family}: {epilogue}, inputs = ({a}, {b}){scales} }}\n"


def check_inputs(inputs: tuple[str, str], block_scaled: bool, needs_integers: bool) -> None:
    """Raises a `TypeError` that says why no kernel can multiply these types."""
    both = set(inputs)
    is_fp8, is_integer = both <= {"e4m3", "e5m2"}, both <= {"i8", "u8"} or both <= set(NIBBLES)
    if inputs[1] in ("W4", "W8"):
        if inputs[0] not in ("bf16", "f16"):
            raise TypeError("a packed weight needs an `a` of bfloat16 or float16")
    elif not (is_fp8 or is_integer or both in ({"bf16"}, {"f16"}, {"f32"}, {EXACT})):
        raise TypeError(
            "`a` and `b` must be both bfloat16, both float16, both float32, two float8 types, "
            "or two of int8 and uint8"
        )
    if block_scaled and not is_fp8:
        raise TypeError("only float8 inputs take block scales")
    if needs_integers and not is_integer:
        raise TypeError("its product is an integer, so `a` and `b` must be int8 or uint8")


@dataclass(eq=False)
class OnDemand:
    """A `Kernel` in all but the time of its first call."""

    #: A Rust module whose one line of `kernels!` is in `family`.
    source: str
    family: str
    #: The error for a reason why it cannot be compiled.
    refuse: Callable[[Exception], Exception]
    #: From the values of the line's operands to those of the source's.
    arrange: Callable[[list[Any]], list[Any]] = field(default=lambda values: values)

    def compiled(self, on_cpu: bool) -> Kernel:
        from .. import _native

        key = self.source, on_cpu
        if key not in _COMPILED:
            try:
                kernel = _native._compile(self.source, self.family, kit(), on_cpu)
            except (ImportError, TypeError, RuntimeError) as reason:
                raise self.refuse(reason) from None
            _COMPILED.setdefault(key, kernel)
        return _COMPILED[key]

    def run(
        self,
        place: Place,
        options: Options,
        a: Any,
        b: Any,
        values: list[Any],
        allocate: Callable[[int], tuple[object, int]] | None = None,
    ) -> None:
        self.compiled(place is None).run(place, options, a, b, self.arrange(values), allocate)

    def explain(self, place: Place, options: Options, a: Any, b: Any, values: list[Any]) -> str:
        return self.compiled(place is None).explain(place, options, a, b, self.arrange(values))

    def tune(self, place: Place, options: Options, a: Any, b: Any, values: list[Any]) -> None:
        self.compiled(place is None).tune(place, options, a, b, self.arrange(values))
