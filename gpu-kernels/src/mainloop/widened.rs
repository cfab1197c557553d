//! The loop over K for a [packed](crate::spec::packed) B.
//!
//! wgmma's first operand may come from registers. So B goes first, and each thread widens its own codes
//! to A's type while the tensor cores multiply the ones before.

use super::codes::Scale;
use super::{Mainloop, Stages, transpose};
use crate::block::{Accumulators, Config, lane};
use crate::isa;
use crate::isa::elements::swizzled;
use crate::isa::{MmaShape, MmaType};
use crate::source::group_scales;
use crate::spec::launch::{K_BLOCK_BYTES, SLAB_ROWS, Variant};
use crate::spec::packed::LEAST_GROUP;
use core::marker::PhantomData;

/// The columns of a *step*, whose codes are read at once, and which are one box of A.
const STEP: usize = 64;
/// Those of one wgmma.
const SLICE: usize = 16;
/// A tile has at most this many *runs* of 64 rows of B.
const RUNS: usize = 4;
/// Groups of this many columns or more have a loop of their own, which reads fewer scales.
const USUAL_GROUP: usize = 128;

struct Instruction<C>(PhantomData<C>);

impl<C: Config> MmaShape for Instruction<C> {
    const N: usize = C::SHAPE.variant.packed_rows;
    const TYPES: (MmaType, MmaType) = (C::SHAPE.mma_types().0, C::SHAPE.mma_types().0);
    const TRANSPOSED: (bool, bool) = (false, false);
}

pub struct Widened;

impl Mainloop for Widened {
    #[inline(always)]
    unsafe fn run_cut<C: Config, const CUT: usize>(
        stages: Stages,
        results: &mut Accumulators,
        issued: impl Fn(),
    ) {
        let (cx, position, mut all) = (stages.cx, stages.position, [0.0; 128]);
        let len = const { C::SHAPE.variant.packed_rows * C::SHAPE.variant.cols / 128 };
        let sums = &mut all[..len * const { chains(&C::SHAPE.variant) }];
        if stages.k_blocks == 0 {
            issued();
        } else if u32::from(cx.problem.group_shift) >= USUAL_GROUP.ilog2() {
            k_blocks::<C, USUAL_GROUP>(stages, sums, issued);
        } else {
            k_blocks::<C, { LEAST_GROUP as usize }>(stages, sums, issued);
        }
        if const { chains(&C::SHAPE.variant) == 2 } {
            for at in 0..len {
                sums[at] += sums[len + at];
            }
        }
        if const { C::SHAPE.variant.packed_rows == SLAB_ROWS as usize } {
            transpose::slab::<C>(cx, position, sums, results);
        } else {
            transpose::squares::<C>(cx, position, sums, results);
        }
    }
}

/// How many sums each run has, which take its slices in turn. A narrow wgmma that adds to the result of
/// the one before waits for it.
const fn chains(variant: &Variant) -> usize {
    if variant.packed_rows * variant.cols == SLAB_ROWS as usize * 64 { 2 } else { 1 }
}

/// Of a step, for each run: a word of each of a thread's two rows, from each unit in turn.
type Codes = [[u32; 8]; RUNS];

