//! An A whose rows are named by index. Hopper's TMA cannot follow a list, so a warp copies them.

use crate::block::{Context, Tile, lane};
use crate::isa;
use crate::isa::elements::swizzled;
use crate::spec::SCALE_DEPTH;
use crate::spec::launch::{K_BLOCK_BYTES, SLAB_ROWS};

/// The rows whose copies start together.
const BATCH: u32 = 32;

/// Where a row of the first batch has its number. Those of every eighth are together.
#[inline(always)]
fn listed(cx: &Context, row: u32) -> u32 {
    cx.shared(cx.schedule.gathered) + 16 * (row % 8) + 4 * (row / 8)
}

/// A tile's rows of A, whose numbers are listed in shared memory. The one after A's last stands for zeros.
///
/// The planner sees that they start on 16 bytes, are under 4 GiB apart, and can be read in units of 16.
pub struct GatheredRows {
    /// How many runs of [`BATCH`] rows the tile has.
    batches: u32,
    /// Made for each tile, so that nothing made from it holds a register in the loader's other loops.
    lane: u32,
}

impl GatheredRows {
    #[inline(always)]
    pub unsafe fn list(cx: &Context, tile: &Tile) -> Self {
        let (rows, lane) = (tile.end_row.saturating_sub(tile.row), lane() + tile.zero());
        isa::sync_warp();
        for turn in 0..cx.padded_rows() / 32 {
            let row = 32 * turn + lane;
            let entry = cx.problem.a_rows + 4 * u64::from(tile.row + row);
            let index = if row < rows { isa::load_global(entry) } else { u32::MAX };
            isa::store_shared(listed(cx, lane) + 4 * BATCH * turn, index.min(cx.problem.a.extent));
        }
        isa::sync_warp();
        Self { batches: rows.div_ceil(BATCH), lane }
    }

    /// Starts copying the k-block at `k`. Four lanes take half a line, of every eighth row in a batch.
    ///
    /// A copy holds the registers of its address for some 70 cycles, and ptxas would use one pair for
    /// them all. So the first copy is made to depend on all four, and each serves two copies.
    #[inline(always)]
    pub unsafe fn copy(&self, cx: &Context, k: u32, stage: u32) {
        let (bytes, a_boxes) = (cx.shape.input_bytes(), cx.shape.k_block.a_boxes);
        // Neighbouring fours of lanes then write different banks.
        let (first, unit) = (self.lane / 8 + (self.lane & 4), self.lane % 4);
        for a_box in 0..if a_boxes == 1 { 1 } else { isa::opaque(a_boxes) } {
            let lines = cx.schedule.tile_rows * K_BLOCK_BYTES;
            let start = cx.shared(stage * cx.schedule.stage_bytes + a_box * lines);
            let filled = lines.min(self.batches * BATCH * K_BLOCK_BYTES);
            if self.lane == 0 {
                isa::leave_unspecified(start + filled, lines - filled);
            }
            let col = k + (a_box * K_BLOCK_BYTES + 16 * unit) / bytes;
            let bound = |col| if col < cx.problem.depth { cx.problem.a.extent } else { 0 };
            let bounds = [bound(col), bound(col + 64 / bytes)];
            let from = cx.problem.a.address + u64::from(col) * u64::from(bytes);
            let mut to = start + swizzled(first, 16 * unit, K_BLOCK_BYTES);
            for batch in 0..self.batches {
                let indices: [u32; 4] = isa::load_shared(listed(cx, first) + 4 * BATCH * batch);
                let (mut rows, mut zero) = ([0; 4], 0);
                for at in 0..4 {
                    rows[at] =
                        isa::wide_multiply_add(indices[at], cx.problem.a.strides[1] as u32, from);
                    zero |= rows[at] as u32 & 1;
                }
                to |= zero;
                for at in 0..8 {
                    let (eighth, half) = (at / 2, at % 2);
                    if 8 * eighth < SLAB_ROWS as usize || !cx.is_swapped() {
                        let to = (to ^ (64 * half as u32)) + eighth as u32 * 8 * K_BLOCK_BYTES;
                        let from = rows[eighth].wrapping_add(64 * half as u64);
                        isa::copy_unit_async(to, from, indices[eighth] < bounds[half]);
                    }
                }
                to += BATCH * K_BLOCK_BYTES;
            }
        }
    }

    /// Starts copying the rows' block scales of the k-block at `k` to `to`.
    #[inline(always)]
    pub unsafe fn copy_scales(&self, cx: &Context, k: u32, to: u32) {
        let scales = cx.matrix(&cx.problem.scale_a, 0);
        for turn in 0..cx.padded_rows() / 32 {
            let offset = 128 * turn + 4 * self.lane;
            let index = isa::load_shared(listed(cx, self.lane) + 4 * BATCH * turn);
            let from = scales.at(index, k / SCALE_DEPTH);
            isa::copy_async::<4>(to + offset, from, 4 * u32::from(index < cx.problem.a.extent));
        }
    }
}
