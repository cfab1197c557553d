//! A user's package. This program stands in for its build script, to save building one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::UNIX_EPOCH;
use std::{env, fs};

pub const WATCHED_RUSTC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rustc-watched.sh");

const KERNELS: &str = r#"
mod table;
use evt::prelude::*;

const FACTOR: f32 = 1001.0;

fn helper(x: f32) -> f32 { x * 1002.0 }

#[epilogue(Scaled)]
pub fn scaled(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
    acc.map(|x: f32| helper(x) * FACTOR).store(d)
}

#[epilogue(Lookup)]
pub fn lookup(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
    acc.map(|x: f32| helper(crate::kernels::table::lookup(x as usize)) + 1003.0).store(d)
}

pub struct Total;

impl Fold for Total {
    type Input = f32;
    type State = f32;
    type Output = f32;
    const IDENTITY: f32 = 0.0;
    fn push(state: f32, x: f32) -> f32 { state + x }
    fn merge(a: f32, b: f32) -> f32 { a + b }
    fn finish(state: f32) -> f32 { state * 1004.0 }
}

#[epilogue(Folded)]
pub fn folded(acc: AccFetch, sums: PerRowOut<Total>) -> impl Epilogue {
    acc.reduce(sums)
}

evt::kernels! {
    pub RUN {
        #[cfg(feature = "scaled")] Scaled, inputs = (i8, i8), tiles = [(64, 64)];
        #[cfg(feature = "lookup")] Lookup, inputs = (i8, i8), tiles = [(64, 64)];
        #[cfg(feature = "folded")] Folded, inputs = (i8, i8), tiles = [(64, 64)];
    }
}
"#;

const TABLE: &str = "
static PRIMES: [u8; 4] = [2, 3, 5, 7];
pub fn lookup(index: usize) -> f32 { f32::from(PRIMES[index]) * 1005.0 }
";

#[test]
#[ignore = "runs only as a child process"]
fn child_is_the_build_script() {
    if env::var_os("NUM_JOBS").is_some() {
        evt_build::compile("src/kernels.rs");
    }
}

pub struct Package {
    pub folder: PathBuf,
    pub features: &'static str,
}

impl Package {
    /// Its family has a name that no earlier run has left in the cache.
    pub fn new(name: &str, features: &'static str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("a päckage").join(name);
        let family = format!("RUN{}", UNIX_EPOCH.elapsed().unwrap().as_nanos());
        fs::remove_dir_all(&folder).ok();
        fs::create_dir_all(folder.join("src/kernels")).unwrap();
        fs::write(folder.join("src/kernels.rs"), KERNELS.replace("RUN", &family)).unwrap();
        fs::write(folder.join("src/kernels/table.rs"), TABLE).unwrap();
        Self { folder, features }
    }

    pub fn edit(&self, file: &str, old: &str, new: &str) {
        let path = self.folder.join("src").join(file);
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(old), "{file} lacks {old}");
        fs::write(path, text.replace(old, new)).unwrap();
    }

    pub fn script(&self) -> Command {
        let mut script = Command::new(env::current_exe().unwrap());
        script
            .args(["--ignored", "--nocapture", "child_is_the_build_script"])
            .env("CARGO_MANIFEST_DIR", &self.folder)
            .env("OUT_DIR", self.folder.join("out"))
            .env("NUM_JOBS", "2")
            .env("CARGO_CFG_FEATURE", self.features)
            .env("EVT_ARCH", "sm_90")
            .env_remove("EVT_KERNELS");
        script
    }

    pub fn build(&self, variables: &[(&str, &str)]) -> Result<String, String> {
        printed(self.script().envs(variables.iter().copied()))
    }

    /// Builds, and returns the epilogues that were compiled.
    pub fn compiled(&self) -> Vec<String> {
        let printed = self.build(&[]).unwrap();
        let names =
            printed.lines().filter_map(|line| line.split_once(": evt_RUN")?.1.split('_').nth(1));
        BTreeSet::from_iter(names).into_iter().map(str::to_owned).collect()
    }

    /// The PTX that the package would embed for a kernel, whose name ends in `__suffix`.
    pub fn ptx(&self, epilogue: &str, suffix: &str) -> Option<String> {
        let end = format!("_{epilogue}_in_i8_i8__{suffix}.sm_90a.ptx.z");
        let children =
            |folder: PathBuf| fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
        let mut files = children(self.folder.join("out/evt")).flat_map(children).flat_map(children);
        let deflated =
            fs::read(files.find(|file| file.to_str().unwrap().ends_with(&end))?).unwrap();
        Some(
            String::from_utf8(miniz_oxide::inflate::decompress_to_vec(&deflated).unwrap()).unwrap(),
        )
    }

    pub fn holds(&self, epilogue: &str, suffix: &str, number: f32) -> bool {
        self.ptx(epilogue, suffix).unwrap().contains(&format!("0f{:08X}", number.to_bits()))
    }
}

/// What a build script printed, as an error if it failed.
pub fn printed(script: &mut Command) -> Result<String, String> {
    let output = script.output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(printed) } else { Err(printed) }
}
