//! A launch whose addresses have been traced to a call's tensors.

use super::key::Key;
use super::torch::Torch;
use crate::arguments;
use crate::kernel::Kernel;
use crate::launch::{Launch, Workspace, location};
use evt_core::__private::Memory;
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

type Value<'py> = Bound<'py, PyAny>;

pub(super) struct Noted {
    pub kernel: Py<Kernel>,
    pub launch: Launch,
    pub allocate: Option<Py<PyAny>>,
}

/// Tensors are numbered from the arguments on to the new results.
pub(super) struct Replay {
    noted: Noted,
    /// The layout of each new result.
    allocations: Vec<Py<PyTuple>>,
    /// The tensor of each view, unless that has no memory.
    sources: Vec<Option<usize>>,
    /// The operand of each of the key's numbers.
    numbers: Vec<usize>,
    /// The arguments that are written.
    updated: Vec<usize>,
    results: Vec<usize>,
    is_tuple: bool,
}

/// A tensor's shape, strides and type.
fn layout_of(tensor: &Value<'_>) -> PyResult<Py<PyTuple>> {
    let shape: Vec<i64> = tensor.getattr("shape")?.extract()?;
    let shape = PyTuple::new(tensor.py(), shape)?.into_any();
    let parts = [shape, tensor.call_method0("stride")?, tensor.getattr("dtype")?];
    Ok(PyTuple::new(tensor.py(), parts)?.unbind())
}

impl Replay {
    /// `None` unless one launch, on the arguments and the results alone, wrote all the results.
    pub fn new(torch: &Torch, key: &Key, noted: Vec<Noted>, result: &Value<'_>) -> Option<Self> {
        let [mut noted] = <[Noted; 1]>::try_from(noted).ok()?;
        let tuple = result.cast_exact::<PyTuple>().ok();
        let returned = match tuple {
            Some(tuple) => tuple.iter().collect(),
            None => Vec::from_iter((!result.is_none()).then(|| result.clone())),
        };
        let mut addresses = Vec::from_iter(key.tensors.iter().map(|(_, address)| *address));
        let (mut allocations, mut results) = (Vec::new(), Vec::new());
        for tensor in &returned {
            if let Some(at) = key.tensors.iter().position(|(given, _)| given.is(tensor)) {
                results.push(at);
                continue;
            }
            let address = torch.address_of(tensor).filter(|x| *x != 0 && !addresses.contains(x))?;
            results.push(addresses.len());
            addresses.push(address);
            allocations.push(layout_of(tensor).ok()?);
        }

        let (mut sources, mut written) = (Vec::new(), Vec::new());
        for (view, writes) in noted.launch.views() {
            let address = view.memory.address();
            let source = addresses.iter().position(|&other| other == address);
            sources.push(if address == 0 { None } else { Some(source?) });
            written.extend(writes.then_some(address));
        }
        let (given, is_written) =
            (key.tensors.len(), |at: &usize| written.contains(&addresses[*at]));
        let updated = (0..given).filter(is_written).collect();
        let operands = noted.kernel.get().handle.description().operands;
        let operand = |name: &str| operands.iter().position(|operand| operand.name == name);
        let numbers = key.numbers.iter().map(|(name, _)| operand(name)).collect::<Option<_>>()?;
        let is_whole = results.iter().all(is_written);
        let is_tuple = tuple.is_some();
        is_whole.then_some(Self {
            noted,
            allocations,
            sources,
            numbers,
            updated,
            results,
            is_tuple,
        })
    }

    /// `None` if the call is refused, with nothing written. The long way then says why.
    pub fn run<'py>(&self, torch: &Torch, key: &Key<'_, 'py>) -> PyResult<Option<Value<'py>>> {
        let Noted { kernel, launch, allocate } = &self.noted;
        let Some(py) = key.tensors.first().map(|(tensor, _)| tensor.py()) else { return Ok(None) };
        let (mut launch, mut tensors) = (launch.clone(), key.tensors.clone());
        let location = location(launch.place);
        for (&at, (_, number)) in self.numbers.iter().zip(&key.numbers) {
            let operand = &kernel.get().handle.description().operands[at];
            let Ok(argument) = arguments::argument(operand, number, location) else {
                return Ok(None);
            };
            launch.arguments[at] = argument;
        }
        let mut workspace = allocate.as_ref().map_or(Workspace::Own, Workspace::Kept);
        let (mut empty, mut elsewhere) = (&torch.empty_on_cpu, None);
        if let Some((ordinal, stream)) = &mut launch.place {
            *stream = torch.current_stream.bind(py).call1((*ordinal,))?.extract()?;
            if torch.current_device.bind(py).call0()?.extract::<usize>()? == *ordinal {
                (empty, workspace) =
                    (&torch.empty_on_current_gpu, Workspace::Raw(&torch.raw_allocator));
            } else {
                (empty, elsewhere) = (&torch.empty_on_gpu, Some(PyTuple::new(py, [*ordinal])?));
            }
        }
        for layout in &self.allocations {
            let tensor = match &elsewhere {
                None => empty.bind(py).call1(layout.bind(py))?,
                Some(ordinal) => {
                    empty.bind(py).call1(layout.bind(py).add(ordinal)?.cast::<PyTuple>()?)?
                }
            };
            let Some(address) = torch.address_of(&tensor) else { return Ok(None) };
            tensors.push((tensor, address));
        }
        for ((view, _), source) in launch.views().zip(&self.sources) {
            let Some(address) = source.map(|at| tensors[at].1) else { continue };
            // SAFETY: the tensor has the type, shape and strides of the one whose view this was, and
            // storage for them. It is held through the call, and PyTorch orders its reuse.
            view.memory =
                unsafe { Memory::new(address, view.memory.bytes(), location, true, None) };
        }
        match launch.run(py, kernel.get(), workspace) {
            Err(error) if error.is_instance_of::<PyValueError>(py) => return Ok(None),
            Err(error) if error.is_instance_of::<PyMemoryError>(py) => return Ok(None),
            outcome => outcome?,
        }
        let tensor = |&at: &usize| &tensors[at].0;
        if !self.updated.is_empty() {
            let updated = PyList::new(py, self.updated.iter().map(tensor))?;
            torch.increment_version.bind(py).call1((updated,))?;
        }
        if self.is_tuple {
            return Ok(Some(PyTuple::new(py, self.results.iter().map(tensor))?.into_any()));
        }
        Ok(Some(
            self.results.first().map(tensor).cloned().unwrap_or_else(|| py.None().into_bound(py)),
        ))
    }
}
