//! The simulator can fail: each mistake that is planted in the real kernel is caught.

use crate::support::is_multistage;
use crate::{BF16, DEEP_16, Setup};
use evt::Error;
use evt::simulator::{Fault, Problem, Simulator};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Plants `fault` in a launch that is right without it, and expects a report under some seed. In
/// other orders of the threads, a missing wait does no harm or, if it is for a stage, reads an
/// earlier step's data.
#[track_caller]
fn assert_caught(fault: Fault, as_one_of: &[Problem]) {
    // These mistakes are in Hopper's kernel, which `EVT_CARD` sets aside.
    if is_multistage(&Simulator::new(0)) {
        return;
    }
    let (case, mut caught) = (Setup::ping_pong([64, 64]).case(DEEP_16), 0);
    let reads_stale_stages = fault == Fault::SkipWait("stages.rs");
    for simulator in (0..4).map(Simulator::new) {
        BF16.check(&simulator, &case).expect("without the fault");
        match catch_unwind(AssertUnwindSafe(|| BF16.check(&simulator.fault(fault), &case))) {
            Ok(Err(Error::Simulator(report))) if as_one_of.contains(&report.problem) => caught += 1,
            Ok(Err(other)) => panic!("{fault:?} under {simulator:?} gave: {other}"),
            Ok(Ok(_)) => {}
            Err(panic) => match panic.downcast_ref::<String>() {
                Some(message) if reads_stale_stages && message.contains("elements are wrong") => {}
                _ => resume_unwind(panic),
            },
        }
    }
    assert!(caught > 0, "{fault:?} went unseen");
}

#[test]
fn a_missing_wait_for_a_stage() {
    // Consumers that run ahead also signal too early, which can strand the producer first.
    let problems = [Problem::Race, Problem::Unwritten, Problem::Deadlock];
    assert_caught(Fault::SkipWait("stages.rs"), &problems);
}

#[test]
fn a_missing_wait_for_the_source_matrix() {
    assert_caught(Fault::SkipWait("inputs.rs"), &[Problem::Race]);
}

#[test]
fn a_missing_wait_for_a_store() {
    assert_caught(Fault::SkipStoreWait, &[Problem::Race]);
}

#[test]
fn a_wrong_parity() {
    let problems = [Problem::Deadlock, Problem::Race, Problem::Unwritten];
    assert_caught(Fault::FlipParity("stages.rs"), &problems);
}

#[test]
fn an_unmasked_edge() {
    assert_caught(Fault::UnmaskedEdge, &[Problem::OutOfBounds]);
}
