//! How A and B lie in a stage of a multistage block.

use crate::block::{Context, Shape, Shaped, Tile};
use crate::isa;
use crate::isa::elements::swizzled;
use crate::source::patches::Patches;
use crate::spec::Matrix;
use crate::spec::launch::K_BLOCK_BYTES;
use core::marker::PhantomData;

/// A kernel's constants and the layout of its inputs, as a type.
pub trait Staging {
    fn shape<'a>(cx: &Context<'a>) -> &'a Shape;
    /// Of A (side 0) or of B (side 1).
    fn panel(cx: &Context, side: usize) -> Panel;
}

/// With A and B each transposed or not.
pub struct Staged<S, const A: bool, const B: bool>(PhantomData<S>);

impl<S: Shaped, const A: bool, const B: bool> Staging for Staged<S, A, B> {
    #[inline(always)]
    fn shape<'a>(cx: &Context<'a>) -> &'a Shape {
        S::shape(cx)
    }

    #[inline(always)]
    fn panel(cx: &Context, side: usize) -> Panel {
        Panel::new(S::shape(cx), side, if side == 0 { A } else { B })
    }
}

/// One k-block of the block's rows of A or of B.
///
/// It has one *part*, or the gates and then the ups. A part is *boxes*, which are 128 bytes apart along
/// the axis that is contiguous in global memory. A box has a *line* for each step along the other.
#[derive(Clone, Copy)]
pub struct Panel {
    /// 0 for A, and 1 for B.
    pub side: usize,
    /// Whether its lines run along the rows, and not along K.
    pub transposed: bool,
    /// From the start of the stage.
    pub offset: u32,
    pub parts: u32,
    pub boxes: u32,
    pub lines: u32,
    pub line_bytes: u32,
    /// The CUDA cores read a transposed panel a line at a time, which needs no swizzle.
    pub is_swizzled: bool,
    /// The lines that the block's threads copy at once, 16 bytes each.
    pub lines_per_pass: u32,
}

impl Panel {
    #[inline(always)]
    fn new(shape: &Shape, side: usize, transposed: bool) -> Self {
        let (rows_of_a, k_block) = (shape.variant.rows as u32, shape.k_block);
        let rows = if side == 0 { rows_of_a } else { shape.tile_cols * shape.variant.abreast() };
        let boxes = if side == 0 { k_block.a_boxes } else { 1 };
        let line_bytes = if side == 0 { K_BLOCK_BYTES } else { k_block.b_bytes };
        Self {
            side,
            transposed,
            offset: if side == 0 { 0 } else { rows_of_a * k_block.a_boxes * K_BLOCK_BYTES },
            parts: 1 + u32::from(side == 1 && shape.is_gated()),
            boxes: if transposed { rows.div_ceil(k_block.depth) } else { boxes },
            lines: if transposed { k_block.depth } else { rows },
            line_bytes,
            lines_per_pass: shape.variant.multistage_threads() * 16 / line_bytes,
            is_swizzled: !(transposed && shape.is_exact()),
        }
    }

    /// The offset in the stage of a box.
    #[inline(always)]
    pub fn box_at(&self, part: u32, index: u32) -> u32 {
        self.offset + (part * self.boxes + index) * self.lines * self.line_bytes
    }

    /// The offset in a box of a byte of a line.
    #[inline(always)]
    pub fn place(&self, line: u32, byte: u32) -> u32 {
        let plain = line * self.line_bytes + byte;
        if self.is_swizzled { swizzled(line, byte, self.line_bytes) } else { plain }
    }

    /// This thread's line and byte in the first pass.
    #[inline(always)]
    pub fn own_unit(&self, tile: &Tile) -> (u32, u32) {
        let byte = 16 * (isa::thread_index() + tile.zero());
        (byte / self.line_bytes, byte % self.line_bytes)
    }

    /// The block's first row in the matrix, and how many it has from there.
    #[inline(always)]
    pub fn rows(&self, cx: &Context, tile: &Tile) -> (u32, u32) {
        let (first, end) =
            if self.side == 0 { (tile.row, tile.end_row) } else { (tile.col, tile.cols) };
        let before = if self.side == 0 { 0 } else { Patches::first_row_of_b(cx, tile) };
        (before + first, end.saturating_sub(first))
    }

    /// One part of A or B, with rows along M or N.
    #[inline(always)]
    pub fn part(&self, cx: &Context, whole: Matrix, part: u32, tile: &Tile) -> Matrix {
        cx.part(whole.transposed(), self.parts, part, tile.cols).transposed()
    }

    /// The element of a row that holds column `k`.
    #[inline(always)]
    pub fn element_of(&self, cx: &Context, k: u32) -> u32 {
        let bits = cx.shape.inputs.1.code_bits();
        if self.side == 1 && bits != 0 { k / (32 / bits) } else { k }
    }
}
