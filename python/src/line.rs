//! A line of `kernels!` that is compiled when it is needed, unless the cache has it.

use crate::{library, store};
use anyhow::Result;
use evt_build::internal::{Kit, Rejected, Target as Architecture};
use evt_core::__private::Target;
use evt_device::__private::Supplier;
use evt_kernels::instance::Exported;
use evt_kernels::spec::launch::SERVICE_ENTRY;
use pyo3::PyErr;
use pyo3::exceptions::{PyImportError, PyRuntimeError, PyTypeError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt};

/// Of the compiler and of all of evt's sources that a line is compiled from or by.
const STAMP: &str = env!("EVT_STAMP");
const REMEDY: &str = "`pip install \"evt-gemm[compiler]\"` or, in a checkout of evt, \
                      `cargo xtask wheel && pip install --force-reinstall --no-deps dist/*.whl`";
const DEFLATE_LEVEL: u8 = 1;

#[derive(Debug)]
pub(crate) enum Failure {
    /// What is wrong with the compiler's package.
    NoCompiler(String),
    /// One of evt's own assertions says why there can be no such kernel.
    Impossible(String),
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCompiler(fault) => {
                write!(formatter, "it needs evt's compiler, and {fault}; run {REMEDY}")
            }
            Self::Impossible(reason) | Self::Other(reason) => formatter.write_str(reason),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let Some(Rejected(printed)) = error.downcast_ref() else {
            return Self::Other(format!("{error:#}"));
        };
        if let Some((_, rest)) = printed.split_once("evaluation panicked: ") {
            let line = rest.lines().next().unwrap_or_default();
            return Self::Impossible(line.split(": evaluation of").next().unwrap_or(line).into());
        }
        let keep = || {
            let mut log = tempfile::Builder::new().prefix("evt-").suffix(".log").tempfile()?;
            log.write_all(printed.as_bytes())?;
            Ok::<_, io::Error>(format!("; what it printed is in {}", log.keep()?.1.display()))
        };
        let log = keep().unwrap_or_default();
        Self::Other(format!("the compiler was stopped, or evt gave it code that it refused{log}"))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoCompiler(_) => PyImportError::new_err(failure.to_string()),
            Failure::Impossible(reason) => PyTypeError::new_err(reason),
            Failure::Other(reason) => PyRuntimeError::new_err(reason),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Line {
    source: String,
    family: String,
    kit: Option<PathBuf>,
    /// The instance's, which its entry points have too.
    name: OnceLock<&'static str>,
}

impl Line {
    /// Kernels are never unloaded, so neither is this.
    pub fn leak(source: String, family: String, kit: Option<PathBuf>) -> &'static Self {
        Box::leak(Box::new(Self { source, family, kit, name: OnceLock::new() }))
    }

    pub fn set_name(&self, name: &'static str) {
        self.name.get_or_init(|| name);
    }

    pub fn exported(&self, on_cpu: bool) -> Result<Exported, Failure> {
        let part = format!("{} {}", env::consts::ARCH, if on_cpu { "cpu" } else { "host" });
        let make =
            |kit: &Kit, scratch: &Path| kit.library(&self.source, &self.family, on_cpu, scratch);
        // SAFETY: a kit of this stamp compiled these very bytes.
        let exported = unsafe { library::load(&self.compiled(&part, make)?) }?;
        self.set_name(exported.description.name);
        Ok(exported)
    }

    /// The `part` of the line that `make` gives.
    fn compiled(
        &self,
        part: &str,
        make: impl Fn(&Kit, &Path) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>, Failure> {
        store::ensure(&[STAMP, part, &self.family, &self.source], || {
            let root = self.kit.as_ref().ok_or(Failure::NoCompiler("none is installed".into()))?;
            let kit = Kit::open(root, STAMP).map_err(|x| Failure::NoCompiler(format!("{x:#}")))?;
            let make_in = |folder: &Path| {
                make(&kit, tempfile::Builder::new().prefix("evt-").tempdir_in(folder)?.path())
            };
            // Memory has room where the disk has none.
            let made = make_in(&env::temp_dir()).or_else(|error| match lacks_room(&error) {
                true => make_in(Path::new("/dev/shm")).or(Err(error)),
                false => Err(error),
            });
            made.map_err(|error| match lacks_room(&error) {
                true => Failure::Other(format!(
                    "compiling needs room in {}; set TMPDIR to a folder that has some",
                    env::temp_dir().display()
                )),
                false => error.into(),
            })
        })
    }
}

/// Whether the fault may be the scratch folder's.
fn lacks_room(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Rejected(printed)) => {
            ["No space left", "quota exceeded", "SIGBUS"].iter().any(|sign| printed.contains(sign))
        }
        // Only the failure to start the compiler has a context around it.
        None => error.chain().next().is_some_and(|outermost| outermost.is::<io::Error>()),
    }
}

impl Supplier for Line {
    fn ptx(&self, entry: usize, target: Target) -> Result<(String, String), String> {
        let suffix = if entry == SERVICE_ENTRY { "service".into() } else { entry.to_string() };
        let name = format!("evt_{}__{suffix}", self.name.get().unwrap_or(&""));
        let make = |kit: &Kit, scratch: &Path| {
            let ptx = kit.kernel(
                &self.source,
                &name,
                &suffix,
                Architecture::ALL[target as usize],
                scratch,
            )?;
            Ok(miniz_oxide::deflate::compress_to_vec(ptx.as_bytes(), DEFLATE_LEVEL))
        };
        let deflated = self
            .compiled(&format!("{name}.{}", target.name()), make)
            .map_err(|failure| failure.to_string())?;
        let ptx = miniz_oxide::inflate::decompress_to_vec(&deflated).map_err(|x| x.to_string())?;
        Ok((name, String::from_utf8_lossy(&ptx).into_owned()))
    }
}
