//! `cargo xtask card`: tests and times evt on this machine's GPU.

use anyhow::Result;

use crate::ptx;
use crate::shell::{self, Workspace, cargo, progress};

/// Cases that need no peer but cuBLASLt. Where that lacks a type, as fp8 before Ada, evt is timed alone.
const CASES: &str = "plain-,dgrad-,wgrad-bf16,bias-gelu-,rowwise-bias-";

/// Fails if there is no GPU, or if any result is wrong.
pub fn run() -> Result<()> {
    ptx::compile_ahead(&Workspace::read()?)?;
    progress("running the tests that need a GPU");
    // Those are the ignored ones.
    let tests = "test --package=evt-gemm --package=evt-fusion-tests --package=evt-convolution-tests \
         --tests --no-fail-fast -- --ignored";
    shell::run(cargo(tests).env("EVT_REQUIRE_GPU", "1"))?;
    progress("timing");
    shell::run(cargo("bench -- --out target/bench/card").arg(CASES).env("EVT_REQUIRE_GPU", "1"))
}
