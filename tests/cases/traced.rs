//! What Python's `source()` printed, as a module of a crate.

#[rustfmt::skip]
#[path = "traced_source.rs"]
mod source;

use evt::prelude::*;
use source::{LAYER_KERNEL, LayerEpilogue};

#[test]
fn a_traced_epilogues_source_runs_in_a_crate() {
    // The product's rows are [0, 3] and [0, 6].
    let (a, b) = ([1.0, 2.0].map(bf16::from_f32), [0.0, 3.0].map(bf16::from_f32));
    let (mut state, mut d, mut amax) = ([bf16::from_f32(4.0); 2], [bf16::ZERO; 2], [0.0f32]);
    let arguments = LayerEpilogue::new(
        MatMut::new(&mut state, 2, 1),
        0.5,
        0.0,
        MatMut::new(&mut d, 2, 1),
        VecMut::new(&mut amax),
        GateOrder::GateFirst,
    );
    LAYER_KERNEL.run(&Cpu, MatRef::new(&a, 2, 1), MatRef::new(&b, 2, 1), arguments).unwrap();
    assert_eq!(
        (state.map(bf16::to_f32), d.map(bf16::to_f32), amax),
        ([2.0, -4.0], [0.0, -3.0], [6.0])
    );
}