/// No group ends within `GROUP` aligned columns.
#[inline(always)]
unsafe fn k_blocks<C: Config, const GROUP: usize>(
    mut stages: Stages,
    sums: &mut [f32],
    issued: impl Fn(),
) {
    let (rows, runs) = const { (C::SHAPE.variant.packed_rows, C::SHAPE.variant.cols / 64) };
    let depth = const { C::SHAPE.k_block.depth as usize };
    // The columns that are widened at a time. Two such batches are in registers at once.
    let batch = if runs == 1 || rows == SLAB_ROWS as usize { STEP } else { STEP / 2 };
    isa::wgmma_collect(sums);
    let mut previous = 0;
    for k_block in 0..stages.k_blocks {
        stages.wait_for_stage();
        let (mut codes, mut scales) = (read_codes::<C>(&stages, 0), [[Scale::default(); 2]; RUNS]);
        for first in 0..depth / batch {
            let (first, mut weights) = (first * batch, [[[0; 4]; RUNS]; STEP / SLICE]);
            for slice in 0..batch / SLICE {
                let col = first + slice * SLICE;
                if col.is_multiple_of(GROUP) {
                    scales = read_scales::<C>(&stages, col as u32);
                }
                for run in 0..runs {
                    weights[slice][run] = widen::<C>(&codes[run], col % STEP, scales[run]);
                }
            }
            isa::wgmma_fence();
            for slice in 0..batch / SLICE {
                let col = first + slice * SLICE;
                let a =
                    stages.descriptor_of_a((col / STEP * rows) as u32, (col % STEP / SLICE) as u32);
                for run in 0..runs {
                    let chain = slice % const { chains(&C::SHAPE.variant) };
                    let sums = &mut sums[(chain * runs + run) * rows / 2..][..rows / 2];
                    isa::wgmma_from_registers::<Instruction<C>>(sums, weights[slice][run], a);
                }
            }
            isa::wgmma_commit();
            let next = first + batch;
            if next.is_multiple_of(STEP) && next < depth {
                codes = read_codes::<C>(&stages, next as u32);
            }
            isa::wgmma_wait::<1>();
            if first == 0 {
                stages.release(previous, k_block > 0);
            }
        }
        previous = stages.advance();
    }
    issued();
    isa::wgmma_wait::<0>();
    isa::wgmma_collect(sums);
    stages.release(previous, true);
}

/// Those of the step at column `col` of the current stage.
#[inline(always)]
unsafe fn read_codes<C: Config>(stages: &Stages, col: u32) -> Codes {
    let (cx, k_block, bits) = (stages.cx, C::SHAPE.k_block, C::SHAPE.inputs.1.code_bits());
    let of_a = k_block.a_boxes * C::SHAPE.variant.packed_rows as u32 * K_BLOCK_BYTES;
    let row = stages.position.warp % 4 * 16 + lane() % 16;
    let first = cx.shared(stages.stage.index * cx.schedule.stage_bytes + of_a)
        + swizzled(row, lane() / 16 * 16, k_block.b_bytes);
    let mut codes = [[0; 8]; RUNS];
    for run in 0..const { C::SHAPE.variant.cols / 64 } {
        for two_units in 0..bits as usize / 4 {
            let byte = col * bits / 8 + 32 * two_units as u32;
            let words = isa::load_matrices((first ^ byte) + run as u32 * 64 * k_block.b_bytes);
            for at in 0..4 {
                codes[run][4 * two_units + at] = words[at];
            }
        }
    }
    codes
}

/// For each run, those of a thread's two rows at column `col` of the current stage.
#[inline(always)]
unsafe fn read_scales<C: Config>(stages: &Stages, col: u32) -> [[Scale; 2]; RUNS] {
    let (cx, (_, row)) = (stages.cx, transpose::corner(stages.position));
    let word = (col >> cx.problem.group_shift) * C::SHAPE.variant.cols as u32 + row;
    let first = group_scales::stage_address(cx, stages.stage.index) + 4 * word;
    let mut scales = [[Scale::default(); 2]; RUNS];
    for at in 0..const { C::SHAPE.variant.cols / 32 } {
        let row = (64 * (at / 2) + 8 * (at % 2)) as u32;
        scales[at / 2][at % 2] = Scale::of(C::SHAPE.inputs, isa::load_shared(first + 4 * row));
    }
    scales
}

/// A thread's share of the slice at column `col` of a step.
#[inline(always)]
fn widen<C: Config>(codes: &[u32; 8], col: usize, scales: [Scale; 2]) -> [u32; 4] {
    let (inputs, bits) = (C::SHAPE.inputs, C::SHAPE.inputs.1.code_bits() as usize);
    let (unit, first_pair) = (col * bits / 128, col % (128 / bits) / 8);
    let mut weights = [0; 4];
    for at in 0..4 {
        let word = codes[2 * unit + at % 2] >> ((first_pair + at / 2) * bits);
        weights[at] = scales[at % 2].widen(inputs, word);
    }
    weights
}
