//! A folder with all that compiling one line takes: rustc, a linker, and the libraries for both
//! targets. Python installs it, and needs no Cargo, C compiler or network beside it.

mod assemble;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use crate::architectures::Target;
use crate::cache::digest;
use crate::job::{CODEGEN_FLAGS, finish};
use crate::toolchain::{TARGET, TARGET_FLAGS};
use crate::{libraries, root};

/// The folder of the cache that holds what kits have compiled. The number is its format's version.
pub const ON_DEMAND: &str = "on-demand-1";

/// The host's part of a line. The library's caller expects this symbol, with this type.
const EXPORT: &str = "
#[unsafe(no_mangle)]
pub fn evt_exported() -> Option<evt::__private::Exported> {
    evt::__private::Exported::of::<FAMILY, { cfg!(on_cpu) }>()
}";

/// A tree is a type that is nested as deeply as the tree is.
const DEPTH: &str = "#![recursion_limit = \"4096\"]\n";

/// What tells this compiler and these sources from all others, and the files that it depends on.
///
/// A program and a kit with one stamp lay out evt's types alike. `version` is from `rustc -vV`.
pub fn stamp(version: &str) -> Result<(String, Vec<PathBuf>)> {
    let files = libraries::sources()?;
    let texts = files.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?;
    Ok((digest((version, texts)), files))
}

/// The compiler ran, and made nothing. This is all that it printed.
#[derive(Debug)]
pub struct Rejected(pub String);

impl fmt::Display for Rejected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// An assembled kit. Each `source` is a module with one line of `kernels!`, in the family `family`.
#[derive(Debug)]
pub struct Kit {
    root: PathBuf,
    host: String,
}

impl Kit {
    /// The kit in `root`, which must have this `stamp`.
    pub fn open(root: &Path, stamp: &str) -> Result<Self> {
        let label = fs::read_to_string(root.join("stamp"))?;
        let (found, host) = label.split_once(' ').unwrap_or_default();
        ensure!(found == stamp, "the one in {} is of another build of evt", root.display());
        Ok(Self { root: root.to_owned(), host: host.to_owned() })
    }

    /// A shared library that describes the line and, if `on_cpu`, can walk its tree.
    pub fn library(
        &self,
        source: &str,
        family: &str,
        on_cpu: bool,
        scratch: &Path,
    ) -> Result<Vec<u8>> {
        let text = [DEPTH, source, &EXPORT.replace("FAMILY", family)].concat();
        let mut rustc = self.rustc(&self.host, &text, scratch)?;
        let linker = self.root.join("lib/rustlib").join(&self.host).join("bin/rust-lld");
        rustc.args([
            "--crate-type=cdylib",
            "-Cpanic=abort",
            "-Cstrip=symbols",
            "-Ccodegen-units=1",
        ]);
        rustc.args(["--cap-lints=allow", "-Clinker-flavor=ld.lld", "-C"]);
        rustc.arg(format!("linker={}", linker.display()));
        // The system's libraries are empty files here. Their symbols come from the process.
        rustc.arg(format!("-Lnative={}", self.root.join("stubs").display()));
        rustc.args(if on_cpu { &["--cfg=on_cpu", "-Copt-level=1"][..] } else { &[] });
        run(&mut rustc)?;
        Ok(fs::read(scratch.join("libline.so"))?)
    }

    /// The PTX of the entry point `name`, which ends in `__` and then `suffix`.
    pub fn kernel(
        &self,
        source: &str,
        name: &str,
        suffix: &str,
        target: Target,
        scratch: &Path,
    ) -> Result<String> {
        let mut rustc = self.rustc(TARGET, &[DEPTH, root::PRELUDE, source].concat(), scratch)?;
        rustc
            .args(TARGET_FLAGS)
            .args(target.flags())
            .args(CODEGEN_FLAGS)
            .env("RUSTC_BOOTSTRAP", "1");
        rustc.args(["--crate-type=staticlib", "--emit=asm,link"]);
        run(rustc.env("EVT_ENTRY", format!("0/{suffix}")))?;
        finish(&fs::read_to_string(scratch.join("line.s"))?, name)
    }

    /// Writes `text` into `scratch`, where the command then leaves its output.
    fn rustc(&self, target: &str, text: &str, scratch: &Path) -> Result<Command> {
        fs::write(scratch.join("line.rs"), text)?;
        let libraries = self.root.join("crates").join(target);
        let mut rustc = Command::new(self.root.join("bin/rustc"));
        // The cache's key holds no variable, so none may reach the macros.
        rustc.env_clear().env("TMPDIR", scratch).current_dir(scratch);
        rustc.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        // A deep tree needs more than the usual stack.
        rustc.env("RUST_MIN_STACK", (256 << 20).to_string());
        rustc.args(["line.rs", "--edition=2024", "--error-format=short", "--target", target]);
        rustc.arg("--sysroot").arg(&self.root);
        rustc.arg(format!("--extern=evt={}", libraries.join(assemble::FACADE).display()));
        rustc.arg(format!("-Ldependency={}", libraries.display()));
        Ok(rustc)
    }
}

fn run(rustc: &mut Command) -> Result<()> {
    let program = rustc.get_program().display().to_string();
    let output = rustc.output().with_context(|| format!("cannot run {program}"))?;
    let printed = || format!("{}{}", String::from_utf8_lossy(&output.stderr), output.status);
    ensure!(output.status.success(), Rejected(printed()));
    Ok(())
}
