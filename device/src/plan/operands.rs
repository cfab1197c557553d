//! What the cost model sees of a call's operands, in any configuration.

use crate::call::Call;
use evt_core::__private::Kind;
use evt_kernels::instance::Description;
use evt_kernels::spec::{Origin, View};

pub(super) const CACHE_LINE: u64 = 128;
pub(super) const SECTOR: u64 = 32;

/// The epilogue's operands that are present, counted by kind, and its arithmetic.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Operands {
    /// Vectors, and outputs that no other lanes share.
    pub light: f64,
    /// The vectors alone.
    pub vectors: f64,
    pub matrix_inputs: f64,
    /// What crosses lanes, and parameters, which are nearly always activations.
    pub heavy: f64,
    /// Of the matrices, as many as have rows that start within a cache line.
    pub straddling: f64,
    /// For each element, if every operand were present.
    pub instructions: f64,
}

impl Operands {
    pub fn new(description: &Description, call: &Call) -> Self {
        let mut counts = Self { instructions: description.needs.cost.into(), ..Self::default() };
        let operands = description.operands.iter().zip(&call.slots);
        for (operand, slot) in operands.filter(|(_, slot)| slot.origin != Origin::Absent) {
            let kind = operand.ty.kind;
            match kind {
                Kind::Scalar | Kind::Gate | Kind::DiagonalBlocks => {}
                Kind::PerRow | Kind::PerCol | Kind::Out | Kind::PerRowOut | Kind::PerBlockOut => {
                    counts.light += 1.0;
                }
                Kind::In | Kind::Src | Kind::InOut | Kind::Table => counts.matrix_inputs += 1.0,
                _ => counts.heavy += 1.0,
            }
            counts.vectors += f64::from(matches!(kind, Kind::PerRow | Kind::PerCol));
            if kind.is_tile_input() || kind.is_tile_output() {
                counts.straddling += straddling(&slot.view, CACHE_LINE);
            }
        }
        counts
    }
}

/// The share of a matrix's rows that start within an aligned run of `bytes`, if the first does not.
pub(super) fn straddling(view: &View, bytes: u64) -> f64 {
    let stride = view.strides[1].max(view.strides[2]) | bytes;
    1.0 - (1 << stride.trailing_zeros()) as f64 / bytes as f64
}
