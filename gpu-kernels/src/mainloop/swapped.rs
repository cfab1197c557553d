//! The loop over K for a tile of one slab.
//!
//! wgmma's first operand has 64 rows, but its second may have 16. So B goes first, and a stage
//! holds and a k-block reads little but the weights.

use super::stages::Product;
use super::transpose::{self, corner, place};
use super::{Mainloop, Stages};
use crate::block::{Accumulators, Config, per_col_offset};
use crate::isa;
use crate::isa::{MmaShape, MmaType};
use crate::spec::launch::SLAB_ROWS;
use core::marker::PhantomData;
use evt_core::math::fma;

/// Eight for each run of 64 columns: see [`place`].
type Sums = [f32; 16];

struct Instruction<C>(PhantomData<C>);

impl<C: Config> MmaShape for Instruction<C> {
    const N: usize = SLAB_ROWS as usize;
    const TYPES: (MmaType, MmaType) = (C::SHAPE.mma_types().1, C::SHAPE.mma_types().0);
    const TRANSPOSED: (bool, bool) = (false, false);
}

impl<C: Config> Product for Instruction<C> {
    const RUNS: usize = C::SHAPE.variant.cols / 64;
    const STRIDE: usize = Self::N / 2;
}

/// It leaves the tile's product in the first warp's results.
pub struct Swapped;

impl Mainloop for Swapped {
    #[inline(always)]
    unsafe fn run_cut<C: Config, const CUT: usize>(
        stages: Stages,
        results: &mut Accumulators,
        issued: impl Fn(),
    ) {
        let (cx, position, mut all): (_, _, Sums) = (stages.cx, stages.position, [0.0; _]);
        let sums = &mut all[..const { C::SHAPE.variant.cols / 8 }];
        if const { C::SHAPE.variant.promoted } {
            promote::<C>(stages.swapped(), sums);
            issued();
        } else {
            stages.swapped().accumulate::<Instruction<C>>(sums, issued);
        }
        transpose::slab::<C>(cx, position, &all, results);
    }
}

/// Adds each k-block's product in f32, as `promoted` does.
#[inline(always)]
unsafe fn promote<C: Config>(mut stages: Stages, sums: &mut [f32]) {
    let mut spare: Sums = [0.0; _];
    let product = &mut spare[..const { C::SHAPE.variant.cols / 8 }];
    for _ in 0..stages.k_blocks {
        stages.wait_for_stage();
        stages.start_k_block::<Instruction<C>>(product, false);
        let scales = read_scales::<C>(&stages);
        let stage = stages.advance();
        isa::wgmma_wait::<0>();
        isa::wgmma_collect(product);
        stages.release(stage, true);
        for at in 0..const { C::SHAPE.variant.cols / 8 } {
            sums[at] = if C::SHAPE.block_scaled {
                fma(product[at], scales[at], sums[at])
            } else {
                sums[at] + product[at]
            };
        }
    }
}

/// The product of the current k-block's block scales, for each of a thread's sums.
#[inline(always)]
unsafe fn read_scales<C: Config>(stages: &Stages) -> Sums {
    let (mut scales, mut of_rows): (Sums, _) = ([0.0; _], [0.0; 4]);
    if !C::SHAPE.block_scaled {
        return scales;
    }
    let ((of_a, of_b), (row, col)) = (stages.scales(), corner(stages.position));
    let read = |address| f32::from_bits(isa::load_shared(address));
    for at in 0..4 {
        of_rows[at] = read(of_a + 4 * (row + place(at / 2 * 4 + at % 2).0));
    }
    for half in 0..const { C::SHAPE.variant.cols / 32 } {
        let first = half / 2 * 8 + half % 2 * 2;
        let col = col + place(first).1;
        let run = col / const { C::SHAPE.scale_cols() };
        let of_col = read(of_b + if stages.coarse_scales { 4 * run } else { per_col_offset(col) });
        for at in 0..4 {
            scales[first + at / 2 * 4 + at % 2] = of_rows[at] * of_col;
        }
    }
    scales
}
