//! Compiles one module of kernels: each kernel by a compiler and into a cache entry of its own.
//!
//! A first, quick run of the compiler lists the module's [`Line`](lines::Line)s, each with a digest of all the
//! code that it reaches. That digest names its kernels' entries, so an edit outdates just the lines
//! that it affects, and an entry serves any crate, profile or checkout with the same code.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use fs_err as fs;

use crate::architectures::Target;
use crate::cache::{Edited, Entry, Input, digest, make_empty};
use crate::libraries::{Libraries, read_dep_info};
use crate::lines::{self, Kernel};
use crate::toolchain::{Toolchain, output_of};
use crate::{jobs, ptx, remainder, root, shuffles};

pub(crate) const CODEGEN_FLAGS: &[&str] = &[
    "-Ccodegen-units=1",
    // A call, or a loop over fragments that stays rolled, moves the accumulators to local memory.
    "-Cllvm-args=-inline-threshold=10000000",
    "-Cllvm-args=-inline-cold-callsite-threshold=10000000",
    "-Cllvm-args=-inlinecold-threshold=10000000",
    "-Cllvm-args=-unroll-threshold=10000000",
    "-Cllvm-args=-unroll-runtime=false",
    "-Cllvm-args=-unroll-peel-max-count=0",
    // Past this many uses of a kernel's parameters, LLVM would keep a copy in local memory.
    "-Cllvm-args=-instcombine-max-copied-from-constant-users=100000",
    // LLVM hoists every invariant out of the loop over tiles, with no regard for the registers
    // that they then hold. ptxas hoists what fits.
    "-Cllvm-args=-opt-disable=licm",
    "-Cllvm-args=-disable-machine-licm",
    // Until a function is inlined, only this stops LLVM from copying a call of it, and with that any
    // shuffle in it, into the arms of a branch.
    "-Cllvm-args=-force-attribute=convergent",
    "-Cno-vectorize-loops",
    "-Cno-vectorize-slp",
    // Nothing reports where a check failed, and so code that only moves is the same code.
    "-Zlocation-detail=none",
    // The host's build of the same source reports its lints.
    "--cap-lints=allow",
];

/// The code as rustc gives it to LLVM, without the names of its values.
const LISTING_FLAGS: [&str; 3] =
    ["--emit=llvm-ir,dep-info", "-Cno-prepopulate-passes", "-Zfewer-names=yes"];

const DEFLATE_LEVEL: u8 = 6;

/// How often a build starts, if its sources are edited while it runs.
const ATTEMPTS: usize = 5;

/// A module of kernels and how to compile it.
#[derive(Debug)]
pub struct Job {
    /// The folder of the package that holds the module.
    pub package: PathBuf,
    /// The folder whose lock file and Cargo configuration say where dependencies come from.
    pub project: PathBuf,
    /// The module's file, relative to the package.
    pub source: PathBuf,
    /// The package's enabled Cargo features.
    pub features: Vec<String>,
    /// Compiles only the instances whose name contains one of these words, which commas separate.
    pub selection: Option<String>,
    /// The best that each GPU to be served has.
    pub targets: BTreeSet<Target>,
    /// Compiles only a sample of the kernels.
    pub is_sampled: bool,
}

/// Where evt's own test command names the packages to sample. It is no part of the API.
pub const SAMPLE_OF: &str = "EVT_SAMPLE_OF";

/// Whether [`SAMPLE_OF`] names `package`.
pub fn is_sampled(package: &str) -> bool {
    env::var(SAMPLE_OF).is_ok_and(|names| names.split(',').any(|name| name == package))
}

/// A module's kernels. Their files last as long as the [`Toolchain`] that built them.
#[derive(Debug)]
pub struct Built {
    /// Each kernel, and the file that holds its PTX as raw deflate.
    pub kernels: Vec<(Kernel, PathBuf)>,
    /// What they were built from.
    pub inputs: Vec<Input>,
}

impl Job {
    /// Compiles the kernels that the cache lacks, and reports each on standard error.
    pub fn build(&self, toolchain: &Toolchain) -> Result<Built> {
        for _ in 0..ATTEMPTS {
            match self.attempt(toolchain) {
                Err(error) if error.is::<Edited>() => {}
                outcome => return outcome,
            }
        }
        bail!(
            "{} or a file that it uses keeps changing while it is compiled",
            self.source.display()
        )
    }

    /// A Clippy command that checks the module as the GPU sees it, with its files in `scratch`.
    pub fn clippy(&self, toolchain: &Toolchain, scratch: &Path) -> Result<Command> {
        let libraries = Libraries::build(toolchain, &self.project)?;
        make_empty(scratch)?;
        let mut clippy =
            self.command(toolchain, Path::new("clippy-driver"), &libraries, scratch)?;
        // With any one entry point, the macro that makes them all is checked.
        clippy.arg("--emit=metadata").env("EVT_ENTRY", "0/0");
        Ok(clippy)
    }

