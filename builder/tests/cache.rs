//! The cache under races and damage.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use evt_build::internal::{Cache, Input};

const CONTENT: &str = "the whole of the entry";

/// One of the processes of the test below.
#[test]
#[ignore = "runs only as a child process"]
fn child_reads_the_entry() {
    let Some(root) = env::var_os("EVT_TEST_CACHE") else { return };
    let cache = Cache::at(root).unwrap();
    let entry = cache.ensure("entry", |folder| {
        OpenOptions::new().create(true).append(true).open(cache.path("builds"))?.write_all(b"x")?;
        // A process that did not wait its turn would see this half.
        fs::write(folder.join("file"), &CONTENT[..9])?;
        thread::sleep(Duration::from_millis(100));
        fs::write(folder.join("file"), CONTENT)?;
        Ok(Vec::new())
    });
    assert_eq!(fs::read_to_string(entry.unwrap().path().join("file")).unwrap(), CONTENT);
}

/// Starts eight processes at once, and returns how many builds there have been in all.
fn race(root: &Path) -> usize {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--ignored", "child_reads_the_entry"]).env("EVT_TEST_CACHE", root);
    let children: Vec<_> =
        (0..8).map(|_| command.stdout(Stdio::piped()).spawn().unwrap()).collect();
    for child in children {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    fs::read(root.join("builds")).unwrap().len()
}

#[test]
fn eight_processes_build_an_entry_once_and_again_after_it_is_truncated() {
    let root = tempfile::tempdir().unwrap();
    assert_eq!(race(root.path()), 1);
    assert_eq!(race(root.path()), 1);
    fs::write(root.path().join("entry/file"), &CONTENT[..4]).unwrap();
    assert_eq!(race(root.path()), 2);
    fs::write(root.path().join("entry.seal"), "").unwrap();
    assert_eq!(race(root.path()), 3);
}

#[test]
fn an_entry_is_outdated_by_new_content_and_not_by_a_new_time() {
    let root = tempfile::tempdir().unwrap();
    let cache = Cache::at(root.path()).unwrap();
    let source = root.path().join("source file");
    fs::write(&source, "one").unwrap();
    cache.ensure("entry", |_| Ok(vec![Input::File(source.clone())])).unwrap();
    fs::write(&source, "one").unwrap();
    assert!(cache.find("entry").unwrap().is_some());
    fs::write(&source, "two").unwrap();
    assert!(cache.find("entry").unwrap().is_none());
}

#[test]
fn a_failed_build_leaves_no_entry() {
    let root = tempfile::tempdir().unwrap();
    let cache = Cache::at(root.path()).unwrap();
    assert!(cache.ensure("entry", |_| anyhow::bail!("no space left")).is_err());
    assert!(cache.find("entry").unwrap().is_none());
}

const COMPILERS: &str = "rustc-1.95.0-0123456789abcdef";

/// Makes or uses an entry of 100 bytes, and returns its folder.
fn use_entry(root: &Path, name: &str) -> std::path::PathBuf {
    // A file's time may move in steps of several milliseconds.
    thread::sleep(Duration::from_millis(20));
    let fill = |folder: &Path| Ok(fs::write(folder.join("file"), [0; 100]).map(|()| Vec::new())?);
    Cache::at(root).unwrap().ensure(name, fill).unwrap().path().to_owned()
}

#[test]
fn trimming_removes_what_was_used_longest_ago_but_never_during_a_build() {
    let root = tempfile::tempdir().unwrap();
    let entry = |name| use_entry(root.path(), &format!("{COMPILERS}/{name}"));
    let entries = ["sysroot", "kernels/a", "listings/b", "kernels/c"].map(entry);
    entry("sysroot");
    let left_within = |limit| {
        Cache::at(root.path()).unwrap().trim(limit).unwrap();
        entries.each_ref().map(|folder| folder.exists())
    };
    let build = Cache::at(root.path()).unwrap();
    assert_eq!(left_within(0), [true; 4]);
    build.trim(400).unwrap();
    assert_eq!(left_within(400), [true; 4]);
    assert_eq!(left_within(250), [true, false, false, true]);
}

#[test]
fn emptying_spares_what_is_not_the_caches() {
    let root = tempfile::tempdir().unwrap();
    let ours =
        [&format!("{COMPILERS}/kernels/a"), "conda/tool"].map(|name| use_entry(root.path(), name));
    let others =
        ["notes.txt", "rustc-perf/a.lock", "conda/Cargo.lock"].map(|name| root.path().join(name));
    fs::create_dir(root.path().join("rustc-perf")).unwrap();
    for (file, text) in others.iter().zip(["mine", "", "mine"]) {
        fs::write(file, text).unwrap();
    }
    Cache::at(root.path()).unwrap().clear(&["conda"]).unwrap();
    assert!(!ours.iter().any(|folder| folder.exists()) && others.iter().all(|file| file.exists()));
}
