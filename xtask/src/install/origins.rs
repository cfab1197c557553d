//! The places that users take evt from, made of the working tree.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use fs_err as fs;

use crate::shell::{self, CUSTOM_CRATE, Workspace, cargo, progress, root, text};

/// What every published crate holds.
const REQUIRED: [&str; 5] = ["Cargo.toml", "LICENSE-APACHE", "LICENSE-MIT", "README.md", "src"];

/// What else one may hold.
const ALLOWED: [&str; 7] = [
    ".cargo_vcs_info.json",
    "Cargo.lock",
    "Cargo.toml.orig",
    "build.rs",
    "docs",
    "examples",
    "tests",
];

const COMMIT: &str =
    "-c user.name=test -c user.email= commit --quiet --no-verify --no-gpg-sign --message=evt";

/// Commits the working tree to a new repository in `folder`, and returns its URL.
///
/// The checkout's own URL would leave out what is not yet committed, and may be a shallow clone.
pub fn git_repository(folder: &Path) -> Result<String> {
    let git = |arguments: &str| {
        let mut git = Command::new("git");
        git.current_dir(root()).args(arguments.split_whitespace());
        git
    };
    if !shell::capture(&mut git("status --porcelain"))?.is_empty() {
        progress("the working tree has changes that are not committed; the test includes them");
    }
    let files = folder.join("files");
    fs::create_dir_all(folder)?;
    fs::write(&files, shell::capture(&mut git("ls-files -z -co --exclude-standard"))?)?;

    let in_copy = |arguments: &str| {
        let mut git = git(arguments);
        // A hook of git's sets the index, which would then be the checkout's.
        git.env("GIT_DIR", folder).env("GIT_WORK_TREE", root()).env_remove("GIT_INDEX_FILE");
        git
    };
    shell::run(in_copy("init --quiet --bare").env_remove("GIT_WORK_TREE"))?;
    let files = fs::File::open(files)?.into_parts().0;
    shell::run(in_copy("update-index --add --remove -z --stdin").stdin(files))?;
    shell::run(&mut in_copy(COMMIT))?;
    Ok(format!("file://{}", folder.display()).replace(' ', "%20"))
}

/// Replaces `old` in `file` of the repository in `folder`, and commits that.
pub fn commit_edit(folder: &Path, file: &str, old: &str, new: &str) -> Result<()> {
    let (tree, text) = (folder.join("edit"), fs::read_to_string(root().join(file))?);
    ensure!(text.contains(old), "{file} lacks `{old}`");
    fs::create_dir_all(tree.join(file).with_file_name(""))?;
    fs::write(tree.join(file), text.replacen(old, new, 1))?;
    let mut git = Command::new("git");
    git.current_dir(&tree).env("GIT_DIR", folder).env("GIT_WORK_TREE", &tree);
    shell::run(git.env_remove("GIT_INDEX_FILE").args(COMMIT.split_whitespace()).arg(file))
}

/// Fills `folder` with the crates that `cargo package` makes and the others that the custom crate
/// needs, unpacked and named as Cargo keeps a registry's.
pub fn registry(workspace: &Workspace, folder: &Path) -> Result<()> {
    let vendor = "vendor --quiet --respect-source-config --versioned-dirs";
    shell::capture(cargo(vendor).arg(folder).current_dir(root().join(CUSTOM_CRATE)))?;

    let published: Vec<_> = workspace.packages().filter(|p| p["publish"].is_null()).collect();
    shell::run(
        cargo("package --quiet --allow-dirty --no-verify")
            .args(published.iter().map(|package| format!("--package={}", text(&package["name"])))),
    )?;
    for package in published {
        let name = format!("{}-{}", text(&package["name"]), text(&package["version"]));
        let archive = workspace.target_dir().join(format!("package/{name}.crate"));
        shell::run(Command::new("tar").current_dir(folder).arg("-xzf").arg(archive))?;
        let unpacked = folder.join(&name);
        for file in REQUIRED {
            ensure!(unpacked.join(file).exists(), "the package {name} lacks {file}");
        }
        for file in fs::read_dir(&unpacked)? {
            let file = file?.file_name();
            let is_known = REQUIRED.iter().chain(&ALLOWED).any(|&known| file == known);
            ensure!(is_known, "the package {name} holds a stray {}", file.display());
        }
        fs::write(unpacked.join(".cargo-checksum.json"), r#"{"files":{}}"#)?;
    }
    Ok(())
}
