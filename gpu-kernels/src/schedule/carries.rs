//! Accumulators that pass from block to block through the workspace, as their warps hold them.

use super::split_k::{ROUND_BYTES, for_each_round, in_round, round_of};
use crate::block::{Accumulators, Config, Context, Tile, lane};
use crate::isa;

/// A consumer warp's place among those that work on its tile.
#[inline(always)]
pub fn place_of(cx: &Context, warp: u32) -> u32 {
    warp & (cx.schedule.team.warps_per_tile() - 1)
}

/// Where this lane's first results from `block` lie.
#[inline(always)]
fn address(cx: &Context, block: u32, warp: u32) -> u64 {
    let warps_before = block * cx.schedule.team.warps_per_tile() + place_of(cx, warp);
    let offset = warps_before * 128 * cx.accumulators() + 16 * lane();
    cx.schedule.carries + u64::from(offset)
}

#[inline(always)]
pub unsafe fn load<C: Config>(
    cx: &Context,
    tile: &Tile,
    block: u32,
    warp: u32,
    results: &mut Accumulators,
) {
    let from = address(cx, block, warp);
    for_each_round::<C>(cx, tile, |round| {
        let words: [u32; 4] =
            isa::load_global_uncached(from + u64::from(round as u32 * ROUND_BYTES));
        for at in 0..4 {
            results[4 * round + in_round(&C::SHAPE, at)] = f32::from_bits(words[at]);
        }
    });
}

#[inline(always)]
pub unsafe fn store<C: Config>(
    cx: &Context,
    tile: &Tile,
    block: u32,
    warp: u32,
    results: &Accumulators,
) {
    let to = address(cx, block, warp);
    for_each_round::<C>(cx, tile, |round| {
        isa::store_global(
            to + u64::from(round as u32 * ROUND_BYTES),
            round_of::<C>(results, round),
        );
    });
}
