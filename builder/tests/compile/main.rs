//! `compile`, from source to PTX.
#![cfg(unix)]

mod edits;
mod package;

use package::{Package, WATCHED_RUSTC, printed};

#[test]
fn each_kernel_is_a_module_with_what_it_needs() {
    let package = Package::new("modules", "scaled,lookup");
    let printed = package.build(&[]).unwrap();
    assert!(printed.contains("cargo::rustc-env=EVT_KERNEL_DIR="));
    assert!(printed.contains("evt: compiling 4/4: "), "{printed}");
    for watched in ["ckage/modules/src/kernels/table.rs", "gpu-kernels/src/lib.rs", "Cargo.lock"] {
        let mut paths = printed.lines().filter(|line| line.starts_with("cargo::rerun-if-changed"));
        assert!(paths.any(|path| path.ends_with(watched)), "{watched} in {printed}");
    }

    let lookup = package.ptx("Lookup", "0").unwrap();
    for part in [
        ".version 8.0\n.target sm_90a",
        ".align 64 .b8 evt_RUN",
        ".maxntid 512, 1, 1\n.minnctapersm 1\n.pragma \"nounroll\";\n{",
        "// evt-kernel threads=512",
        "{2, 3, 5, 7}",
    ] {
        assert!(lookup.contains(part), "{part} in {lookup}");
    }
    assert!(!lookup.contains(".func"), "the function and its bounds check are inlined: {lookup}");
    assert!(!package.ptx("Scaled", "0").unwrap().contains("PRIMES"));
    assert_eq!(package.ptx("Lookup", "1"), None);

    let package = Package { features: "lookup", ..package };
    assert!(package.compiled().is_empty(), "other features have the same kernel");
    assert_eq!(package.ptx("Scaled", "0"), None, "a kernel outlived its feature");

    let package = Package { features: "scaled,lookup,folded", ..package };
    assert!(!package.build(&[("EVT_KERNELS", "Scaled,Nothing")]).unwrap().contains("compiling"));
    assert!(package.ptx("Scaled", "0").is_some() && package.ptx("Lookup", "0").is_none());
}

#[test]
fn an_error_is_shown_at_its_line() {
    let package = Package::new("errors", "lookup");
    package.edit("kernels/table.rs", "1005.0", "std::process::id() as f32");
    let printed = package.build(&[]).unwrap_err();
    assert!(printed.contains("src/kernels/table.rs:3:"), "{printed}");
    let printed = package.build(&[("EVT_CACHE_MIB", "1G")]).unwrap_err();
    assert!(printed.contains("EVT_CACHE_MIB must be a whole number"), "{printed}");
}

#[test]
fn a_function_that_is_kept_comes_along_and_one_that_is_undefined_is_an_error() {
    let package = Package::new("functions", "lookup");
    package.edit("kernels/table.rs", "pub fn", "#[inline(never)] pub fn");
    package.build(&[]).unwrap();
    assert!(package.holds("Lookup", "0", 1005.0));

    let undefined = "unsafe extern \"C\" { pub safe fn lookup(index: usize) -> f32; } fn unused";
    package.edit("kernels/table.rs", "#[inline(never)] pub fn lookup", undefined);
    let printed = package.build(&[]).unwrap_err();
    assert!(printed.contains("__0 calls `lookup`"), "{printed}");
}

#[test]
fn compilers_run_side_by_side_only_with_the_jobservers_tokens() {
    let outcome = |tokens| {
        let package = Package::new("jobs", "scaled");
        let (jobserver, mut script) = (jobserver::Client::new(tokens).unwrap(), package.script());
        jobserver.configure(&mut script);
        script.env("RUSTC", WATCHED_RUSTC).env("TEST_RUNS_ALONE", package.folder.join("running"));
        (printed(&mut script).is_ok(), jobserver.available().unwrap())
    };
    assert_eq!(outcome(0), (true, 0));
    assert_eq!(outcome(3), (false, 3), "two should have met, and every token come back");
}

#[test]
fn kernels_can_be_turned_off_without_a_warning() {
    for switch in [("EVT_KERNELS", "none"), ("DOCS_RS", "1")] {
        let printed = Package::new("off", "").build(&[switch]).unwrap();
        assert!(printed.contains("cargo::rustc-env=EVT_KERNELS_MISSING="));
        assert!(!printed.contains("cargo::warning") && !printed.contains("EVT_KERNEL_DIR"));
    }
}

#[test]
fn without_rust_src_the_build_succeeds_and_names_the_remedy() {
    let package = Package::new("no-rust-src", "");
    let cache = package.folder.join("cache");
    let rustc = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rustc-without-src.sh");
    let printed =
        package.build(&[("RUSTC", rustc), ("EVT_CACHE_DIR", cache.to_str().unwrap())]).unwrap();
    for instruction in ["cargo::warning=", "cargo::rustc-env=EVT_KERNELS_MISSING="] {
        let line = printed.lines().find(|line| line.starts_with(instruction)).unwrap();
        assert!(line.contains("rustup component add rust-src"));
    }
}
