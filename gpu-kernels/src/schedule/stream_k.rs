//! Stream-K: sharing out the last tiles by k-blocks, so that no cluster idles in the last wave.
//!
//! A cluster's share is at least a tile long, so a tile has two parts at most. The cluster with
//! the first part *hands on* its accumulators through global memory. The next cluster *takes over*
//! from them in place of zeros, and runs the epilogue. K is thus summed in its usual order, and each
//! accumulator has the same bits as without streaming.
//!
//! Each cluster works through its share from the end. It hands on first and takes over last, so it
//! seldom waits. It waits only for a cluster that is known to have started: other kernels may hold
//! the multiprocessors, and CUDA promises no order. Otherwise it *declines*, and computes the whole
//! tile itself, to the same bits.

use super::{KSplit, WarpPosition, carries};
use crate::block::{Accumulators, Config, Context, Tile, lane};
use crate::isa;
use crate::spec::launch::{CONSUMER_WARPS, STREAMING_WORDS, Streamed, TOTALS_WORDS};

/// The streamed k-blocks that a cluster has yet to take.
pub struct Share {
    pub(super) first: u32,
    pub(super) end: u32,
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
        schedules_streams(cx) & (tile >= cx.schedule.streamed.first_tile)
    }

    /// The number of the last tile that is left, with the first and the count of its k-blocks here.
    #[inline(always)]
    pub unsafe fn take(&mut self, cx: &Context) -> Option<(u32, (u32, u32))> {
        if self.end == self.first {
            return None;
        }
        let per_tile = k_blocks_per_tile(cx);
        let tile = (self.end - 1) / per_tile;
        let first = self.first.max(tile * per_tile);
        let (mut skipped, end) = (first - tile * per_tile, self.end - tile * per_tile);
        if skipped != 0 && declines(cx) {
            skipped = 0;
        }
        self.end = first;
        Some((cx.schedule.streamed.first_tile + tile, (skipped, end - skipped)))
    }
}

#[inline(always)]
fn k_blocks_per_tile(cx: &Context) -> u32 {
    cx.problem.depth.div_ceil(cx.shape.k_block_depth()).max(1)
}

/// The address of one of `block`'s words: a flag for each consumer warp, and then the *pact*.
#[inline(always)]
fn word_of(cx: &Context, block: u32, word: u32) -> u64 {
    cx.schedule.counter + u64::from(4 * (TOTALS_WORDS + block * STREAMING_WORDS + word))
}

/// The word of a cluster's first block through which the next cluster's blocks agree on whether to
/// take over. Both clusters flip `STARTED` once, so it ends at zero whichever comes first.
const PACT: u32 = CONSUMER_WARPS;
const STARTED: u32 = 1;
const DECLINED: u32 = 2;
/// The rest counts the blocks that have read it.
const VISIT: u32 = 4;
/// Trips to L2, of about half a microsecond. The clusters of a free GPU start closer together.
const PATIENCE: u32 = 64;

/// Tells the next cluster that this one runs. The scheduling warp calls it once it has found its
/// first tile, which is never one to take over.
#[inline(always)]
pub unsafe fn announce(cx: &Context) {
    if schedules_streams(cx) {
        core::hint::cold_path();
        isa::wait_for_previous_kernel();
        let hands_on =
            !Share::of(cx, isa::cluster_index()).end.is_multiple_of(k_blocks_per_tile(cx));
        if hands_on & (isa::cluster_rank() == 0) & (lane() == 0) {
            isa::flip_flag(word_of(cx, isa::block_index(), PACT));
        }
        isa::sync_warp();
    }
}

/// Whether the cluster before has yet to start. The first block to ask decides for its cluster.
#[inline(always)]
unsafe fn declines(cx: &Context) -> bool {
    let size = cx.multicast_size();
    let giver = isa::block_index() - size;
    let pact = word_of(cx, giver - isa::cluster_rank(), PACT);
    let (mut expected, mut patience) = (STARTED, isa::opaque(PATIENCE));
    // The whole warp goes round, so that ptxas keeps the scheduler in uniform registers.
    let declined = loop {
        let declined = if expected == 0 { DECLINED } else { expected & DECLINED };
        let is_last = expected / VISIT + 1 == size;
        let new = if is_last { !expected & STARTED } else { (expected | declined) + VISIT };
        let found = if lane() == 0 { isa::atomic_compare_exchange(pact, expected, new) } else { 0 };
        let found = isa::shuffle_from(found, 0);
        if found == expected {
            break declined != 0;
        }
        patience = patience.saturating_sub(1);
        expected = if (found == 0) & (patience > 0) { STARTED } else { found };
    };
    // The giver still hands on and flips its flags, which nobody would otherwise flip back.
    if declined & (lane() < cx.schedule.team.warps_per_tile()) {
        isa::flip_flag(word_of(cx, giver, lane()));
    }
    isa::sync_warp();
    declined
}

/// Whether K is streamed, for the scheduling warp. LLVM would test it once for all warps, and the
/// result would hold a register throughout.
#[inline(always)]
fn schedules_streams(cx: &Context) -> bool {
    isa::opaque(cx.schedule.streamed.share) != 0
}

pub struct StreamK;

impl KSplit for StreamK {
    #[inline(always)]
    unsafe fn resume<C: Config>(
        cx: &Context,
        tile: &Tile,
        position: WarpPosition,
        results: &mut Accumulators,
    ) {
        if (cx.schedule.streamed.share == 0) | (tile.first_k == 0) {
            return;
        }
        let giver = isa::block_index() + tile.zero() - cx.multicast_size();
        let flag = word_of(cx, giver, carries::place_of(cx, position.warp));
        isa::await_flag(flag);
        isa::sync_warp();
        isa::store_global(flag, 0u32);
        carries::load::<C>(cx, tile, giver, position.warp, results);
    }

    #[inline(always)]
    fn passes_on(cx: &Context, tile: &Tile) -> bool {
        (cx.schedule.streamed.share != 0) & (tile.end_of_k_blocks(cx) < tile.end_k)
    }

    #[inline(always)]
    unsafe fn pass_on<C: Config>(
        cx: &Context,
        tile: &Tile,
        position: WarpPosition,
        results: &Accumulators,
    ) {
        let block = isa::block_index() + tile.zero();
        carries::store::<C>(cx, tile, block, position.warp, results);
        isa::sync_warp();
        if isa::elect_one() {
            isa::flip_flag(word_of(cx, block, carries::place_of(cx, position.warp)));
        }
        isa::sync_warp();
    }
}
