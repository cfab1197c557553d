//! Compiles one module of kernels into a cache entry that holds a PTX module for each.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{panic, thread};

use anyhow::{Result, ensure};
use fs_err as fs;

use crate::cache::{Entry, Input, digest, file_lengths, make_empty};
use crate::libraries::{BUILDER_DIR, Libraries, read_dep_info};
use crate::origin::Origins;
use crate::toolchain::{Toolchain, output_of};
use crate::{ptx, remainder, root, shuffles};

const CODEGEN_FLAGS: &[&str] = &[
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
    // The host's build of the same source reports its lints.
    "--cap-lints=allow",
];

const DEFLATE_LEVEL: u8 = 6;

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
    /// How many compilers run at once, each on its share of the kernels.
    pub shards: NonZero<usize>,
}

impl Job {
    /// The entry that holds `NAME.ptx` and `NAME.ptx.z` for each kernel, in a folder for each
    /// instance. All profiles share it. `announce` is called before a build.
    pub fn build(&self, toolchain: &Toolchain, announce: impl FnOnce()) -> Result<Entry> {
        let module = (&self.package, &self.source);
        let key = digest((BUILDER_DIR, module, self.named_features(), &self.selection));
        toolchain.cache.ensure(&toolchain.entry_name(&format!("kernels/{key}")), |modules| {
            announce();
            let scratch = modules.join("scratch");
            let libraries = self.prepare(toolchain, &scratch)?;
            let compile_shard = |shard| {
                let mut rustc = self.command(toolchain, toolchain.rustc(), &libraries, &scratch);
                rustc.env("EVT_SHARD", format!("{shard}/{}", self.shards));
                compile(rustc, &scratch, shard, modules)
            };
            let shards: Vec<_> = thread::scope(|scope| {
                let running: Vec<_> = (0..self.shards.get())
                    .map(|shard| scope.spawn(move || compile_shard(shard)))
                    .collect();
                running
                    .into_iter()
                    .map(|shard| shard.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
                    .collect()
            });

            let builder = file_lengths(&Path::new(BUILDER_DIR).join("src"))?;
            let mut inputs: BTreeSet<_> = builder.into_keys().map(Input::File).collect();
            inputs.extend(libraries.inputs);
            for shard in shards {
                inputs.extend(shard?);
            }
            fs::remove_dir_all(scratch)?;
            Ok(inputs.into_iter().collect())
        })
    }

    /// A Clippy command that checks the module as the GPU sees it, with its files in `scratch`.
    pub fn clippy(&self, toolchain: &Toolchain, scratch: &Path) -> Result<Command> {
        let libraries = self.prepare(toolchain, scratch)?;
        let mut clippy = self.command(toolchain, Path::new("clippy-driver"), &libraries, scratch);
        clippy.args(["--emit=metadata", "--out-dir"]).arg(scratch);
        Ok(clippy)
    }

    /// The features less `default`, so that builds which differ only in it share an entry.
    fn named_features(&self) -> BTreeSet<&str> {
        self.features.iter().map(String::as_str).filter(|&name| name != "default").collect()
    }

    /// Builds what the crate depends on, and writes its root.
    fn prepare(&self, toolchain: &Toolchain, scratch: &Path) -> Result<Libraries> {
        toolchain.ensure_sysroot(|| ())?;
        make_empty(scratch)?;
        fs::write(scratch.join("kernels.rs"), root::generate(&self.package, &self.source))?;
        Libraries::build(toolchain, &self.project)
    }

    fn command(
        &self,
        toolchain: &Toolchain,
        compiler: &Path,
        libraries: &Libraries,
        scratch: &Path,
    ) -> Command {
        let mut command = toolchain.device_command(compiler);
        // Unlike a dynamic library, this kind is optimised as a whole without needing a linker.
        command.arg("--crate-type=staticlib").arg(scratch.join("kernels.rs"));
        command.args(self.named_features().iter().map(|name| format!("--cfg=feature={name:?}")));
        match &self.selection {
            Some(word) => command.env("EVT_KERNELS", word),
            None => command.env_remove("EVT_KERNELS"),
        };
        libraries.link(&mut command);
        command
    }
}

/// Runs one shard's compiler and writes its kernels into `modules`. Returns what it read.
fn compile(mut rustc: Command, scratch: &Path, shard: usize, modules: &Path) -> Result<Vec<Input>> {
    let out_dir = scratch.join(shard.to_string());
    fs::create_dir(&out_dir)?;
    // Without `link`, rustc leaves the code of other crates out of the assembly.
    rustc.args(CODEGEN_FLAGS).args(["--emit=asm,dep-info,link", "--out-dir"]).arg(&out_dir);
    output_of(&mut rustc)?;
    let assembly = fs::read_to_string(out_dir.join("kernels.s"))?;
    let origins = Origins::read(&assembly);
    for mut module in ptx::split(&remainder::make_exact(&shuffles::drop_unused(&assembly))?)? {
        let file = origins.place(&mut module, modules)?.join(format!("{}.ptx", module.entry));
        ensure!(
            !file.exists(),
            "one use of a macro declares {} twice in one module; \
             give each family a name or a module of its own",
            module.entry
        );
        let deflated = miniz_oxide::deflate::compress_to_vec(module.text.as_bytes(), DEFLATE_LEVEL);
        fs::write(file.with_extension("ptx.z"), deflated)?;
        fs::write(file, module.text)?;
    }
    read_dep_info(&out_dir.join("kernels.d"), scratch)
}
