//! The k-block of a large tile, whose panels are first transposed where they lie.
//!
//! A multiply-add is twice as fast if the registers that it reads lie in different banks. Values that are read
//! together along K take the same bank as each other's, and so as half of the sums.

use super::LINE;
use crate::block::{Accumulators, lane, meet_block};
use crate::isa;
use crate::load::{Copier, Panel, Staging};
use crate::mainloop::multistage::operands::{SIXTEENS, SLABS};
use crate::mainloop::multistage::sums_at;
use crate::spec::launch::K_BLOCK_BYTES;
use evt_core::math::fma;

const BOX_BYTES: u32 = LINE * K_BLOCK_BYTES;

/// Where a row of a box lies in each of its lines. Turning puts those that one thread needs side by side.
#[inline(always)]
fn place_in_line(panel: &Panel, row: u32) -> u32 {
    let (sixteen, half, within) = (row / 16, row / 8 % 2, row % 8);
    4 * match (panel.transposed, panel.side) {
        (true, _) => row,
        (false, 0) => 16 * sixteen + 2 * within + half,
        (false, _) => 16 * sixteen + within / 2 * 4 + 2 * half + within % 2,
    }
}

/// Gives the stage a line for each K. Each warp transposes whole boxes of 32 rows, a row to a lane.
#[inline]
pub unsafe fn turn<L: Staging>(copier: &Copier<L>) {
    let (of_a, of_b) = (L::panel(copier.cx, 0), L::panel(copier.cx, 1));
    if of_a.transposed && of_b.transposed {
        return;
    }
    let first = if of_a.transposed { of_b.offset } else { 0 };
    let end = if of_b.transposed { of_b.offset } else { of_b.box_at(of_b.parts, 0) };
    let step = L::shape(copier.cx).variant.multistage_threads() / 32 * BOX_BYTES;
    let mut offset = first + copier.position.warp * BOX_BYTES;
    while offset < end {
        let (start, mut row) = (copier.address() + offset, [[0u32; 4]; LINE as usize / 4]);
        let swizzled = if of_a.transposed { &of_b } else { &of_a };
        for unit in 0..row.len() {
            row[unit] = isa::load_shared(start + swizzled.place(lane(), 16 * unit as u32));
        }
        isa::sync_warp();
        let to = start + place_in_line(if offset < of_b.offset { &of_a } else { &of_b }, lane());
        for k in 0..LINE as usize {
            isa::store_shared(to + k as u32 * K_BLOCK_BYTES, row[k / 4][k % 4]);
        }
        offset += step;
    }
    meet_block(copier.cx);
}

#[inline]
pub unsafe fn k_block<L: Staging>(copier: &Copier<L>, results: &mut Accumulators) {
    let (shape, of_a, of_b) = (L::shape(copier.cx), L::panel(copier.cx, 0), L::panel(copier.cx, 1));
    let (row, col) = (copier.position.slab_row(), copier.position.squad() * shape.tile_cols);
    let at = |panel: &Panel, row: u32| row / LINE * BOX_BYTES + place_in_line(panel, row % LINE);
    let a_start = copier.address() + at(&of_a, row + lane() / 4);
    let b_start = copier.address() + at(&of_b, col + lane() % 4 * 2);
    let pair = |address: u32| {
        let words: u64 = isa::load_shared(address);
        [words as u32, (words >> 32) as u32]
    };
    for four in 0..isa::opaque(LINE / 4) {
        for k in 0..4 {
            let line = (4 * four + k) * K_BLOCK_BYTES;
            let (mut a, mut b) = ([[0u32; 2]; SLABS], [[0u32; 4]; SIXTEENS]);
            for slab in 0..shape.slabs() {
                let from = a_start + line + at(&of_a, slab as u32 * shape.variant.slab_step());
                a[slab] = match of_a.transposed {
                    true => [isa::load_shared(from), isa::load_shared(from + 32)],
                    false => pair(from),
                };
            }
            for sixteen in 0..shape.variant.cols / 16 {
                let col = 16 * sixteen as u32;
                let part = of_b.box_at(col / shape.tile_cols, 0);
                let from = b_start + line + part + at(&of_b, col % shape.tile_cols);
                b[sixteen] = match of_b.transposed {
                    true => {
                        let (early, late) = (pair(from), pair(from + 32));
                        [early[0], early[1], late[0], late[1]]
                    }
                    false => isa::load_shared(from),
                };
            }
            for r in 0..2 * shape.slabs() {
                for c in 0..shape.variant.cols / 4 {
                    // To and fro, so that each instruction shares an operand with the one before.
                    let c = if r % 2 == 0 { c } else { shape.variant.cols / 4 - 1 - c };
                    let sum = &mut results[sums_at(shape, r / 2, c / 2) + r % 2 * 2 + c % 2];
                    let [a, b] = [a[r / 2][r % 2], b[c / 4][c % 4]];
                    *sum = fma(f32::from_bits(a), f32::from_bits(b), *sum);
                }
            }
        }
    }
}
