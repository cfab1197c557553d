//! Who takes which tile.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod carries;
mod order;
mod regrouped;
pub mod split_k;
pub mod spread_k;
pub mod stream_k;

pub use order::{Scheduler, foreseen_tile};

use crate::block::{Accumulators, Config, Context, Tile};
use crate::spec::launch::SLAB_ROWS;
use split_k::Split;

/// A consumer warp's place in a tile.
#[derive(Clone, Copy)]
pub struct WarpPosition {
    /// Among the consumer warps.
    pub warp: u32,
    /// The tile's row at which the warpgroup's rows start.
    pub first_row: u32,
    pub split: Split,
    /// The warps of its warpgroup or squad.
    down: u32,
}

impl WarpPosition {
    #[inline(always)]
    pub fn new(cx: &Context, warp: u32, tile: &Tile) -> Self {
        let warp = warp + tile.zero();
        let has_all_rows = cx.is_ping_pong() || cx.shape.is_multistage();
        let first_row = if has_all_rows { 0 } else { warp / 4 * cx.warpgroup_rows() };
        Self { warp, first_row, split: Split::new(cx, warp), down: cx.shape.variant.warps_down() }
    }

    /// The tile's row at which the warp's first slab starts.
    #[inline(always)]
    pub fn slab_row(&self) -> u32 {
        self.first_row + self.warp % self.down * SLAB_ROWS
    }

    /// The number of its warpgroup or squad.
    #[inline(always)]
    pub fn squad(&self) -> u32 {
        self.warp / self.down
    }
}

/// A way for several blocks to share one tile's K. [`Scheduler`] gives each its k-blocks.
pub trait KSplit {
    /// Replaces the zeros that the mainloop starts from, if another block has begun the sum.
    #[inline(always)]
    unsafe fn resume<C: Config>(_: &Context, _: &Tile, _: WarpPosition, _: &mut Accumulators) {}
    /// Whether the warp must call [`pass_on`](Self::pass_on) after its mainloop.
    fn passes_on(cx: &Context, tile: &Tile) -> bool;
    /// Sends the warp's results to the block that runs their epilogue.
    unsafe fn pass_on<C: Config>(
        cx: &Context,
        tile: &Tile,
        position: WarpPosition,
        results: &Accumulators,
    );
}
