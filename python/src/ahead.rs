//! Compiles every tile of some kernels, side by side.

use evt_device::__private::Handle;
use evt_device::{Error, Gpu};
use evt_kernels::spec::launch::MAX_VARIANTS;
use evt_python::{Kernel, exception};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::prelude::*;

/// Each kernel comes with whether it is to accumulate fast. With the ordinal of a `gpu`, its driver
/// compiles them too.
#[pyfunction]
pub(crate) fn _compile_ahead(
    py: Python<'_>,
    kernels: Vec<(Py<Kernel>, bool)>,
    gpu: Option<usize>,
) -> PyResult<()> {
    let mut tasks = Vec::new();
    for (kernel, is_fast) in &kernels {
        let kernel = kernel.get();
        let complete = kernel.complete.get().filter(|_| kernel.lacks_tiles());
        for handle in [&kernel.handle].into_iter().chain(complete) {
            tasks.extend(entries(handle, *is_fast).map(|entry| (handle, entry)));
        }
    }
    let gpu = gpu.map(Gpu::new).transpose().map_err(exception)?;
    let style = ProgressStyle::with_template("compiling kernels {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(tasks.len() as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    let compile = |&(handle, entry): &(&Handle, usize)| {
        match (&gpu, handle.supplier()) {
            (Some(gpu), supplier) => match handle.load(gpu, entry) {
                // What the build left out is compiled when a call needs it.
                Err(Error::MissingCode { .. }) if supplier.is_none() => {}
                outcome => outcome.map_err(exception)?,
            },
            (None, Some(supplier)) => drop(supplier.ptx(entry).map_err(|reason| {
                let name = handle.description().name;
                PyRuntimeError::new_err(format!("cannot compile {name}: {reason}"))
            })?),
            (None, None) => {}
        }
        bar.inc(1);
        Ok(())
    };
    bar.tick();
    // The global pool would not survive a fork.
    let pool = rayon::ThreadPoolBuilder::new().build();
    let pool = pool.map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
    py.detach(|| pool.install(|| tasks.par_iter().with_max_len(1).try_for_each(compile)))
}

fn entries(handle: &Handle, is_fast: bool) -> impl Iterator<Item = usize> {
    let description = handle.description();
    let promoted = description.inputs.0.is_fp8() && !is_fast;
    let variants = description.variants.iter().flatten().enumerate();
    let wanted = variants.filter(move |(_, variant)| variant.promoted == promoted);
    wanted.map(|(entry, _)| entry).chain([MAX_VARIANTS])
}
