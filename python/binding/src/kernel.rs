//! A kernel as a Python object.

use crate::launch::{Launch, Place, Wishes, Workspace, exception};
use crate::{describe, shortcut};
use evt_device::__private::Handle;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use std::sync::OnceLock;

/// What a function's docstring and signature need, beyond a kernel's description.
#[derive(Clone, Copy, Default)]
pub(crate) struct Declaration {
    pub doc: &'static str,
    pub generics: &'static [&'static str],
    pub takes_product: bool,
}

/// One line of `kernels!`.
#[pyclass(frozen)]
pub struct Kernel {
    /// The line as it was compiled.
    pub handle: Handle,
    /// The same with the default tiles, whose code is compiled on demand.
    pub complete: OnceLock<Handle>,
    pub(crate) declaration: Declaration,
}

impl Kernel {
    /// A line that Python has no need to describe.
    pub fn new(handle: Handle) -> Self {
        Self { handle, complete: OnceLock::new(), declaration: Declaration::default() }
    }

    /// Whether `complete` has other tiles.
    pub fn lacks_tiles(&self) -> bool {
        let variants =
            |handle: &Handle| (handle.description().variants, handle.description().multistage);
        self.complete.get().is_some_and(|complete| variants(complete) != variants(&self.handle))
    }
}

#[pymethods]
impl Kernel {
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe::kernel(py, self)
    }

    #[pyo3(signature = (place, options, a, b, arguments, allocate=None))]
    fn run(
        this: &Bound<'_, Self>,
        place: Place,
        options: Wishes,
        a: &Bound<'_, PyAny>,
        b: &Bound<'_, PyAny>,
        arguments: &Bound<'_, PyList>,
        allocate: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let launch = Launch::new(this.get(), place, options, [a, b], arguments)?;
        launch.run(
            this.py(),
            this.get(),
            allocate.as_ref().map_or(Workspace::Own, Workspace::Kept),
        )?;
        shortcut::note(this, launch, allocate);
        Ok(())
    }

    /// Runs any of the plans that the cost model weighs, for tests, and gives it in words.
    fn run_candidate(
        &self,
        rank: usize,
        place: Place,
        options: Wishes,
        a: &Bound<'_, PyAny>,
        b: &Bound<'_, PyAny>,
        arguments: &Bound<'_, PyList>,
    ) -> PyResult<String> {
        let mut launch = Launch::new(self, place, options, [a, b], arguments)?;
        launch.pin(self, rank).map_err(exception)?;
        launch.run(a.py(), self, Workspace::Own)?;
        launch.explain(self).map_err(exception)
    }

    fn explain(
        &self,
        place: Place,
        options: Wishes,
        a: &Bound<'_, PyAny>,
        b: &Bound<'_, PyAny>,
        arguments: &Bound<'_, PyList>,
    ) -> PyResult<String> {
        let launch = Launch::new(self, place, options, [a, b], arguments)?;
        a.py().detach(|| launch.explain(self)).map_err(exception)
    }

    fn tune(
        &self,
        place: Place,
        options: Wishes,
        a: &Bound<'_, PyAny>,
        b: &Bound<'_, PyAny>,
        arguments: &Bound<'_, PyList>,
    ) -> PyResult<()> {
        let launch = Launch::new(self, place, options, [a, b], arguments)?;
        a.py().detach(|| launch.tune(self)).map_err(exception)
    }
}
