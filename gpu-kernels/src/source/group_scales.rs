//! The scale words of a packed B, on their way to shared memory.
//!
//! A stage has a word for each of the tile's rows of B, gates and then ups, for each group that its
//! k-block reaches. Past the edge they are zeros.

use crate::block::{Context, Tile, lane};
use crate::isa;
use crate::spec::Matrix;

/// Where a stage's words lie.
#[inline(always)]
pub fn stage_address(cx: &Context, stage: u32) -> u32 {
    let groups = cx.shape.k_block.groups(cx.problem.group_shift);
    cx.shared(cx.schedule.scales) + stage * groups * 4 * cx.shape.variant.cols as u32
}

/// A tile's words, of which a lane copies four neighbours in every 128.
pub struct GroupScales {
    /// For each of this lane's fours, its address in the first group and how many of it exist.
    fours: [(u64, u32); 2],
    /// In bytes, between the words of a four.
    step: u64,
    /// Whether every four is 16 aligned bytes.
    is_packed: bool,
}

impl GroupScales {
    #[inline(always)]
    pub unsafe fn new(cx: &Context, tile: &Tile) -> Self {
        let (all, parts) = (cx.matrix(&cx.problem.scale_b, tile.group), cx.shape.is_gated());
        let part = |part| cx.part(all.transposed(), 1 + u32::from(parts), part, tile.cols);
        let mut fours = [(0, 0); 2];
        for turn in 0..cx.shape.variant.cols.div_ceil(128) {
            let at = 128 * turn as u32 + 4 * lane();
            let col = tile.col + at % cx.shape.tile_cols;
            let address = part(at / cx.shape.tile_cols % 2).at(0, col);
            let is_in_tile = at < cx.shape.variant.cols as u32;
            fours[turn] = (address, tile.cols.saturating_sub(col).min(4) * u32::from(is_in_tile));
        }
        let Matrix { address, row_stride, col_stride: step } = part(0);
        let is_aligned = (address | part(1).address | row_stride).is_multiple_of(16);
        Self { fours, step, is_packed: (step == 4) & is_aligned }
    }

    /// Asks L2 for the words of the tile's first k-blocks, as `TmaLoader::prefetch` does for their codes.
    #[inline(always)]
    pub unsafe fn prefetch(&self, cx: &Context, tile: &Tile) {
        let k_blocks = tile.k_blocks.min(cx.schedule.b.early.k_blocks);
        let end = tile.end_k.min(tile.first_k + k_blocks * cx.shape.k_block_depth());
        let (shift, (address, count)) = (cx.problem.group_shift, self.fours[0]);
        for group in tile.first_k >> shift..(end + (1 << shift) - 1) >> shift {
            if count > 0 {
                isa::prefetch_into_l2(address + u64::from(group) * cx.problem.scale_b.strides[2]);
            }
        }
    }

    /// Starts copying the words of the k-block at `k`.
    #[inline(always)]
    pub unsafe fn copy(&self, cx: &Context, k: u32, stage: u32) {
        let (shift, cols) = (cx.problem.group_shift, cx.shape.variant.cols as u32);
        let mut to = stage_address(cx, stage) + 16 * lane();
        for group in k >> shift..(k >> shift) + cx.shape.k_block.groups(shift) {
            let exists = group << shift < cx.problem.depth;
            for turn in 0..cols.div_ceil(128) {
                let (first, count) = self.fours[turn as usize];
                let from = first.wrapping_add(u64::from(group) * cx.problem.scale_b.strides[2]);
                let (to, count) = (to + 512 * turn, count * u32::from(exists));
                let is_in_tile = 128 * turn + 4 * lane() < cols;
                if self.is_packed {
                    if is_in_tile {
                        isa::copy_async::<16>(to, from, 4 * count);
                    }
                    continue;
                }
                for word in 0..4 {
                    let from = from.wrapping_add(u64::from(word) * self.step);
                    if is_in_tile {
                        isa::copy_async::<4>(to + 4 * word, from, 4 * u32::from(word < count));
                    }
                }
            }
            to += 4 * cols;
        }
    }
}
