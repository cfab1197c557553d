//! The Python package `evt-gemm-compiler`: a kit of the builder's, as pip installs it.

use std::env::consts::ARCH;
use std::path::Path;

use anyhow::Result;
use evt_build::internal::Kit;
use fs_err as fs;

use crate::shell::{Workspace, root, text};
use crate::tools;

/// Writes the package and its metadata into `site`.
pub fn lay_out(workspace: &Workspace, site: &Path) -> Result<()> {
    let package = site.join("evt_compiler");
    Kit::assemble(&tools::gpu_toolchain()?, root(), &package)?;
    fs::write(package.join("__init__.py"), "\"\"\"The compiler that `evt` runs.\"\"\"\n")?;

    let version = text(&workspace.package("evt-gemm")?["version"]);
    let about = site.join(format!("evt_gemm_compiler-{version}.dist-info"));
    fs::create_dir_all(&about)?;
    let metadata = format!(
        "Metadata-Version: 2.4\n\
         Name: evt-gemm-compiler\n\
         Version: {version}\n\
         Summary: rustc and the libraries with which evt-gemm compiles kernels on demand\n\
         License: evt's and Rust's; see evt_compiler/share/doc/rust\n\
         Requires-Dist: evt-gemm=={version}\n"
    );
    fs::write(about.join("METADATA"), metadata)?;
    // evt's macros are linked against this machine's C library, so no older one is promised.
    let wheel = format!("Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_{ARCH}\n");
    Ok(fs::write(about.join("WHEEL"), wheel)?)
}
