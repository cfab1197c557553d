"""The kernels' descriptions, and the choice of the kernel that fits a call."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Protocol

from .geometry import Geometry, parse

#: The kinds of operand that take a number from the host in place of an array.
NUMBER_KINDS = ("Scalar", "PerRow", "PerCol")
#: The kinds of operand that never take an array.
HOST_KINDS = ("Parameter", "Gate", "DiagonalBlocks")
#: Those that have the product's rows and columns, and so in a convolution are images.
IMAGE_KINDS = ("In", "Src", "Out", "InOut")
#: Those whose element type a kernel may be compiled for.
MATRIX_KINDS = (*IMAGE_KINDS, "Table")
#: The element types that frameworks hold for those of evt that they lack, or that may be several.
_HELD_AS = {"tf32": "f32", "Bits": "u8", "u64": "i64", "floats": "f32", "integers": "i32"}
#: The 4-bit types, of which a uint8 holds two columns, with their names in Rust.
NIBBLES = {"s4": "S4x2", "u4": "U4x2"}
_HELD_AS |= {rust: name for name, rust in NIBBLES.items()}
#: A line's name for inputs of float32 that are not rounded to tf32.
EXACT = "exact"
WIDE_FLOATS = ("f32", "bf16", "f16")
FLOATS = ("f32", "bf16", "f16", "e4m3", "e5m2")
#: The most values of a row that a product's own epilogue ranks.
MOST_KEPT = 8
#: The limits of `choose_experts`.
MOST_EXPERTS, MOST_CHOSEN = 512, 32
#: What an operand takes, where that is more than one type.
_TAKES = {
    "floats": FLOATS,
    "integers": ("i32", "i64"),
    "u64": ("i64", "u64"),
    "S4x2": ("u8",),
    "U4x2": ("u8",),
}

Place = tuple[int, int] | None
"""A GPU's ordinal and a stream's handle, or None for the CPU."""
Inputs = tuple[str, str] | None
"""The types of A and B, or None for a fusion that has neither."""
Options = tuple[bool, bool, int | None]
"""Fast accumulation, batch invariance and the most multiprocessors to use."""


class Kernel(Protocol):
    """One line of `kernels!`, as `binding/src/kernel.rs` defines it."""

    def run(
        self,
        place: Place,
        options: Options,
        a: Any,
        b: Any,
        values: list[Any],
        allocate: Callable[[int], tuple[object, int]] | None = None,
    ) -> None: ...
    def explain(self, place: Place, options: Options, a: Any, b: Any, values: list[Any]) -> str: ...
    def tune(self, place: Place, options: Options, a: Any, b: Any, values: list[Any]) -> None: ...


@dataclass(frozen=True)
class Operand:
    """One parameter of an epilogue."""

    name: str
    keyword: str
    doc: str
    kind: str
    #: Whether it is written. An `InOut` is also read, and so is never allocated.
    is_output: bool
    optional: bool
    element: str
    #: The types of array that it takes.
    elements: tuple[str, ...]
    #: Whether each byte holds eight columns.
    is_bits: bool = False
    #: 2 if it has a column for each gate and each up.
    parts: int = 1
    columns: int = 0
    #: The operand whose first field is the length of this list.
    columns_from: int | None = None
    #: The operand that must be given too, unless this one is the number 0.
    factor_of: int | None = None
    parameter: str = ""
    fields: tuple[str, ...] = ()
    #: The epilogue's type parameter that its trait settles, if any.
    generic: str = ""
    #: What stands for it if it is not given.
    default: Any = None

    @property
    def held(self) -> str:
        """The type of the array that holds it."""
        return "u8" if self.element in NIBBLES else self.element

    @property
    def columns_per_element(self) -> int:
        return 8 if self.is_bits else 2 if self.element in NIBBLES else 1

    @property
    def trait(self) -> str:
        """What of it may tell one of a fusion's lines from another."""
        if self.kind == "Parameter":
            return self.parameter
        return f"{self.element} x {self.columns}" if self.kind == "Table" else self.element


@dataclass(frozen=True)
class Line:
    """A fusion, compiled for one set of types."""

    kernel: Kernel
    #: Unique in its fusion, and readable.
    name: str
    inputs: tuple[str, str]
    block_scaled: bool
    gated: bool
    operands: tuple[Operand, ...]
    #: Which of A and B is patches, if either is, and in a call their convolution.
    patches: int | None = None
    geometry: Geometry | None = None


