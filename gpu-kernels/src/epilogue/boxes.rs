//! A box: 16 rows of up to 128 bytes in shared memory, as TMA moves them.

use super::{Corner, Work};
use crate::block::{Context, lane};
use crate::isa;
use crate::isa::elements::swizzled;
use crate::spec::launch::{SLAB_ROWS, box_cols};

#[derive(Clone, Copy)]
pub struct Box {
    pub address: u32,
    pub element_bytes: u32,
    pub cols: u32,
}

impl Box {
    #[inline(always)]
    pub fn new(cx: &Context, address: u32, element_bytes: u32) -> Self {
        let cols = box_cols(cx.shape.chunk_cols as usize, element_bytes as usize) as u32;
        Self { address, element_bytes, cols }
    }

    #[inline(always)]
    pub fn line_bytes(&self) -> u32 {
        self.cols * self.element_bytes
    }

    /// The box that lies `count` further on.
    #[inline(always)]
    pub fn after(self, count: u32) -> Self {
        Self { address: self.address + count * SLAB_ROWS * self.line_bytes(), ..self }
    }

    /// The address of this thread's pair of elements in its row `r` and in the `eight`-th run of
    /// eight columns.
    #[inline(always)]
    pub fn pair(&self, r: usize, eight: usize) -> u32 {
        let first = self.address
            + swizzled(lane() / 4, lane() % 4 * 2 * self.element_bytes, self.line_bytes());
        let byte = 8 * eight as u32 * self.element_bytes;
        (first ^ (byte & !15)) + byte % 16 + 8 * r as u32 * self.line_bytes()
    }

    /// This lane's address for `stmatrix` or `ldmatrix` of the `sixteen`-th run of 16 columns of
    /// 16-bit elements. The matrices are the two rows' pairs of one run of eight, then the next's.
    #[inline(always)]
    pub fn matrices(&self, sixteen: usize) -> u32 {
        (self.address + swizzled(lane() % 16, lane() / 16 * 16, self.line_bytes()))
            ^ (32 * sixteen as u32)
    }
}

/// A box, and the place in one part of an operand that it is read from or written to.
#[derive(Clone, Copy)]
pub struct Piece {
    pub operand: usize,
    pub part: u32,
    pub corner: Corner,
    pub shared: Box,
}

/// A way from a box to global memory.
pub trait Route {
    /// The box has been fenced for the async proxy. It is not filled again before the warp's next
    /// bulk group has been read.
    unsafe fn store(cx: &Context, work: &Work, piece: Piece);
}

/// By the operand's tensor map.
pub struct ByTma;

impl Route for ByTma {
    #[inline(always)]
    unsafe fn store(cx: &Context, work: &Work, piece: Piece) {
        let (map, at) = piece.in_map(cx, work);
        if isa::elect_one() {
            isa::tma_store(map, at, piece.shared.address, cx.schedule.output_eviction.0);
        }
    }
}

impl Piece {
    /// Its tensor map, and its coordinates there.
    #[inline(always)]
    pub fn in_map(&self, cx: &Context, work: &Work) -> (u64, [u32; 3]) {
        // A map's third extent is 1 where groups share a matrix.
        let is_batched = cx.schedule.batched >> self.operand & 1 != 0;
        let group = if is_batched { work.tile.group } else { 0 };
        (
            cx.map(cx.shape.first_map[self.operand] + self.part as usize),
            [self.corner.col, self.corner.row, group],
        )
    }
}
