//! Moves a box of a convolution's matrix, whose rows may be a phase's and whose columns may lie in planes.

use super::Work;
use super::boxes::{Piece, Route};
use crate::block::{Context, lane};
use crate::isa;
use crate::isa::elements::{load_global, load_shared, store_global, store_shared};
use crate::spec::Image;
use crate::spec::launch::SLAB_ROWS;
use evt_core::operand::GateOrder;

/// The elements that a lane has in flight, where it moves them one at a time.
const BATCH: usize = 4;

pub struct ByPixel;

impl Route for ByPixel {
    #[inline]
    unsafe fn store(cx: &Context, work: &Work, piece: Piece) {
        let (under, bytes) = (Under::new(cx, work, piece), piece.shared.element_bytes);
        if under.has_units() {
            under.for_each_unit(|shared, global, is_inside| {
                isa::store_global_if(is_inside, global, isa::load_shared::<[u32; 4]>(shared));
            });
        } else {
            under.for_each_element(
                |shared, _, _| load_shared(shared, bytes),
                |_, global, is_inside, bits| {
                    if is_inside {
                        store_global(global, bytes, bits);
                    }
                },
            );
        }
    }
}

/// Fills the box, with zeros past the edge.
#[inline]
pub unsafe fn load(cx: &Context, work: &Work, piece: Piece) {
    let under = Under::new(cx, work, piece);
    // A matrix's elements have at most 32 bits.
    let bytes = if piece.shared.element_bytes > 2 { 4 } else { piece.shared.element_bytes.max(1) };
    for turn in 0..SLAB_ROWS * piece.shared.line_bytes() / (32 * 16) {
        isa::store_shared(piece.shared.address + 16 * (32 * turn + lane()), [0u32; 4]);
    }
    isa::sync_warp();
    if under.has_units() {
        under.for_each_unit(|_, global, is_inside| {
            if is_inside {
                isa::prefetch_global(global);
            }
        });
        under.for_each_unit(|shared, global, is_inside| {
            if is_inside {
                isa::store_shared(shared, isa::load_global::<[u32; 4]>(global));
            }
        });
    } else {
        under.for_each_element(
            |_, global, is_inside| if is_inside { load_global(global, bytes) } else { 0 },
            |shared, _, _, bits| store_shared(shared, bytes, bits),
        );
    }
}

/// The part of a matrix that lies under a box.
struct Under<'a> {
    cx: &'a Context<'a>,
    work: &'a Work,
    piece: Piece,
    image: Image,
}

impl<'a> Under<'a> {
    #[inline(always)]
    fn new(cx: &'a Context<'a>, work: &'a Work, piece: Piece) -> Self {
        Self { cx, work, piece, image: work.image(cx, piece.operand) }
    }

    /// Whether each 16 bytes of a line are together and aligned, and all inside the matrix or all outside.
    #[inline(always)]
    fn has_units(&self) -> bool {
        let (matrix, bytes) = (self.image.matrix, u64::from(self.piece.shared.element_bytes));
        let starts = matrix.address | matrix.row_stride | (u64::from(self.work.tile.cols) * bytes);
        let alternates = self.cx.shape.parts(self.piece.operand) == 2
            && self.cx.problem.gate == GateOrder::Alternating;
        starts.is_multiple_of(16) & (matrix.col_stride == bytes) & !alternates
    }

    /// The address of a line's pixel, and whether it is inside the matrix.
    #[inline(always)]
    unsafe fn row(&self, line: u32) -> (u64, bool) {
        let (row, tile) = (self.piece.corner.row + line, &self.work.tile);
        (self.image.start_of_row(tile.true_row(self.cx, self.work.record, row)), row < tile.end_row)
    }

    /// The bytes from there to a column of the box, and whether that is inside the matrix.
    #[inline(always)]
    fn col(&self, within: u32) -> (u64, bool) {
        let (Piece { operand, part, corner, .. }, cols) = (self.piece, self.work.tile.cols);
        let col = corner.col + within;
        let column = match self.cx.shape.parts(operand) {
            1 => col,
            _ => self.cx.problem.gate.column(part as usize, col, cols),
        };
        (self.image.offset_of_col(column), col < cols)
    }

    /// Calls `each` with both addresses of this lane's units, and whether they are inside the matrix.
    #[inline(always)]
    unsafe fn for_each_unit(&self, each: impl Fn(u32, u64, bool)) {
        let shared = self.piece.shared;
        let (shift, byte) =
            (shared.line_bytes().trailing_zeros(), 16 * (lane() + self.work.tile.zero()));
        let col = (byte & (shared.line_bytes() - 1)) >> shared.element_bytes.trailing_zeros();
        let (offset, has_col) = self.col(col);
        for turn in 0..SLAB_ROWS * shared.line_bytes() / (32 * 16) {
            let line = (32 * 16 * turn + byte) >> shift;
            let (start, has_row) = self.row(line);
            each(shared.element(line, col), start.wrapping_add(offset), has_row & has_col);
        }
    }

    /// The same for single elements, of which each is `read` and later given to `write`. Neighbouring lanes have
    /// neighbouring rows.
    #[inline(always)]
    unsafe fn for_each_element(
        &self,
        read: impl Fn(u32, u64, bool) -> u64,
        write: impl Fn(u32, u64, bool, u64),
    ) {
        let (Piece { corner, shared, .. }, lane) = (self.piece, lane() + self.work.tile.zero());
        let (start, has_row) = self.row(lane % SLAB_ROWS);
        let cols = self.work.tile.cols.saturating_sub(corner.col).min(shared.cols);
        for turn in 0..cols.div_ceil(2 * BATCH as u32) {
            let mut batch = [(0, 0, false, 0); BATCH];
            for at in 0..BATCH {
                let col = 2 * (turn * BATCH as u32 + at as u32) + lane / SLAB_ROWS;
                let ((offset, has_col), own) =
                    (self.col(col), shared.element(lane % SLAB_ROWS, col));
                let (global, is_inside) = (start.wrapping_add(offset), has_row & has_col);
                batch[at] = (own, global, is_inside, read(own, global, is_inside));
            }
            for at in 0..BATCH {
                let (own, global, is_inside, bits) = batch[at];
                write(own, global, is_inside, bits);
            }
            isa::sync_warp();
        }
    }
}
