//! What a choice was made for, as the text that the file holds.
//!
//! `docs/tuning.md` gives the format. Users' files depend on it, so the key of a call that can be
//! made today must never change: a new kind of call adds a word.

use super::hashed_key;
use crate::Options;
use crate::call::{ShapeKey, describe_convolution};
use evt_core::__private::ReduceMode;
use evt_core::operand::GateOrder;
use evt_kernels::instance::Description;
use evt_kernels::spec::{Grouping, Origin, Problem, Slot, View};

/// The first word of a call's text.
const FORMAT: &str = "v2";

#[derive(Clone, Debug)]
pub(super) struct Key {
    pub card: String,
    pub kernel: String,
    pub call: String,
    /// The same call as version 0.1.0 wrote it.
    pub hashed_call: String,
}

impl Key {
    pub fn new(card: String, kernel: &Description, shape: &ShapeKey, options: &Options) -> Self {
        let Problem { groups, rows, cols, depth, gated, .. } = shape.problem;
        let sizes = format!("{groups}x{rows}x{}x{depth}", u64::from(cols) << u8::from(gated));

        let mut words = vec![FORMAT.to_owned(), sizes.clone()];
        words.extend(product(&shape.problem));
        words
            .extend(shape.convolution.map(|x| format!("convolution={}", describe_convolution(&x))));
        let operands = kernel.operands.iter().zip(&shape.slots);
        words.extend(operands.filter_map(|(info, slot)| operand(info.name, slot)));
        words.extend(options.fast_accumulation.then(|| "fast_accumulation".into()));
        words.extend(options.batch_invariant.then(|| "batch_invariant".into()));
        words.extend(options.card.map(|card| format!("card={card}")));
        words.extend(options.max_sms.map(|count| format!("max_sms={count}")));
        Self {
            card,
            kernel: kernel.name.into(),
            call: words.join(" "),
            hashed_call: format!("{sizes} {:016x}", hashed_key::digest(shape, options)),
        }
    }
}

fn product(problem: &Problem) -> impl Iterator<Item = String> {
    let grouping = match problem.grouping {
        Grouping::Batches => None,
        Grouping::Rows => Some("row_groups"),
        Grouping::Depth => Some("depth_groups"),
        Grouping::Shapes => Some("group_shapes"),
    };
    let gate = problem.gated.then_some(match problem.gate {
        GateOrder::UpFirst => "up_first",
        GateOrder::Alternating => "alternating",
        _ => "gate_first",
    });
    let flags = [
        grouping,
        (problem.valid_rows != 0).then_some("valid_rows"),
        (problem.a_rows != 0).then_some("gather_rows"),
        (problem.a_cols != 0).then_some("b.ordered"),
        gate,
        (problem.scale_b_shift != 0).then_some("b.square_blocks"),
    ];
    let scales = [("a.scales", &problem.scale_a), ("b.scales", &problem.scale_b)];
    let views = [("a", &problem.a), ("b", &problem.b)]
        .into_iter()
        .chain(scales.into_iter().filter(|(_, view)| view.address != 0))
        .map(|(name, view)| format!("{name}={}", layout(view)));
    let group =
        (problem.group_shift != 0).then(|| format!("b.group={}", 1u32 << problem.group_shift));
    flags.into_iter().flatten().map(String::from).chain(group).chain(views)
}

/// An operand that was not given has no word, so a fusion may gain optional ones.
fn operand(name: &str, slot: &Slot) -> Option<String> {
    let mode = match slot.mode {
        ReduceMode::Deterministic => "",
        ReduceMode::Atomic => ",atomic",
        ReduceMode::Partials => ",partials",
    };
    let accumulating = if slot.accumulate { ",accumulating" } else { "" };
    match slot.origin {
        Origin::Absent => None,
        Origin::Host => Some(format!("{name}=host")),
        Origin::Memory => Some(format!("{name}={}{mode}{accumulating}", layout(&slot.view))),
    }
}

fn layout(view: &View) -> String {
    let View { strides: [group, row, col], extent, .. } = *view;
    // A shape key holds 16 and the remainder, or less where alignment does not matter.
    let place = match (view.indirect, view.address.saturating_sub(16)) {
        (true, _) if view.leading != 0 => ",pointers,leading".into(),
        (true, _) => ",pointers".into(),
        (false, 0) => String::new(),
        (false, remainder) => format!("+{remainder}"),
    };
    let extent = if extent == 0 { String::new() } else { format!(",extent:{extent}") };
    let planes = match view.layout.plane_channels() {
        None => String::new(),
        Some(ways) if view.layout.is_reordered() => format!(",reordered:{ways}"),
        Some(channels) => format!(",planes:{channels}"),
    };
    format!("{}[{group},{row},{col}]{place}{extent}{planes}", view.dtype.name())
}
