//! What becomes of a test that needs a GPU. This program runs itself to see.
#![cfg(target_os = "linux")]

#[path = "support/gpu.rs"]
mod gpu;

use gpu::{gpu, gpu_test};
use std::env;
use std::process::Command;

const NO_GPU: (&str, &str) = ("CUDA_VISIBLE_DEVICES", "");
const REQUIRED: (&str, &str) = ("EVT_REQUIRE_GPU", "1");

gpu_test! {
    fn probe() {
        assert_eq!(gpu().gpu().ordinal(), 0);
    }
}

#[track_caller]
fn assert_reports(variables: &[(&str, &str)], flags: &[&str], expected: &str) {
    let mut program = Command::new(env::current_exe().unwrap());
    program.env_remove(REQUIRED.0).envs(variables.iter().copied()).arg("probe").args(flags);
    let report = String::from_utf8(program.output().unwrap().stdout).unwrap();
    assert!(report.contains(expected), "{report}");
}

#[test]
fn without_a_gpu_it_is_ignored() {
    assert_reports(&[NO_GPU], &[], "ok. 0 passed; 0 failed; 1 ignored");
}

#[test]
fn without_a_required_gpu_it_fails() {
    assert_reports(&[NO_GPU, REQUIRED], &[], "FAILED. 0 passed; 1 failed; 0 ignored");
}

#[test]
fn the_harness_still_gets_its_flags() {
    let flags = ["--skip", "probe", "--test-threads=1"];
    assert_reports(&[NO_GPU, REQUIRED], &flags, "ok. 0 passed; 0 failed; 0 ignored");
}

gpu_test! {
    fn with_a_gpu_it_runs_unasked() {
        assert_reports(&[], &[], "ok. 1 passed; 0 failed; 0 ignored");
    }
}
