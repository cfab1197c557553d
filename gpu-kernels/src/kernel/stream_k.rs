//! Stream-K: sharing out the last tiles by steps, so that no cluster idles in the last wave.
//!
//! A cluster's share is at least a tile long, so a tile has two parts at most. The cluster with
//! the first part *hands on* its accumulators through global memory. The next cluster *takes over*
//! from them in place of zeros, and runs the epilogue. K is thus summed in its usual order, and each
//! accumulator has the same bits as without streaming.
//!
//! Each cluster works through its share from the end. It hands on first and takes over last, so it
//! seldom waits, and only for a cluster of a lower index. Hopper starts clusters in the order of
//! their indices, so that one is running even if other kernels hold some multiprocessors. CUDA does
//! not promise that order.

use super::config::Config;
use super::consumer::{Accumulators, Seat};
use super::context::{Context, lane};
use super::split_k::{ROUND_BYTES, round_of};
use super::tile::Tile;
use crate::abi::Streamed;
use crate::layout::{CONSUMER_WARPS, TOTALS_WORDS};
use crate::sm90;

/// The streamed steps that a cluster has yet to take.
pub struct Share {
    first: u32,
    end: u32,
}

impl Share {
    #[inline(always)]
    pub fn of(cx: &Context, cluster: u32) -> Self {
        let Streamed { share, longer, .. } = cx.schedule.streamed;
        let start = |cluster: u32| cluster * share + cluster.min(longer);
        Self { first: start(cluster), end: start(cluster + 1) }
    }

    /// Whether the tiles from this number on are streamed.
    #[inline(always)]
    pub fn covers(cx: &Context, tile: u32) -> bool {
        is_streaming(cx) && tile >= cx.schedule.streamed.first_tile
    }

    /// The number of the last tile that is left, with the first and the count of its steps here.
    #[inline(always)]
    pub fn take(&mut self, cx: &Context) -> Option<(u32, (u32, u32))> {
        if self.end == self.first {
            return None;
        }
        let per_tile = cx.problem.depth.div_ceil(cx.shape.step_depth()).max(1);
        let tile = (self.end - 1) / per_tile;
        let first = self.first.max(tile * per_tile);
        let steps = (first - tile * per_tile, self.end - first);
        self.end = first;
        Some((cx.schedule.streamed.first_tile + tile, steps))
    }
}

#[inline(always)]
fn is_streaming(cx: &Context) -> bool {
    cx.schedule.streamed.share != 0
}

#[inline(always)]
pub fn hands_on(cx: &Context, tile: &Tile) -> bool {
    is_streaming(cx) & (tile.end_of_steps(cx) < tile.end_k)
}

#[inline(always)]
pub fn takes_over(cx: &Context, tile: &Tile) -> bool {
    is_streaming(cx) & (tile.first_k != 0)
}

/// The addresses of this lane's first results from `block`, and of its warp's flag.
#[inline(always)]
fn carry_of(cx: &Context, block: u32, warp: u32) -> (u64, u64) {
    let warps = cx.schedule.team.warps_per_tile();
    let place = warp & (warps - 1);
    let offset = (block * warps + place) * 128 * cx.shape.accumulators() as u32 + 16 * lane();
    let flag = 4 * (TOTALS_WORDS + block * CONSUMER_WARPS + place);
    (cx.schedule.streamed.carries + u64::from(offset), cx.schedule.counter + u64::from(flag))
}

#[inline(always)]
pub unsafe fn hand_on<C: Config>(cx: &Context, tile: &Tile, seat: Seat, results: &Accumulators) {
    let (to, flag) = carry_of(cx, sm90::block_index() + tile.zero(), seat.warp);
    for round in 0..const { C::SHAPE.accumulators() / 4 } {
        sm90::store_global(to + u64::from(round as u32 * ROUND_BYTES), round_of(results, round));
    }
    sm90::sync_warp();
    if sm90::elect_one() {
        sm90::raise_flag(flag);
    }
    sm90::sync_warp();
}

#[inline(always)]
pub unsafe fn take_over<C: Config>(
    cx: &Context,
    tile: &Tile,
    seat: Seat,
    results: &mut Accumulators,
) {
    let (from, flag) =
        carry_of(cx, sm90::block_index() + tile.zero() - cx.multicast_size(), seat.warp);
    sm90::await_flag(flag);
    sm90::sync_warp();
    sm90::store_global(flag, 0u32);
    for round in 0..const { C::SHAPE.accumulators() / 4 } {
        let words: [u32; 4] =
            sm90::load_global_uncached(from + u64::from(round as u32 * ROUND_BYTES));
        for at in 0..4 {
            results[4 * round + at] = f32::from_bits(words[at]);
        }
    }
}
