//! The compiler, and the `core` library that it needs for the GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use crate::cache::{Cache, Input, digest};
use crate::{eviction, jobs};

/// rustc's name for the GPU.
pub const TARGET: &str = "nvptx64-nvidia-cuda";

/// What every crate on the GPU is compiled with, `core` included. A kernel's own crate, in which alone code
/// is generated, may then name another target.
pub(crate) const TARGET_FLAGS: [&str; 6] = [
    "-Ctarget-cpu=sm_90a",
    "-Ctarget-feature=+ptx80",
    "-Copt-level=3",
    // A failed check is then one `trap`. A call to the handler would make ptxas serialise wgmma.
    "-Cpanic=immediate-abort",
    "-Zunstable-options",
    // A kernel's crate then holds all the code that it calls, at half the time that LTO takes.
    "-Zcross-crate-inline-threshold=always",
];

/// Cargo's own defaults for a release. As variables they outrank the user's configuration files.
const PROFILE: [(&str, &str); 4] = [
    ("CARGO_PROFILE_RELEASE_DEBUG", "false"),
    ("CARGO_PROFILE_RELEASE_DEBUG_ASSERTIONS", "false"),
    ("CARGO_PROFILE_RELEASE_LTO", "false"),
    ("CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS", "false"),
];

/// Where `rust-src` puts the standard library, under a sysroot or a conda prefix.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The one failure that a build survives.
#[derive(Debug)]
pub(crate) struct NoRustSrc;

impl fmt::Display for NoRustSrc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "rust-src is not installed; run `rustup component add rust-src` \
             (or `cargo xtask setup` in evt's repository) and build again",
        )
    }
}

impl std::error::Error for NoRustSrc {}

/// The compiler of the current build, and its part of the cache.
#[derive(Debug)]
pub struct Toolchain {
    pub(crate) cache: Cache,
    limit: u64,
    rustc: PathBuf,
    pub(crate) host_sysroot: PathBuf,
    /// What `rustc -vV` prints.
    pub(crate) version: String,
    release: String,
    /// Tells this compiler and these flags from all others.
    id: String,
}

impl Toolchain {
    /// Asks the compiler that Cargo uses who it is.
    pub fn detect(cache: Cache) -> Result<Self> {
        let rustc = PathBuf::from(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
        let version = output_of(Command::new(&rustc).arg("-vV"))?;
        let release = version
            .lines()
            .find_map(|line| line.strip_prefix("release: "))
            .context("`rustc -vV` names no release")?
            .to_owned();
        let host_sysroot = output_of(Command::new(&rustc).arg("--print=sysroot"))?.trim().into();
        let id = format!("rustc-{release}-{}", digest((&version, TARGET_FLAGS)));
        Ok(Self { cache, limit: eviction::limit()?, rustc, host_sysroot, version, release, id })
    }

    /// Ends this build, and [trims](Cache::trim) the cache to `EVT_CACHE_MIB`.
    pub fn finish(self) -> Result<()> {
        self.cache.trim(self.limit)
    }

    /// The conda package of this compiler's `rust-src`, and the name of its cached prefix.
    pub fn rust_src_package(&self) -> (String, String) {
        (format!("rust-src={}", self.release), format!("rust-src-{}", self.release))
    }

    fn rust_src_entry(&self) -> String {
        format!("conda/{}", self.rust_src_package().1)
    }

    /// The source of the standard library, if it is installed.
    pub fn rust_src(&self) -> Result<Option<PathBuf>> {
        let installed = self.host_sysroot.join(LIBRARY);
        if installed.join("core/src/lib.rs").is_file() {
            return Ok(Some(installed));
        }
        Ok(self.cache.find(&self.rust_src_entry())?.map(|prefix| prefix.path().join(LIBRARY)))
    }

    /// Paths that change when `rust-src` arrives. All exist, or Cargo would rerun on every build.
    pub(crate) fn rust_src_witnesses(&self) -> Result<Vec<Input>> {
        let prefix = self.cache.path(&self.rust_src_entry());
        fs::create_dir_all(&prefix)?;
        let components = self.host_sysroot.join("lib/rustlib/components");
        Ok([prefix, components].into_iter().filter(|path| path.exists()).map(Input::File).collect())
    }

    /// The name of a cache entry that only this compiler can use.
    pub(crate) fn entry_name(&self, name: &str) -> String {
        format!("{}/{name}", self.id)
    }

    /// Builds `core` for the GPU unless the cache has it.
    pub fn ensure_sysroot(&self) -> Result<()> {
        self.cache.ensure(&self.entry_name("sysroot"), |sysroot| {
            let library = self.rust_src()?.ok_or(NoRustSrc)?;
            eprintln!("evt: compiling Rust's core library for the GPU");
            let out_dir = sysroot.join("lib/rustlib").join(TARGET).join("lib");
            fs::create_dir_all(&out_dir)?;
            // Every crate links this one, but the GPU's back end calls nothing in it.
            let builtins = sysroot.join("compiler_builtins.rs");
            fs::write(
                &builtins,
                "#![feature(compiler_builtins)] #![compiler_builtins] #![no_std]",
            )?;
            for (name, root) in
                [("core", library.join("core/src/lib.rs")), ("compiler_builtins", builtins)]
            {
                output_of(
                    self.device_command(&self.rustc)
                        .args(["--crate-type=rlib", "--cap-lints=allow", "--crate-name", name])
                        .args(["-Zforce-unstable-if-unmarked", "--out-dir"])
                        .args([&out_dir, &root]),
                )?;
            }
            Ok(Vec::new())
        })?;
        Ok(())
    }

    pub(crate) fn rustc(&self) -> &Path {
        &self.rustc
    }

    fn device_flags(&self) -> Vec<String> {
        let sysroot = self.cache.path(&self.entry_name("sysroot"));
        let flags = TARGET_FLAGS.map(str::to_owned).into_iter();
        flags.chain([format!("--sysroot={}", sysroot.display())]).collect()
    }

    /// A call of `compiler`, which is rustc or takes its arguments, for the GPU.
    pub(crate) fn device_command(&self, compiler: &Path) -> Command {
        let mut command = Command::new(compiler);
        command.env("RUSTC_BOOTSTRAP", "1");
        command.args(["--edition=2024", "--target", TARGET]).args(self.device_flags());
        command
    }

    /// A Cargo `subcommand` for the GPU, which the host's flags, profile and wrappers do not reach.
    pub fn device_cargo(&self, subcommand: &str, target_dir: &Path) -> Command {
        Self::cargo(subcommand, target_dir, TARGET, &self.device_flags())
    }

    /// The same for any `target`, with just these `flags`.
    pub(crate) fn cargo(
        subcommand: &str,
        target_dir: &Path,
        target: &str,
        flags: &[String],
    ) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        for (name, _) in env::vars_os() {
            let of_the_host = ["CARGO_CFG_", "CARGO_FEATURE_", "CARGO_PROFILE_", "CLIPPY_"];
            if of_the_host.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command
            .args([subcommand, "--target", target])
            .envs(PROFILE)
            .env("CARGO_TARGET_DIR", target_dir)
            .env("CARGO_BUILD_BUILD_DIR", target_dir)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("CARGO_INCREMENTAL", "0")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("RUSTC_WRAPPER", "")
            .env("RUSTC_WORKSPACE_WRAPPER", "");
        command
    }
}

/// Runs `command` and returns what it printed. If it fails, the error is its own message.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    jobs::share_with(command)?;
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(
        output.status.success(),
        "{}{program} failed ({})",
        String::from_utf8_lossy(&output.stderr),
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
