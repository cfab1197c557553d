//! Conditions between arguments, which keep any of them from being silently ignored.

use crate::Error;
use crate::error::ensure;
use evt_core::__private::{Argument, OperandInfo, Rule, TypeSet};
use evt_kernels::instance::Description;

/// Whether a value of an operand of these types is zero, of either sign.
pub(crate) fn is_zero(types: TypeSet, value: u64) -> bool {
    let integer = match types {
        TypeSet::One(dtype) => dtype.is_integer(),
        TypeSet::Floats => false,
        TypeSet::Integers => true,
    };
    if integer { value == 0 } else { f32::from_bits(value as u32) == 0.0 }
}

pub(super) fn check(description: &Description, arguments: &[Argument<'_>]) -> Result<(), Error> {
    let operands = description.operands;
    let given = |index: usize| !matches!(arguments[index], Argument::Absent);
    let mut writes = false;
    for (index, operand) in operands.iter().enumerate().filter(|(index, _)| given(*index)) {
        let name = operand.name;
        writes |= operand.ty.kind.is_output();
        for rule in operand.rules {
            match (*rule, &arguments[index]) {
                (Rule::NeedsUnlessZero(_), &Argument::Number(number))
                    if is_zero(operand.ty.types, number) => {}
                (Rule::Needs(other) | Rule::NeedsUnlessZero(other), _) => {
                    let (has_other, other) = (given(other), operands[other].name);
                    ensure!(has_other, name, "`{other}` too, or it has no effect", "no `{other}`");
                }
                (Rule::OnlyIf(holds, text), _) => {
                    ensure!(holds, name, "it only where {text}", "it where that is not so");
                }
                (Rule::Columns(other), Argument::Write(list)) => {
                    let Argument::Words([expected, ..]) = arguments[other] else { continue };
                    let (found, other) = (list.shape[2], operands[other].name);
                    let fits = found == expected as usize;
                    ensure!(fits, name, "{expected} columns, as `{other}` says", "{found}");
                }
                (Rule::Columns(_) | Rule::UnreadIfZero(_), _) => {}
            }
        }
    }
    ensure!(writes, description.epilogue, "at least one output", "none");
    check_in_place(operands, arguments)
}

/// Every source in place reads the first output, though with several of each a caller means pairs.
fn check_in_place(operands: &[OperandInfo], arguments: &[Argument<'_>]) -> Result<(), Error> {
    let all = || operands.iter().zip(arguments);
    let mut sources = all().filter(|(_, argument)| matches!(argument, Argument::InPlace));
    let (Some((first, _)), Some((second, _))) = (sources.next(), sources.next()) else {
        return Ok(());
    };
    let outputs = all().filter(|(operand, argument)| {
        operand.ty.kind.is_tile_output() && !matches!(argument, Argument::Absent)
    });
    let first = first.name;
    ensure!(
        outputs.count() < 2,
        second.name,
        "a matrix of its own; to update several matrices, declare each as an `InOut`",
        "`Source::InPlace`, which reads the first output as `{first}` does"
    );
    Ok(())
}
