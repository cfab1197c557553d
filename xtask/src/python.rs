//! The Python package: its wheel, and its steps of `cargo xtask test`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use evt_build::internal::{Cache, digest};
use fs_err as fs;

use crate::embedded::{self, FLAGSHIP};
use crate::shell::{self, Workspace, progress, root, which};
use crate::{compiler, ptx, tools};

const MATURIN: &str = "maturin==1.16.*";
const WHEEL: &str = "wheel==0.45.*";
const TEST_TOOLS: [&str; 10] = [
    MATURIN,
    "compressed-tensors==0.21.*",
    // PyTorch's samples for its operators import it.
    "expecttest==0.3.*",
    "mypy==2.5.*",
    "numpy==2.*",
    // It brings accelerate. Both accept the PyTorch that is installed with or before them.
    "peft==0.22.*",
    "pytest==9.*",
    "ruff==0.17.*",
    "safetensors==0.8.*",
    "transformers==5.27.*",
];
/// conda-forge has a build for the CPU alone. PyPI's brings gigabytes of CUDA libraries.
const TORCH_FROM_CONDA: [&str; 3] = ["python=3.12", "pip", "pytorch=2.10=cpu_generic*"];
const TORCH_FROM_PYPI: &str = "torch==2.10.*";
/// A crate that becomes a Python module as a stranger's would.
const OWN_MODULE: &str = "examples/python-module";

/// Leaves out the crates that pytest tests, and the demo, which is also an example. PyO3 changes the
/// features of `syn`, so with it Cargo would share no build between the tests and the other commands.
pub const EXCLUDED: [&str; 4] =
    ["--exclude=evt-python", "--exclude=evt-extension", "--exclude=softcap", "--exclude=evt-demo"];

/// The flags of `cargo xtask wheel`.
#[derive(clap::Args)]
pub struct Options {
    /// The Cargo profile to build with
    #[arg(long, default_value = "release")]
    profile: String,
}

/// Writes the wheels of evt and of its compiler to `dist/`.
pub fn wheel(options: &Options) -> Result<()> {
    if env::var_os("EVT_ARCH").is_none() {
        // SAFETY: no thread has been started.
        unsafe { env::set_var("EVT_ARCH", "all") };
    }
    let (workspace, dist) = (Workspace::read()?, root().join("dist"));
    ptx::CATALOGUE.compile_defaults_ahead(&workspace)?;
    let python = Python::with(&system_python()?, &[MATURIN, WHEEL])?;
    progress("building the wheel");
    python.build(root(), &options.profile, &dist)?;

    progress("building the compiler's wheel");
    let tree = workspace.target_dir().join("compiler");
    compiler::lay_out(&workspace, &tree)?;
    shell::run(python.module("wheel").args(["pack", "--dest-dir"]).args([&dist, &tree]))
}

/// Checks the Python code's formatting, lints and types.
pub fn lint(workspace: &Workspace) -> Result<()> {
    let python = Python::for_tests()?;
    shell::run(python.module("ruff").args(["format", "--check", "--no-cache"]))?;
    shell::run(python.module("ruff").args(["check", "--no-cache"]))?;
    shell::run(python.module("mypy").arg("--cache-dir").arg(workspace.target_dir().join("mypy")))
}

/// Builds the wheels, installs them in an empty folder, and tests what was installed.
pub fn test(workspace: &Workspace) -> Result<()> {
    let python = Python::for_tests()?;
    let folder = workspace.target_dir().join("python");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let (wheels, site) = (folder.join("wheels"), folder.join("site"));
    progress("building the wheels");
    python.build(root(), "dev", &wheels)?;
    python.build(&root().join(OWN_MODULE), "dev", &wheels)?;
    let mut install = python.install();
    install.args(["--no-index", "--no-deps", "--target"]).arg(&site);
    for wheel in fs::read_dir(&wheels)? {
        install.arg(wheel?.path());
    }
    shell::run(&mut install)?;
    // Packing and unpacking it would take a minute, and change no file.
    compiler::lay_out(workspace, &site)?;
    if env::var_os("EVT_KERNELS").is_none() {
        let toolchain = tools::gpu_toolchain()?;
        let built = ptx::CATALOGUE.job(workspace, Some(FLAGSHIP.into()))?.build(&toolchain)?;
        ensure!(!built.kernels.is_empty(), "the catalogue has no kernel of {FLAGSHIP}");
        built.kernels.iter().try_for_each(|(_, file)| {
            embedded::check(&extension(&site), file, FLAGSHIP).map(drop)
        })?;
    }
    progress("running pytest; the first run downloads two small language models");
    shell::run(python.pytest(&site).env("EVT_CACHE_DIR", workspace.target_dir().join("on-demand")))
}

/// The compiled part of the package `evt` that is installed in `site`.
pub fn extension(site: &Path) -> PathBuf {
    site.join("evt/_native.abi3.so")
}

fn system_python() -> Result<PathBuf> {
    which("python3").context("this needs python3, 3.10 or later, on the PATH")
}

/// An interpreter, and where it keeps bytecode: a cache entry that is written to is made again.
pub struct Python {
    program: PathBuf,
    bytecode: PathBuf,
}

impl Python {
    /// One that has PyTorch and the tools of the tests.
    pub fn for_tests() -> Result<Self> {
        if tools::conda().is_some() {
            let prefix = tools::conda_prefix("pytorch-2.10", &TORCH_FROM_CONDA)?;
            Self::with(&prefix.join("bin/python"), &TEST_TOOLS)
        } else {
            Self::with(&system_python()?, &[&TEST_TOOLS[..], &[TORCH_FROM_PYPI]].concat())
        }
    }

    /// A cached virtual environment that adds `packages` to those of `base`.
    fn with(base: &Path, packages: &[&str]) -> Result<Self> {
        let cache = Cache::per_user()?;
        // Its lock makes it an entry, for `clean-cache` to find.
        cache.find("python/bytecode")?;
        let at = |program| Self { program, bytecode: cache.path("python/bytecode") };
        let entry = cache.ensure(&format!("python/{}", digest((base, packages))), |folder| {
            progress(format_args!("installing {} from PyPI", packages.join(" ")));
            let mut venv = at(base.to_owned()).module("venv");
            shell::run(venv.arg("--system-site-packages").arg(folder))?;
            shell::run(at(folder.join("bin/python")).install().args(packages))?;
            Ok(Vec::new())
        })?;
        Ok(at(entry.path().join("bin/python")))
    }

    fn module(&self, name: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(root()).env("PYTHONPYCACHEPREFIX", &self.bytecode).args(["-m", name]);
        // Without bytecode, each process of the tests would compile PyTorch's sources again.
        command.env_remove("PYTHONDONTWRITEBYTECODE");
        command
    }

    /// pytest, on the packages that are installed in `site`.
    pub fn pytest(&self, site: &Path) -> Command {
        let mut pytest = self.module("pytest");
        pytest.args(["-q", "-rs"]).env("PYTHONPATH", site);
        pytest
    }

    /// `pip install`, for the caller to complete.
    pub fn install(&self) -> Command {
        let mut pip = self.module("pip");
        pip.args(["install", "--quiet", "--no-compile", "--disable-pip-version-check"]);
        pip
    }

    fn build(&self, project: &Path, profile: &str, out: &Path) -> Result<()> {
        let mut maturin = self.module("maturin");
        maturin.current_dir(project).args(["build", "--profile", profile, "--out"]).arg(out);
        shell::run(maturin.arg("--interpreter").arg(&self.program))
    }
}
