//! A multistage block's way to any k-block: at any alignment and strides, cut by its group, or gathered.
//!
//! It runs while the accumulators hold most registers, so its loops stay rolled.

use super::Staging;
use crate::block::{Context, Tile};
use crate::isa;
use crate::isa::elements::{load_global, store_shared};
use crate::spec::launch::K_BLOCK_BYTES;

/// This thread's share of the panel at `k`, with zeros for all that lies outside the group.
#[inline]
pub unsafe fn copy<L: Staging, const SIDE: usize>(cx: &Context, stage: u32, k: u32) {
    let (shape, panel) = (L::shape(cx), L::panel(cx, SIDE));
    let tile = Tile::read(Tile::record_of_squad(cx, 0));
    let (view, dtype) = match panel.side {
        0 => (&cx.problem.a, shape.inputs.0),
        _ => (&cx.problem.b, shape.inputs.1),
    };
    let (bytes, (first_row, rows)) = (dtype.bytes() as u32, panel.rows(cx, &tile));
    let (end, k) = if dtype.code_bits() == 0 {
        (tile.end_k, k)
    } else {
        (view.extent, panel.element_of(cx, k))
    };
    // Only block scales start a k-block before its group.
    let along_k = (if shape.block_scaled { tile.first_k.saturating_sub(k) } else { 0 }, end - k);
    let (lines, (first, end)) =
        if panel.transposed { (along_k.1, (0, rows)) } else { (rows, along_k) };

    let ((own_line, byte), step) = (panel.own_unit(&tile), panel.lines_per_pass);
    let passes = panel.lines.div_ceil(step);
    for turn in 0..isa::opaque(panel.parts * panel.boxes * passes) {
        let (part, index) =
            (turn / passes / panel.boxes % panel.parts, turn / passes % panel.boxes);
        let (line, element) =
            (turn % passes * step + own_line, (index * K_BLOCK_BYTES + byte) / bytes);
        let mut count = if line < lines { end.saturating_sub(element).min(16 / bytes) } else { 0 };
        let matrix = panel.part(cx, cx.matrix(view, tile.group), part, &tile);
        let (from, stride) = if panel.transposed {
            (matrix.at(first_row + element, k + line), matrix.row_stride)
        } else {
            let mut row = first_row + line;
            if panel.side == 0 && cx.problem.a_rows != 0 && count != 0 {
                row = isa::load_global(cx.problem.a_rows + 4 * u64::from(row));
                count = if row < view.extent { count } else { 0 };
                row = row.min(view.extent);
            }
            (matrix.at(row, k + element), matrix.col_stride)
        };
        let to = stage + panel.box_at(part, index) + panel.place(line, byte);
        let has_line = passes * step == panel.lines || line < panel.lines;
        let is_direct =
            (count == 0) | from.is_multiple_of(16) & (stride == bytes.into()) & (element >= first);
        // The warp takes one way, so that ptxas sees it stay together.
        if isa::warp_sum(u32::from(!is_direct)) == 0 {
            if has_line {
                isa::copy_async::<16>(to, from & !15, count * bytes);
            }
        } else {
            for at in 0..isa::opaque(16 / bytes) {
                let from = from.wrapping_add(u64::from(at).wrapping_mul(stride));
                let bits = if (at < count) & (element + at >= first) {
                    load_global(from, bytes)
                } else {
                    0
                };
                if has_line {
                    store_shared(to + at * bytes, bytes, bits);
                }
                isa::sync_warp();
            }
        }
        isa::sync_warp();
    }
}