@dataclass(frozen=True)
class Fusion:
    """An epilogue, with all the lines that a module holds for it."""

    namespace: str
    name: str
    doc: str
    takes_product: bool
    lines: tuple[Line, ...]
    #: The indices of the operands whose traits a call states.
    typed: tuple[int, ...]
    #: Its name in `torch.ops`.
    operator: str
    #: Its name in Rust, and those of its type parameters.
    epilogue: str = ""
    generics: tuple[str, ...] = ()
    needs_integers: bool = False
    #: Makes a line that is not among `lines`, or raises a `TypeError` that says why there is none.
    make: Callable[[Fusion, Inputs, bool, dict[int, str], int | None], Line] | None = None
    #: For a traced function, the form of what it returns. Its one line only lists the operands.
    returns: str | None = None
    #: And its `Program` for each set of absent operands.
    programs: Any = None

    def find(
        self, inputs: Inputs, block_scaled: bool, traits: dict[int, str], patches: int | None = None
    ) -> Line | None:
        """The first built-in line with these input types, and these traits by operand index."""
        for line in () if self.returns else self.lines:
            if line.block_scaled != block_scaled or (inputs is not None and inputs != line.inputs):
                continue
            has_traits = all(line.operands[at].trait == trait for at, trait in traits.items())
            if has_traits and line.patches == patches:
                return line
        return None

    def choose(
        self, inputs: Inputs, block_scaled: bool, traits: dict[int, str], patches: int | None = None
    ) -> Line:
        """The line that `find` gives, or else one that is compiled when it is launched."""
        found = self.find(inputs, block_scaled, traits, patches)
        if found is not None:
            return found
        key, reason = _make(
            self.namespace, self.operator, inputs, block_scaled, patches, *traits.items()
        )
        if reason:
            raise self.refusal(
                summary(inputs, block_scaled, self.lines[0].operands, traits), reason
            )
        return getattr(_MADE, key)  # type: ignore[no-any-return]

    def named(self, name: str) -> Line:
        """The line of this name, which may have been made in another process."""
        name, _, text = name.partition(_OVER)
        line = self._named(name, parse(text).side if text else None)
        return convolving(line, parse(text)) if text else line

    def _named(self, name: str, patches: int | None) -> Line:
        for line in () if self.returns else self.lines:
            if line.name == name and line.patches == patches:
                return line
        words = {key: value for key, _, value in (word.partition("=") for word in name.split(", "))}
        keywords = enumerate(operand.keyword for operand in self.lines[0].operands)
        traits = {at: words[keyword] for at, keyword in keywords if keyword in words}
        inputs = (words.get("a", ""), words.get("b", "")) if self.takes_product else None
        if name != summary(inputs, "block scales" in words, self.lines[0].operands, traits):
            names = [line.name for line in self.lines]
            raise ValueError(f"`kernel`: expected one of {names} or the like, found {name!r}")
        return self.choose(inputs, "block scales" in words, traits, patches)

    def refusal(self, wanted: str, reason: str) -> TypeError:
        lines = "" if self.returns else ". It has:" + "".join(f"\n  {x.name}" for x in self.lines)
        return TypeError(f"{self.name} has no kernel for {wanted}: {reason}{lines}")

    def under_autocast(
        self, inputs: tuple[str, str], low: str, traits: dict[int, str]
    ) -> tuple[str, str]:
        """The types that A and B take when autocast's is `low`.

        They keep their own where only those are built in, so that autocast breaks no call.
        """
        if any(element not in WIDE_FLOATS for element in inputs):
            return inputs
        lacks_low = self.find((low, low), False, traits) is None
        return inputs if lacks_low and self.find(inputs, False, traits) is not None else (low, low)


def convolving(line: Line, geometry: Geometry) -> Line:
    """A line that has patches, for one call. Its name carries the geometry through an operator."""
    return replace(line, name=line.name + _OVER + geometry.text, geometry=geometry)


_OVER = " over "
#: By namespace and operator.
FUSIONS: dict[tuple[str, str], Fusion] = {}
#: The lines that were made, each under the key that `_KEYS` has for what was asked.
_MADE = SimpleNamespace()
_KEYS: dict[tuple[Any, ...], str] = {}


def _make(
    namespace: str,
    operator: str,
    inputs: Inputs,
    block_scaled: bool,
    patches: int | None,
    *traits: tuple[int, str],
) -> tuple[str, str]:
    """A line's key in `_MADE`, or the reason why there is no such line."""
    fusion, asked = (
        FUSIONS[namespace, operator],
        (namespace, operator, inputs, block_scaled, patches, traits),
    )
    if asked not in _KEYS:
        if fusion.make is None:
            return "", "its module holds none"
        try:
            line = fusion.make(fusion, inputs, block_scaled, dict(traits), patches)
        except TypeError as reason:
            return "", str(reason)
        setattr(_MADE, f"line{id(line)}", line)
        _KEYS[asked] = f"line{id(line)}"
    return _KEYS[asked], ""


