//! The steps of `cargo xtask test` that use evt from outside the checkout, as its users do.

mod origins;
mod project;
mod scratch;
mod writes;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use evt_build::internal::{SAMPLE_OF, TARGET};
use fs_err as fs;

use crate::embedded::{self, FLAGSHIP};
use crate::python::{self, Python};
use crate::shell::{self, Workspace, progress, root, text};
use crate::{compiler, tools};
use project::{Code, INSTANCES, Project, SCORES};
use scratch::Scratch;
use writes::{modification_times, unchanged};

/// Flags that suit only the host.
const RUSTFLAGS: &str = "-Ctarget-cpu=native -Coverflow-checks=on -Dwarnings";

/// Settings that would slow the kernels or break their build, if they reached it.
const PROFILE: &str = "[profile.release]\n\
    debug = true\ndebug-assertions = true\noverflow-checks = true\nlto = true\n";

/// The body of the custom crate's functor.
const FORMULA: &str = "self.cap * x / (self.cap + x.abs())";

/// Builds and runs the custom crate on evt from a git URL, and again after a commit there that changes
/// a kernel. It shares the checkout's cache and its builds of other people's crates.
pub fn git(workspace: &Workspace) -> Result<()> {
    let folder = workspace.target_dir().join("from git");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let repository = folder.join("evt.git");
    let url = origins::git_repository(&repository)?;
    let project = Project {
        folder: folder.join("project"),
        variables: vec![("CARGO_TARGET_DIR", workspace.target_dir())],
        // On a GPU the program runs them all.
        instances: if tools::has_driver() { &INSTANCES } else { &[SCORES] },
    };
    fs::create_dir_all(&project.folder)?;
    fs::copy(root().join("Cargo.lock"), project.folder.join("Cargo.lock"))?;
    project.create(&format!("git = {url:?}"), "[profile.dev]\nlto = 'off'\n")?;
    let code = project.build()?;
    shell::run(&mut project.cargo("run --quiet"))?;

    let (old, new) = (
        "Multiplies 1 (a, b: f32) -> f32 = a * b",
        "Multiplies 1 (a, b: f32) -> f32 = a * b + 1.5",
    );
    origins::commit_edit(&repository, "evt/src/functor/arithmetic.rs", old, new)?;
    shell::run(project.cargo("update --quiet evt-gemm").env_remove("CARGO_NET_OFFLINE"))?;
    ensure!(project.build()? != code, "the program holds a kernel of the commit before");
    Ok(())
}

/// Builds and runs the custom crate, on evt from a git URL and on the packaged crates.
pub fn rust(workspace: &Workspace) -> Result<()> {
    Scratch::with(|scratch| use_the_crates(workspace, scratch))
}

/// Installs the Python package from a git URL, and runs the flagship and the README's example.
pub fn python(workspace: &Workspace) -> Result<()> {
    Scratch::with(|scratch| use_the_python_package(workspace, scratch))
}

/// The two projects share the builds of all other crates, and so the flags and the wrapper.
fn use_the_crates(workspace: &Workspace, scratch: &Scratch) -> Result<()> {
    let project = |name: &str| Project {
        folder: scratch.path(name),
        instances: &INSTANCES,
        variables: vec![
            ("CARGO_HOME", scratch.path("cargo")),
            ("EVT_CACHE_DIR", scratch.cache()),
            ("RUSTFLAGS", RUSTFLAGS.into()),
            ("RUSTC_WRAPPER", root().join("xtask/logging-wrapper.sh")),
            ("EVT_WRAPPER_LOG", scratch.wrapper_log()),
            // The other steps have the layout that this Cargo has by default.
            ("CARGO_UNSTABLE_BUILD_DIR_NEW_LAYOUT", "true".into()),
        ],
    };
    let (from_git, mut packaged) = (project("from git"), project("packaged"));

    progress("packaging the crates");
    let url = origins::git_repository(&scratch.path("evt.git"))?;
    let registry = packaged.folder.join("vendor");
    origins::registry(workspace, &registry)?;
    // Cargo's home is empty, so a build that overlooks this finds no crates.
    let mirror =
        format!("[source]\ncrates-io.replace-with = 'mirror'\nmirror.directory = {registry:?}\n");

    progress("building the custom crate on evt from a git URL");
    from_git.create(&format!("git = {url:?}"), &format!("{mirror}{PROFILE}"))?;
    // Made beforehand, so that the project's own folder has no reason to change.
    fs::create_dir(from_git.folder.join("target"))?;
    build_and_run(&from_git, &scratch.path("cargo/git/checkouts"))?;

    progress("building it on the packaged crates, with CARGO_TARGET_DIR");
    fs::rename(from_git.folder.join("target"), scratch.path("target"))?;
    packaged.variables.push(("CARGO_TARGET_DIR", scratch.path("target")));
    let version = text(&workspace.package("evt-gemm")?["version"]);
    packaged.create(&format!("version = {version:?}"), &mirror)?;
    let code = build_and_run(&packaged, &registry)?;

    // Only one project has a profile, and Cargo names a library after the profile that built it.
    let cached = modification_times(&[&scratch.cache()])?;
    let halves = cached.keys().filter(|path| is_library(path, "half-"));
    let builds = BTreeSet::from_iter(halves.map(|path| path.file_name())).len();
    ensure!(builds == 1, "the GPU's libraries were built {builds} times: does the profile leak?");
    let log = fs::read_to_string(scratch.wrapper_log())?;
    ensure!(log.contains(RUSTFLAGS), "the user's wrapper and flags did not reach the host's build");
    ensure!(!log.contains(TARGET), "the user's wrapper reached the GPU's build");

    progress("editing it");
    only_a_change_of_the_kernels_compiles_them(&packaged, scratch, &code)?;
    an_error_on_the_gpu_is_shown_at_its_line(&packaged)
}

