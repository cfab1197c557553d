//! Finds the tools that the commands need, and installs the missing ones into the per-user cache.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use evt_build::internal::{Cache, ON_DEMAND, Toolchain};
use fs_err as fs;

use crate::shell::{self, progress, which};

/// The compiler, with `rust-src` installed.
pub fn gpu_toolchain() -> Result<Toolchain> {
    let toolchain = Toolchain::detect(Cache::per_user()?)?;
    if toolchain.rust_src()?.is_none() {
        progress("installing rust-src with rustup");
        let rustup = Command::new("rustup").args(["component", "add", "rust-src"]).output();
        // rustup may be absent, offline, or not the owner of this compiler.
        if rustup.is_err() || toolchain.rust_src()?.is_none() {
            let (package, name) = toolchain.rust_src_package();
            conda_prefix(&name, &["--no-deps", &package])
                .context("`rustup component add rust-src` failed, and so did conda-forge")?;
        }
    }
    Ok(toolchain)
}

/// Whether a program on this machine could run a kernel on a GPU.
pub fn has_driver() -> bool {
    let library = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    // SAFETY: loading NVIDIA's driver library has no precondition.
    unsafe { libloading::Library::new(library) }.is_ok()
}

/// Removes all that the builder and these commands have put in the cache.
pub fn clean_cache() -> Result<()> {
    let cache = Cache::per_user()?;
    progress(format_args!("emptying {}, once no build uses it", cache.path("").display()));
    let on_demand = cache.path(ON_DEMAND);
    if on_demand.exists() {
        fs::remove_dir_all(on_demand)?;
    }
    cache.clear(&["conda", "python"])
}

/// NVIDIA's assembler: the one on the `PATH`, in `CUDA_HOME`, or from conda-forge.
pub fn ptxas() -> Result<PathBuf> {
    let in_toolkit = || Some(PathBuf::from(env::var_os("CUDA_HOME")?).join("bin/ptxas"));
    match which("ptxas").or_else(|| in_toolkit().filter(|path| path.is_file())) {
        Some(path) => Ok(path),
        None => conda_prefix("ptxas-13.0", &["--no-deps", "cuda-nvcc-tools=13.0"])
            .map(|prefix| prefix.join("bin/ptxas"))
            .context("ptxas is neither on the PATH nor in CUDA_HOME"),
    }
}

/// A program that installs from conda-forge.
pub fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(which)
}

/// A cached prefix that holds conda-forge's `packages`, among which `--no-deps` may stand.
///
/// `name` alone identifies the prefix, so it must change when the packages do. Writing into the
/// prefix makes the next call install it again.
pub fn conda_prefix(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let entry = Cache::per_user()?.ensure(&format!("conda/{name}"), |prefix| {
        let installer = conda()
            .with_context(|| format!("installing {name} needs micromamba, mamba or conda"))?;
        progress(format_args!("installing {name} from conda-forge"));
        // Some installers refuse a prefix that exists, even an empty one.
        fs::remove_dir(prefix)?;
        shell::run(
            Command::new(installer)
                .args(["create", "--yes", "--quiet", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(prefix)
                .args(packages),
        )?;
        Ok(Vec::new())
    })?;
    Ok(entry.path().to_owned())
}
