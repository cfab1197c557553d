//! Accumulators that pass through the workspace as a [matrix](crate::spec::launch::Regrouped), so that the
//! service kernel can move them to other columns.

use super::WarpPosition;
use crate::block::{Accumulators, Config, Context, Tile, lane};
use crate::isa;

/// Calls `each` with the first of each of this thread's pairs of results, and its address in part `part`.
#[inline(always)]
fn for_each_pair<C: Config>(
    cx: &Context,
    tile: &Tile,
    position: WarpPosition,
    part: u32,
    mut each: impl FnMut(usize, u64),
) {
    let (sums, lane) = (cx.sweep().regrouped, lane() + tile.zero());
    let row_bytes = 4 * u64::from(sums.cols + tile.zero());
    let first = cx.schedule.carries
        + u64::from(part) * sums.part_bytes()
        + u64::from(tile.row + position.slab_row() + lane / 4) * row_bytes
        + 4 * u64::from(tile.col + lane % 4 * 2);
    let (rows, cols) = (cx.warpgroup_rows() + tile.zero(), cx.tile_cols() + tile.zero());
    for pair in 0..const { C::SHAPE.accumulators() / 2 } {
        let [down, across] = C::SHAPE.place_of_result(2 * pair);
        if (!C::SHAPE.shortens || down & !63 < rows) && (!C::SHAPE.narrows || across & !31 < cols) {
            each(2 * pair, first + u64::from(down) * row_bytes + 4 * u64::from(across));
        }
    }
}

#[inline(always)]
pub unsafe fn load<C: Config>(
    cx: &Context,
    tile: &Tile,
    position: WarpPosition,
    results: &mut Accumulators,
) {
    for_each_pair::<C>(cx, tile, position, 0, |at, address| {
        let pair: u64 = isa::load_global_uncached(address);
        results[at] = f32::from_bits(pair as u32);
        results[at + 1] = f32::from_bits((pair >> 32) as u32);
    });
}

#[inline(always)]
pub unsafe fn store<C: Config>(
    cx: &Context,
    tile: &Tile,
    position: WarpPosition,
    results: &Accumulators,
) {
    let (part, _) = cx.schedule.order.per_part.divide(isa::cluster_index() + tile.zero());
    for_each_pair::<C>(cx, tile, position, part, |at, address| {
        let pair = u64::from(results[at].to_bits()) | u64::from(results[at + 1].to_bits()) << 32;
        isa::store_global(address, pair);
    });
}
