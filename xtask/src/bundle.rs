//! `cargo xtask bundle`: packs programs for a GPU machine that has no Rust.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use fs_err as fs;
use serde_json::Value;

use crate::ptx;
use crate::shell::{self, CUSTOM_CRATE, Workspace, cargo, progress, root, text};

/// The packages whose programs use a GPU.
const PACKAGES: [&str; 4] = ["evt-gemm", "evt-device", "evt-fusion-tests", "evt-convolution-tests"];

/// The program of the example that is a package outside the workspace.
const CUSTOM_PROGRAM: &str = "custom-crate";

/// The dictionary spans several programs, so the PTX that they all embed is stored once.
const COMPRESSOR: &str = "xz --threads=1 --lzma2=preset=1,dict=128MiB";

/// The flags of the command.
#[derive(clap::Args)]
pub struct Options {
    /// Pack only these tests, examples and benchmarks
    #[arg(long, value_name = "NAME", num_args = 1..)]
    only: Vec<String>,
}

/// A Cargo target that goes into the bundle.
struct Program {
    package: &'static str,
    /// `lib` for a library's unit tests, `test`, `example` or `bench`.
    kind: String,
    name: String,
    source: String,
}

impl Program {
    /// Where the `run` script looks for it.
    fn folder(&self) -> &'static str {
        match self.kind.as_str() {
            "example" => "examples",
            "bench" => "benches",
            _ => "tests",
        }
    }
}

/// Writes `dist/bundle.tar.xz`.
pub fn run(options: &Options) -> Result<()> {
    let workspace = Workspace::read()?;
    let programs = choose(&workspace, &options.only)?;
    ptx::compile_ahead(&workspace)?;

    let staging = workspace.target_dir().join("bundle");
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    for folder in ["tests", "examples", "benches", "peers"] {
        fs::create_dir_all(staging.join(folder))?;
    }
    let (benches, others): (Vec<_>, Vec<_>) = programs.iter().partition(|p| p.kind == "bench");
    for (profile, programs) in [("dev", others), ("bench", benches)] {
        if !programs.is_empty() {
            progress(format_args!("building {} programs in the {profile} profile", programs.len()));
            build(&programs, profile, &staging)?;
        }
    }
    if options.only.is_empty() || options.only.iter().any(|name| name == CUSTOM_PROGRAM) {
        progress(format_args!("building {CUSTOM_PROGRAM}"));
        // With the workspace's folder and kernels, most of the work is already done.
        let built = shell::build(
            cargo("build --config=profile.dev.debug=false --config=profile.dev.lto='off'")
                .current_dir(root().join(CUSTOM_CRATE))
                .env("CARGO_TARGET_DIR", workspace.target_dir()),
        )?;
        strip(built.program(CUSTOM_PROGRAM)?, &staging.join("examples").join(CUSTOM_PROGRAM))?;
    }
    for peer in fs::read_dir(workspace.target_dir().join("peers")).into_iter().flatten() {
        let peer = peer?;
        if peer.path().extension().is_some_and(|extension| extension == "so") {
            fs::copy(peer.path(), staging.join("peers").join(peer.file_name()))?;
        }
    }
    fs::copy(root().join("xtask/bundle-run.sh"), staging.join("run"))?;

    progress("compressing");
    fs::create_dir_all(root().join("dist"))?;
    let archive = root().join("dist/bundle.tar.xz");
    shell::run(
        Command::new("tar")
            .current_dir(workspace.target_dir())
            .args(["--create", "--use-compress-program", COMPRESSOR, "--file"])
            .args([&archive, Path::new("bundle")]),
    )?;
    let mebibytes = fs::metadata(&archive)?.len() as f64 / f64::from(1 << 20);
    println!("{} ({mebibytes:.1} MiB)", archive.display());
    println!("On the GPU machine: tar xf bundle.tar.xz && bundle/run");
    Ok(())
}

/// The programs called `only`, or all of them.
fn choose(workspace: &Workspace, only: &[String]) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for package in PACKAGES {
        for target in workspace.package(package)?["targets"].as_array().into_iter().flatten() {
            let [kind, name, source] = [&target["kind"][0], &target["name"], &target["src_path"]]
                .map(|field| text(field).to_owned());
            programs.push(Program { package, kind, name, source });
        }
    }
    let names = programs.iter().map(|program| program.name.as_str());
    let names: Vec<_> = names.chain([CUSTOM_PROGRAM]).collect();
    for name in only {
        ensure!(names.contains(&name.as_str()), "`{name}` is not one of {}", names.join(", "));
    }
    programs.retain(|program| only.is_empty() || only.contains(&program.name));
    Ok(programs)
}

/// Builds `programs` and puts them, stripped, under `staging`.
fn build(programs: &[&Program], profile: &str, staging: &Path) -> Result<()> {
    let mut selection = BTreeSet::new();
    for Program { package, kind, name, .. } in programs {
        selection.insert(format!("--package={package}"));
        // `build --tests` is the one way to ask for unit tests while examples remain programs.
        selection.insert(if kind == "lib" { "--tests".into() } else { format!("--{kind}={name}") });
    }
    let messages = shell::capture(
        cargo("build --message-format=json-render-diagnostics --profile")
            .arg(profile)
            .args(selection),
    )?;
    for message in messages.lines().filter_map(|line| line.parse::<Value>().ok()) {
        let program = programs.iter().find(|p| message["target"]["src_path"] == p.source);
        if let (Some(program), Some(executable)) = (program, message["executable"].as_str()) {
            strip(Path::new(executable), &staging.join(program.folder()).join(&program.name))?;
        }
    }
    Ok(())
}

fn strip(executable: &Path, packed: &Path) -> Result<()> {
    shell::run(Command::new("strip").arg("-o").args([packed, executable]))
}
