//! The boxes of a k-block that one block of a cluster asks the copy engine for.

use crate::block::{Context, Tile};
use crate::isa;
use crate::spec::launch::{Early, Feed, K_BLOCK_BYTES};

/// What a loop over k-blocks knows of an operand's boxes when it is compiled.
pub type Boxes = u8;
/// K is contiguous, so that the block has at most one box of each part.
pub const ALONG_K: Boxes = 0;
/// Each box has 64 rows.
pub const TRANSPOSED: Boxes = 1;
/// Nothing, and the plain loader may take some k-blocks.
pub const ANY: Boxes = 2;

/// This block's share of one operand's tile: every `stride`-th box from `first`. The blocks in
/// `ranks` need the same tile, and each sends its boxes to all.
#[derive(Clone, Copy)]
pub struct Share {
    pub feed: Feed,
    /// In rows of the tile.
    pub first: u32,
    pub stride: u32,
    pub rows: u32,
    /// In any schedule, and so a constant.
    pub most_rows: u32,
    /// A gated B has a map for each of its two parts.
    pub first_map: usize,
    pub has_parts: bool,
    /// Of each row in a box.
    pub line_bytes: u32,
    pub ranks: u16,
    pub is_shared: bool,
}

impl Share {
    #[inline(always)]
    pub unsafe fn of_a_and_b(cx: &Context) -> [Self; 2] {
        let ([along_m, along_n], [place_m, place_n]) = (cx.schedule.cluster, cx.multicast_place());
        let share =
            |feed: Feed, place, sharers, [rows, most_rows]: [u32; 2], first_map, ranks: u32| Self {
                feed,
                first: place * feed.box_rows,
                stride: sharers * feed.box_rows,
                rows,
                most_rows,
                first_map,
                has_parts: cx.shape.is_gated() && first_map != 0,
                line_bytes: if first_map == 0 { K_BLOCK_BYTES } else { cx.shape.k_block.b_bytes },
                ranks: ranks as u16,
                is_shared: sharers > 1,
            };
        let column = (1 << along_m) - 1;
        // One bit in every `along_m`: the digits are the patterns for 4, 2 and 1.
        let row = (0x1_5f >> (along_m / 2 * 4)) & ((1 << cx.multicast_size()) - 1);
        let (rows, cols) = (
            [cx.schedule.tile_rows, 2 * cx.shape.variant.rows as u32],
            [cx.tile_cols() << u32::from(cx.shape.is_gated()), cx.shape.variant.cols as u32],
        );
        [
            share(cx.schedule.a, place_n, along_n, rows, 0, row << place_m),
            share(cx.schedule.b, place_m, along_m, cols, 1, column << (along_m * place_n)),
        ]
    }

    #[inline(always)]
    pub fn is_transposed(&self, cx: &Context) -> bool {
        cx.shape.transposes() && self.feed.transposed
    }

    /// Calls `copy` with each box's offset in the tile, its map and its coordinates.
    #[inline(always)]
    fn for_each_box<const BOXES: Boxes>(
        &self,
        cx: &Context,
        [row, k, group]: [u32; 3],
        copy: impl Fn(u32, u64, [u32; 3]),
    ) {
        let has_parts = self.has_parts;
        let copy_from = |at: u32| {
            let is_up = has_parts && at >= cx.shape.tile_cols;
            let row = row + at - if is_up { cx.shape.tile_cols } else { 0 };
            let is_transposed = BOXES == TRANSPOSED || BOXES == ANY && self.is_transposed(cx);
            let coordinates = if is_transposed { [row, k, group] } else { [k, row, group] };
            copy(at * self.line_bytes, cx.map(self.first_map + usize::from(is_up)), coordinates);
        };
        if BOXES == ALONG_K {
            copy_from(self.first);
            if has_parts && self.stride < self.rows {
                copy_from(self.stride);
            }
            return;
        }
        if BOXES == TRANSPOSED {
            for turn in 0..self.most_rows.div_ceil(64) {
                let at = self.first + turn * self.stride;
                if at >= self.rows {
                    break;
                }
                copy_from(at);
            }
            return;
        }
        let mut at = self.first;
        while at < self.rows {
            copy_from(at);
            at += self.stride;
        }
    }

    /// `taker` counts the clusters that need these rows, and `start` gives a box's start from its K.
    #[inline(always)]
    pub unsafe fn prefetch(
        &self,
        cx: &Context,
        tile: &Tile,
        [row, group]: [u32; 2],
        taker: u32,
        start: impl Fn(u32) -> u32,
    ) {
        let Early { k_blocks, takers } = self.feed.early;
        let mut k_block = taker & (takers - 1);
        while k_block < k_blocks.min(tile.k_blocks) {
            let k = start(tile.start_of_k_blocks(cx) + k_block * cx.shape.k_block_depth());
            self.for_each_box::<ANY>(cx, [row, k, group], |_, map, at| {
                if isa::elect_one() {
                    isa::tma_prefetch(map, at, self.feed.eviction.0);
                }
            });
            k_block += takers;
        }
    }

    #[inline(always)]
    pub unsafe fn load<const BOXES: Boxes>(
        &self,
        cx: &Context,
        to: u32,
        origin: [u32; 3],
        full: u32,
    ) {
        let policy = self.feed.eviction.0;
        if self.is_shared {
            self.for_each_box::<BOXES>(cx, origin, |offset, map, at| {
                if isa::elect_one() {
                    isa::tma_load_multicast(to + offset, map, at, full, self.ranks, policy);
                }
            });
        } else {
            self.for_each_box::<BOXES>(cx, origin, |offset, map, at| {
                if isa::elect_one() {
                    isa::tma_load(to + offset, map, at, full, policy);
                }
            });
        }
    }
}
