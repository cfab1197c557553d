//! The PTX of the workspace's own kernels.
//!
//! Cargo hides what a build script prints, and these take minutes. So the commands compile them
//! first, with their progress, and the build scripts then find them in the cache.

use std::env;
use std::path::Path;

use anyhow::Result;
use evt_build::internal::{Job, SAMPLE_OF, Target, is_sampled};

use crate::shell::{Workspace, root, text};
use crate::tools;

/// A package whose build script compiles kernels.
pub struct Kernels {
    package: &'static str,
    /// What the build script passes to `evt_build::compile`.
    source: &'static str,
}

pub const CATALOGUE: Kernels = Kernels { package: "evt-catalogue", source: "src/kernels.rs" };

const OF_THE_TESTS: Kernels = Kernels { package: "evt-test-kernels", source: "src/kernels/mod.rs" };

const OF_THE_CONVOLUTION_TESTS: Kernels =
    Kernels { package: "evt-convolution-tests", source: "kernels.rs" };

const ALL: [Kernels; 3] = [CATALOGUE, OF_THE_TESTS, OF_THE_CONVOLUTION_TESTS];

impl Kernels {
    pub fn is_sampled(&self) -> bool {
        is_sampled(self.package)
    }

    /// The build script's job, with all of the package's features.
    pub fn job(&self, workspace: &Workspace, selection: Option<String>) -> Result<Job> {
        let package = workspace.package(self.package)?;
        let features = package["features"].as_object().into_iter().flatten();
        let folder = Path::new(text(&package["manifest_path"])).with_file_name("");
        Ok(Job {
            package: folder.components().collect(),
            project: root().to_owned(),
            source: self.source.into(),
            features: features.map(|(name, _)| name.clone()).collect(),
            selection,
            targets: Target::wanted()?,
            is_sampled: self.is_sampled(),
        })
    }

    /// Compiles what the build script will ask for with the package's default features, if anything.
    pub fn compile_defaults_ahead(&self, workspace: &Workspace) -> Result<()> {
        let defaults = workspace.package(self.package)?["features"]["default"].as_array();
        let features = defaults.into_iter().flatten().map(|name| text(name).to_owned()).collect();
        build_selected(Job { features, ..self.job(workspace, None)? })
    }
}

/// Builds those of the job's kernels that `EVT_KERNELS` selects.
fn build_selected(job: Job) -> Result<()> {
    match env::var("EVT_KERNELS").ok() {
        Some(selection) if selection == "none" => Ok(()),
        selection => {
            let toolchain = tools::gpu_toolchain()?;
            Job { selection, ..job }.build(&toolchain)?;
            toolchain.finish()
        }
    }
}

/// Compiles what any test or example of the workspace waits for.
pub fn compile_ahead(workspace: &Workspace) -> Result<()> {
    ALL.iter().try_for_each(|kernels| build_selected(kernels.job(workspace, None)?))
}

/// Has every later build by this process or its children take only a sample of those kernels.
///
/// # Safety
///
/// The process must have no other thread.
pub unsafe fn sample() {
    // SAFETY: the caller's contract.
    unsafe { env::set_var(SAMPLE_OF, ALL.map(|kernels| kernels.package).join(",")) };
}
