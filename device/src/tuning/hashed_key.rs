//! The keys that version 0.1.0 wrote, which are still found.
//!
//! It named a kernel `NAME FINGERPRINT`, and a call by its sizes and a hash of the text that is
//! spelled out here. That text is frozen, whatever becomes of the types that it is made from.

use crate::Options;
use crate::call::ShapeKey;
use evt_core::__private::ReduceMode;
use evt_core::operand::GateOrder;
use evt_kernels::spec::{Grouping, Origin, Problem, Slot, View};

const SLOTS: usize = 24;

/// Whether `written` is the kernel `name` with a fingerprint. Any will do: it covers details of the
/// parameters' layout that have no bearing on a choice.
pub(super) fn names_kernel(written: &str, name: &str) -> bool {
    let fingerprint = written.strip_prefix(name).and_then(|rest| rest.strip_prefix(' '));
    fingerprint.is_some_and(|hex| hex.len() == 16 && u64::from_str_radix(hex, 16).is_ok())
}

pub(super) fn digest(shape: &ShapeKey, options: &Options) -> u64 {
    let slots = shape.slots.iter().chain(std::iter::repeat(&Slot::ABSENT)).take(SLOTS);
    let text = format!(
        "ShapeKey {{ problem: {}, slots: [{}] }} Options {{ fast_accumulation: {}, \
         batch_invariant: {}, max_sms: {}, config: None }}",
        problem(&shape.problem),
        slots.map(slot).collect::<Vec<_>>().join(", "),
        options.fast_accumulation,
        options.batch_invariant,
        options.max_sms.map_or("None".into(), |count| format!("Some({count})")),
    );
    // FNV-1a.
    text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |digest, byte| {
        (digest ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn problem(problem: &Problem) -> String {
    let Problem { rows, cols, depth, groups, gated, scale_b_shift, sizes, .. } = problem;
    let Problem { valid_rows, valid_rows_stride, .. } = problem;
    let grouping = match problem.grouping {
        Grouping::Batches => "Batches",
        Grouping::Rows => "Rows",
        Grouping::Depth => "Depth",
        Grouping::Shapes => "Shapes",
    };
    let gate = match problem.gate {
        GateOrder::UpFirst => "UpFirst",
        GateOrder::Alternating => "Alternating",
        _ => "GateFirst",
    };
    let [a, b, scale_a, scale_b] =
        [&problem.a, &problem.b, &problem.scale_a, &problem.scale_b].map(view);
    format!(
        "Problem {{ rows: {rows}, cols: {cols}, depth: {depth}, groups: {groups}, \
         grouping: {grouping}, gate: {gate}, gated: {gated}, scale_b_shift: {scale_b_shift}, \
         sizes: {sizes}, valid_rows: {valid_rows}, valid_rows_stride: {valid_rows_stride}, \
         a: {a}, b: {b}, scale_a: {scale_a}, scale_b: {scale_b} }}"
    )
}

fn slot(slot: &Slot) -> String {
    let origin = match slot.origin {
        Origin::Absent => "Absent",
        Origin::Host => "Host",
        Origin::Memory => "Memory",
    };
    let mode = match slot.mode {
        ReduceMode::Deterministic => "Deterministic",
        ReduceMode::Atomic => "Atomic",
        ReduceMode::Partials => "Partials",
    };
    format!(
        "Slot {{ view: {}, words: [0, 0, 0, 0], origin: {origin}, mode: {mode}, accumulate: {} }}",
        view(&slot.view),
        slot.accumulate
    )
}

fn view(view: &View) -> String {
    let View { address, strides: [group, row, col], leading, extent, .. } = view;
    let View { indirect, column_major, .. } = view;
    let (initial, rest) = view.dtype.name().split_at(1);
    format!(
        "View {{ address: {address}, strides: [{group}, {row}, {col}], leading: {leading}, \
         extent: {extent}, dtype: {}{rest}, indirect: {indirect}, column_major: {column_major} }}",
        initial.to_uppercase()
    )
}
