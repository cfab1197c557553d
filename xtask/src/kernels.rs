//! `cargo xtask kernels`: checks the prebuilt kernels without a GPU.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use evt_build::internal::marker_value;
use fs_err as fs;
use rayon::prelude::*;
use walkdir::WalkDir;

use crate::ptx::CATALOGUE;
use crate::ptxas::{self, Report};
use crate::shell::{Workspace, progress};
use crate::tools;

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
    report: Report,
}

/// Prints the table, and fails if any kernel has a fault.
pub fn run(options: &Options) -> Result<()> {
    let workspace = Workspace::read()?;
    let ptxas = tools::ptxas()?;

    let entry = CATALOGUE.compile(&workspace, options.only.clone())?;
    let files = WalkDir::new(entry.path()).into_iter().map(|file| Ok(file?.into_path()));
    let mut modules: Vec<_> = files.collect::<Result<_>>()?;
    modules.sort_by(|one, other| one.file_name().cmp(&other.file_name()));
    modules.retain(|path| path.extension().is_some_and(|extension| extension == "ptx"));
    let word = options.only.as_deref().unwrap_or_default();
    ensure!(!modules.is_empty(), "no instance in the catalogue has a name that contains `{word}`");

    if let Some(out) = &options.out {
        fs::create_dir_all(out)?;
        for module in &modules {
            fs::copy(module, out.join(module.file_name().unwrap_or_default()))?;
        }
    }

    let cubins = workspace.target_dir().join("cubins");
    fs::create_dir_all(&cubins)?;
    progress(format_args!("assembling {} kernels into {}", modules.len(), cubins.display()));
    let kernels: Vec<_> =
        modules.par_iter().map(|module| inspect(&ptxas, module, &cubins)).collect::<Result<_>>()?;
    print_table(&kernels);

    let faulty = kernels.iter().filter(|kernel| !kernel.report.faults.is_empty()).count();
    ensure!(faulty == 0, "{faulty} of {} kernels have faults", kernels.len());
    println!("{} kernels: no stack frame, spill, call or warning", kernels.len());
    Ok(())
}

fn inspect(ptxas: &Path, module: &Path, cubins: &Path) -> Result<Kernel> {
    let name = module.file_stem().unwrap_or_default().display().to_string();
    Ok(Kernel {
        shared_bytes: marker_value(&fs::read_to_string(module)?, "smem").map(str::to_owned),
        report: ptxas::assemble(ptxas, module, &cubins.join(format!("{name}.cubin")))?,
        name,
    })
}

fn print_table(kernels: &[Kernel]) {
    let width = kernels.iter().map(|kernel| kernel.name.len()).max().unwrap_or_default();
    println!("{:width$}  registers  shared bytes", "kernel");
    for Kernel { name, shared_bytes, report } in kernels {
        let registers = report.registers.map_or("-".into(), |count| count.to_string());
        println!("{name:width$}  {registers:>9}  {:>12}", shared_bytes.as_deref().unwrap_or("-"));
        for fault in &report.faults {
            println!("    FAULT {fault}");
        }
    }
}
