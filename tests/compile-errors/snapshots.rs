//! What the compiler says of the usual mistakes. `EVT_SNAPSHOTS=overwrite` renews the snapshots.
//!
//! A snapshot holds each error's message, the lines of the mistake that it points at, and its notes
//! that point nowhere. It quotes nothing of evt or `core`, so editing those does not change it.

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// How the notes start that name a private trait or a file of the build.
const INCIDENTAL_NOTES: [&str; 3] = ["required for", "the full name", "consider using `--verbose`"];

#[test]
fn mistakes_are_explained() {
    let files = fs::read_dir(Path::new(HERE).join("mistakes")).unwrap();
    let mut mistakes: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    mistakes.retain(|path| path.extension().is_some_and(|extension| extension == "rs"));
    let (messages, log) = build(&mistakes);

    let mut changes = String::new();
    for mistake in &mistakes {
        let is_its_error = |line: &&Value| {
            line["target"]["src_path"].as_str() == mistake.to_str()
                && line["message"]["level"] == "error"
        };
        let errors = messages.iter().filter(is_its_error);
        let found: String = errors.map(|line| render(&line["message"], mistake)).collect();
        assert!(!found.is_empty(), "{} has no error of its own:\n{log}", mistake.display());

        let snapshot = mistake.with_extension("stderr");
        if env::var("EVT_SNAPSHOTS").is_ok_and(|value| value == "overwrite") {
            fs::write(&snapshot, &found).unwrap();
        }
        let expected = fs::read_to_string(&snapshot).unwrap_or_default();
        if found != expected {
            changes += &format!("{}:\n{expected}has become:\n{found}\n", snapshot.display());
        }
    }
    assert!(changes.is_empty(), "{changes}");
}

/// Builds each file as a program that depends on evt, as a check would not reach into a node's
/// `visit`. Returns Cargo's messages and its log.
fn build(programs: &[PathBuf]) -> (Vec<Value>, String) {
    let (root, scratch) = (Path::new(HERE).join("../.."), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let mut manifest = format!(
        "[workspace]\n[package]\nname = 'mistakes'\nedition = '2024'\n\
         [dependencies]\nevt-gemm = {{ path = {root:?}, default-features = false }}\n\
         [profile.dev]\ndebug = false\nlto = 'off'\n"
    );
    for path in programs {
        manifest += &format!("[[bin]]\nname = {:?}\npath = {path:?}\n", path.file_stem().unwrap());
    }
    let package = scratch.join("mistakes");
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(root.join("Cargo.lock"), package.join("Cargo.lock")).unwrap();

    // With the workspace's folder and nearly its profile, most dependencies are already built.
    let output = Command::new(env!("CARGO"))
        .args(["build", "--keep-going", "--message-format=json"])
        .current_dir(package)
        .env("CARGO_TARGET_DIR", scratch.parent().unwrap())
        .env("EVT_KERNELS", "none")
        .output()
        .unwrap();
    let messages = String::from_utf8(output.stdout).unwrap();
    let messages = messages.lines().map(|line| line.parse().unwrap()).collect();
    (messages, String::from_utf8_lossy(&output.stderr).into_owned())
}

fn render(error: &Value, mistake: &Path) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().trim().to_owned();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut rendered = format!("error: {}\n", text(&error["message"]));
    for span in list(&error["spans"]) {
        if span["is_primary"] == true && span["file_name"].as_str() == mistake.to_str() {
            rendered += &format!("  at: {}\n", text(&span["text"][0]["text"]));
        }
    }
    for child in list(&error["children"]) {
        let note = text(&child["message"]);
        let is_incidental = INCIDENTAL_NOTES.iter().any(|start| note.starts_with(start));
        if child["level"] == "note" && list(&child["spans"]).is_empty() && !is_incidental {
            rendered += &format!("  note: {note}\n");
        }
    }
    rendered
}
