//! `cargo xtask test`: everything that a change must pass.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::shell::{self, CUSTOM_CRATE, Workspace, cargo, progress, root, text};
use crate::{alongside, api, install, kernels, ptx, python, tools};

/// A workspace of its own.
const ADAPTERS: &str = "adapters";

/// The steps that share no build with the others, and take minutes.
const ONLY_WHEN_NAMED: [&str; 3] = ["install", "install-python", ADAPTERS];

/// The steps that mostly use one core or wait for the network.
const ALONGSIDE: [&str; 2] = ["lint-python", "python"];

type Step = fn(&Workspace) -> Result<()>;

const STEPS: &[(&str, Step)] = &[
    ("format", format),
    ("ptx", ptx::compile_ahead),
    ("lint-host", lint_host),
    ("lint-gpu", lint_gpu),
    ("lint-python", python::lint),
    ("api", api::check),
    ("tests", tests),
    ("examples", examples),
    ("python", python::test),
    ("kernels", kernels::check),
    ("git", install::git),
    ("install", install::rust),
    ("install-python", install::python),
    (ADAPTERS, adapters),
];

/// The flags of the command.
#[derive(clap::Args)]
pub struct Options {
    /// Run only these steps [default: all but install, install-python and adapters]
    #[arg(value_name = "STEP", value_parser = PossibleValuesParser::new(STEPS.iter().map(|s| s.0)))]
    steps: Vec<String>,
    /// Compile and assemble every kernel, even with no GPU to run them
    #[arg(long)]
    exhaustive: bool,
}

/// Runs the named steps, or all the usual ones.
pub fn run(options: &Options) -> Result<()> {
    // With no GPU to run them, one kernel of each line shows what compiling can.
    if !options.exhaustive && !tools::has_driver() && env::var_os("EVT_REQUIRE_GPU").is_none() {
        // SAFETY: no thread has been started.
        unsafe { ptx::sample() };
    }
    tools::gpu_toolchain()?;
    if !options.steps.is_empty() {
        return in_order(|name| options.steps.iter().any(|named| named == name));
    }
    alongside::run(&ALONGSIDE, options.exhaustive, || {
        in_order(|name| !ONLY_WHEN_NAMED.contains(&name) && !ALONGSIDE.contains(&name))
    })?;
    progress("all steps passed");
    Ok(())
}

/// Stops at the first step that fails.
fn in_order(is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let workspace = Workspace::read()?;
    for &(name, step) in STEPS.iter().filter(|(name, _)| is_chosen(name)) {
        progress(name);
        let started = Instant::now();
        step(&workspace).with_context(|| format!("step {name}"))?;
        progress(format_args!("{name} passed in {:.0?}", started.elapsed()));
    }
    Ok(())
}

fn format(_: &Workspace) -> Result<()> {
    shell::run(&mut cargo("fmt --all --check"))?;
    shell::run(cargo("fmt --check").current_dir(root().join(CUSTOM_CRATE)))?;
    // The file after `--` is in no package.
    shell::run(cargo("fmt --check -- adapted.rs").current_dir(root().join(ADAPTERS)))
}

fn lint_host(_: &Workspace) -> Result<()> {
    shell::run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))
}

fn lint_gpu(workspace: &Workspace) -> Result<()> {
    let toolchain = tools::gpu_toolchain()?;
    // A folder of its own, as these flags would make Cargo rebuild the host's macros each time.
    let target_dir = workspace.target_dir().join("lint-gpu");
    toolchain.ensure_sysroot()?;
    shell::run(toolchain.device_cargo("clippy", &target_dir).current_dir(root()).args([
        "--package=evt-core",
        "--package=evt-kernels",
        "--",
        "-Dwarnings",
    ]))?;
    let catalogue = ptx::CATALOGUE.job(workspace, None)?;
    shell::run(catalogue.clippy(&toolchain, &target_dir.join("root"))?.arg("-Dwarnings"))
}

fn tests(_: &Workspace) -> Result<()> {
    shell::run(cargo("test --workspace --no-fail-fast").args(python::EXCLUDED))
}

/// Each example checks its own result.
fn examples(workspace: &Workspace) -> Result<()> {
    // With the whole workspace selected, the features are those that the tests were built with.
    let built = shell::build(cargo("build --workspace --examples").args(python::EXCLUDED))?;
    let targets = workspace.package("evt-gemm")?["targets"].as_array().into_iter().flatten();
    for example in targets.filter(|target| target["kind"][0] == "example") {
        let name = text(&example["name"]);
        progress(name);
        shell::run(&mut Command::new(built.program(name)?))?;
    }
    Ok(())
}

/// The part of the adapters that builds without a CUDA toolkit.
fn adapters(_: &Workspace) -> Result<()> {
    let chosen = "--workspace --exclude evt-cust --features candle,generate";
    let commands = [
        format!("clippy {chosen} --all-targets -- -D warnings"),
        format!("test {chosen}"),
        // With other features, the dependencies would be built again.
        "run --bin candle --features candle,generate".to_owned(),
    ];
    commands.iter().try_for_each(|line| shell::run(cargo(line).current_dir(root().join(ADAPTERS))))
}
