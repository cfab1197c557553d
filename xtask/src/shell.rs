//! Running other programs, and asking Cargo about the workspace.

use std::env;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use evt_build::internal::Artifacts;
use serde_json::Value;

/// A crate outside the workspace that uses evt as a stranger would.
pub const CUSTOM_CRATE: &str = "examples/custom-crate";

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the repository")
}

/// Announces a slow step.
pub fn progress(step: impl Display) {
    eprintln!("==> {step}");
}

/// Cargo in the repository's root, with `arguments` split at spaces.
pub fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root()).args(arguments.split_whitespace());
    command
}

/// Runs `command` on this terminal.
pub fn run(command: &mut Command) -> Result<()> {
    capture(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `command` and returns its standard output. Its errors go to this terminal.
pub fn capture(command: &mut Command) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a Cargo `command` that builds, and returns the files that it made.
pub fn build(command: &mut Command) -> Result<Artifacts> {
    let messages = capture(command.arg("--message-format=json-render-diagnostics"))?;
    Ok(Artifacts::from_messages(&messages))
}

/// The program `name`, if it is on the `PATH`.
pub fn which(name: &str) -> Option<PathBuf> {
    let file = format!("{name}{}", env::consts::EXE_SUFFIX);
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(&file)).find(|p| p.is_file())
}

/// What `cargo metadata` says of the workspace's own packages.
pub struct Workspace(Value);

impl Workspace {
    /// Asks Cargo.
    pub fn read() -> Result<Self> {
        Ok(Self(capture(&mut cargo("metadata --no-deps --format-version=1"))?.parse()?))
    }

    /// Where Cargo builds.
    pub fn target_dir(&self) -> PathBuf {
        text(&self.0["target_directory"]).into()
    }

    /// The description of each member.
    pub fn packages(&self) -> impl Iterator<Item = &Value> {
        self.0["packages"].as_array().into_iter().flatten()
    }

    /// The description of the member `name`.
    pub fn package(&self, name: &str) -> Result<&Value> {
        self.packages()
            .find(|package| package["name"] == name)
            .with_context(|| format!("no package {name}"))
    }
}

/// A field that Cargo documents as a string.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}
