//! A batch over one B as one taller product, whose tiles are fuller and which reads B once.

use super::routes::is_empty;
use crate::call::Call;
use crate::check::SIZE_LIMIT;
use evt_core::__private::{Kind, ReduceMode};
use evt_kernels::instance::Description;
use evt_kernels::spec::{Grouping, Origin, Problem, View};

/// The call with its batches one below the other, if that changes no result.
pub(super) fn stacked(description: &Description, call: &Call) -> Option<Call> {
    let Problem { rows, groups, grouping, valid_rows, b, scale_b, a_rows, .. } = call.problem;
    let all_rows = rows.checked_mul(groups).filter(|&all| (all as usize) < SIZE_LIMIT)?;
    let is_batch = groups > 1 && grouping == Grouping::Batches && valid_rows | a_rows == 0;
    if !is_batch || is_empty(&call.problem) || !description.needs.ignores_row {
        return None;
    }
    shared(b).and(shared(scale_b))?;

    let mut call = call.clone();
    let Problem { a, scale_a, .. } = call.problem;
    let (a, scale_a) = (joined(a, 1, rows)?, joined(scale_a, 1, rows)?);
    call.problem = Problem { rows: all_rows, groups: 1, a, scale_a, ..call.problem };
    let slots = description.operands.iter().zip(&mut call.slots);
    for (operand, slot) in slots.filter(|(_, slot)| slot.origin == Origin::Memory) {
        slot.view = match operand.ty.kind {
            _ if slot.mode == ReduceMode::Partials => None,
            Kind::Scalar | Kind::PerCol | Kind::Table | Kind::ScalarOut | Kind::PerColOut => {
                shared(slot.view)
            }
            // Its batches are folded together.
            Kind::PerRowOut if slot.view.strides[0] == 0 => None,
            Kind::PerRow | Kind::PerRowOut => joined(slot.view, 2, rows),
            _ => joined(slot.view, 1, rows),
        }?;
    }
    Some(call)
}

fn shared(view: View) -> Option<View> {
    (view.strides[0] == 0 && !view.indirect).then_some(view)
}

/// The view with its batches end to end along `axis`, of which each has `len` elements.
fn joined(mut view: View, axis: usize, len: u32) -> Option<View> {
    let batch_stride = std::mem::take(&mut view.strides[0]);
    if len == 1 {
        view.strides[axis] = batch_stride;
    }
    let is_even = view.strides[axis].checked_mul(len.into()) == Some(batch_stride);
    (is_even && !view.indirect).then_some(view)
}
