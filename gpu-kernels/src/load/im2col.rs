//! Fills a tile's stages where the copy engine gathers one input from an image.
//!
//! It takes twice as long to fill a row with zeros as to load one, and a convolution is often narrower than its
//! tile. So boxes that lie past the edge are left out.

use super::share::{ALONG_K, Boxes, Share, TRANSPOSED};
use crate::block::{Barrier, Context, Cursor, Tile};
use crate::isa;
use crate::source::patches::Walk;
use crate::spec::launch::{EDGE_MAP, K_BLOCK_BYTES};

/// The most boxes of 64 rows in a tile of B.
const BOXES: usize = 4;

/// The part of a share that is loaded, of the `left` rows from the tile's first to the edge.
#[inline(always)]
fn trimmed(share: Share, left: u32) -> Share {
    Share { rows: if share.has_parts { share.rows } else { share.rows.min(left) }, ..share }
}

/// The rows of a share's boxes, in all the blocks. There are at most four.
#[inline(always)]
fn in_whole_boxes(share: &Share) -> u32 {
    let mut rows = 0;
    for at in 0..BOXES as u32 {
        rows += if at * share.feed.box_rows < share.rows { share.feed.box_rows } else { 0 };
    }
    rows
}

/// Calls `load` with the addresses of each stage's A, of its B and of its `Full` barrier.
/// So many `rows` of each arrive.
#[inline(always)]
unsafe fn for_each_stage(
    cx: &Context,
    tile: &Tile,
    stage: &mut Cursor,
    rows: [u32; 2],
    mut load: impl FnMut([u32; 2], u32),
) {
    let [a_bytes, b_bytes] = [rows[0] * K_BLOCK_BYTES, rows[1] * K_BLOCK_BYTES];
    let (room_of_a, stage_bytes) = (cx.schedule.tile_rows * K_BLOCK_BYTES, cx.schedule.stage_bytes);
    isa::wait_for_previous_kernel();
    for _ in 0..tile.k_blocks {
        let (to, full) = (cx.shared(stage.index * stage_bytes), Barrier::Full.at(cx, stage.index));
        stage.wait_read(cx, Barrier::Empty);
        if isa::elect_one() {
            isa::leave_unspecified(to + a_bytes, room_of_a - a_bytes);
            isa::leave_unspecified(to + room_of_a + b_bytes, stage_bytes - room_of_a - b_bytes);
            isa::mbarrier_arrive_expecting(full, a_bytes + b_bytes);
        }
        load([to, to + room_of_a], full);
        stage.advance(cx.schedule.stages);
    }
}

/// A is patches, and the block's share of them is one box.
#[inline(always)]
pub unsafe fn fill_a<const B: Boxes>(
    cx: &Context,
    tile: &Tile,
    [a, b]: [Share; 2],
    stage: &mut Cursor,
) {
    let a = trimmed(a, tile.end_row.saturating_sub(tile.row));
    let mut b = trimmed(b, tile.cols.saturating_sub(tile.col));
    if B == ALONG_K && b.rows < b.first + b.feed.box_rows && !b.has_parts {
        b.first_map = EDGE_MAP;
    }
    let rows = [in_whole_boxes(&a), if B == ALONG_K { b.rows } else { in_whole_boxes(&b) }];
    let (sweep, ranks) = (cx.sweep(), if a.is_shared { a.ranks } else { 0 });
    let phase = sweep.phase(tile.group);
    let (map, corner) = ((cx.map(phase.map()), sweep.rank), phase.corner(tile.row + a.first));
    let (start, mut walk) = (sweep.window.start(tile.col), Walk::new(cx, &phase, tile.first_k));
    for_each_stage(cx, tile, stage, rows, |[of_a, of_b], full| {
        if a.first < a.rows && isa::elect_one() {
            let (to, channel) = (of_a + a.first * K_BLOCK_BYTES, start + walk.channel);
            isa::tma_load_patches(to, map, channel, corner, walk.offsets, full, ranks);
        }
        if B != ALONG_K || b.first < b.rows {
            b.load::<B>(cx, of_b, [tile.col, walk.channel, walk.tap], full);
        }
        walk.advance(cx);
    });
}

/// B is transposed patches. A k-block is a run of pixels, and each box keeps its tap and its channels.
#[inline(always)]
pub unsafe fn fill_b(cx: &Context, tile: &Tile, [a, b]: [Share; 2], stage: &mut Cursor) {
    let a = trimmed(a, tile.end_row.saturating_sub(tile.row));
    let b = trimmed(b, tile.cols.saturating_sub(tile.col));
    let (sweep, ranks) = (cx.sweep(), if b.is_shared { b.ranks } else { 0 });
    let (map, boxes) = ((cx.map(1), sweep.rank), b.most_rows.div_ceil(64) as usize);
    let (start, mut columns, mut k) = (sweep.window.start(tile.row), [[0; 3]; BOXES], tile.first_k);
    for turn in 0..BOXES {
        if turn < boxes {
            let [x, y, z, channel] =
                sweep.column(start, tile.col + b.first + turn as u32 * b.stride);
            // A producer has few registers.
            columns[turn] = [isa::opaque(x | y << 16), z, channel];
        }
    }
    for_each_stage(
        cx,
        tile,
        stage,
        [in_whole_boxes(&a), in_whole_boxes(&b)],
        |[of_a, of_b], full| {
            let corner = sweep.only_phase().corner(k);
            for turn in 0..BOXES {
                let (at, [inner, z, channel]) = (b.first + turn as u32 * b.stride, columns[turn]);
                if turn < boxes && at < b.rows && isa::elect_one() {
                    let (to, offsets) =
                        (of_b + at * K_BLOCK_BYTES, [inner & 0xffff, inner >> 16, z]);
                    isa::tma_load_patches(to, map, channel, corner, offsets, full, ranks);
                }
            }
            a.load::<TRANSPOSED>(cx, of_a, [tile.row, k, 0], full);
            k += cx.shape.k_block_depth();
        },
    );
}
