//! How stages are multiplied.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod amend;
mod codes;
pub mod multistage;
mod plain;
mod promoted;
mod stages;
mod swapped;
mod transpose;
mod widened;

pub use amend::amend;
pub use {plain::Plain, promoted::Promoted, stages::Stages, swapped::Swapped, widened::Widened};

use crate::block::{Accumulators, Config, Tile, lane};
use crate::schedule::WarpPosition;
use crate::spec::launch::SLAB_ROWS;
use evt_core::__private::Signature;

/// A loop over K.
pub trait Mainloop {
    /// Adds the product of the variant's cut `CUT` to `results`, in the layout of its whole tile, and
    /// releases each stage. Calls `issued` once it needs the tensor cores no more.
    unsafe fn run_cut<C: Config, const CUT: usize>(
        stages: Stages,
        results: &mut Accumulators,
        issued: impl Fn(),
    );

    /// Runs the cut that the planner chose.
    #[inline(always)]
    unsafe fn run<C: Config>(stages: Stages, results: &mut Accumulators, issued: impl Fn()) {
        macro_rules! cuts {
            ($($index:literal)*) => {$(
                if const { C::SHAPE.variant.cuts[$index].is_some() } {
                    if stages.cut == $index {
                        return Self::run_cut::<C, $index>(stages, results, issued);
                    }
                }
            )*};
        }
        cuts!(1 2 3);
        Self::run_cut::<C, 0>(stages, results, issued);
    }
}

/// Rows past the end hold whatever their stages did. A tree visits those that share a slab with the
/// last row, and a user's closure might panic on them.
#[inline(always)]
pub fn clear_missing_rows<C: Config>(
    tile: &Tile,
    position: WarpPosition,
    results: &mut Accumulators,
) {
    let rows = tile.end_row.saturating_sub(tile.row);
    if const { C::Epilogue::NEEDS.may_panic } && !rows.is_multiple_of(SLAB_ROWS) {
        core::hint::cold_path();
        let first = position.slab_row() + lane() / 4;
        for at in 0..const { C::SHAPE.accumulators() } {
            let [down, _] = C::SHAPE.place_of_result(at);
            results[at] = if first + down < rows { results[at] } else { 0.0 };
        }
    }
}

/// The stages' lines past the edge hold whatever they did. A tree expects zeros in those columns.
#[inline(always)]
pub fn clear_missing_cols<C: Config>(tile: &Tile, results: &mut Accumulators) {
    let cols = tile.cols.saturating_sub(tile.col);
    if cols < C::SHAPE.tile_cols {
        core::hint::cold_path();
        let left = cols.cast_signed() - (lane() % 4 * 2).cast_signed();
        for at in 0..const { C::SHAPE.accumulators() } {
            let col = C::SHAPE.place_of_result(at)[1] % C::SHAPE.tile_cols;
            results[at] = if col.cast_signed() < left { results[at] } else { 0.0 };
        }
    }
}
