//! A warp with only one row or one column inside the matrix, as in a product with a vector.
//!
//! Just a few of its lanes hold sums that matter. While K is summed, those are dealt out among all.

use super::{LINE, start_of_row};
use crate::block::{Accumulators, Shape, lane};
use crate::isa;
use crate::load::{Copier, Panel, Staging};
use crate::mainloop::multistage::operands::SIXTEENS;
use crate::mainloop::multistage::sums_at;
use crate::spec::launch::K_BLOCK_BYTES;
use evt_core::math::fma;

pub struct Vector {
    is_row: bool,
    is_col: bool,
    /// The `32 j + lane`-th of the vector, at `j`.
    sums: [f32; SIXTEENS / 2],
}

/// How many runs of eight a column (side 0) or a row (side 1) has.
#[inline(always)]
fn eights(shape: &Shape, side: usize) -> usize {
    if side == 0 { 2 * shape.slabs() } else { shape.variant.cols / 8 }
}

impl Vector {
    #[inline(always)]
    pub unsafe fn gather(shape: &Shape, left: [u32; 2], results: &Accumulators) -> Self {
        // One column of gates and one of ups are two vectors.
        let (is_row, is_col) = (left[0] == 1, (left[0] > 1) & (left[1] == 1) & !shape.is_gated());
        let mut sums = [0.0; _];
        let mut take = |eight: usize, is_mine: bool, result: usize, holder: u32| {
            let sum = f32::from_bits(isa::shuffle_from(results[result].to_bits(), holder));
            let is_mine = is_mine & (lane() / 8 == eight as u32 % 4);
            sums[eight / 4] = if is_mine { sum } else { sums[eight / 4] };
        };
        if is_row | is_col {
            for at in 0..2 * eights(shape, 1) {
                let (eight, odd) = (at / 2, at % 2);
                let is_mine = is_row & (lane() % 2 == odd as u32);
                take(eight, is_mine, sums_at(shape, 0, eight) + odd, lane() % 8 / 2);
            }
            for eight in 0..eights(shape, 0) {
                take(eight, is_col, sums_at(shape, eight / 2, 0) + eight % 2 * 2, lane() % 8 * 4);
            }
        }
        Self { is_row, is_col, sums }
    }

    /// Returns the sums to their lanes. Those past the edge get copies.
    #[inline(always)]
    pub unsafe fn scatter(&self, shape: &Shape, results: &mut Accumulators) {
        let mut give = |eight: usize, is_due: bool, result: usize, within: u32| {
            let holder = eight as u32 % 4 * 8 + within;
            let sum = f32::from_bits(isa::shuffle_from(self.sums[eight / 4].to_bits(), holder));
            results[result] = if is_due { sum } else { results[result] };
        };
        if self.is_needed() {
            for at in 0..2 * eights(shape, 1) {
                let (eight, odd) = (at / 2, at % 2);
                let within = lane() % 4 * 2 + odd as u32;
                give(eight, self.is_row, sums_at(shape, 0, eight) + odd, within);
            }
            for eight in 0..eights(shape, 0) {
                give(eight, self.is_col, sums_at(shape, eight / 2, 0) + eight % 2 * 2, lane() / 4);
            }
        }
    }

    #[inline(always)]
    pub fn is_needed(&self) -> bool {
        self.is_row | self.is_col
    }

    #[inline]
    pub unsafe fn k_block<L: Staging>(&mut self, copier: &Copier<L>) {
        if self.is_row { self.along::<L, 1>(copier) } else { self.along::<L, 0>(copier) }
    }

    /// With a sum for each of the warp's rows of A (side 0) or of B (side 1).
    #[inline]
    unsafe fn along<L: Staging, const SIDE: usize>(&mut self, copier: &Copier<L>) {
        let (cx, shape) = (copier.cx, L::shape(copier.cx));
        let (row, col) = (copier.position.slab_row(), copier.position.squad() * shape.tile_cols);
        let four = |panel: &Panel, part: u32, down: u32, unit: u32| -> [u32; 4] {
            let start = copier.address()
                + start_of_row(panel, down + if panel.side == 0 { row } else { col });
            let value = |k: u32| {
                isa::load_shared(start + panel.box_at(part, 0) + (4 * unit + k) * K_BLOCK_BYTES)
            };
            match panel.transposed {
                true => [value(0), value(1), value(2), value(3)],
                false => isa::load_shared((start ^ (16 * unit)) + panel.box_at(part, 0)),
            }
        };
        let len = 8 * eights(shape, SIDE) as u32;
        for unit in 0..LINE / 4 {
            let shared = four(&L::panel(cx, 1 - SIDE), 0, 0, unit);
            for j in 0..len.div_ceil(32) {
                let at = (32 * j + lane()) % len;
                let (part, down) = match SIDE {
                    0 => (0, at / 16 * shape.variant.slab_step() + at % 16),
                    _ => (at / shape.tile_cols, at % shape.tile_cols),
                };
                let own = four(&L::panel(cx, SIDE), part, down, unit);
                for k in 0..4 {
                    let sum = &mut self.sums[j as usize];
                    *sum = fma(f32::from_bits(own[k]), f32::from_bits(shared[k]), *sum);
                }
            }
        }
    }
}
