"""The lines of a prebuilt fusion that the package lacks: other types, activations and tiles."""

from __future__ import annotations

from dataclasses import replace

from . import EXACT, FLOATS, NIBBLES, WIDE_FLOATS, Fusion, Inputs, Line, Operand, compiler, summary
from .activations import ACTIVATIONS, camel_case

#: As the package's own, so that a tuning file's entries serve Rust and Python alike.
FAMILY = "Prebuilt"
_IMPORTS = "use evt::functor::*;\nuse evt::fusions::*;\nuse evt::prelude::*;\n\n"
#: The widths that RoPE rotates.
HEADS = (16, 32, 64, 96, 128, 192, 256)
_INTEGERS = ("i8", "u8", "i32", *NIBBLES)


def source(fusion: Fusion, line: Line) -> str:
    """The line in Rust, with the default tiles."""
    epilogue, arguments = fusion.epilogue, []
    for generic in fusion.generics:
        operand = next(each for each in line.operands if each.generic == generic)
        if operand.kind == "Table":
            arguments.append(str(operand.columns))
            if operand.element != "f32":
                epilogue += "ByTable"
                arguments.append(operand.element)
        elif operand.kind == "Parameter":
            arguments.append(camel_case(operand.parameter))
        else:
            arguments.append(
                "Bits" if operand.is_bits else NIBBLES.get(operand.element, operand.element)
            )
    epilogue += f"<{', '.join(arguments)}>" if arguments else ""
    return _IMPORTS + compiler.kernels_line(
        FAMILY, epilogue, line.inputs, line.block_scaled, line.patches
    )


def make(
    fusion: Fusion, inputs: Inputs, block_scaled: bool, traits: dict[int, str], patches: int | None
) -> Line:
    """The line that a call asks for. What it leaves open is as in the nearest prebuilt one."""
    if inputs is not None:
        compiler.check_inputs(inputs, block_scaled, fusion.needs_integers)
    held = inputs and ("f32" if inputs[0] == EXACT else inputs[0])

    def likeness(line: Line) -> tuple[int, ...]:
        is_as_wide = inputs is None or (held in WIDE_FLOATS) == (
            line.inputs[0] in (*WIDE_FLOATS, EXACT)
        )
        matches = sum(line.operands[at].trait == trait for at, trait in traits.items())
        return is_as_wide, line.inputs == inputs, line.block_scaled == block_scaled, matches

    model = max(fusion.lines, key=likeness)
    inputs, asked = inputs or model.inputs, _asked(model, traits)
    usual = {each.generic: each.trait for each in model.operands if each.generic}
    chosen = usual | asked
    is_quantiser = fusion.needs_integers or "scales" in [each.name for each in model.operands]
    if "D" in usual and "D" not in asked and not is_quantiser and inputs != model.inputs:
        both_narrow = held not in WIDE_FLOATS and model.inputs[0] not in WIDE_FLOATS
        chosen["D"] = held if held in WIDE_FLOATS else usual["D"] if both_narrow else "bf16"
    # A mask serves only some activations.
    follows = usual.get("Aux") == usual.get("D") or chosen.get("Act") != usual.get("Act")
    if "Aux" in usual and "Aux" not in asked and follows:
        chosen["Aux"] = chosen["D"]

    operands = tuple(
        _retyped(each, chosen[each.generic], is_quantiser) if each.generic else each
        for each in model.operands
    )
    name = summary(inputs if fusion.takes_product else None, block_scaled, operands, traits)
    line = replace(
        model,
        name=name,
        inputs=inputs,
        block_scaled=block_scaled,
        operands=operands,
        patches=patches,
    )

    def refuse(reason: Exception) -> Exception:
        if isinstance(reason, RuntimeError):
            return RuntimeError(f"{fusion.name} could not be compiled for {name}: {reason}")
        return fusion.refusal(name, str(reason))

    return replace(line, kernel=compiler.OnDemand(source(fusion, line), FAMILY, refuse))


def _asked(model: Line, traits: dict[int, str]) -> dict[str, str]:
    """The traits by the type parameters that they settle."""
    settlers: dict[str, int] = {}
    for at, trait in traits.items():
        operand = model.operands[at]
        if not operand.generic and trait != operand.trait:
            raise TypeError(f"`{operand.keyword}` is always {operand.trait}")
        first = settlers.setdefault(operand.generic, at)
        if operand.generic and traits[first] != trait:
            other = model.operands[first].keyword
            raise TypeError(f"`{operand.keyword}` and `{other}` must be of one type")
    return {generic: traits[at] for generic, at in settlers.items() if generic}


def _retyped(operand: Operand, trait: str, is_quantiser: bool) -> Operand:
    if operand.kind == "Parameter":
        if trait not in ACTIVATIONS:
            raise TypeError(f"`{operand.keyword}` must be one of {', '.join(ACTIVATIONS)}")
        return replace(operand, parameter=trait, fields=ACTIVATIONS[trait])
    element, _, columns = trait.partition(" x ")
    is_bits = operand.generic == "Aux" and element == "u8"
    allowed = FLOATS + (_INTEGERS if is_quantiser and operand.kind == "Out" else ())
    if element not in allowed and not is_bits:
        raise TypeError(f"`{operand.keyword}` must be one of {', '.join(allowed)}")
    if operand.kind == "Table":
        check_head(operand.keyword, int(columns or 0))
        operand = replace(operand, columns=int(columns))
    operand = replace(operand, element=element, is_bits=is_bits)
    return replace(operand, elements=(operand.held,))


def check_head(name: str, columns: int) -> None:
    if columns not in HEADS:
        raise TypeError(f"`{name}` must have one of {HEADS} as its count of columns")
