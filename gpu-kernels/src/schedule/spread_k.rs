//! Spreading a tile's K over any number of clusters, in three launches.
//!
//! In the first, each cluster multiplies one part of one tile's K and *deposits* its accumulators.
//! The service kernel adds each tile's parts to its first. The third launch has a cluster for each
//! tile and no K: it *collects* the sums and runs the epilogue. No block waits for another.

use super::{KSplit, WarpPosition, carries, regrouped};
use crate::block::{Accumulators, Config, Context, Tile};
use crate::isa;
use crate::spec::PatchesIn;
use crate::spec::launch::SpreadPhase;

pub struct SpreadK;

/// Whether this is the launch of that phase. `zero` keeps the answer from holding a register.
#[inline(always)]
fn is_in(cx: &Context, phase: SpreadPhase, zero: u32) -> bool {
    cx.schedule.spread.phase as u32 + zero == phase as u32
}

impl KSplit for SpreadK {
    #[inline(always)]
    unsafe fn resume<C: Config>(
        cx: &Context,
        tile: &Tile,
        position: WarpPosition,
        results: &mut Accumulators,
    ) {
        if is_in(cx, SpreadPhase::Collect, tile.zero()) {
            core::hint::cold_path();
            if const { matches!(C::SHAPE.patches, PatchesIn::B) } && cx.regroups() {
                return regrouped::load::<C>(cx, tile, position, results);
            }
            carries::load::<C>(cx, tile, isa::block_index() + tile.zero(), position.warp, results);
        }
    }

    #[inline(always)]
    fn passes_on(cx: &Context, tile: &Tile) -> bool {
        is_in(cx, SpreadPhase::Deposit, tile.zero())
    }

    #[inline(always)]
    unsafe fn pass_on<C: Config>(
        cx: &Context,
        tile: &Tile,
        position: WarpPosition,
        results: &Accumulators,
    ) {
        core::hint::cold_path();
        if const { matches!(C::SHAPE.patches, PatchesIn::B) } && cx.regroups() {
            return regrouped::store::<C>(cx, tile, position, results);
        }
        carries::store::<C>(cx, tile, isa::block_index() + tile.zero(), position.warp, results);
    }
}
