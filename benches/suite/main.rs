//! `cargo bench`: evt beside cuBLASLt and CUTLASS, on one card in one process.
//!
//! A [case](cases) at a [shape](shapes) is a [problem]. [Ours](ours) and the peers offer
//! [contenders](contender) for it, which [measure] has [checked](check) and [timed](timing). The
//! [rows](record) that result become JSON, [tables](table) and a [chart].

mod calls;
mod cases;
mod chart;
mod check;
mod contender;
mod cublaslt;
mod cutlass;
mod element;
mod empty_kernel;
mod fit;
mod gpu;
mod host_cost;
mod measure;
mod memory;
mod modes;
mod ours;
mod problem;
mod record;
mod reference;
mod shapes;
mod summary;
mod table;
mod timing;
mod unfused;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use itertools::Itertools;

use crate::cases::Case;
use crate::gpu::Gpu;
use crate::measure::{Bench, Method};
use crate::ours::Sweep;
use crate::record::Row;
use crate::shapes::Shape;

/// The options that say how kernels are timed.
const TIMING: [&str; 5] = ["rounds", "turn_ms", "sweep", "configs", "no_peers"];

/// Times evt beside cuBLASLt and CUTLASS. A ratio is the peer's time over evt's.
#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Options {
    /// Run only the cases whose names contain one of these words
    #[arg(value_delimiter = ',')]
    cases: Vec<String>,
    /// Run these shapes in place of each case's own
    #[arg(long, value_name = "MxNxK", value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// Run this many random shapes in place of each case's own, to fit the cost model to
    #[arg(long, value_name = "N", conflicts_with = "shapes")]
    training: Option<usize>,
    /// Timed rounds [default: 15, or 3 in a sweep]
    #[arg(long, value_parser = value_parser!(u16).range(1..))]
    rounds: Option<u16>,
    /// Milliseconds of work for each contender in each round [default: 3, or 1 in a sweep]
    #[arg(long, value_parser = value_parser!(u16).range(1..=1000))]
    turn_ms: Option<u16>,
    /// Also time the cost model's candidates: all, or its first N and its best of each kind
    #[arg(long, value_name = "N")]
    sweep: Option<Option<usize>>,
    /// Also time these configurations, such as pp128x128c2x1b8 or co128x256s2
    #[arg(long, value_delimiter = ',', conflicts_with = "sweep")]
    configs: Vec<evt::Config>,
    /// Time evt alone
    #[arg(long)]
    no_peers: bool,
    /// Time the default against the best candidate, on 20 shapes outside the cases' own
    #[arg(long, group = "mode", conflicts_with_all = ["sweep", "configs", "no_peers"])]
    held_out: bool,
    /// Time a planned launch on the host against a bare cuLaunchKernel, and write only PATH.md
    #[arg(long, group = "mode", conflicts_with_all = TIMING)]
    host_cost: bool,
    /// State each default plan with its workspace, and write only PATH.md
    #[arg(long, group = "mode", conflicts_with_all = TIMING)]
    plans: bool,
    /// The folder that `cargo xtask peers` filled
    #[arg(long, value_name = "DIR", env = "EVT_PEERS", default_value = "target/peers")]
    peers: PathBuf,
    /// Write PATH.json, PATH.md and PATH.svg
    #[arg(long, value_name = "PATH", default_value = "target/bench/results")]
    out: PathBuf,
    /// Measure nothing, and report these earlier results; later files override earlier ones
    #[arg(long, value_name = "JSON", num_args = 1..)]
    #[arg(conflicts_with_all = ["cases", "shapes", "training", "list"])]
    #[arg(group = "mode", conflicts_with_all = TIMING)]
    from: Vec<PathBuf>,
    /// Measure nothing, and fit the cost model to these sweeps
    #[arg(long, value_name = "JSON", num_args = 1..)]
    #[arg(conflicts_with_all = ["cases", "shapes", "training", "list", "out"])]
    #[arg(group = "mode", conflicts_with_all = TIMING)]
    fit: Vec<PathBuf>,
    /// Print the cases and shapes that would run
    #[arg(long)]
    list: bool,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Options {
    fn cases(&self) -> Result<Vec<Case>> {
        let mut cases = cases::all();
        for word in &self.cases {
            ensure!(
                cases.iter().any(|case| case.name.contains(word)),
                "no case is named like `{word}`; there are {}",
                cases.iter().map(|case| &case.name).join(", ")
            );
        }
        if !self.cases.is_empty() {
            cases.retain(|case| self.cases.iter().any(|word| case.name.contains(word)));
        }
        Ok(if self.held_out { cases.into_iter().map(Case::held_out).collect() } else { cases })
    }

    fn shapes(&self, case: &Case) -> Vec<Shape> {
        if let Some(count) = self.training {
            return Shape::for_training(
                &case.name,
                if case.recipe.scales().is_some() { 128 } else { 8 },
            )
            .take(count)
            .collect();
        }
        match &self.shapes[..] {
            [] if self.host_cost => vec![host_cost::SHAPE],
            [] => case.set.shapes(),
            shapes => shapes.to_vec(),
        }
    }

    fn method(&self) -> Method {
        let sweep = match self.sweep {
            Some(count) => Sweep::Cheapest(count.unwrap_or(usize::MAX)),
            None if self.configs.is_empty() => Sweep::None,
            None => Sweep::Named(self.configs.clone()),
        };
        let (warm_up_rounds, rounds, turn_ms) =
            if matches!(sweep, Sweep::None) { (3, 15, 3) } else { (1, 3, 1) };
        Method {
            warm_up_rounds,
            rounds: self.rounds.unwrap_or(rounds).into(),
            turn_seconds: f64::from(self.turn_ms.unwrap_or(turn_ms)) / 1e3,
            sweep,
            peers: (!self.no_peers).then(|| self.peers.clone()),
        }
    }
}

