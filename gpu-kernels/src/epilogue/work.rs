//! What a warp has to do in one tile.

use super::cover::{ALL_SIZES, Cover};
use crate::block::{Config, Context, Tile};
use crate::isa;
use crate::schedule::WarpPosition;
use crate::spec::{Image, Matrix};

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
    pub cover: Cover,
    /// The matrices that have tensor maps.
    pub mapped: u32,
    pub is_split: bool,
    /// As the schedule's.
    pub output_depth: u32,
    /// The scalar reductions that have a result for each group.
    pub per_group: u32,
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
        let present =
            isa::uniform(isa::load_shared(record + Tile::PRESENT_OFFSET)) & !C::SHAPE.unsupported;
        Self {
            position,
            tile: *tile,
            record,
            present,
            row: tile.row + position.slab_row(),
            cover: match const { C::SHAPE.is_multistage() } {
                true => Cover::of::<C>(cx, position, tile, present, false),
                false => Cover::read(record, position.warp),
            },
            mapped: cx.schedule.mapped,
            is_split: cx.split_k() > 1,
            output_depth: cx.schedule.output_depth,
            per_group: cx.schedule.batched & C::SHAPE.scalar_outputs,
        }
    }

    /// Whether plain work also has every optional output, a ring of two boxes, and no scalar to fold for
    /// its group.
    #[inline(always)]
    pub fn is_complete<C: Config>(&self) -> bool {
        (C::SHAPE.optional_outputs & !self.present == 0)
            & (self.per_group == 0)
            & ((self.output_depth == 2) | C::SHAPE.is_multistage())
    }

    /// The same work, which must be plain and complete, with constants that say so.
    #[inline(always)]
    pub fn as_complete<C: Config>(&self) -> Self {
        let plain = self.as_plain::<C>();
        Self {
            present: plain.present | C::SHAPE.optional_outputs,
            output_depth: 2,
            per_group: 0,
            ..plain
        }
    }

    /// The same work, which must be plain, with constants that say so.
    #[inline(always)]
    pub fn as_plain<C: Config>(&self) -> Self {
        let present = self.present & !C::SHAPE.optional_inputs
            | C::SHAPE.boxed_inputs & !C::SHAPE.optional_inputs;
        Self {
            present,
            cover: Cover { whole_rows: true, whole_cols: true, tma_sizes: ALL_SIZES, ..self.cover },
            mapped: u32::MAX,
            is_split: false,
            ..*self
        }
    }

    #[inline(always)]
    pub fn corner(&self, cx: &Context, slab: u32, chunk: u32) -> Corner {
        Corner {
            row: self.row + cx.shape.variant.slab_step() * slab,
            col: self.tile.col + chunk * cx.shape.chunk_cols,
        }
    }

    /// A matrix operand of a convolution.
    #[inline(always)]
    pub fn image(&self, cx: &Context, operand: usize) -> Image {
        cx.operands[operand].slot.view.image(cx.sweep().given.geometry.output_pixels)
    }

    /// The address of an element in one of the tile's rows of an operand, which in the tile's group is `matrix`.
    #[inline(always)]
    pub unsafe fn at(
        &self,
        cx: &Context,
        operand: usize,
        matrix: &Matrix,
        [row, col]: [u32; 2],
    ) -> u64 {
        match cx.shape.convolves() {
            true => self.image(cx, operand).at(self.tile.true_row(cx, self.record, row), col),
            false => matrix.at(row, col),
        }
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
