//! With B as wgmma's first operand, the sums come out transposed. They pass through shared memory into
//! the usual layout, so that every tree runs unchanged.

use crate::block::{Accumulators, Config, Context, WARPGROUP_BARRIER, lane};
use crate::isa;
use crate::schedule::WarpPosition;
use crate::spec::launch::swap_bytes;

/// The row and the column of a thread's sum `at` of a slab, counted from its [`corner`].
#[inline(always)]
pub const fn place(at: usize) -> (u32, u32) {
    ((at / 4 % 2 * 8 + at % 2) as u32, (at / 8 * 64 + at / 2 % 2 * 8) as u32)
}

/// The tile's row and column of this thread's first sum.
#[inline(always)]
pub fn corner(position: WarpPosition) -> (u32, u32) {
    (lane() % 4 * 2, position.warp % 4 * 16 + lane() / 4)
}

/// Where a result lies in the buffer: each lane's four of every eight columns are together. The
/// offsets of a [`corner`] and a [`place`] add up, since they have no bit in common.
#[inline(always)]
const fn offset((row, col): (u32, u32)) -> u32 {
    let lane = row % 8 * 4 + col % 8 / 2;
    16 * (col / 8 * 32 + lane) + 4 * (row / 8 * 2 + col % 2)
}

/// The address of the warpgroup's buffer.
#[inline(always)]
fn buffer(cx: &Context, position: WarpPosition) -> u32 {
    cx.shared(cx.schedule.swaps) + position.warp / 4 * swap_bytes(&cx.shape.variant)
}

#[inline(always)]
unsafe fn meet(position: WarpPosition) {
    isa::named_barrier_sync(WARPGROUP_BARRIER + position.warp / 4, 128);
}

/// Gives the first warp the sums of a tile of one slab.
#[inline(always)]
pub unsafe fn slab<C: Config>(
    cx: &Context,
    position: WarpPosition,
    sums: &[f32],
    results: &mut Accumulators,
) {
    let buffer = buffer(cx, position);
    // The first warp may not have read the last tile's yet.
    meet(position);
    for at in 0..const { C::SHAPE.variant.cols / 8 } {
        isa::store_shared(
            buffer + offset(corner(position)) + offset(place(at)),
            sums[at].to_bits(),
        );
    }
    meet(position);
    // The other warps have no rows. Overwriting theirs too frees the registers during the loop.
    *results = [0.0; _];
    if position.warp.is_multiple_of(4) {
        for eight in 0..const { C::SHAPE.variant.cols / 8 } {
            let words: [u32; 4] =
                isa::load_shared(buffer + offset((0, 8 * eight as u32)) + 16 * lane());
            for at in 0..4 {
                results[4 * eight + at] = f32::from_bits(words[at]);
            }
        }
    }
}

/// Where a result of a square lies: in rows, whose runs of eight columns are so shuffled that neither
/// the stores nor the loads meet in a bank.
#[inline(always)]
fn in_square(row: u32, col: u32) -> u32 {
    256 * row + ((4 * col) ^ (32 * (row & 3 ^ row >> 2 & 1)))
}

/// Shares out the sums of a tile of 64 or 128 rows, a square of 64 x 64 at a time.
#[inline(always)]
pub unsafe fn squares<C: Config>(
    cx: &Context,
    position: WarpPosition,
    sums: &[f32],
    results: &mut Accumulators,
) {
    let (slabs, runs) = const { (C::SHAPE.slabs(), C::SHAPE.variant.cols / 64) };
    let (buffer, (row, col)) = (buffer(cx, position), corner(position));
    for square in 0..slabs * runs {
        meet(position);
        for at in 0..32 {
            let (down, across) = (at as u32 % 2, at as u32 / 2 % 2 * 8);
            let to = buffer + in_square(row + down, col + across) + at as u32 / 4 * 8 * 256;
            isa::store_shared(to, sums[32 * square + at].to_bits());
        }
        meet(position);
        let first = 32 * (square % slabs * runs + square / slabs);
        for at in 0..16 {
            // What were this thread's columns are now its rows.
            let from = buffer + in_square(col, row + at as u32 / 2 % 4 * 8);
            let pair: u64 = isa::load_shared(from + at as u32 / 8 * 128 + at as u32 % 2 * 8 * 256);
            results[first + 2 * at] = f32::from_bits(pair as u32);
            results[first + 2 * at + 1] = f32::from_bits((pair >> 32) as u32);
        }
    }
}
