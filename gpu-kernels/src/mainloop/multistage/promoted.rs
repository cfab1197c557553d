//! A k-block of fp8 inputs.
//!
//! Some tensor cores drop low bits as they accumulate fp8. So each product is made from zero, and then scaled
//! and added in f32, 16 columns at a time.

use super::operands::{Reader, SLABS, SLICES, multiply};
use super::sums_at;
use crate::block::{Accumulators, lane};
use crate::isa;
use crate::load::{Copier, Staging};
use crate::source::scales;
use evt_core::math::fma;

/// `cols` are those from the warp's first to the edge.
#[inline]
pub unsafe fn k_block<L: Staging>(
    copier: &Copier<L>,
    cols: u32,
    is_coarse: bool,
    results: &mut Accumulators,
) {
    // The widest warps have no registers for all of A where it is widened.
    if !L::shape(copier.cx).variant.is_large() {
        return slices::<L, SLICES>(copier, 0, cols, is_coarse, results);
    }
    for half in 0..isa::opaque(2) as usize {
        slices::<L, { SLICES / 2 }>(copier, half % 2 * SLICES / 2, cols, is_coarse, results);
    }
}

/// Adds the product of `COUNT` slices, from `start`.
#[inline]
unsafe fn slices<L: Staging, const COUNT: usize>(
    copier: &Copier<L>,
    start: usize,
    cols: u32,
    is_coarse: bool,
    results: &mut Accumulators,
) {
    let (cx, shape, stage, position) =
        (copier.cx, L::shape(copier.cx), copier.address(), copier.position);
    let (of_a, of_b) = (Reader::<L, 0>::new(cx, position), Reader::<L, 1>::new(cx, position));
    let scales = scales::stage_address(cx, copier.scales_of(copier.stage));
    let scale = |at: u32| {
        f32::from_bits(if shape.block_scaled { isa::load_shared(scales + 4 * at) } else { 0 })
    };

    let (mut a, mut of_rows) = ([[[0; 4]; COUNT]; SLABS], [[0.0; 2]; SLABS]);
    for slab in 0..shape.slabs() {
        for slice in 0..COUNT {
            a[slab][slice] = of_a.read(stage, slab, start + slice);
        }
        let row = position.slab_row() + slab as u32 * shape.variant.slab_step() + lane() / 4;
        of_rows[slab] = [scale(row), scale(row + 8)];
    }
    for sixteen in 0..shape.variant.cols / 16 {
        // Without a branch here, ptxas would read and widen B ahead until it had no register left.
        if 16 * sixteen as u32 % shape.tile_cols >= cols {
            continue;
        }
        let mut products = [[[0.0; 4]; 2]; SLABS];
        for slice in 0..COUNT {
            let b = of_b.read(stage, sixteen, start + slice);
            for at in 0..2 * shape.slabs() {
                let (slab, half) = (at / 2, at % 2);
                let b = [b[2 * half], b[2 * half + 1]];
                products[slab][half] = multiply::<L>(cx, products[slab][half], a[slab][slice], b);
            }
        }
        let col = 16 * sixteen as u32;
        let first = cx.padded_rows()
            + if is_coarse { col / shape.scale_cols() } else { col + lane() % 4 * 4 };
        let of_col = |at: u32| scale(first + if is_coarse { 0 } else { at });
        let of_cols = [of_col(0), of_col(1), of_col(2), of_col(3)];
        for at in 0..8 * shape.slabs() {
            let (slab, half, within) = (at / 8, at / 4 % 2, at % 4);
            let sum = &mut results[sums_at(shape, slab, 2 * sixteen + half) + within];
            let product = products[slab][half][within];
            *sum = match shape.block_scaled {
                true => {
                    fma(product, of_rows[slab][within / 2] * of_cols[2 * half + within % 2], *sum)
                }
                false => *sum + product,
            };
        }
    }
}
