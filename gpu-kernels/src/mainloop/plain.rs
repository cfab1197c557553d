//! The loop over K that accumulates in the tensor cores, for each layout of A and B.

use super::stages::Instruction;
use super::{Mainloop, Stages};
use crate::block::{Accumulators, Config};

pub struct Plain;

impl Mainloop for Plain {
    #[inline(always)]
    unsafe fn run_cut<C: Config, const CUT: usize>(
        stages: Stages,
        results: &mut Accumulators,
        issued: impl Fn(),
    ) {
        let results = &mut results[..const { C::SHAPE.variant.accumulators(CUT) }];
        if const { C::SHAPE.loads_patches(1) } {
            return stages.accumulate::<Instruction<C, CUT, true, true>>(results, issued);
        } else if const { C::SHAPE.transposes() && C::SHAPE.convolves() } {
            if stages.cx.schedule.b.transposed {
                return stages.accumulate::<Instruction<C, CUT, false, true>>(results, issued);
            }
        } else if const { C::SHAPE.transposes() } {
            match (stages.cx.schedule.a.transposed, stages.cx.schedule.b.transposed) {
                (false, false) => {}
                (false, true) => {
                    return stages.accumulate::<Instruction<C, CUT, false, true>>(results, issued);
                }
                (true, false) => {
                    return stages.accumulate::<Instruction<C, CUT, true, false>>(results, issued);
                }
                (true, true) => {
                    return stages.accumulate::<Instruction<C, CUT, true, true>>(results, issued);
                }
            }
        }
        stages.accumulate::<Instruction<C, CUT, false, false>>(results, issued);
    }
}
