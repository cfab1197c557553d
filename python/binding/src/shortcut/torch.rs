//! The parts of PyTorch that `evt/_torch/shortcut.py` names.

use dlpack_ffi::{DLPackExchangeAPI, DLTensor};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;

type Describe = unsafe extern "C" fn(*mut c_void, *mut DLTensor) -> c_int;

#[derive(FromPyObject)]
pub(crate) struct Torch {
    pub tensor_types: [Py<PyAny>; 2],
    pub dtype_type: Py<PyAny>,
    #[pyo3(attribute("exchange_api"), from_py_with = describer)]
    describe: Describe,
    pub current_device: Py<PyAny>,
    /// Of a GPU's ordinal.
    pub current_stream: Py<PyAny>,
    /// Each makes a tensor of a shape, strides and a type. The last also takes a GPU's ordinal.
    pub empty_on_cpu: Py<PyAny>,
    pub empty_on_current_gpu: Py<PyAny>,
    pub empty_on_gpu: Py<PyAny>,
    /// Of a size and a stream, an address on the current GPU; and what frees that.
    pub raw_allocator: [Py<PyAny>; 2],
    /// Of a list of tensors.
    pub increment_version: Py<PyAny>,
}

fn describer(capsule: &Bound<'_, PyAny>) -> PyResult<Describe> {
    let table = capsule.cast::<PyCapsule>()?.pointer_checked(Some(c"dlpack_exchange_api"))?;
    let table = table.cast::<DLPackExchangeAPI>().as_ptr();
    // SAFETY: a capsule of this name holds a table that starts with this header, and that has this
    // layout if its major version is 1. Its functions last as long as the process.
    let describe = unsafe {
        ((*table).header.version.major == 1).then(|| (*table).dltensor_from_py_object_no_sync)
    };
    describe.flatten().ok_or_else(|| PyRuntimeError::new_err("this PyTorch lacks DLPack 1's C API"))
}

impl Torch {
    /// Gives `then` a tensor's description, shape and strides. One call of this costs less than
    /// reading any one attribute.
    pub fn describe<R>(
        &self,
        value: &Bound<'_, PyAny>,
        then: impl FnOnce(&DLTensor, &[i64], &[i64]) -> R,
    ) -> Option<R> {
        let class = value.get_type_ptr().cast();
        self.tensor_types.iter().find(|tensor| tensor.as_ptr() == class)?;
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the object is of the class whose table this is. On success the description is
        // written, with `ndim` sizes and strides that last until Python next runs.
        unsafe {
            if (self.describe)(value.as_ptr().cast(), tensor.as_mut_ptr()) != 0 {
                PyErr::take(value.py());
                return None;
            }
            let tensor = tensor.assume_init();
            let axes = |sizes: *mut i64| match tensor.ndim {
                0 => Some(&[][..]),
                count => (!sizes.is_null()).then(|| slice::from_raw_parts(sizes, count as usize)),
            };
            Some(then(&tensor, axes(tensor.shape)?, axes(tensor.strides)?))
        }
    }

    pub fn address_of(&self, value: &Bound<'_, PyAny>) -> Option<u64> {
        self.describe(value, |tensor, _, _| address(tensor))
    }
}

pub(super) fn address(tensor: &DLTensor) -> u64 {
    tensor.data.expose_provenance() as u64 + tensor.byte_offset
}
