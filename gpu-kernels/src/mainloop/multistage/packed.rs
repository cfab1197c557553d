//! A k-block of a [packed](crate::spec::packed) B, whose codes each thread widens to A's type.
//!
//! A lane's word of a unit holds just the columns that `mma.sync` wants of that lane.

use super::operands::{Reader, SLABS, accumulate};
use crate::block::{Accumulators, lane};
use crate::isa;
use crate::load::{Copier, Staging};
use crate::mainloop::codes::Scale;
use crate::source::group_scales;

#[inline]
pub unsafe fn k_block<L: Staging>(copier: &Copier<L>, results: &mut Accumulators) {
    let (cx, shape, stage) = (copier.cx, L::shape(copier.cx), copier.address());
    let (of_a, of_b) = (Reader::<L, 0>::new(cx, copier.position), L::panel(cx, 1));
    let codes = stage + of_b.place(copier.position.squad() * shape.tile_cols + lane(), 0);
    let scales = group_scales::stage_address(cx, copier.scales_of(copier.stage)) + 4 * (lane() / 4);
    let bits = shape.inputs.1.code_bits();
    // Of 16 columns each, in a unit.
    let slices = (8 / bits) as usize;

    for unit in 0..of_b.line_bytes / 16 {
        let mut a = [[[0; 4]; 2]; SLABS];
        for at in 0..shape.slabs() * slices {
            let (slab, slice) = (at / slices, at % slices);
            a[slab][slice] = of_a.read(stage, slab, unit as usize * slices + slice);
        }
        let group = (unit * 128 / bits) >> cx.problem.group_shift;
        for run in 0..shape.variant.cols as u32 / 32 {
            let (part, row) = (32 * run / shape.tile_cols, 32 * run % shape.tile_cols);
            let offset = of_b.box_at(part, 0) + row * of_b.line_bytes;
            let words = isa::load_matrices((codes ^ (16 * unit)) + offset);
            for within in 0..4 {
                let eight = 4 * run + within as u32;
                let word =
                    isa::load_shared(scales + 4 * (group * shape.variant.cols as u32 + 8 * eight));
                let scale = Scale::of(shape.inputs, word);
                let pair =
                    |at: usize| scale.widen(shape.inputs, words[within] >> (at as u32 * bits));
                for slice in 0..slices {
                    let b = [pair(2 * slice), pair(2 * slice + 1)];
                    for slab in 0..shape.slabs() {
                        accumulate::<L>(cx, results, [slab, eight as usize], a[slab][slice], b);
                    }
                }
            }
        }
    }
}