# `torch.compile` calls such a function as it traces, and does not look inside. It can pass and
# return only plain values, and its own decorator would take a second to import.
vars(_make)["_dynamo_marked_constant"] = True


def read(namespace: str, kernels: Iterable[Any]) -> list[Fusion]:
    """Gathers a module's kernels by their epilogues."""
    epilogues: dict[str, list[tuple[Kernel, dict[str, Any]]]] = {}
    for kernel in kernels:
        facts = kernel.describe()
        epilogues.setdefault(facts["epilogue"], []).append((kernel, facts))
    return [_fusion(namespace, described) for described in epilogues.values()]


def _fusion(namespace: str, described: list[tuple[Kernel, dict[str, Any]]]) -> Fusion:
    table = [
        tuple(_operand(each, facts["generics"]) for each in facts["operands"])
        for _, facts in described
    ]
    columns = enumerate(zip(*table, strict=True))
    varying = tuple(at for at, column in columns if len({each.trait for each in column}) > 1)
    lines = []
    for (kernel, facts), operands in zip(described, table, strict=True):
        a, b = (_HELD_AS.get(name, name) for name in facts["inputs"])
        if facts["takes_product"] and facts["inputs"][0] == "f32":
            a = b = EXACT
        traits = {
            at: operand.trait
            for at, operand in enumerate(operands)
            if at in varying or operand.kind == "Out" or (operand.parameter and not operand.fields)
        }
        inputs = (a, b) if facts["takes_product"] else None
        name = summary(inputs, facts["block_scaled"], operands, traits)
        lines.append(
            Line(
                kernel,
                name,
                (a, b),
                facts["block_scaled"],
                facts["gated"],
                operands,
                facts["patches"],
            )
        )
    first = described[0][1]
    name, doc = _snake_case(first["epilogue"]), _from_rustdoc(first["doc"])
    typed = [at for at, each in enumerate(table[0]) if at in varying or _is_typed(each)]
    return Fusion(
        namespace=namespace,
        name=name,
        doc=doc,
        takes_product=first["takes_product"],
        lines=tuple(lines),
        typed=tuple(typed),
        operator=name,
        epilogue=first["epilogue"],
        generics=tuple(first["generics"]),
        needs_integers=first["needs_integers"],
    )


def _is_typed(operand: Operand) -> bool:
    return bool(operand.generic) or operand.kind in ("Out", "Parameter")


def _operand(facts: dict[str, Any], generics: Sequence[str]) -> Operand:
    mentioned = [word for word in re.findall(r"\w+", facts["declared"]) if word in generics]
    # A parameter such as `Rotary<HEAD>` follows another operand.
    settles = facts["kind"] in MATRIX_KINDS or facts["declared"] in generics
    name = facts["name"].removeprefix("r#")
    spelled = "out" if name == "d" and facts["is_output"] else name
    element = _HELD_AS.get(facts["types"], facts["types"])
    return Operand(
        name=facts["name"],
        keyword=spelled + "_" if keyword.iskeyword(spelled) else spelled,
        doc=_from_rustdoc(facts["doc"]),
        kind=facts["kind"],
        is_output=facts["is_output"],
        optional=facts["optional"] or facts["kind"] == "Gate",
        element=element,
        elements=_TAKES.get(facts["types"], (element,)),
        is_bits=facts["types"] == "Bits",
        parts=facts["parts"],
        columns=facts["columns"],
        columns_from=facts["columns_from"],
        factor_of=facts["factor_of"],
        parameter=_snake_case(facts["parameter"]),
        fields=tuple(facts["fields"]),
        generic=mentioned[0] if mentioned and settles else "",
    )


def summary(
    inputs: Inputs,
    block_scaled: bool,
    operands: Sequence[Operand],
    traits: dict[int, str],
) -> str:
    words = [f"a={inputs[0]}", f"b={inputs[1]}"] if inputs else []
    words += ["block scales"] if block_scaled else []
    return ", ".join(words + [f"{operands[at].keyword}={traits[at]}" for at in sorted(traits)])


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _from_rustdoc(text: str) -> str:
    """Drops code fences and the advice to pass K = 0, and spells links as Python's functions."""
    text = re.sub(r"\s+Run\s+it\s+with\s[^.]*K\s=\s0\.", "", text)
    text = re.sub(r"\[`(\w+)`\](\([\w:]+\))?", lambda link: f"`{_snake_case(link[1])}`", text)
    return re.sub(r"```\w*\n?", "", inspect.cleandoc("\n" + text)).replace("`d`", "`out`").strip()
