//! Makes a kit from the toolchain of the current build.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;

use super::{Kit, stamp};
use crate::artifacts::file_name;
use crate::cache::make_empty;
use crate::libraries::Libraries;
use crate::toolchain::{TARGET, Toolchain};

/// The file of the crate that a line knows as `evt`.
pub(super) const FACADE: &str = "libevt_kernels.rlib";

/// Of the host's standard library, what no line links.
const UNUSED: [&str; 5] = ["libgetopts", "libproc_macro", "libprofiler", "librustc-", "libtest"];

/// What the standard library asks a linker for.
const SYSTEM: [&str; 7] = ["c", "dl", "gcc_s", "m", "pthread", "rt", "util"];

impl Kit {
    /// Fills `root`, with dependencies at the versions that `project` has locked.
    pub fn assemble(toolchain: &Toolchain, project: &Path, root: &Path) -> Result<()> {
        let host = toolchain.version.lines().find_map(|line| line.strip_prefix("host: "));
        let host = host.context("`rustc -vV` names no host")?;
        make_empty(root)?;
        copy_compiler(&toolchain.host_sysroot, host, root)
            .context("the compiler's package needs a toolchain as rustup lays it out")?;

        let for_gpu = Libraries::build(toolchain, project)?;
        let core = Path::new("lib/rustlib").join(TARGET).join("lib");
        copy_some(&toolchain.cache.path(&toolchain.entry_name("sysroot")), &core, root, |_| true)?;
        let crates = root.join("crates");
        for_gpu.artifacts.files().try_for_each(|file| copy_crate(file, &crates.join(TARGET)))?;
        Libraries::for_host(toolchain, project, host, |file| copy_crate(file, &crates.join(host)))?;

        fs::create_dir(root.join("stubs"))?;
        for name in SYSTEM {
            fs::write(root.join(format!("stubs/lib{name}.a")), "!<arch>\n")?;
        }
        Ok(fs::write(root.join("stamp"), format!("{} {host}", stamp(&toolchain.version)?.0))?)
    }
}

fn copy_compiler(sysroot: &Path, host: &str, root: &Path) -> Result<()> {
    let of_host = Path::new("lib/rustlib").join(host);
    let is_compilers = |name: &str| name.starts_with("librustc_driver") || name.contains("LLVM");
    let is_linked = |name: &str| {
        !name.ends_with(".so") && !UNUSED.iter().any(|unused| name.starts_with(unused))
    };
    copy_some(sysroot, Path::new("bin"), root, |name| name == "rustc")?;
    copy_some(sysroot, Path::new("lib"), root, is_compilers)?;
    copy_some(sysroot, &of_host.join("bin"), root, |name| name == "rust-lld")?;
    copy_some(sysroot, &of_host.join("lib"), root, is_linked)?;
    let notices = Path::new("share/doc/rust");
    copy_some(sysroot, notices, root, |name| name.starts_with("COPYRIGHT"))?;
    copy_some(sysroot, &notices.join("licenses"), root, |_| true)
}

/// Copies the chosen files of `from/folder` to `to/folder`.
fn copy_some(from: &Path, folder: &Path, to: &Path, chosen: impl Fn(&str) -> bool) -> Result<()> {
    fs::create_dir_all(to.join(folder))?;
    for file in fs::read_dir(from.join(folder))? {
        let file = file?;
        if chosen(&file.file_name().to_string_lossy()) {
            fs::copy(file.path(), to.join(folder).join(file.file_name()))?;
        }
    }
    Ok(())
}

/// An rlib holds its own metadata, so Cargo's copy of that stays behind.
fn copy_crate(file: &Path, folder: &Path) -> Result<()> {
    let name = file_name(file).to_string_lossy();
    if !name.ends_with(".rmeta") {
        let name = PathBuf::from(if name.starts_with("libevt_kernels") { FACADE } else { &name });
        fs::create_dir_all(folder)?;
        fs::copy(file, folder.join(name))?;
    }
    Ok(())
}
