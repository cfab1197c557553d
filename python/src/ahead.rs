//! Compiles every tile of some kernels, side by side.

use evt_build::internal::Target as Architecture;
use evt_core::__private::Target;
use evt_device::__private::Handle;
use evt_device::{Error, Gpu};
use evt_kernels::spec::launch::{ENTRIES, SERVICE_ENTRY};
use evt_python::{Kernel, exception};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rayon::prelude::*;
use std::collections::BTreeSet;

/// In the order of the builder's.
const TARGETS: [Target; 4] = [Target::Sm80, Target::Sm89, Target::Sm90, Target::Sm90a];

/// Each kernel comes with whether it is to accumulate fast. With the ordinal of a `gpu`, they are for that
/// one, whose driver compiles them too. Otherwise they are for the GPUs that a build would serve.
#[pyfunction]
pub(crate) fn _compile_ahead(
    py: Python<'_>,
    kernels: Vec<(Py<Kernel>, bool)>,
    gpu: Option<usize>,
) -> PyResult<()> {
    let gpu = gpu.map(Gpu::new).transpose().map_err(exception)?;
    let wanted =
        Architecture::wanted().map_err(|error| PyValueError::new_err(format!("{error:#}")))?;
    let mut tasks = Vec::new();
    for (kernel, is_fast) in &kernels {
        let kernel = kernel.get();
        let complete = kernel.complete.get().filter(|_| kernel.lacks_tiles());
        for handle in [&kernel.handle].into_iter().chain(complete) {
            let line = handle.description();
            let targets: BTreeSet<_> = match &gpu {
                Some(gpu) => [gpu.machine().target(line)].into(),
                None => wanted.iter().map(|&best| line.target(TARGETS[best as usize])).collect(),
            };
            for target in targets {
                tasks
                    .extend(entries(handle, target, *is_fast).map(|entry| (handle, entry, target)));
            }
        }
    }
    let style = ProgressStyle::with_template("compiling kernels {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(tasks.len() as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    let compile = |&(handle, entry, target): &(&Handle, usize, Target)| {
        match (&gpu, handle.supplier()) {
            (Some(gpu), supplier) => match handle.load(gpu, entry, target) {
                // What the build left out is compiled when a call needs it.
                Err(Error::MissingCode { .. }) if supplier.is_none() => {}
                outcome => outcome.map_err(exception)?,
            },
            (None, Some(supplier)) => drop(supplier.ptx(entry, target).map_err(|reason| {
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

fn entries(handle: &Handle, target: Target, is_fast: bool) -> impl Iterator<Item = usize> {
    let description = handle.description();
    let promoted = description.inputs.0.is_fp8() && !is_fast;
    (0..ENTRIES).filter(move |&entry| match description.variant(entry) {
        Some(variant) if target == Target::Sm90a => {
            !variant.is_multistage() && variant.promoted == promoted
        }
        Some(variant) => variant.is_multistage(),
        None => entry == SERVICE_ENTRY,
    })
}
