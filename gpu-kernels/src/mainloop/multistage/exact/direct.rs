//! The k-block of a small tile, which reads its panels as they came.

use super::{LINE, start_of_row};
use crate::block::{Accumulators, lane};
use crate::isa;
use crate::load::{Copier, Panel, Staging};
use crate::mainloop::multistage::operands::SLABS;
use crate::mainloop::multistage::sums_at;
use crate::spec::launch::K_BLOCK_BYTES;
use evt_core::math::fma;

/// Where eight or fewer rows or columns are `left`, it skips the others.
#[inline]
pub unsafe fn k_block<L: Staging>(copier: &Copier<L>, left: [u32; 2], results: &mut Accumulators) {
    if left[0] <= 8 {
        corner::<L, true, false>(copier, results);
    } else if left[1] <= 8 {
        corner::<L, false, true>(copier, results);
    } else {
        corner::<L, false, false>(copier, results);
    }
}

/// For all of a thread's sums, or for only its first row or its first pair of each part.
#[inline]
unsafe fn corner<L: Staging, const ONE_ROW: bool, const ONE_PAIR: bool>(
    copier: &Copier<L>,
    results: &mut Accumulators,
) {
    let (shape, of_a, of_b) = (L::shape(copier.cx), L::panel(copier.cx, 0), L::panel(copier.cx, 1));
    let rows = if ONE_ROW { 1 } else { 2 * shape.slabs() };
    let eights = if ONE_PAIR { 1 } else { shape.tile_cols as usize / 8 };
    let (stage, position) = (copier.address(), copier.position);
    let (row, col) =
        (position.slab_row() + lane() / 4, position.squad() * shape.tile_cols + lane() % 4 * 2);
    let start = |panel: &Panel, row: u32| stage + start_of_row(panel, row);
    let (a_start, b_starts) = (start(&of_a, row), [start(&of_b, col), start(&of_b, col + 1)]);
    // The address of the first of four values along K, `down` rows below the one at `start`.
    let at = |panel: &Panel, start: u32, part: u32, down: u32, unit: u32| match panel.transposed {
        true => {
            start + 4 * unit * K_BLOCK_BYTES + panel.box_at(part, down / LINE) + down % LINE * 4
        }
        false => (start ^ (16 * unit)) + panel.box_at(part, 0) + down * K_BLOCK_BYTES,
    };

    for unit in 0..isa::opaque(LINE / 4) {
        let mut a = [[0u32; 4]; 2 * SLABS];
        for r in 0..rows {
            let from = at(
                &of_a,
                a_start,
                0,
                r as u32 / 2 * shape.variant.slab_step() + r as u32 % 2 * 8,
                unit,
            );
            if of_a.transposed {
                for k in 0..4 {
                    a[r][k] = isa::load_shared(from + k as u32 * K_BLOCK_BYTES);
                }
            } else {
                a[r] = isa::load_shared(from);
            }
        }
        for turn in 0..of_b.parts as usize * eights {
            let (part, eight) = (turn / eights, turn % eights);
            let from = |e: usize| at(&of_b, b_starts[e], part as u32, 8 * eight as u32, unit);
            let mut b = [[0u32; 4]; 2];
            if of_b.transposed {
                for k in 0..4 {
                    let pair: u64 = isa::load_shared(from(0) + k as u32 * K_BLOCK_BYTES);
                    (b[0][k], b[1][k]) = (pair as u32, (pair >> 32) as u32);
                }
            } else {
                b = [isa::load_shared(from(0)), isa::load_shared(from(1))];
            }
            for step in 0..8 * rows {
                let (k, e, r) = (step / rows / 2, step / rows % 2, step % rows);
                let first = sums_at(shape, r / 2, part * shape.tile_cols as usize / 8 + eight);
                let sum = &mut results[first + r % 2 * 2 + e];
                *sum = fma(f32::from_bits(a[r][k]), f32::from_bits(b[e][k]), *sum);
            }
        }
    }
}
