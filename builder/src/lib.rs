//! Compiles a crate's evt kernels to PTX from its build script.
//!
//! The whole of `build.rs` is one call:
//!
//! ```no_run
//! evt_build::compile("src/kernels.rs");
//! ```
//!
//! | variable | effect |
//! |---|---|
//! | `EVT_ARCH=sm_80,sm_120` | compiles for these architectures, or for `all`, in place of this machine's GPUs; with none, for Hopper |
//! | `EVT_KERNELS=none` | compiles no PTX; the CPU back end still works |
//! | `EVT_KERNELS=word,word` | compiles only the instances whose name contains one of the words |
//! | `EVT_CACHE_DIR` | replaces the per-user cache, `~/.cache/evt` |
//! | `EVT_CACHE_MIB` | the size that each build trims the cache to, in place of 1024 MiB |

mod architectures;
mod artifacts;
mod cache;
mod eviction;
mod ir;
mod job;
mod jobs;
mod kit;
mod libraries;
mod lines;
mod ptx;
mod remainder;
mod root;
mod shuffles;
mod toolchain;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use cache::{Cache, Input};
use job::{Built, Job};
use toolchain::{NoRustSrc, Toolchain};

/// What evt's own developer commands share with the builder. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::architectures::Target;
    pub use crate::artifacts::Artifacts;
    pub use crate::cache::{Cache, Entry, Input, digest};
    pub use crate::eviction::limit;
    pub use crate::job::{Built, Job, SAMPLE_OF, is_sampled};
    pub use crate::kit::{Kit, ON_DEMAND, Rejected, stamp};
    pub use crate::lines::{Kernel, Line};
    pub use crate::ptx::marker_value;
    pub use crate::toolchain::{TARGET, Toolchain};
}

/// Compiles the kernels in the module at `source`, for `evt::kernels!` to embed.
///
/// `source` is relative to the package. The module and its submodules are compiled for the GPU
/// apart from the rest of the crate, as edition 2024, so they can name only `core`, `evt` and one
/// another. The crate's Cargo features apply, `default` itself aside. A build script may compile
/// several modules. `print!`, `println!`, `eprint!`, `eprintln!` and `dbg!` print nothing on the GPU.
///
/// Only the lines of `kernels!` that an edit affects are compiled again. `cargo build -vv` shows the
/// progress. `RUSTFLAGS`, profiles and compiler wrappers apply to the host alone. Nothing is written
/// among the sources, and nothing is downloaded that the outer build has fetched.
///
/// Without the `rust-src` component the build succeeds with a warning, and asking for a GPU kernel
/// at run time gives an error that names the remedy. Any other failure, such as an error in device
/// code, is printed and ends the build script.
pub fn compile(source: impl AsRef<Path>) {
    if let Err(error) = try_compile(source.as_ref()) {
        eprintln!("{error:#}");
        println!("cargo::error=the GPU kernels in {} did not compile", source.as_ref().display());
        std::process::exit(1);
    }
}

fn try_compile(source: &Path) -> Result<()> {
    for name in ["EVT_ARCH", "EVT_KERNELS", "EVT_CACHE_DIR", job::SAMPLE_OF, "DOCS_RS"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let package = PathBuf::from(cargo_variable("CARGO_MANIFEST_DIR")?);
    let out_dir = PathBuf::from(cargo_variable("OUT_DIR")?);
    ensure!(package.join(source).is_file(), "{} is not a file", package.join(source).display());

    if env::var_os("DOCS_RS").is_some() {
        report_missing("documentation builds compile no GPU kernels");
        return Ok(());
    }
    let selection = env::var_os("EVT_KERNELS").map(|word| word.to_string_lossy().into_owned());
    if selection.as_deref() == Some("none") {
        report_missing("built with EVT_KERNELS=none; run `unset EVT_KERNELS` and build again");
        return Ok(());
    }

    // A sandboxed build may write nowhere but in its own output folder.
    let cache = Cache::per_user().or_else(|_| Cache::at(out_dir.join("evt-cache")))?;
    let toolchain = Toolchain::detect(cache)?;
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let job = Job {
        project: project(&out_dir, &package).to_owned(),
        package,
        source: source.to_owned(),
        features: features.split_terminator(',').map(str::to_owned).collect(),
        selection,
        targets: architectures::Target::wanted()?,
        is_sampled: env::var("CARGO_PKG_NAME").is_ok_and(|name| job::is_sampled(&name)),
    };
    match job.build(&toolchain) {
        Ok(built) => {
            watch(&built.inputs);
            publish(&built, &out_dir.join("evt"))?;
            if let Err(error) = toolchain.finish() {
                println!("cargo::warning=evt's cache was not trimmed: {error:#}");
            }
            Ok(())
        }
        Err(error) if error.is::<NoRustSrc>() => {
            println!("cargo::warning=no GPU kernels were built: {NoRustSrc}");
            report_missing(&NoRustSrc.to_string());
            watch(&toolchain.rust_src_witnesses()?);
            Ok(())
        }
        Err(error) => Err(error),
    }
}

/// The workspace that is being built, which Cargo does not name. Its target folder is usually in it,
/// whereas a package that it depends on may be anywhere.
fn project<'a>(out_dir: &'a Path, package: &'a Path) -> &'a Path {
    let mut folders = out_dir.ancestors().chain(package.ancestors());
    folders.find(|folder| folder.join("Cargo.lock").is_file()).unwrap_or(package)
}

fn cargo_variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("cannot read {name}; call `compile` from build.rs"))
}

fn report_missing(reason: &str) {
    println!("cargo::rustc-env=EVT_KERNELS_MISSING={reason}");
}

fn watch(inputs: &[Input]) {
    for input in inputs {
        match input {
            Input::File(path) => println!("cargo::rerun-if-changed={}", path.display()),
            Input::Variable(name) => println!("cargo::rerun-if-env-changed={name}"),
        }
    }
}

/// Copies the modules out of the cache, to where `kernels!` looks for them.
fn publish(built: &Built, kernel_dir: &Path) -> Result<()> {
    // Only a script's first call clears the folder, so that later calls add to it.
    static CLEARED: Once = Once::new();
    let mut cleared = Ok(());
    CLEARED.call_once(|| cleared = cache::make_empty(kernel_dir));
    cleared?;

    for (kernel, file) in &built.kernels {
        let folder = kernel.line.folder(kernel_dir);
        let (copy, name) = (folder.join(kernel.file_name()), kernel.name());
        ensure!(
            !copy.exists(),
            "an earlier call of `compile` has built {name} from the same source"
        );
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("origin"), &kernel.line.origin)?;
        fs::copy(file, copy)?;
    }
    println!("cargo::rustc-env=EVT_KERNEL_DIR={}", kernel_dir.display());
    Ok(())
}
