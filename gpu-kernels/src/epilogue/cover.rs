//! How much of a tile a consumer warp covers, and by which routes.
//!
//! Working it out takes time that nothing would hide after a launch's last mainloop. So on Hopper a
//! producer does it for all the warps at once, and leaves it in the tile's record.

use crate::block::{Config, Context, Tile, lane};
use crate::isa;
use crate::schedule::WarpPosition;
use crate::spec::launch::{CONSUMER_WARPS, SLAB_ROWS};
use evt_core::__private::Signature;

/// Elements of 1, 2 and 4 bytes, as a set.
pub const ALL_SIZES: u32 = 7;

#[derive(Clone, Copy)]
pub struct Cover {
    /// How many slabs and chunks lie at least partly inside the matrix. If one is 0, both are.
    pub slabs: u32,
    pub chunks: u32,
    /// Whether those slabs, and those chunks, lie wholly inside it.
    pub whole_rows: bool,
    pub whole_cols: bool,
    /// The element sizes for which they can be stored in units of 16 bytes, as TMA does.
    pub tma_sizes: u32,
    /// Whether they need no mask, no copy by the warp, no other block and no optional matrix input.
    pub is_plain: bool,
}

impl Cover {
    /// `present` is the operands that are read, and a tile `is_shared` if its sums go to other blocks or
    /// come from them after the mainloop.
    #[inline(always)]
    pub unsafe fn write<C: Config>(
        cx: &Context,
        record: u32,
        tile: &Tile,
        present: u32,
        is_shared: bool,
    ) {
        let warp = lane() % CONSUMER_WARPS;
        let cover = Self::of::<C>(cx, WarpPosition::new(cx, warp, tile), tile, present, is_shared);
        if lane() < CONSUMER_WARPS {
            isa::store_shared(Self::address(record, warp), cover.pack());
        }
    }

    /// That of one warp.
    #[inline(always)]
    pub fn of<C: Config>(
        cx: &Context,
        position: WarpPosition,
        tile: &Tile,
        present: u32,
        is_shared: bool,
    ) -> Self {
        let (row, step) = (tile.row + position.slab_row(), C::SHAPE.variant.slab_step());
        let most_slabs =
            if C::SHAPE.shortens { cx.warpgroup_rows() / 64 } else { C::SHAPE.slabs() as u32 };
        let slabs = tile.end_row.saturating_sub(row).div_ceil(step).min(most_slabs);
        let chunks = tile.cols.saturating_sub(tile.col).div_ceil(C::SHAPE.chunk_cols);
        let chunks = chunks.min(cx.tile_cols() / C::SHAPE.chunk_cols);
        let (slabs, chunks) = if slabs == 0 || chunks == 0 { (0, 0) } else { (slabs, chunks) };
        let whole_rows = row + step * slabs + SLAB_ROWS <= tile.end_row + step;
        let whole_cols = tile.col + chunks * C::SHAPE.chunk_cols <= tile.cols;

        // TMA stops at the matrix's edge, but not at a group's, and writes whole units of 16 bytes.
        let ends_well = |bytes: u32| {
            u32::from((tile.cols == cx.problem.cols) & tile.cols.is_multiple_of(16 / bytes)) * bytes
        };
        let sizes = if whole_cols { ALL_SIZES } else { ends_well(1) | ends_well(2) | ends_well(4) };
        let tma_sizes = if whole_rows | (tile.end_row == cx.problem.rows) { sizes } else { 0 };

        let present = present & !C::SHAPE.unsupported;
        let unusual = C::SHAPE.optional_inputs | C::SHAPE.boxed & !cx.schedule.mapped;
        let ignores_edges =
            const { !C::Epilogue::NEEDS.may_panic } & (C::SHAPE.reductions & present == 0);
        let unmasked = whole_rows & whole_cols | ignores_edges;
        let is_plain = unmasked & (present & unusual == 0) & (tma_sizes == ALL_SIZES) & !is_shared;

        Self { slabs, chunks, whole_rows, whole_cols, tma_sizes, is_plain }
    }

    /// The record must be loaded.
    #[inline(always)]
    pub unsafe fn read(record: u32, warp: u32) -> Self {
        let bits = isa::uniform(isa::load_shared::<u16>(Self::address(record, warp)).into());
        Self {
            slabs: bits & 3,
            chunks: bits >> 2 & 15,
            tma_sizes: bits >> 6 & ALL_SIZES,
            whole_rows: bits >> 9 & 1 != 0,
            whole_cols: bits >> 10 & 1 != 0,
            is_plain: bits >> 11 != 0,
        }
    }

    #[inline(always)]
    fn pack(self) -> u16 {
        let flags = u32::from(self.whole_rows)
            | u32::from(self.whole_cols) << 1
            | u32::from(self.is_plain) << 2;
        (self.slabs | self.chunks << 2 | self.tma_sizes << 6 | flags << 9) as u16
    }

    #[inline(always)]
    fn address(record: u32, warp: u32) -> u32 {
        record + Tile::COVERS_OFFSET + 2 * warp
    }
}
