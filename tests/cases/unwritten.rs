//! Outputs that a tree could leave unwritten, in ways that its type does not show.

use crate::support::Outcome;
use evt::prelude::*;

/// Keeps `aux` only if asked to, and stores the factor of a C that may be absent.
#[epilogue(Choosy)]
fn choosy(
    acc: AccFetch,
    keeps: bool,
    factor: Out<f32>,
    aux: Option<Out<f32>>,
    c: Option<Src>,
) -> impl Epilogue {
    acc.store(if keeps { aux } else { None }).add_scaled(c, (acc * 2.0).store(factor))
}

evt::kernels! { CHOOSY: Choosy, inputs = (i8, i8) }

#[test]
fn every_output_is_written_or_the_call_refused() -> Outcome {
    let (one, mut factor, mut aux) = (MatRef::new(&[1i8], 1, 1), [7.0], [7.0]);
    let mut run = |keeps| {
        let arguments = Choosy::new(keeps, MatMut::new(&mut factor, 1, 1));
        let result = CHOOSY.run(&Cpu, one, one, arguments.aux(MatMut::new(&mut aux, 1, 1)));
        (result.map_err(|error| error.to_string()), factor, aux)
    };
    let refusal = "`aux`: expected an output that the epilogue writes, \
                   found that its node is not part of the tree that is returned";
    assert_eq!(run(false), (Err(refusal.into()), [7.0], [7.0]));
    assert_eq!(run(true), (Ok(()), [2.0], [1.0]));
    CHOOSY.run(&Cpu, one, one, Choosy::new(false, MatMut::new(&mut factor, 1, 1)))
}
