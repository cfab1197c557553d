//! What a warp has to do in one tile.

use crate::block::{Config, Context, Tile};
use crate::isa::sm90;
use crate::schedule::WarpPosition;
use crate::spec::sm90::SLAB_ROWS;
use evt_core::__private::Signature;

/// Elements of 1, 2 and 4 bytes, as a set.
const ALL_SIZES: u32 = 7;

/// A warp's rows of one tile.
#[derive(Clone, Copy)]
pub struct Work {
    pub position: WarpPosition,
    pub tile: Tile,
    pub record: u32,
    /// The operands that are present and read, with a bit for each.
    pub present: u32,
    /// The matrix row at which the first slab starts.
    pub row: u32,
    /// How many slabs and chunks lie at least partly inside the matrix. If one is 0, both are.
    pub slabs: u32,
    pub chunks: u32,
    /// Whether those slabs, and those chunks, lie wholly inside it.
    pub whole_rows: bool,
    pub whole_cols: bool,
    /// The matrices that have tensor maps.
    pub mapped: u32,
    /// The element sizes for which TMA can store the work.
    pub tma_sizes: u32,
    pub is_split: bool,
}

/// The top left corner of a chunk of a slab, in the matrix.
#[derive(Clone, Copy)]
pub struct Corner {
    pub row: u32,
    pub col: u32,
}

impl Work {
    /// The record must be loaded.
    #[inline(always)]
    pub unsafe fn new<C: Config>(
        cx: &Context,
        position: WarpPosition,
        record: u32,
        tile: &Tile,
    ) -> Self {
        let (problem, row) = (cx.problem, tile.row + position.slab_row());
        let most_slabs =
            if C::SHAPE.shortens { cx.warpgroup_rows() / 64 } else { C::SHAPE.slabs() as u32 };
        let slabs = tile.end_row.saturating_sub(row).div_ceil(64).min(most_slabs);
        let chunks = tile.cols.saturating_sub(tile.col).div_ceil(C::SHAPE.chunk_cols);
        let chunks = chunks.min(cx.tile_cols() / C::SHAPE.chunk_cols);
        let (slabs, chunks) = if slabs == 0 || chunks == 0 { (0, 0) } else { (slabs, chunks) };
        let has_rows = row + 64 * slabs + SLAB_ROWS <= tile.end_row + 64;
        let has_cols = tile.col + chunks * C::SHAPE.chunk_cols <= tile.cols;

        // TMA stops at the matrix's edge, but not at a group's, and writes whole units of 16 bytes.
        let ends_well = |bytes: u32| {
            u32::from((tile.cols == problem.cols) & tile.cols.is_multiple_of(16 / bytes)) * bytes
        };
        let sizes = if has_cols { ALL_SIZES } else { ends_well(1) | ends_well(2) | ends_well(4) };
        Self {
            position,
            tile: *tile,
            record,
            present: sm90::uniform(sm90::load_shared(record + Tile::PRESENT_OFFSET))
                & !C::SHAPE.unsupported,
            row,
            slabs,
            chunks,
            whole_rows: has_rows,
            whole_cols: has_cols,
            mapped: cx.schedule.mapped,
            tma_sizes: if has_rows | (tile.end_row == problem.rows) { sizes } else { 0 },
            is_split: cx.split_k() > 1,
        }
    }

    /// Whether the work needs no mask, no copy by the warp, no sum and no optional matrix input.
    #[inline(always)]
    pub fn is_plain<C: Config>(&self) -> bool {
        let unusual = C::SHAPE.optional_inputs | C::SHAPE.boxed & !self.mapped;
        let ignores_edges =
            const { !C::Epilogue::NEEDS.may_panic } & (C::SHAPE.reductions & self.present == 0);
        let unmasked = self.whole_rows & self.whole_cols | ignores_edges;
        unmasked & (self.present & unusual == 0) & (self.tma_sizes == ALL_SIZES) & !self.is_split
    }

    /// The same work, which must be plain, with constants that say so.
    #[inline(always)]
    pub fn as_plain<C: Config>(&self) -> Self {
        let present = self.present & !C::SHAPE.optional_inputs
            | C::SHAPE.boxed_inputs & !C::SHAPE.optional_inputs;
        Self {
            present,
            whole_rows: true,
            whole_cols: true,
            mapped: u32::MAX,
            tma_sizes: ALL_SIZES,
            is_split: false,
            ..*self
        }
    }

    #[inline(always)]
    pub fn corner(&self, cx: &Context, slab: u32, chunk: u32) -> Corner {
        Corner { row: self.row + 64 * slab, col: self.tile.col + chunk * cx.shape.chunk_cols }
    }

    #[inline(always)]
    pub fn has(&self, operand: usize) -> bool {
        self.present >> operand & 1 != 0
    }

    #[inline(always)]
    pub fn has_map(&self, operand: usize) -> bool {
        self.mapped >> operand & 1 != 0
    }
}
