//! `cargo xtask kernels`: checks the prebuilt kernels without a GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use evt_build::internal::marker_value;
use fs_err as fs;
use rayon::prelude::*;

use crate::ptx::CATALOGUE;
use crate::ptxas::{self, Report};
use crate::shell::{Workspace, progress};
use crate::tools;

/// Seven tiles, of which four may also promote.
const DEFAULT_VARIANTS: usize = 11;

/// The flags of the command.
#[derive(clap::Args, Default)]
pub struct Options {
    /// Write each kernel as DIR/NAME.ptx
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Compile and check only the instances whose name contains WORD
    #[arg(long, value_name = "WORD")]
    only: Option<String>,
}

/// A row of the table.
struct Kernel {
    name: String,
    shared_bytes: Option<String>,
    /// Its tile and whether it promotes. A service kernel has none.
    variant: Option<String>,
    report: Report,
}

/// Prints the table, and fails if any kernel has a fault.
pub fn run(options: &Options) -> Result<()> {
    let workspace = Workspace::read()?;
    let ptxas = tools::ptxas()?;

    let toolchain = tools::gpu_toolchain()?;
    let built = CATALOGUE.job(&workspace, options.only.clone())?.build(&toolchain)?;
    let word = options.only.as_deref().unwrap_or_default();
    ensure!(
        !built.kernels.is_empty(),
        "no instance in the catalogue has a name that contains `{word}`"
    );

    let cubins = workspace.target_dir().join("cubins");
    let out = options.out.as_ref().unwrap_or(&cubins);
    [out, &cubins].into_iter().try_for_each(fs::create_dir_all)?;
    let mut modules = Vec::new();
    for (kernel, file) in &built.kernels {
        let module = out.join(format!("{}.ptx", kernel.name()));
        let ptx = miniz_oxide::inflate::decompress_to_vec(&fs::read(file)?);
        fs::write(&module, ptx.map_err(|error| anyhow!("{}: {error}", file.display()))?)?;
        modules.push(module);
    }
    toolchain.finish()?;
    modules.sort();

    progress(format_args!("assembling {} kernels into {}", modules.len(), cubins.display()));
    let kernels: Vec<_> =
        modules.par_iter().map(|module| inspect(&ptxas, module, &cubins)).collect::<Result<_>>()?;
    print_table(&kernels);

    let variants = BTreeSet::from_iter(kernels.iter().filter_map(|kernel| kernel.variant.as_ref()));
    let is_whole = !CATALOGUE.is_sampled() || variants.len() == DEFAULT_VARIANTS;
    ensure!(is_whole, "the sample has only the variants {variants:?}");

    let faulty = kernels.iter().filter(|kernel| !kernel.report.faults.is_empty()).count();
    ensure!(faulty == 0, "{faulty} of {} kernels have faults", kernels.len());
    println!("{} kernels: no stack frame, spill, call or warning", kernels.len());
    Ok(())
}

fn inspect(ptxas: &Path, module: &Path, cubins: &Path) -> Result<Kernel> {
    let name = module.file_stem().unwrap_or_default().display().to_string();
    let ptx = fs::read_to_string(module)?;
    let value = |key| marker_value(&ptx, key).map(str::to_owned);
    let variant = value("tile").zip(value("promoted")).filter(|_| !name.ends_with("__service"));
    Ok(Kernel {
        shared_bytes: value("smem"),
        variant: variant.map(|(tile, promoted)| format!("{tile} promoted={promoted}")),
        report: ptxas::assemble(ptxas, module, &cubins.join(format!("{name}.cubin")))?,
        name,
    })
}

fn print_table(kernels: &[Kernel]) {
    let width = kernels.iter().map(|kernel| kernel.name.len()).max().unwrap_or_default();
    println!("{:width$}  registers  shared bytes", "kernel");
    for Kernel { name, shared_bytes, report, .. } in kernels {
        let registers = report.registers.map_or("-".into(), |count| count.to_string());
        println!("{name:width$}  {registers:>9}  {:>12}", shared_bytes.as_deref().unwrap_or("-"));
        for fault in &report.faults {
            println!("    FAULT {fault}");
        }
    }
}