fn main() -> ExitCode {
    let Err(error) = dispatch(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn dispatch(options: &Options) -> Result<()> {
    if !options.from.is_empty() {
        return report(&record::load(&options.from)?, &options.out);
    }
    if !options.fit.is_empty() {
        print!("{}", fit::report(&options.fit)?);
        return Ok(());
    }
    let cases = options.cases()?;
    if options.list {
        for case in &cases {
            println!("{:<24} {}", case.name, options.shapes(case).iter().join(" "));
        }
        return Ok(());
    }
    match Gpu::open() {
        Ok(gpu) => run(gpu, &cases, options),
        Err(error) if std::env::var_os("EVT_REQUIRE_GPU").is_some_and(|value| value == "1") => {
            Err(error.context("EVT_REQUIRE_GPU=1, but the benchmarks cannot run"))
        }
        Err(error) => {
            println!("benchmarks skipped: {error:#}");
            Ok(())
        }
    }
}

fn run(gpu: Gpu, cases: &[Case], options: &Options) -> Result<()> {
    let shapes_of = |case| options.shapes(case).into_iter().map(move |shape| (case, shape));
    let work: Vec<_> = cases.iter().flat_map(shapes_of).collect();
    if options.host_cost || options.plans {
        let text = if options.plans { modes::plans } else { modes::host_cost }(&gpu, &work)?;
        println!("{text}");
        return write(&options.out, "md", text);
    }

    let start = Instant::now();
    let bench = Bench::new(gpu, options.method())?;
    println!("{}\nBefore each peer is its time over evt's.\n", bench.setup());
    let mut rows = Vec::new();
    for (case, shape) in work {
        let row = bench.measure(case, shape);
        let row = row.with_context(|| format!("{} at {shape}", case.name))?;
        println!("{}", table::progress(&row));
        rows.push(row);
        // Saved as they come, so that a fault or a time limit loses nothing.
        write(&options.out, "json", record::to_json(&rows)?)?;
    }
    println!("\nMeasured in {:.1} s.\n", start.elapsed().as_secs_f64());
    report(&rows, &options.out)?;
    let wrong = rows.iter().flat_map(|row| &row.omitted).any(|omission| omission.our_fault);
    ensure!(!wrong, "evt computed a wrong result; see the skipped contenders above");
    Ok(())
}

fn report(rows: &[Row], out: &Path) -> Result<()> {
    println!("{}", table::overview(rows));
    write(out, "json", record::to_json(rows)?)?;
    write(out, "md", table::markdown(rows))?;
    write(out, "svg", chart::svg(rows))?;
    println!("Wrote {}.json, .md and .svg", out.display());
    Ok(())
}

fn write(stem: &Path, extension: &str, contents: String) -> Result<()> {
    let path = stem.with_added_extension(extension);
    let created = path.parent().map_or(Ok(()), fs::create_dir_all);
    created
        .and_then(|()| fs::write(&path, contents))
        .with_context(|| format!("writing {}", path.display()))
}
