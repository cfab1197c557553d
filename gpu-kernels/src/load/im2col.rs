//! Fills a tile's stages where the copy engine gathers one input from an image.

use super::share::{Boxes, Share, TRANSPOSED};
use crate::block::{Barrier, Context, Cursor, Tile};
use crate::isa;
use crate::source::patches::Walk;
use crate::spec::launch::K_BLOCK_BYTES;

/// The most boxes of 64 rows in a tile of B.
const BOXES: usize = 4;

/// Calls `load` with the addresses of each stage's A, of its B and of its `Full` barrier.
#[inline(always)]
unsafe fn for_each_stage(
    cx: &Context,
    tile: &Tile,
    stage: &mut Cursor,
    mut load: impl FnMut([u32; 2], u32),
) {
    isa::wait_for_previous_kernel();
    for _ in 0..tile.k_blocks {
        let (to, full) =
            (cx.shared(stage.index * cx.schedule.stage_bytes), Barrier::Full.at(cx, stage.index));
        stage.wait_read(cx, Barrier::Empty);
        if isa::elect_one() {
            isa::mbarrier_arrive_expecting(full, cx.schedule.stage_bytes);
        }
        load([to, to + cx.schedule.tile_rows * K_BLOCK_BYTES], full);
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
    let (sweep, ranks) = (cx.sweep(), if a.is_shared { a.ranks } else { 0 });
    let phase = sweep.phase(tile.group);
    let (map, corner) = ((cx.map(phase.map()), sweep.rank), phase.corner(tile.row + a.first));
    let (start, mut walk) = (sweep.window.start(tile.col), Walk::new(cx, &phase, tile.first_k));
    for_each_stage(cx, tile, stage, |[of_a, of_b], full| {
        if isa::elect_one() {
            let (to, channel) = (of_a + a.first * K_BLOCK_BYTES, start + walk.channel);
            isa::tma_load_patches(to, map, channel, corner, walk.offsets, full, ranks);
        }
        b.load::<B>(cx, of_b, [tile.col, walk.channel, walk.tap], full);
        walk.advance(cx);
    });
}

/// B is transposed patches. A k-block is a run of pixels, and each box keeps its tap and its channels.
#[inline(always)]
pub unsafe fn fill_b(cx: &Context, tile: &Tile, [a, b]: [Share; 2], stage: &mut Cursor) {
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
    for_each_stage(cx, tile, stage, |[of_a, of_b], full| {
        let corner = sweep.only_phase().corner(k);
        for turn in 0..BOXES {
            let (at, [inner, z, channel]) = (b.first + turn as u32 * b.stride, columns[turn]);
            if turn < boxes && at < b.rows && isa::elect_one() {
                let (to, offsets) = (of_b + at * K_BLOCK_BYTES, [inner & 0xffff, inner >> 16, z]);
                isa::tma_load_patches(to, map, channel, corner, offsets, full, ranks);
            }
        }
        a.load::<TRANSPOSED>(cx, of_a, [tile.row, k, 0], full);
        k += cx.shape.k_block_depth();
    });
}
