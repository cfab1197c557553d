//! One launch, as addresses.

use crate::kernel::Kernel;
use crate::{arguments, choice};
use evt_core::__private::{Argument, Location, RawView};
use evt_device::__private::{RawInput, Request};
use evt_device::{Cpu, Error, Gpu, Options, Stream};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyList;
use std::ptr;

/// A GPU's ordinal and a stream, or `None` for the CPU.
pub(crate) type Place = Option<(usize, usize)>;
/// Fast accumulation, batch invariance and the most multiprocessors.
pub(crate) type Wishes = (bool, bool, Option<u32>);

/// Where a launch on a GPU gets its workspace, which is then its own in the stream's order.
#[derive(Clone, Copy)]
pub(crate) enum Workspace<'a> {
    /// From evt's pool.
    Own,
    /// From a function of a size, which gives an owner and an address.
    Kept(&'a Py<PyAny>),
    /// From a function of a size and a stream, which gives an address for the other to free.
    Raw(&'a [Py<PyAny>; 2]),
}

/// Nothing can check its addresses or its stream, so only the package's own code makes one.
#[derive(Clone)]
pub(crate) struct Launch {
    pub place: Place,
    options: Options,
    inputs: [RawInput<'static>; 2],
    pub arguments: Vec<Argument<'static>>,
}

impl Launch {
    pub fn new(
        kernel: &Kernel,
        place: Place,
        (fast, invariant, max_sms): Wishes,
        [a, b]: [&Bound<'_, PyAny>; 2],
        values: &Bound<'_, PyList>,
    ) -> PyResult<Self> {
        let (description, location) = (kernel.handle.description(), location(place));
        let inputs = [
            arguments::input(a, description.inputs.0, location)?,
            arguments::input(b, description.inputs.1, location)?,
        ];
        let pairs = description.operands.iter().zip(values);
        let arguments =
            pairs.map(|(operand, value)| arguments::argument(operand, &value, location));
        let mut options = Options::default().fast_accumulation(fast).batch_invariant(invariant);
        if let Some(count) = max_sms {
            options = options.max_sms(count);
        }
        Ok(Self { place, options, inputs, arguments: arguments.collect::<PyResult<_>>()? })
    }

    /// Each view, and whether it is written.
    pub fn views(&mut self) -> impl Iterator<Item = (&mut RawView<'static>, bool)> {
        let inputs = self.inputs.iter_mut().flat_map(|input| {
            let groups = input.groups.as_mut().map(|(_, sizes)| sizes);
            let (matrix, scales) = (Some(&mut input.matrix), input.scales.as_mut());
            let (gathered, order) = (input.gathered.as_mut(), input.order.as_mut());
            [matrix, scales, input.valid_rows.as_mut(), groups, gathered, order]
        });
        let operands = self.arguments.iter_mut().filter_map(|argument| match argument {
            Argument::Read(view) => Some((view, false)),
            Argument::Write(view) | Argument::Reduce { view, .. } => Some((view, true)),
            _ => None,
        });
        inputs.flatten().map(|view| (view, false)).chain(operands)
    }

    fn request(&self) -> Request<'_> {
        Request { a: &self.inputs[0], b: &self.inputs[1], arguments: &self.arguments }
    }

    fn stream(&self) -> Result<Option<Stream>, Error> {
        let Some((ordinal, stream)) = self.place else { return Ok(None) };
        let stream = ptr::with_exposed_provenance_mut(stream);
        // SAFETY: the package passes a live stream of this GPU, and frameworks use the primary
        // context.
        Ok(Some(unsafe { Stream::from_raw(&Gpu::new(ordinal)?, stream) }))
    }

    pub fn run(&self, py: Python<'_>, kernel: &Kernel, workspace: Workspace) -> PyResult<()> {
        let (request, options) = (self.request(), &self.options);
        let (mut signal, mut owner, mut address) = (Ok(()), None::<Py<PyAny>>, None::<u64>);
        let is_interrupted = || {
            signal = Python::attach(|py| py.check_signals());
            signal.is_err()
        };
        let allocate = |bytes| {
            Python::attach(|py| {
                (owner, address) = match workspace {
                    Workspace::Own => (None, None),
                    Workspace::Kept(allocate) => allocate.bind(py).call1((bytes,))?.extract()?,
                    Workspace::Raw([allocate, _]) => {
                        let stream = self.place.map(|(_, stream)| stream);
                        (None, allocate.bind(py).call1((bytes, stream))?.extract()?)
                    }
                };
                Ok(address)
            })
        };
        let outcome = py.detach(|| match self.stream()? {
            None => kernel.handle.run_interruptibly(request, options, is_interrupted).map(Ok),
            Some(stream) => {
                let choose = || choice::plan(kernel, &stream, request, options);
                // SAFETY: the package's allocator gives such memory, which is kept until the launch
                // is in the stream. The plan is for this request, and of one of the kernel's handles.
                unsafe { kernel.handle.run_choosing(&stream, request, options, choose, allocate) }
            }
        });
        if let (Workspace::Raw([_, free]), Some(address)) = (workspace, address) {
            free.bind(py).call1((address,))?;
        }
        signal.and(outcome.map_err(exception)?)
    }

    /// Pins the cost model's candidate of this rank, modulo their number.
    pub fn pin(&mut self, kernel: &Kernel, rank: usize) -> Result<(), Error> {
        let Some(stream) = self.stream()? else { return Ok(()) };
        let candidates = kernel.handle.candidates(&stream, self.request(), &self.options)?;
        if let Some(at) = rank.checked_rem(candidates.len()) {
            self.options = self.options.clone().config(candidates[at].0);
        }
        Ok(())
    }

    /// The plan that `run` would follow, in words.
    pub fn explain(&self, kernel: &Kernel) -> Result<String, Error> {
        let (request, options) = (self.request(), &self.options);
        Ok(match self.stream()? {
            None => kernel.handle.plan(&Cpu, request, options)?.to_string(),
            Some(stream) => choice::plan(kernel, &stream, request, options)?.to_string(),
        })
    }

    /// The CPU has nothing to choose.
    pub fn tune(&self, kernel: &Kernel) -> Result<(), Error> {
        let tune = |stream| choice::tune(kernel, &stream, self.request(), &self.options);
        self.stream()?.map_or(Ok(()), tune)
    }
}

pub(crate) fn location(place: Place) -> Location {
    place.map_or(Location::Host, |(ordinal, _)| Location::Device(ordinal))
}

/// The exception that stands for one of evt's errors.
pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Argument { .. } | Error::CannotPlan(_) => PyValueError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}
