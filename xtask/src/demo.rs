//! `cargo xtask demo`.

use std::ffi::OsString;
use std::{env, panic, thread};

use anyhow::Result;
use evt_build::internal::Job;

use crate::embedded::FLAGSHIP;
use crate::ptx::CATALOGUE;
use crate::shell::{self, Workspace, cargo, progress, text};
use crate::tools;

/// How the flags start that make the example use another kernel than the flagship.
const OTHER_KERNELS: [&str; 3] = ["--type-", "--activation", "--delayed-scaling"];

/// Builds the example with just the kernels that it will use, and runs it.
pub fn run(flags: &[OsString]) -> Result<()> {
    let mut starts = flags.iter().flat_map(|flag| OTHER_KERNELS.map(|start| (flag, start)));
    let needs_others = starts.any(|(flag, start)| flag.to_string_lossy().starts_with(start));
    let selection = env::var("EVT_KERNELS").ok().or_else(|| match tools::has_driver() {
        false => Some("none".to_owned()),
        true => (!needs_others).then(|| FLAGSHIP.to_owned()),
    });
    let mut run = cargo("run --package evt-demo --");
    run.args(flags).envs(selection.iter().map(|words| ("EVT_KERNELS", words)));
    progress("building and running the demo");
    if selection.as_deref() == Some("none") {
        return shell::run(&mut run);
    }

    let workspace = Workspace::read()?;
    let dependencies = workspace.package("evt-demo")?["dependencies"].as_array();
    let evt = dependencies.into_iter().flatten().filter(|package| package["name"] == "evt-gemm");
    let features = evt.filter_map(|evt| evt["features"].as_array()).flatten();
    let features = features.map(|name| text(name).to_owned()).collect();
    let job = Job { features, ..CATALOGUE.job(&workspace, selection)? };

    let toolchain = tools::gpu_toolchain()?;
    // The build script then finds the kernels in the cache, or waits for them.
    thread::scope(|scope| {
        let ahead = scope.spawn(move || job.build(&toolchain));
        shell::run(&mut run)?;
        ahead.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).map(drop)
    })
}
