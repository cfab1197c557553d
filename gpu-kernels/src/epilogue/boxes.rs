//! A box: 16 rows of up to 128 bytes in shared memory, as TMA moves them.

use super::{Corner, Work};
use crate::block::{Context, lane};
use crate::isa::elements::{load_global, load_shared, store_global, store_shared, swizzled};
use crate::isa::sm90;
use crate::spec::Matrix;
use crate::spec::sm90::layout::{SLAB_ROWS, box_cols};

#[derive(Clone, Copy)]
pub struct Box {
    pub address: u32,
    pub element_bytes: u32,
    pub cols: u32,
}

/// The part of a matrix that lies under a box.
#[derive(Clone, Copy)]
struct Window {
    matrix: Matrix,
    rows: u32,
    cols: u32,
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

    #[inline(always)]
    unsafe fn window(
        &self,
        cx: &Context,
        work: &Work,
        operand: usize,
        part: u32,
        corner: Corner,
    ) -> Window {
        let matrix = cx.matrix(&cx.operands[operand].slot.view, work.tile.group);
        let matrix = cx.part(matrix, cx.shape.parts(operand), part, work.tile.cols);
        Window {
            matrix: Matrix { address: matrix.at(corner.row, corner.col), ..matrix },
            rows: (work.tile.end_row - corner.row).min(SLAB_ROWS),
            cols: work.tile.cols.saturating_sub(corner.col).min(self.cols),
        }
    }

    #[inline(always)]
    fn element(&self, row: u32, col: u32) -> u32 {
        self.address + swizzled(row, col * self.element_bytes, self.line_bytes())
    }

    /// Copies the box out with ordinary stores, at any strides.
    #[inline]
    pub unsafe fn copy_out(
        &self,
        cx: &Context,
        work: &Work,
        operand: usize,
        part: u32,
        corner: Corner,
    ) {
        let window = self.window(cx, work, operand, part, corner);
        let (Window { matrix, cols, .. }, bytes) = (window, self.element_bytes);
        let aligned =
            (matrix.address | matrix.row_stride | u64::from(cols * bytes)).is_multiple_of(16);
        let wide = aligned && matrix.col_stride == bytes.into();
        let per_lane = if wide { 16 / bytes } else { 1 };
        // Every lane makes the same turns, so that ptxas sees the warp stay together.
        for turn in 0..sm90::uniform(SLAB_ROWS * self.cols / 32 / per_lane) {
            let at = (32 * turn + lane()) * per_lane;
            let (row, col) = self.place(!wide && window.runs_down(), at);
            if window.has(row, col) {
                let (from, to) = (self.element(row, col), matrix.at(row, col));
                if wide {
                    sm90::store_global(to, sm90::load_shared::<[u32; 4]>(from));
                } else {
                    store_global(to, bytes, load_shared(from, bytes));
                }
            }
        }
    }

    /// Fills the box with ordinary loads, at any strides, and with zeros past the edge.
    #[inline]
    pub unsafe fn copy_in(
        &self,
        cx: &Context,
        work: &Work,
        operand: usize,
        part: u32,
        corner: Corner,
    ) {
        let window = self.window(cx, work, operand, part, corner);
        // A matrix's elements have at most 32 bits.
        let bytes = if self.element_bytes > 2 { 4 } else { self.element_bytes.max(1) };
        // The loop below waits for each load in turn, so it first asks for their cache lines.
        for half in 0..2 {
            let (row, col) = if window.runs_down() {
                (0, lane() + 32 * half)
            } else {
                (lane() / 2, (lane() % 2 + 2 * half) * self.cols / 4)
            };
            if window.has(row, col) {
                sm90::prefetch_global(window.matrix.at(row, col));
            }
        }
        for turn in 0..sm90::opaque(SLAB_ROWS * self.cols / 32) {
            let at = 32 * turn + lane();
            let (row, col) = self.place(window.runs_down(), at);
            let bits = if window.has(row, col) {
                load_global(window.matrix.at(row, col), bytes)
            } else {
                0
            };
            store_shared(self.element(row, col), bytes, bits);
        }
    }

    /// The row and column of element `at`, counting down the columns or along the rows.
    #[inline(always)]
    fn place(&self, down: bool, at: u32) -> (u32, u32) {
        if down {
            (at % SLAB_ROWS, at / SLAB_ROWS)
        } else {
            (at >> self.cols.trailing_zeros(), at & (self.cols - 1))
        }
    }
}

impl Window {
    /// Whether a warp's accesses coalesce better down a column than along a row.
    #[inline(always)]
    fn runs_down(&self) -> bool {
        self.matrix.row_stride < self.matrix.col_stride
    }

    #[inline(always)]
    fn has(&self, row: u32, col: u32) -> bool {
        row < self.rows && col < self.cols
    }
}
