//! One-bit masks of the activations that have bounds.

use crate::support::Outcome;
use evt::functor::{Clamp, ThresholdRelu};
use evt::fusions::{
    LinCombDeEltAct, LinCombPerColBiasEltActAux, ScaledLinCombPerColBiasEltActAmaxAux,
};
use evt::prelude::*;

evt::kernels! {
    MASKED {
        LinCombPerColBiasEltActAux<f32, Bits, Clamp>, inputs = (i8, i8);
        ScaledLinCombPerColBiasEltActAmaxAux<f32, Bits, ThresholdRelu>, inputs = (i8, i8);
        LinCombDeEltAct<f32, Bits, Clamp>, inputs = (i8, i8);
        LinCombDeEltAct<f32, Bits, ThresholdRelu>, inputs = (i8, i8);
    }
}

#[test]
fn a_mask_says_where_the_gradient_passes() -> Outcome {
    let (one, x) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[-3i8, -2, -1, 0, 2, 3], 6, 1));
    macro_rules! check {
        ($Forward:ident, $activation:expr, $values:expr, $passes:expr) => {
            let (mut d, mut mask) = ([0.0f32; 6], [Bits(0xff)]);
            let forward = $Forward::new(MatMut::new(&mut d, 1, 6), $activation);
            MASKED.run(&Cpu, one, x, forward.aux(MatMut::new(&mut mask, 1, 1)))?;
            assert_eq!(d, $values);
            let (out, mask) = (MatMut::new(&mut d, 1, 6), MatRef::new(&mask, 1, 1));
            let backward = LinCombDeEltAct::new(out, $activation, mask).alpha(f32::INFINITY);
            MASKED.run(&Cpu, one, MatRef::new(&[1i8; 6], 6, 1), backward)?;
            assert_eq!(d, $passes.map(|passes| if passes == 1 { f32::INFINITY } else { 0.0 }));
        };
    }
    let (clamp, threshold) = (Clamp { min: -2.0, max: 0.5 }, ThresholdRelu { threshold: 2.0 });
    check!(
        LinCombPerColBiasEltActAux,
        clamp,
        [-2.0, -2.0, -1.0, 0.0, 0.5, 0.5],
        [0, 1, 1, 1, 0, 0]
    );
    check!(
        ScaledLinCombPerColBiasEltActAmaxAux,
        threshold,
        [0.0, 0.0, 0.0, 0.0, 0.0, 3.0],
        [0, 0, 0, 0, 0, 1]
    );
    Ok(())
}
