//! Turns the sums that a convolution's mainloop leaves into the convolution's.

use crate::block::{Accumulators, Config, Context, Tile, lane};
use crate::isa;
use crate::isa::elements::{load_global, round_to_tf32};
use crate::schedule::WarpPosition;
use crate::spec::launch::Given;
use evt_core::__private::decode;
use evt_core::element::DType;
use evt_core::math::fma;

/// The tile's record must be loaded.
#[inline(always)]
pub unsafe fn amend<C: Config>(
    cx: &Context,
    record: u32,
    tile: &Tile,
    position: WarpPosition,
    results: &mut Accumulators,
) {
    if const { !C::SHAPE.convolves() } {
    } else if const { C::SHAPE.inputs.0.is_integer() } {
        // Of the blocks that share a tile's K, the first does it.
        if (cx.sweep().excess != 0) & (tile.first_k == 0) & (tile.k_blocks != 0) {
            remove_excess::<C>(cx, tile, results);
        }
    } else if const { !C::SHAPE.variant.is_wide() } && cx.sweep().mixes_groups.is_set() {
        keep_groups_apart::<C>(cx, record, tile, position, results);
    }
}

/// The row of B for a place across the thread's results, or for the last before it that has one.
#[inline(always)]
fn row_of_b(cx: &Context, tile: &Tile, across: u32) -> u32 {
    let (part, within) = (across / cx.shape.tile_cols, across % cx.shape.tile_cols);
    let col = (tile.col + (lane() + tile.zero()) % 4 * 2 + within).min(tile.cols - 1);
    if cx.shape.is_gated() { cx.problem.gate.column(part as usize, col, tile.cols) } else { col }
}

/// The image was multiplied with its zero point, which the padding also holds.
#[inline(always)]
unsafe fn remove_excess<C: Config>(cx: &Context, tile: &Tile, results: &mut Accumulators) {
    for own in 0..const { C::SHAPE.variant.cols / 4 } {
        let first = own / 2 * 4 + own % 2;
        let row = row_of_b(cx, tile, C::SHAPE.place_of_result(first)[1]);
        let excess: u32 = isa::load_global(cx.sweep().excess + 4 * u64::from(row));
        for half in 0..const { 2 * C::SHAPE.slabs() } {
            let at = first + half / 2 * C::SHAPE.variant.cols / 2 + half % 2 * 2;
            results[at] = f32::from_bits(results[at].to_bits().wrapping_sub(excess));
        }
    }
}

/// A column's sum includes other groups' channels times zero, which is NaN if they are not finite. So any NaN is
/// worked out again from its own group alone.
#[inline(always)]
unsafe fn keep_groups_apart<C: Config>(
    cx: &Context,
    record: u32,
    tile: &Tile,
    position: WarpPosition,
    results: &mut Accumulators,
) {
    let mut has_nan = false;
    for at in 0..const { C::SHAPE.accumulators() } {
        has_nan |= results[at].is_nan();
    }
    if isa::warp_sum(has_nan.into()) == 0 {
        return;
    }
    core::hint::cold_path();
    let lane = lane() + tile.zero();
    for turn in 0..isa::opaque(const { C::SHAPE.accumulators() as u32 }) {
        // Indexing would take the results out of their registers.
        let mut is_nan = false;
        for at in 0..const { C::SHAPE.accumulators() } {
            is_nan |= (at as u32 == turn) & results[at].is_nan();
        }
        let [down, across] = C::SHAPE.place_of_result(turn as usize);
        let row = tile.row + position.slab_row() + lane / 4 + down;
        let col = tile.col + lane % 4 * 2 + across % C::SHAPE.tile_cols;
        let is_wanted = is_nan & (row < tile.end_row) & (col < tile.cols);
        if isa::warp_sum(is_wanted.into()) != 0 {
            let row = tile.true_row(cx, record, row.min(tile.end_row - 1));
            let sum = sum_of_own_group(cx, row, row_of_b(cx, tile, across));
            for at in 0..const { C::SHAPE.accumulators() } {
                results[at] = if (at as u32 == turn) & is_wanted { sum } else { results[at] };
            }
        }
        isa::sync_warp();
    }
}

/// All lanes make the same turns, so that ptxas sees the warp stay together.
#[inline]
unsafe fn sum_of_own_group(cx: &Context, row: u32, col: u32) -> f32 {
    let Given { geometry, image, filter } = &cx.sweep().given;
    let value = |dtype: DType, address: u64| {
        let bits = load_global(address, dtype.bytes() as u32);
        f32::from_bits(decode(dtype, if dtype == DType::Tf32 { round_to_tf32(bits) } else { bits }))
    };
    let first = geometry.output_channels.divide(col).0 * geometry.channels.value;
    let mut sum = 0.0;
    for k in 0..geometry.taps.value * geometry.channels.value {
        let (tap, channel) = geometry.channels.divide(k);
        let (pixel, is_inside) = geometry.source(geometry.position(isa::opaque(row)), tap);
        let address =
            image.image(geometry.pixels).at(if is_inside { pixel } else { 0 }, first + channel);
        let (weight, _) = geometry.weight(filter, isa::opaque(col), tap, channel);
        let with = fma(value(cx.shape.inputs.0, address), value(cx.shape.inputs.1, weight), sum);
        sum = if is_inside { with } else { sum };
        isa::sync_warp();
    }
    sum
}
