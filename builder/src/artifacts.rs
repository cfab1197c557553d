//! The files that a run of Cargo made, as its messages name them. Where they lie is Cargo's affair,
//! and differs between its versions.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

/// Each file, with the name of its crate.
#[derive(Debug)]
pub struct Artifacts(Vec<(String, PathBuf)>);

impl Artifacts {
    /// Reads what Cargo prints under `--message-format=json`.
    pub fn from_messages(messages: &str) -> Self {
        let mut files = Vec::new();
        for message in messages.lines().filter_map(|line| line.parse::<Value>().ok()) {
            let name = message["target"]["name"].as_str().unwrap_or_default();
            let paths = message["filenames"].as_array().into_iter().flatten();
            files.extend(paths.filter_map(|path| Some((name.to_owned(), path.as_str()?.into()))));
        }
        Self(files)
    }

    /// All the files.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(_, path)| path.as_path())
    }

    /// The file of the crate `name` that has `extension`.
    pub fn find(&self, name: &str, extension: &str) -> Result<&Path> {
        (self.0.iter().filter(|(owner, _)| owner == name).map(|(_, path)| path.as_path()))
            .find(|path| path.extension().unwrap_or_default() == extension)
            .with_context(|| format!("Cargo did not build {name}"))
    }

    /// The executable of the program or example `name`.
    pub fn program(&self, name: &str) -> Result<&Path> {
        self.find(name, std::env::consts::EXE_EXTENSION)
    }

    /// Lets the crate that `rustc` compiles use the library `name` as `alias`.
    pub fn link(&self, rustc: &mut Command, alias: &str, name: &str) {
        // Cargo may leave a library's metadata out of its rlib.
        for file in ["rlib", "rmeta"].iter().filter_map(|kind| self.find(name, kind).ok()) {
            rustc.arg(format!("--extern={alias}={}", file.display()));
        }
        let folders: BTreeSet<_> = self.files().filter_map(Path::parent).collect();
        rustc.args(folders.iter().map(|folder| format!("-Ldependency={}", folder.display())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_linked_from_wherever_cargo_put_them() {
        let artifacts = Artifacts::from_messages(
            r#"{"target": {"name": "evt_macros"}, "filenames": ["/a/libevt_macros.so"]}
            {"target": {"name": "evt_core"}, "filenames": ["/b c/libevt_core.rlib"]}
            {"target": {"name": "evt_kernels"}, "filenames": ["/d/k.rlib", "/d/k.rmeta"]}
            {"reason": "build-finished", "success": true}"#,
        );
        let mut rustc = Command::new("rustc");
        artifacts.link(&mut rustc, "evt", "evt_kernels");
        let libraries = ["--extern=evt=/d/k.rlib", "--extern=evt=/d/k.rmeta"];
        let folders = ["-Ldependency=/a", "-Ldependency=/b c", "-Ldependency=/d"];
        assert_eq!(Vec::from_iter(rustc.get_args()), [&libraries[..], &folders].concat());
    }
}
