//! The tree that the epilogue builds from these arguments.

use crate::Error;
use crate::error::ensure;
use evt_core::__private::{Argument, Audit, Pairing, Refusal};
use evt_kernels::instance::Description;
use evt_kernels::spec::Problem;

/// Refuses an output that the tree does not hold, and whatever one of its nodes cannot serve.
pub(super) fn check(
    description: &Description,
    problem: &Problem,
    arguments: &[Argument<'_>],
) -> Result<(), Error> {
    let is_paired = description.needs.pairing != Pairing::None;
    let elements = (u64::from(problem.rows) * u64::from(problem.cols)) << u8::from(is_paired);
    let blank = Audit { cols: problem.cols, elements, ..Audit::default() };
    let Audit { dropped, row_tables, refusal, .. } = (description.audit)(blank, arguments);
    if let Some(Refusal { operand, expected, bound, found }) = refusal {
        return Err(Error::argument(operand, format!("{expected} ({bound})"), found));
    }
    for (index, operand) in description.operands.iter().enumerate() {
        ensure!(
            dropped >> index & 1 == 0 || !operand.ty.kind.is_output(),
            operand.name,
            "an output that the epilogue writes",
            "that its node is not part of the tree that is returned"
        );
        if let (1, Argument::Read(table)) = (row_tables >> index & 1, &arguments[index]) {
            let (rows, found) = (problem.rows as usize, table.shape[1]);
            // A table cannot be empty, so any serves a problem that is.
            ensure!(found == rows || rows == 0, operand.name, "{rows} rows, as `a` has", "{found}");
        }
    }
    Ok(())
}
