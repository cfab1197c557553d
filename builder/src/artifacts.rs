//! The files that a run of Cargo made, as its messages name them. Where they lie is Cargo's affair,
//! and differs between its versions.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

/// Each file, with the name of its crate, and the ID of each package.
#[derive(Debug)]
pub struct Artifacts(Vec<(String, PathBuf)>, BTreeSet<String>);

impl Artifacts {
    /// Reads what Cargo prints under `--message-format=json`.
    pub fn from_messages(messages: &str) -> Self {
        let (mut files, mut packages) = (Vec::new(), BTreeSet::new());
        for message in messages.lines().filter_map(|line| line.parse::<Value>().ok()) {
            let name = message["target"]["name"].as_str().unwrap_or_default();
            let paths = message["filenames"].as_array().into_iter().flatten();
            files.extend(paths.filter_map(|path| Some((name.to_owned(), path.as_str()?.into()))));
            packages.extend(message["package_id"].as_str().map(str::to_owned));
        }
        Self(files, packages)
    }

    /// The packages that come from a registry or a repository, and so are fixed by their IDs.
    pub(crate) fn downloaded(&self) -> Vec<&String> {
        self.1.iter().filter(|id| !id.starts_with("path+")).collect()
    }

    /// The files that `keep` accepts, as if they lay in `folder`.
    pub(crate) fn moved(&self, keep: impl Fn(&Path) -> bool, folder: &Path) -> Self {
        let kept = self.0.iter().filter(|(_, path)| keep(path));
        let files = kept.map(|(name, path)| (name.clone(), folder.join(file_name(path))));
        Self(files.collect(), self.1.clone())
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

pub(crate) fn file_name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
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

    #[test]
    fn a_downloaded_package_is_known_by_its_version_and_a_local_one_is_not() {
        let artifacts = Artifacts::from_messages(
            r#"{"package_id": "registry+https://example.com#half@2.7.1"}
            {"package_id": "path+file:///evt#evt-core@0.1.0"}"#,
        );
        assert_eq!(artifacts.downloaded(), ["registry+https://example.com#half@2.7.1"]);
    }
}
