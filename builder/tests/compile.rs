//! `compile` from source to PTX. This program stands in for the build script, to save building one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const KERNELS: &str = r#"
mod table;

#[repr(C, align(16))]
pub struct Maps([u8; 128]);

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn evt_lookup__a(_: Maps, data: *mut usize) {
    core::arch::asm!("// evt-kernel threads=384 smem=1024");
    *data = crate::kernels::table::lookup(*data);
}

#[cfg(feature = "extra-kernel")]
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn evt_extra__a(_: Maps, data: *mut usize) {
    core::arch::asm!("// evt-kernel threads=128");
    *data = 1;
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn evt_placeholder__a() {}
"#;

const TABLE: &str = "
static PRIMES: [usize; 4] = [2, 3, 5, 7];
pub fn lookup(index: usize) -> usize { PRIMES[index] + 1234567 }
";

#[test]
#[ignore = "runs only as a child process"]
fn child_is_the_build_script() {
    if env::var_os("NUM_JOBS").is_some() {
        evt_build::compile("src/kernels.rs");
    }
}

struct Package(PathBuf);

impl Package {
    /// The folder is the same on every run, so that runs do not pile up in the user's cache.
    fn new(name: &str) -> Self {
        let package = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join("a package").join(name));
        fs::remove_dir_all(&package.0).ok();
        fs::create_dir_all(package.0.join("src/kernels")).unwrap();
        fs::write(package.0.join("src/kernels.rs"), KERNELS).unwrap();
        package.write_table(TABLE);
        package
    }

    fn write_table(&self, source: &str) {
        fs::write(self.0.join("src/kernels/table.rs"), source).unwrap();
    }

    /// What the build script printed, as an error if it failed.
    fn build(&self, variables: &[(&str, &str)]) -> Result<String, String> {
        let output = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "child_is_the_build_script"])
            .env("CARGO_MANIFEST_DIR", &self.0)
            .env("OUT_DIR", self.0.join("out"))
            .env("NUM_JOBS", "1")
            .env_remove("EVT_KERNELS")
            .envs(variables.iter().copied())
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.join("out/evt").join(name)
    }

    fn ptx(&self, entry: &str) -> String {
        fs::read_to_string(self.file(&format!("{entry}.ptx"))).unwrap()
    }
}

#[test]
fn each_marked_kernel_becomes_a_module_of_its_own() {
    let package = Package::new("modules");
    let printed = package.build(&[("CARGO_CFG_FEATURE", "extra-kernel")]).unwrap();
    assert!(printed.contains("cargo::rustc-env=EVT_KERNEL_DIR="));
    for watched in ["a package/modules/src/kernels/table.rs", "gpu-kernels/src/lib.rs"] {
        let mut paths = printed.lines().filter(|line| line.starts_with("cargo::rerun-if-changed"));
        assert!(paths.any(|path| path.ends_with(watched)), "{watched} in {printed}");
    }

    let lookup = package.ptx("evt_lookup__a");
    for part in [
        ".version 8.0\n.target sm_90a",
        ".align 64 .b8 evt_lookup__a_param_0[128]",
        ".maxntid 384, 1, 1\n.minnctapersm 1\n.pragma \"nounroll\";\n{",
        "// evt-kernel threads=384 smem=1024",
        "PRIMES[32] = {",
    ] {
        assert!(lookup.contains(part), "{part} in {lookup}");
    }
    assert!(!lookup.contains(".func"), "the function and its bounds check are inlined: {lookup}");
    assert!(!lookup.contains("evt_extra") && !package.ptx("evt_extra__a").contains("PRIMES"));
    assert!(!package.file("evt_placeholder__a.ptx").exists());
    let deflated = fs::read(package.file("evt_lookup__a.ptx.z")).unwrap();
    assert_eq!(miniz_oxide::inflate::decompress_to_vec(&deflated).unwrap(), lookup.as_bytes());

    package.build(&[]).unwrap();
    assert!(!package.file("evt_extra__a.ptx.z").exists(), "a kernel outlived its feature");
}

#[test]
fn an_edit_is_compiled_and_an_error_is_shown_at_its_line() {
    let package = Package::new("edits");
    package.build(&[]).unwrap();
    package.write_table(&TABLE.replace("1234567", "7654321"));
    package.build(&[]).unwrap();
    assert!(package.ptx("evt_lookup__a").contains("7654321"));

    package.write_table(&TABLE.replace("1234567", "std::process::id() as usize"));
    let printed = package.build(&[]).unwrap_err();
    assert!(printed.contains("src/kernels/table.rs:3:"), "{printed}");
}

#[test]
fn a_function_that_is_kept_comes_along_and_one_that_is_undefined_is_an_error() {
    let package = Package::new("functions");
    package.write_table(&TABLE.replace("pub fn", "#[inline(never)] pub fn"));
    package.build(&[]).unwrap();
    let lookup = package.ptx("evt_lookup__a");
    assert!(lookup.contains("1234567") && lookup.contains("PRIMES[32] = {"), "{lookup}");

    package.write_table("unsafe extern \"C\" { pub fn lookup(index: usize) -> usize; }");
    let printed = package.build(&[]).unwrap_err();
    assert!(printed.contains("evt_lookup__a calls `lookup`"), "{printed}");
}

#[test]
fn kernels_can_be_turned_off_without_a_warning() {
    for switch in [("EVT_KERNELS", "none"), ("DOCS_RS", "1")] {
        let printed = Package::new("off").build(&[switch]).unwrap();
        assert!(printed.contains("cargo::rustc-env=EVT_KERNELS_MISSING="));
        assert!(!printed.contains("cargo::warning") && !printed.contains("EVT_KERNEL_DIR"));
    }
}

#[cfg(unix)]
#[test]
fn without_rust_src_the_build_succeeds_and_names_the_remedy() {
    let package = Package::new("no-rust-src");
    let cache = package.0.join("cache");
    let rustc = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rustc-without-src.sh");
    let printed =
        package.build(&[("RUSTC", rustc), ("EVT_CACHE_DIR", cache.to_str().unwrap())]).unwrap();
    for instruction in ["cargo::warning=", "cargo::rustc-env=EVT_KERNELS_MISSING="] {
        let line = printed.lines().find(|line| line.starts_with(instruction)).unwrap();
        assert!(line.contains("rustup component add rust-src"));
    }
}
