//! Moves a box with a warp's own loads and stores, at any strides.

use super::Work;
use super::boxes::{Box, Piece, Route};
use crate::block::{Context, lane};
use crate::isa;
use crate::isa::elements::{load_global, load_shared, store_global, store_shared, swizzled};
use crate::spec::Matrix;
use crate::spec::launch::SLAB_ROWS;

pub struct Direct;

impl Route for Direct {
    #[inline]
    unsafe fn store(cx: &Context, work: &Work, piece: Piece) {
        let (window, shared) = (Window::under(cx, work, piece), piece.shared);
        let (Window { matrix, cols, .. }, bytes) = (window, shared.element_bytes);
        let aligned =
            (matrix.address | matrix.row_stride | u64::from(cols * bytes)).is_multiple_of(16);
        let wide = aligned && matrix.col_stride == bytes.into();
        let per_lane = if wide { 16 / bytes } else { 1 };
        // Every lane makes the same turns, so that ptxas sees the warp stay together.
        for turn in 0..isa::uniform(SLAB_ROWS * shared.cols / 32 / per_lane) {
            let at = (32 * turn + lane()) * per_lane;
            let (row, col) = shared.place(!wide && window.runs_down(), at);
            if window.has(row, col) {
                let (from, to) = (shared.element(row, col), matrix.at(row, col));
                if wide {
                    isa::store_global(to, isa::load_shared::<[u32; 4]>(from));
                } else {
                    store_global(to, bytes, load_shared(from, bytes));
                }
            }
        }
    }
}

/// Fills the box, with zeros past the edge.
#[inline]
pub unsafe fn load(cx: &Context, work: &Work, piece: Piece) {
    let (window, shared) = (Window::under(cx, work, piece), piece.shared);
    // A matrix's elements have at most 32 bits.
    let bytes = if shared.element_bytes > 2 { 4 } else { shared.element_bytes.max(1) };
    // The loop below waits for each load in turn, so it first asks for their cache lines.
    for half in 0..2 {
        let (row, col) = if window.runs_down() {
            (0, lane() + 32 * half)
        } else {
            (lane() / 2, (lane() % 2 + 2 * half) * shared.cols / 4)
        };
        if window.has(row, col) {
            isa::prefetch_global(window.matrix.at(row, col));
        }
    }
    for turn in 0..isa::opaque(SLAB_ROWS * shared.cols / 32) {
        let at = 32 * turn + lane();
        let (row, col) = shared.place(window.runs_down(), at);
        let bits =
            if window.has(row, col) { load_global(window.matrix.at(row, col), bytes) } else { 0 };
        store_shared(shared.element(row, col), bytes, bits);
    }
}

impl Box {
    #[inline(always)]
    pub fn element(&self, row: u32, col: u32) -> u32 {
        self.address + swizzled(row, col * self.element_bytes, self.line_bytes())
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

/// The part of a matrix that lies under a box.
#[derive(Clone, Copy)]
struct Window {
    matrix: Matrix,
    rows: u32,
    cols: u32,
}

impl Window {
    #[inline(always)]
    unsafe fn under(
        cx: &Context,
        work: &Work,
        Piece { operand, part, corner, shared }: Piece,
    ) -> Self {
        let matrix = cx.matrix(&cx.operands[operand].slot.view, work.tile.group);
        let matrix = cx.part(matrix, cx.shape.parts(operand), part, work.tile.cols);
        Self {
            matrix: Matrix { address: matrix.at(corner.row, corner.col), ..matrix },
            rows: (work.tile.end_row - corner.row).min(SLAB_ROWS),
            cols: work.tile.cols.saturating_sub(corner.col).min(shared.cols),
        }
    }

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
