//! The Python module `evt._native`: the prebuilt kernels, and compiling others on demand.

mod ahead;
mod library;
mod line;
mod store;

use evt_device::__private::Handle;
use evt_kernels::instance::Exported;
use evt_python::{Kernel, Kernels};
use line::{Failure, Line};
use pyo3::prelude::*;
use std::path::PathBuf;

/// The kernel of `source`, whose one line of `kernels!` is in `family`. The compiler is in `kit`.
///
/// It runs on the CPU only if `on_cpu`, and its code for a GPU is compiled when a plan needs it.
#[pyfunction]
fn _compile(
    py: Python<'_>,
    source: String,
    family: String,
    kit: Option<PathBuf>,
    on_cpu: bool,
) -> Result<Kernel, Failure> {
    let line = Line::leak(source, family, kit);
    let exported = py.detach(|| line.exported(on_cpu))?;
    // SAFETY: all of it is compiled from the one source.
    Ok(Kernel::new(unsafe { Handle::supplied(exported, line) }))
}

/// Lets a prebuilt kernel have the tiles that it lacks. `source` is its line without `tiles`.
#[pyfunction]
fn _complete(kernel: &Kernel, source: String, family: String, kit: Option<PathBuf>) {
    kernel.complete.get_or_init(|| {
        let description = Box::leak(Box::new(kernel.handle.description().with_default_tiles()));
        let line = Line::leak(source, family, kit);
        line.set_name(description.name);
        // SAFETY: the package writes the source from this kernel's description, and the fingerprint
        // of each module that is compiled from it is compared as it is loaded.
        unsafe { Handle::supplied(Exported { description, cpu: None }, line) }
    });
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_compile, module)?)?;
    module.add_function(wrap_pyfunction!(_complete, module)?)?;
    module.add_function(wrap_pyfunction!(ahead::_compile_ahead, module)?)?;
    Kernels::default()
        .with::<evt_catalogue::Prebuilt>()
        .with::<evt_catalogue::Routines>()
        .export(module)
}
