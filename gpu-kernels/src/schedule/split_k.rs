//! Summing a tile whose K the blocks of a cluster have split.
//!
//! Each warp's rows belong to one of the blocks. Once all have left their mainloops, each sends its
//! results there, into what were the stages. The epilogue then sums each fragment in the order of
//! the blocks, and goes on as if its own block had done all of K.

use super::{KSplit, WarpPosition};
use crate::block::{Accumulators, Config, Context, Shape, Tile, lane};
use crate::isa;

/// Four results from each lane.
pub const ROUND_BYTES: u32 = 32 * 16;

/// Which of a round's results is its word `at`, and the other way round.
///
/// A round's words lie in consecutive registers, and so do those of a product. Promotion adds the one
/// to the other twice as fast if they lie in different banks, which are the odd and the even registers.
/// The same holds for the values of B that the CUDA cores multiply.
#[inline(always)]
pub const fn in_round(shape: &Shape, at: usize) -> usize {
    at ^ (shape.variant.promoted || shape.is_exact()) as usize
}

#[inline(always)]
pub fn round_of<C: Config>(results: &Accumulators, round: usize) -> [u32; 4] {
    let word = |at: usize| results[4 * round + in_round(&C::SHAPE, at)].to_bits();
    [word(0), word(1), word(2), word(3)]
}

/// Calls `each` with the rounds that hold the chosen cut.
#[inline(always)]
pub fn for_each_round<C: Config>(cx: &Context, tile: &Tile, mut each: impl FnMut(usize)) {
    let accumulators = cx.accumulators() + tile.zero();
    for round in 0..const { C::SHAPE.accumulators() / 4 } {
        // A cut ends at a multiple of 32 columns.
        if !C::SHAPE.has_cuts() || 4 * (round as u32 & !3) < accumulators {
            each(round);
        }
    }
}

/// The block that owns a warp's rows, and their place among those that it owns.
#[inline(always)]
fn home(cx: &Context, warp: u32) -> (u32, u32) {
    let (place, owner) = cx.schedule.order.ways.divide(warp);
    // A per-column reduction joins the warps of a warpgroup, so they must stay in one block.
    if cx.shape.per_col_outputs != 0 { (warp / 4, warp % 4) } else { (owner, place) }
}

/// A warp's part in the sum.
#[derive(Clone, Copy)]
pub struct Split {
    owner: u32,
    place: u32,
}

impl Split {
    #[inline(always)]
    pub fn new(cx: &Context, warp: u32) -> Self {
        let (owner, place) =
            if cx.split_k() > 1 { home(cx, warp) } else { (isa::cluster_rank(), 0) };
        Self { owner, place }
    }

    /// Where this lane's results from block `rank` lie, in the block that owns them.
    #[inline(always)]
    fn inbox(self, cx: &Context, rank: u32) -> u32 {
        let warp_bytes = 128 * cx.accumulators();
        cx.shared((self.place * cx.split_k() + rank) * warp_bytes + 16 * lane())
    }

    /// Whether this block's warp runs the epilogue of its rows.
    #[inline(always)]
    pub fn is_mine(self) -> bool {
        self.owner == isa::cluster_rank()
    }

    /// The four results from `first` on, as block `rank` sent them.
    #[inline(always)]
    pub unsafe fn received(self, cx: &Context, rank: u32, first: u32) -> [u32; 4] {
        let words: [u32; 4] = isa::load_shared(self.inbox(cx, rank) + first * (ROUND_BYTES / 4));
        let result = |at: usize| words[in_round(cx.shape, at)];
        [result(0), result(1), result(2), result(3)]
    }
}

pub struct SplitK;

impl KSplit for SplitK {
    #[inline(always)]
    fn passes_on(cx: &Context, tile: &Tile) -> bool {
        cx.split_k() + tile.zero() > 1 && !cx.shape.variant.is_wide()
    }

    #[inline]
    unsafe fn pass_on<C: Config>(
        cx: &Context,
        tile: &Tile,
        position: WarpPosition,
        results: &Accumulators,
    ) {
        let (split, has_rows) = (position.split, tile.row + position.slab_row() < tile.end_row);
        isa::meet_cluster();
        if has_rows {
            let to = isa::shared_address_in(split.inbox(cx, isa::cluster_rank()), split.owner);
            for_each_round::<C>(cx, tile, |round| {
                isa::store_cluster(to + round as u32 * ROUND_BYTES, round_of::<C>(results, round));
            });
        }
        isa::sync_cluster();
    }
}

/// What a warp that has no results does in place of [`SplitK::pass_on`].
#[inline(always)]
pub unsafe fn stand_by(cx: &Context) {
    if cx.split_k() > 1 {
        isa::meet_cluster();
        isa::meet_cluster();
    }
}
