//! Moves a box of an aligned matrix in units of 16 bytes, where there is no TMA.

use super::Work;
use super::boxes::{Piece, Route};
use crate::block::{Context, lane};
use crate::isa;
use crate::isa::elements::swizzled;
use crate::spec::View;
use crate::spec::launch::SLAB_ROWS;

pub struct InUnits;

impl Route for InUnits {
    /// The matrix's rows must end with a whole unit.
    #[inline(always)]
    unsafe fn store(cx: &Context, work: &Work, piece: Piece) {
        for_each_unit(cx, work, piece, |shared, global, bytes| {
            let unit: [u32; 4] = isa::load_shared(shared);
            isa::store_global_if(bytes > 0, global, unit);
        });
    }
}

/// Starts filling the box, with zeros past the edge.
#[inline(always)]
pub unsafe fn load(cx: &Context, work: &Work, piece: Piece) {
    for_each_unit(cx, work, piece, |shared, global, bytes| {
        isa::copy_async::<16>(shared, global & !15, bytes)
    });
}

/// Calls `each` with both addresses of this lane's units, and how many of their bytes lie inside the matrix.
#[inline(always)]
unsafe fn for_each_unit(cx: &Context, work: &Work, piece: Piece, each: impl Fn(u32, u64, u32)) {
    let (Piece { operand, part, corner, shared }, tile) = (piece, &work.tile);
    let (line_bytes, size) = (shared.line_bytes(), shared.element_bytes);
    let (line, byte, step) =
        (16 * lane() / line_bytes, 16 * lane() % line_bytes, 32 * 16 / line_bytes);
    let view = View { indirect: false, ..cx.operands[operand].slot.view };
    let matrix = cx.part(cx.matrix(&view, tile.group), cx.shape.parts(operand), part, tile.cols);

    let (row, col) = (corner.row + line, corner.col + byte / size);
    let bytes = tile.cols.saturating_sub(col).min(16 / size) * size;
    let mut global = matrix.at(row, 0).wrapping_add(u64::from(col) * u64::from(size));
    for turn in 0..SLAB_ROWS / step {
        let at = shared.address + swizzled(line + turn * step, byte, line_bytes);
        each(at, global, if row + turn * step < tile.end_row { bytes } else { 0 });
        global = global.wrapping_add(matrix.row_stride.wrapping_mul(step.into()));
    }
}
