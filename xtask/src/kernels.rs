//! `cargo xtask kernels`: checks the prebuilt kernels without a GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use evt_build::internal::{Job, Target, marker_value};
use fs_err as fs;
use rayon::prelude::*;

use crate::ptx::CATALOGUE;
use crate::ptxas::{self, Report};
use crate::shell::{Workspace, progress};
use crate::tools;

/// Of Hopper's kernel for fp8: six tiles, of which four may also promote.
const DEFAULT_VARIANTS: usize = 10;

/// What `all` stands for.
const ARCHITECTURES: [&str; 6] = ["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"];

/// Words for a few lines that between them have every multistage mainloop, and the hungriest trees.
const MULTISTAGE_SAMPLE: &str = "ScaledAcc_f32,ScaledAcc_bf16_in_e4m3,ScaledAcc_bf16_in_bf16,\
                                 GatedActBlockQuant,ResidualSumSquares,ScaleRows_bf16_e4m3,\
                                 ConvBias_i8_Relu";

/// The flags of the command.
#[derive(clap::Args, Default)]
pub struct Options {
    /// Assemble for these architectures, such as sm_80,sm_120, or for all [default: as a build would]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    arch: Vec<String>,
    /// Write each kernel as DIR/NAME.TARGET.ptx
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Compile and check only the instances whose name contains WORD
    #[arg(long, value_name = "WORD")]
    only: Option<String>,
}

/// A row of the table.
struct Kernel {
    name: String,
    architecture: String,
    /// The tile of one of Hopper's, and whether it promotes.
    variant: Option<String>,
    report: Report,
}

/// The test command's step: every architecture, or where kernels are sampled a few lines of all but Hopper.
pub fn check(_: &Workspace) -> Result<()> {
    let (hopper, others): (_, Vec<_>) =
        ARCHITECTURES.map(String::from).into_iter().partition(|name| name == "sm_90");
    run(&Options { arch: hopper, ..Options::default() })?;
    let only = CATALOGUE.is_sampled().then(|| MULTISTAGE_SAMPLE.into());
    run(&Options { arch: others, only, out: None })
}

/// Prints the table, and fails if any kernel has a fault.
pub fn run(options: &Options) -> Result<()> {
    let architectures = architectures(&options.arch)?;
    let workspace = Workspace::read()?;
    let ptxas = tools::ptxas()?;

    let toolchain = tools::gpu_toolchain()?;
    let targets = architectures.iter().map(|&(_, best)| best).collect();
    let built =
        Job { targets, ..CATALOGUE.job(&workspace, options.only.clone())? }.build(&toolchain)?;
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
        let module = out.join(format!("{}.ptx", kernel.module_name()));
        let ptx = miniz_oxide::inflate::decompress_to_vec(&fs::read(file)?);
        fs::write(&module, ptx.map_err(|error| anyhow!("{}: {error}", file.display()))?)?;
        for (name, _) in architectures.iter().filter(|x| kernel.line.target(x.1) == kernel.target) {
            let name = if kernel.target == Target::Sm90a { kernel.target.name() } else { name };
            modules.push((kernel.name(), name, module.clone()));
        }
    }
    toolchain.finish()?;
    modules.sort();

    progress(format_args!("assembling {} kernels into {}", modules.len(), cubins.display()));
    let inspected = modules
        .par_iter()
        .map(|(name, architecture, module)| inspect(&ptxas, name, architecture, module, &cubins));
    let kernels: Vec<_> = inspected.collect::<Result<_>>()?;
    print_table(&kernels);

    let variants = BTreeSet::from_iter(kernels.iter().filter_map(|kernel| kernel.variant.as_ref()));
    let has_hopper = architectures.iter().any(|&(_, best)| best == Target::Sm90a);
    let is_whole = !(has_hopper && CATALOGUE.is_sampled()) || variants.len() >= DEFAULT_VARIANTS;
    ensure!(is_whole, "the sample has only the variants {variants:?}");

    let faulty = kernels.iter().filter(|kernel| !kernel.report.faults.is_empty()).count();
    ensure!(faulty == 0, "{faulty} of {} kernels have faults", kernels.len());
    println!("{} kernels: no stack frame, spill, call or warning", kernels.len());
    Ok(())
}

/// Each as ptxas names it, with the best target that it runs.
fn architectures(named: &[String]) -> Result<Vec<(String, Target)>> {
    let mut names = match named {
        [] => Vec::from_iter(
            Target::wanted()?
                .into_iter()
                .map(|best| ["sm_80", "sm_89", "sm_120", "sm_90"][best as usize]),
        ),
        _ if named.iter().any(|name| name == "all") => ARCHITECTURES.to_vec(),
        _ => named.iter().map(String::as_str).collect(),
    };
    names.dedup();
    let spelled = |name: &str| format!("sm_{}", name.replace(|x: char| !x.is_ascii_digit(), ""));
    names.into_iter().map(|name| Ok((spelled(name), Target::of_architecture(name)?))).collect()
}

fn inspect(
    ptxas: &Path,
    name: &str,
    architecture: &str,
    module: &Path,
    cubins: &Path,
) -> Result<Kernel> {
    let ptx = fs::read_to_string(module)?;
    let is_hoppers = architecture == Target::Sm90a.name() && !name.ends_with("__service");
    let variant =
        marker_value(&ptx, "tile").zip(marker_value(&ptx, "promoted")).filter(|_| is_hoppers);
    let cubin = cubins.join(format!("{name}.{architecture}.cubin"));
    Ok(Kernel {
        name: name.into(),
        architecture: architecture.into(),
        variant: variant.map(|(tile, promoted)| format!("{tile} promoted={promoted}")),
        report: ptxas::assemble(ptxas, module, architecture, &cubin)?,
    })
}

fn print_table(kernels: &[Kernel]) {
    let width = kernels.iter().map(|kernel| kernel.name.len()).max().unwrap_or_default();
    println!("{:width$}  for     registers", "kernel");
    for Kernel { name, architecture, report, .. } in kernels {
        let registers = report.registers.map_or("-".into(), |count| count.to_string());
        println!("{name:width$}  {architecture:6}  {registers:>9}");
        for fault in &report.faults {
            println!("    FAULT {fault}");
        }
    }
}