fn use_the_python_package(workspace: &Workspace, scratch: &Scratch) -> Result<()> {
    let python = Python::for_tests()?;
    let (url, site) = (origins::git_repository(&scratch.path("evt.git"))?, scratch.path("site"));
    progress("installing the Python package from a git URL, which takes minutes");
    shell::run(
        python
            .install()
            .args(["--no-cache-dir", &format!("git+{url}"), "--target"])
            .arg(&site)
            .env("EVT_CACHE_DIR", scratch.cache())
            // The step `python` has every kernel, and optimised host code.
            .env("EVT_KERNELS", format!("{FLAGSHIP},GatedAct_bf16_Silu_in_bf16"))
            .env_remove(SAMPLE_OF)
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"),
    )?;
    embedded::check(&python::extension(&site), &scratch.cache(), FLAGSHIP)?;
    // A compiler from a checkout of the same sources serves it.
    compiler::lay_out(workspace, &site)?;
    shell::run(
        python
            .pytest(&site)
            .env("EVT_CACHE_DIR", scratch.cache())
            .args(["-k", "test_the_flagship or README"]),
    )
}

/// Fails if the build writes among the project's sources or among evt's, which are in `sources`.
fn build_and_run(project: &Project, sources: &Path) -> Result<Code> {
    let code = unchanged(&[&project.folder, sources], || project.build())?;
    shell::run(&mut project.cargo("run --quiet"))?;
    Ok(code)
}

fn only_a_change_of_the_kernels_compiles_them(
    project: &Project,
    scratch: &Scratch,
    code: &Code,
) -> Result<()> {
    let (cache, log) = (scratch.cache(), scratch.wrapper_log());
    unchanged(&[&cache, &log], || project.build()).context("with nothing edited")?;

    project.edit("src/main.rs", "CAP: f32 = 30.0", "CAP: f32 = 20.0")?;
    unchanged(&[&cache], || project.build()).context("with only host code edited")?;

    project.edit("src/kernels.rs", FORMULA, FORMULA)?;
    let before = modification_times(&[&cache])?;
    ensure!(project.build()? == *code, "saving the kernels as they were changed them");
    // Using an entry renews its lock's time, so only what is compiled can be compared.
    for (path, time) in modification_times(&[&cache])? {
        let is_compiled = path.extension().is_some_and(|end| end == "z" || end == "rlib");
        let is_rebuilt = is_compiled && before.get(&path) != Some(&time);
        ensure!(!is_rebuilt, "saving the kernels as they were rebuilt {}", path.display());
    }

    project.edit("src/kernels.rs", FORMULA, &format!("0.5 * {FORMULA}"))?;
    let edited = project.build()?;
    ensure!(edited["CLIPPED"] != code["CLIPPED"], "the program holds the functor's old code");
    for (path, time) in modification_times(&[&cache])? {
        let is_unaffected =
            [FLAGSHIP, SCORES.0].iter().any(|name| path.to_string_lossy().contains(name))
                || is_library(&path, "evt_");
        let is_rebuilt = is_unaffected && before.get(&path) != Some(&time);
        ensure!(!is_rebuilt, "editing the functor rebuilt {}", path.display());
    }
    Ok(())
}

fn an_error_on_the_gpu_is_shown_at_its_line(project: &Project) -> Result<()> {
    // The host's compiler accepts this.
    let line = project.edit("src/kernels.rs", "x.abs()", "std::process::id() as f32")?;
    let output = project.cargo("build").output()?;
    let printed = String::from_utf8_lossy(&output.stderr);
    let place = format!("--> {}:{line}:", project.folder.join("src/kernels.rs").display());
    let is_shown = !output.status.success() && printed.contains(&place);
    ensure!(is_shown, "the build should fail with `{place}`, but it printed:\n{printed}");
    Ok(())
}

/// Whether `path` is a compiled library whose name starts with `start`.
fn is_library(path: &Path, start: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(&format!("lib{start}")) && name.ends_with(".rlib")
}
