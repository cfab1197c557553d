//! A CUDA toolkit on the `PATH` makes no difference to a program that depends on evt.
#![cfg(unix)]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

/// Checks cudarc as a program with these dependencies has it, beside an `nvcc` of the future.
#[track_caller]
fn assert_builds(name: &str, dependencies: &str, flags: &str) {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("toolkit");
    let package = scratch.join(name);
    fs::create_dir_all(&package).unwrap();
    let manifest = format!(
        "[workspace]\n[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n\
         [dependencies]\n{dependencies}"
    );
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::write(package.join("lib.rs"), "").unwrap();
    fs::copy(Path::new(HERE).join("../Cargo.lock"), package.join("Cargo.lock")).unwrap();

    let path = format!("{HERE}/tests/toolkit:{}", env::var("PATH").unwrap());
    let output = Command::new(env!("CARGO"))
        .args(["check", "--package=cudarc"])
        .current_dir(package)
        // Nothing else builds here, so no result from before the toolkit can be reused.
        .env("CARGO_TARGET_DIR", scratch.join("target"))
        .env("PATH", path)
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env_remove("CUDARC_CUDA_VERSION")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn on(package: &str, folder: &str) -> String {
    let path = Path::new(HERE).join("..").join(folder);
    format!("{package} = {{ path = {path:?}, default-features = false }}\n")
}

fn with_cudarc(feature: &str) -> String {
    let cudarc =
        format!("{{ version = '0.19', default-features = false, features = ['{feature}'] }}");
    format!("{}cudarc = {cudarc}\n", on("evt-gemm", ""))
}

#[test]
fn an_unknown_nvcc_stops_no_package() {
    for (package, folder) in
        [("evt-gemm", ""), ("evt-device", "device"), ("evt-python", "python/binding")]
    {
        assert_builds(package, &on(package, folder), "");
    }
}

#[test]
fn a_program_may_have_a_cudarc_of_its_own() {
    assert_builds("same", &with_cudarc("cuda-13000"), "");
    assert_builds("detected", &with_cudarc("cuda-version-from-build-system"), "");
    assert_builds("other", &with_cudarc("cuda-12080"), "--cfg=evt_any_cuda");
}