    fn attempt(&self, toolchain: &Toolchain) -> Result<Built> {
        let started = SystemTime::now();
        let libraries = Libraries::build(toolchain, &self.project)?;
        // What was compiled from other text than its name stands for must not be kept.
        let unedited = |inputs: &[Input]| Edited::check(inputs, started);
        let listing = self.list(toolchain, &libraries, || unedited(&libraries.inputs))?;
        let lines = lines::read(&fs::read_to_string(listing.path().join("lines"))?)?;
        let own = listing.inputs().to_vec();
        let inputs = [&libraries.inputs[..], &own].concat();
        // A file that is moved into place keeps its time.
        let states = || Vec::from_iter(own.iter().map(Input::state));
        let listed = states();
        drop(listing);

        let mut wanted = Vec::from_iter(lines.iter().flat_map(|line| line.kernels(&self.targets)));
        if self.is_sampled {
            lines::sample(&mut wanted, self.selection.is_some());
        }
        let entry_of = |kernel: &Kernel| {
            let key = digest((&libraries.digest, &kernel.line.digest, kernel.module_name()));
            toolchain.entry_name(&format!("kernels/{key}"))
        };
        let (mut kernels, mut missing) = (Vec::new(), Vec::new());
        for kernel in wanted {
            let entry = entry_of(&kernel);
            if !toolchain.cache.has(&entry)? {
                missing.push(kernel.clone());
            }
            let file = toolchain.cache.path(&entry).join(kernel.file_name());
            kernels.push((kernel, file));
        }
        let begun = AtomicUsize::new(1);
        jobs::for_each(&missing, |kernel| {
            let number = begun.fetch_add(1, Ordering::Relaxed);
            let entry = toolchain.cache.ensure(&entry_of(kernel), |folder| {
                eprintln!("evt: compiling {number}/{}: {}", missing.len(), kernel.module_name());
                let compiled = self.compile(toolchain, &libraries, kernel, folder);
                ensure!(states() == listed, Edited);
                unedited(&inputs).and(compiled).map(|()| Vec::new())
            });
            entry.map(drop)
        })?;
        Ok(Built { kernels, inputs })
    }

    /// The entry whose file `lines` lists the module's lines.
    fn list(
        &self,
        toolchain: &Toolchain,
        libraries: &Libraries,
        is_sound: impl FnOnce() -> Result<()>,
    ) -> Result<Entry> {
        let module = (&self.package, &self.source, self.named_features(), &self.selection);
        let name = format!("listings/{}", digest((&libraries.digest, module)));
        toolchain.cache.ensure(&toolchain.entry_name(&name), |folder| {
            let scratch = folder.join("scratch");
            let mut rustc = self.command(toolchain, toolchain.rustc(), libraries, &scratch)?;
            output_of(rustc.args(CODEGEN_FLAGS).args(LISTING_FLAGS))?;
            let ir = fs::read_to_string(scratch.join("kernels.ll"))?;
            fs::write(folder.join("lines"), lines::list(&ir)?)?;
            let inputs = read_dep_info(&scratch.join("kernels.d"), &scratch)?;
            fs::remove_dir_all(scratch)?;
            is_sound().map(|()| inputs)
        })
    }

    /// Writes the kernel's file into `folder`.
    fn compile(
        &self,
        toolchain: &Toolchain,
        libraries: &Libraries,
        kernel: &Kernel,
        folder: &Path,
    ) -> Result<()> {
        let scratch = folder.join("scratch");
        let mut rustc = self.command(toolchain, toolchain.rustc(), libraries, &scratch)?;
        // Without `link`, rustc leaves the code of other crates out of the assembly.
        rustc.args(CODEGEN_FLAGS).arg("--emit=asm,link").env("EVT_ENTRY", kernel.selector());
        output_of(rustc.args(kernel.target.flags()))?;
        let assembly = fs::read_to_string(scratch.join("kernels.s"))?;
        let module = finish(&assembly, &kernel.name())?;
        let deflated = miniz_oxide::deflate::compress_to_vec(module.as_bytes(), DEFLATE_LEVEL);
        fs::write(folder.join(kernel.file_name()), deflated)?;
        Ok(fs::remove_dir_all(scratch)?)
    }

    /// The features less `default`, so that builds which differ only in it share a listing.
    fn named_features(&self) -> BTreeSet<&str> {
        self.features.iter().map(String::as_str).filter(|&name| name != "default").collect()
    }

    /// Writes the crate's root into `scratch`, where the command then leaves its output.
    fn command(
        &self,
        toolchain: &Toolchain,
        compiler: &Path,
        libraries: &Libraries,
        scratch: &Path,
    ) -> Result<Command> {
        let root = scratch.join("kernels.rs");
        fs::create_dir_all(scratch)?;
        fs::write(&root, root::generate(&self.package, &self.source))?;
        let mut command = toolchain.device_command(compiler);
        // Unlike a dynamic library, this kind is optimised as a whole without needing a linker.
        command.arg("--crate-type=staticlib").arg(root).arg("--out-dir").arg(scratch);
        command.args(self.named_features().iter().map(|name| format!("--cfg=feature={name:?}")));
        command.env_remove("EVT_ENTRY").env_remove("EVT_KERNEL_DIR");
        match &self.selection {
            Some(word) => command.env("EVT_KERNELS", word),
            None => command.env_remove("EVT_KERNELS"),
        };
        libraries.link(&mut command);
        Ok(command)
    }
}

/// The module that the driver gets for the kernel `name` of rustc's `assembly`.
pub(crate) fn finish(assembly: &str, name: &str) -> Result<String> {
    ptx::module(&remainder::make_exact(&shuffles::drop_unused(assembly))?, name)
}
