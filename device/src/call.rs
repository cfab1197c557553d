//! A call whose arguments have been checked.

use crate::Error;
use evt_core::__private::MAX_OPERANDS;
use evt_kernels::instance::Description;
use evt_kernels::spec::{Axis, Geometry, Origin, Problem, Slot, View};
use std::hash::{Hash, Hasher};

/// What to compute, as plain addresses that are known to be in bounds and not to overlap.
///
/// Diagonal blocks have become batches, and an in-place source has its output's view. The stride
/// of an axis of one element, or of one that is broadcast, is 0. A view of no elements has the
/// address 0, and there may be no groups at all.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub problem: Problem,
    /// One for each of the epilogue's operands; the rest are absent.
    pub slots: [Slot; MAX_OPERANDS],
    /// A bit for each slot that is a `Scalar` or a `ScalarOut`.
    pub scalars: u32,
    /// With one, the problem's A and B are the images and the filter as they lie, none of them transposed.
    pub convolution: Option<Geometry>,
}

/// All of a call that a plan may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShapeKey {
    pub problem: Problem,
    pub slots: [Slot; MAX_OPERANDS],
    pub convolution: Option<Geometry>,
}

/// Keeps whether an address is null, and its remainder by `alignment`.
fn blur(address: &mut u64, alignment: u64) {
    *address = if *address == 0 { 0 } else { alignment + *address % alignment };
}

fn blur_view(view: &mut View, alignment: u64) {
    blur(&mut view.address, alignment);
    blur(&mut view.leading, 1);
}

impl Call {
    /// The call without its host numbers, and with each address modulo 16. Scalars and sizes are
    /// moved one at a time, so nothing of their addresses is kept.
    pub fn shape_key(&self) -> ShapeKey {
        let slots = std::array::from_fn(|index| self.blurred_slot(index));
        ShapeKey { problem: self.blurred_problem(), slots, convolution: self.convolution }
    }

    /// Whether `key` is this call's, of which only the first `operands` slots are in use. It is
    /// asked at every launch, and is quicker than making a key.
    pub fn has_shape(&self, key: &ShapeKey, operands: usize) -> bool {
        self.blurred_problem() == key.problem
            && self.convolution == key.convolution
            && (0..operands).all(|index| self.blurred_slot(index) == key.slots[index])
    }

    fn blurred_problem(&self) -> Problem {
        let mut problem = self.problem;
        let Problem { sizes, valid_rows, a, b, scale_a, scale_b, a_rows, a_cols, .. } =
            &mut problem;
        for list in [sizes, valid_rows, a_rows, a_cols] {
            blur(list, 1);
        }
        for view in [a, b, scale_a, scale_b] {
            blur_view(view, 16);
        }
        problem
    }

    #[inline]
    fn blurred_slot(&self, index: usize) -> Slot {
        let mut slot = Slot { words: [0; 4], ..self.slots[index] };
        if slot.origin == Origin::Host {
            slot.view = View::NONE;
        } else if self.scalars >> index & 1 == 1 {
            blur_view(&mut slot.view, 1);
        } else {
            blur_view(&mut slot.view, 16);
        }
        slot
    }
}

impl Hash for ShapeKey {
    /// Calls that differ only in their operands are few, and may share a hash.
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Problem { rows, cols, depth, groups, a, b, .. } = self.problem;
        ([rows, cols, depth, groups], a.strides, b.strides).hash(state);
    }
}

impl ShapeKey {
    /// Names the first thing in which `found` differs from this key, which a plan was made for.
    #[cold]
    pub fn mismatch(&self, found: &Self, description: &Description) -> Error {
        let keys = [self, found];
        let differ = |operand, [planned, found]: [String; 2]| {
            let expected = format!("what the plan was made for ({planned})");
            (planned != found).then(|| Error::argument(operand, expected, found))
        };
        let sizes = keys.map(|Self { problem, .. }| {
            let Problem { rows, depth, groups, grouping, .. } = problem;
            let valid = if problem.valid_rows == 0 { "" } else { " with valid rows" };
            let gathered = if problem.a_rows | problem.a_cols == 0 { "" } else { ", gathered" };
            format!("{groups} x {rows} x {depth} by {grouping:?}{valid}{gathered}")
        });
        let widths = keys.map(|Self { problem, .. }| {
            let rows = u64::from(problem.cols) << u8::from(problem.gated);
            let order = if problem.gated { format!(", {:?}", problem.gate) } else { String::new() };
            format!("{rows} rows{order}")
        });
        let view = |name, of: fn(&Problem) -> &View| {
            differ(name, keys.map(|key| describe_view(of(&key.problem))))
        };
        let operand = |index: usize| {
            let name = description.operands[index].name;
            differ(name, keys.map(|key| describe_slot(&key.slots[index])))
        };
        let convolutions = keys.map(|key| key.convolution.as_ref().map(describe_convolution));
        differ(crate::convolution::NAME, convolutions.map(Option::unwrap_or_default))
            .or_else(|| differ("a", sizes))
            .or_else(|| differ("b", widths))
            .or_else(|| view("a", |problem| &problem.a))
            .or_else(|| view("b", |problem| &problem.b))
            .or_else(|| view("a.block_scaled", |problem| &problem.scale_a))
            .or_else(|| view("b.block_scaled", |problem| &problem.scale_b))
            .or_else(|| (0..description.operands.len()).find_map(operand))
            .unwrap_or_else(|| {
                let expected = "scales and valid rows laid out as the plan was made for";
                Error::argument("a", expected, "another layout")
            })
    }
}

/// Tuning files hold this text.
pub(crate) fn describe_convolution(geometry: &Geometry) -> String {
    let Geometry { axes, rank, images, groups, zero_point, is_transposed, .. } = geometry;
    let along = |of: fn(&Axis) -> u32| {
        let values = axes[..*rank as usize].iter().rev().map(|axis| of(axis).to_string());
        Vec::from_iter(values).join("x")
    };
    format!(
        "{images}x{}>{},filter:{},stride:{},dilation:{},padding:{},groups:{groups},zero:{zero_point}{}",
        along(|axis| axis.size),
        along(|axis| axis.outputs.value),
        along(|axis| axis.taps.value),
        along(|axis| axis.stride.value),
        along(|axis| axis.dilation),
        along(|axis| axis.padding),
        if *is_transposed { ",transposed" } else { "" }
    )
}

fn describe_view(view: &View) -> String {
    let View { dtype, strides, extent, .. } = view;
    let place = match view.indirect {
        true if view.leading != 0 => "pointers with leading dimensions".into(),
        true => "pointers".into(),
        false => format!("an address of {} modulo 16", view.address % 16),
    };
    let extent = if *extent == 0 { String::new() } else { format!(", extent {extent}") };
    let layout = view.layout.plane_channels().map(|_| format!(", in {:?}", view.layout));
    format!("{dtype} at {place}, byte strides {strides:?}{extent}{}", layout.unwrap_or_default())
}

fn describe_slot(slot: &Slot) -> String {
    use evt_core::__private::ReduceMode::Deterministic;
    match (slot.origin, slot.mode, slot.accumulate) {
        (Origin::Absent, ..) => "nothing".into(),
        (Origin::Host, ..) => "a host value".into(),
        (_, Deterministic, false) => describe_view(&slot.view),
        (_, mode, false) => format!("{}, {mode:?}", describe_view(&slot.view)),
        (_, mode, true) => format!("{}, {mode:?}, accumulating", describe_view(&slot.view)),
    }
}
