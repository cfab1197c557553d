//! Runs some steps of `cargo xtask test` beside the others, to use the cores that either leaves idle.

use std::io::{self, Seek};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, panic, thread};

use anyhow::{Result, bail};

use crate::shell::progress;

/// Runs `foreground` while `steps` run one after another, and then prints their output.
///
/// Each step is a process of its own, whose output can be kept out of the foreground's.
pub fn run(
    steps: &[&str],
    exhaustive: bool,
    foreground: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let program = env::current_exe()?;
    let mut log = tempfile::tempfile()?;
    let is_abandoned = AtomicBool::new(false);
    let background = || {
        for name in steps.iter().take_while(|_| !is_abandoned.load(Ordering::Relaxed)) {
            progress(format_args!("{name} starts alongside; its output comes last"));
            let mut step = Command::new(&program);
            step.args(["test", name]).args(exhaustive.then_some("--exhaustive"));
            step.stdout(log.try_clone()?).stderr(log.try_clone()?);
            if !step.status()?.success() {
                progress(format_args!("{name} failed"));
                bail!("step {name} failed");
            }
        }
        Ok(())
    };
    let (of_the_foreground, of_the_steps) = thread::scope(|scope| {
        let running = scope.spawn(background);
        let outcome = foreground();
        is_abandoned.store(outcome.is_err(), Ordering::Relaxed);
        if !running.is_finished() {
            // Killing it would leave its own children running.
            progress("waiting for what runs alongside");
        }
        (outcome, running.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    // The output of steps that passed would only bury the foreground's failure.
    if of_the_foreground.is_ok() || of_the_steps.is_err() {
        log.rewind()?;
        io::copy(&mut log, &mut io::stdout())?;
    }
    of_the_foreground.and(of_the_steps)
}
