//! A kernel as a Python object.

use crate::{arguments, describe};
use evt_core::__private::{Location, Signature};
use evt_device::__private::{Handle, Request};
use evt_device::{Error, Gpu, Options, Stream};
use evt_kernels::instance::{Family, Instance, InstanceVisitor};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use std::ptr;

/// One line of `kernels!`.
#[pyclass(frozen)]
pub(crate) struct Kernel {
    pub handle: Handle,
    pub doc: &'static str,
    pub takes_product: bool,
}

#[pymethods]
impl Kernel {
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe::kernel(py, self)
    }

    /// Runs on `place`, which is a GPU's ordinal and a stream, or `None` for the CPU.
    ///
    /// On a GPU, `allocate(bytes)` gives the owner and the address of any workspace, which is the
    /// launch's in the stream's order. Without it the workspace is evt's own.
    ///
    /// Nothing can check the addresses or the stream, so only the package's own code calls this.
    #[pyo3(signature = (place, options, a, b, arguments, allocate=None))]
    fn run(
        &self,
        place: Option<(usize, usize)>,
        options: (bool, bool, Option<u32>),
        a: &Bound<'_, PyAny>,
        b: &Bound<'_, PyAny>,
        arguments: &Bound<'_, PyList>,
        allocate: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let (py, description) = (a.py(), self.handle.description());
        let location = place.map_or(Location::Host, |(ordinal, _)| Location::Device(ordinal));
        let a = arguments::input(a, description.inputs.0, location)?;
        let b = arguments::input(b, description.inputs.1, location)?;
        let mut list = Vec::with_capacity(arguments.len());
        for (operand, value) in description.operands.iter().zip(arguments) {
            list.push(arguments::argument(operand, &value, location)?);
        }
        let request = Request { a: &a, b: &b, arguments: &list };
        let (fast, invariant, max_sms) = options;
        let mut options = Options::default().fast_accumulation(fast).batch_invariant(invariant);
        if let Some(count) = max_sms {
            options = options.max_sms(count);
        }
        match place {
            None => self.run_on_cpu(py, request, &options),
            Some(place) => self.run_on_gpu(py, place, request, &options, allocate.as_ref()),
        }
    }
}

impl Kernel {
    fn run_on_cpu(&self, py: Python<'_>, request: Request<'_>, options: &Options) -> PyResult<()> {
        let mut signal = Ok(());
        let is_interrupted = || {
            signal = Python::attach(|py| py.check_signals());
            signal.is_err()
        };
        let outcome = py.detach(|| self.handle.run_interruptibly(request, options, is_interrupted));
        signal.and(outcome.map_err(exception))
    }

    fn run_on_gpu(
        &self,
        py: Python<'_>,
        (ordinal, stream): (usize, usize),
        request: Request<'_>,
        options: &Options,
        allocate: Option<&Py<PyAny>>,
    ) -> PyResult<()> {
        let mut owner: Option<Py<PyAny>> = None;
        py.detach(|| {
            let stream = ptr::with_exposed_provenance_mut(stream);
            // SAFETY: the caller passes a live stream of this GPU, and frameworks use the primary
            // context.
            let stream = unsafe { Stream::from_raw(&Gpu::new(ordinal)?, stream) };
            let Some(allocate) = allocate else {
                return self.handle.run(&stream, request, options).map(Ok);
            };
            let allocate = |bytes| {
                let (memory, address) =
                    Python::attach(|py| allocate.bind(py).call1((bytes,))?.extract())?;
                owner = Some(memory);
                Ok(address)
            };
            // SAFETY: the package's allocator gives such memory, which is kept until the launch is
            // in the stream.
            unsafe { self.handle.run_allocating(&stream, request, options, allocate) }
        })
        .map_err(exception)?
    }
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Argument { .. } | Error::CannotPlan(_) => PyValueError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// The kernels of one module.
#[derive(Default)]
pub struct Kernels(Vec<Kernel>);

impl Kernels {
    /// Adds every line of `F`.
    #[must_use]
    pub fn with<F: Family>(mut self) -> Self {
        F::for_each_instance(&mut self);
        self
    }

    /// Has the Python package fill `module` with functions.
    pub fn export(self, module: &Bound<'_, PyModule>) -> PyResult<()> {
        let functions = module.py().import("evt._functions")?;
        functions.call_method1("export", (module, self.0, env!("CARGO_PKG_VERSION"))).map(drop)
    }
}

impl InstanceVisitor for Kernels {
    fn visit<I: Instance>(&mut self) {
        let (doc, takes_product) = (I::Epilogue::DOC, I::Epilogue::TAKES_PRODUCT);
        self.0.push(Kernel { handle: Handle::of::<I>(), doc, takes_product });
    }
}
