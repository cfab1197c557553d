//! All of a call's arguments but their addresses and the numbers that go straight to a kernel.

use super::Shortcut;
use super::torch::address;
use dlpack_ffi::DLTensor;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString, PyTuple};

type Value<'py> = Bound<'py, PyAny>;

/// Starts each value's words, so that no two lists of values have the same.
enum Tag {
    Tensor,
    Singleton,
    Float,
    Integer,
    Text,
    Tuple,
    Number,
}

pub(super) struct Key<'a, 'py> {
    shortcut: &'a Shortcut,
    wants_gradients: bool,
    pub words: Vec<u64>,
    /// With their addresses.
    pub tensors: Vec<(Value<'py>, u64)>,
    /// With the names of their operands.
    pub numbers: Vec<(&'a str, Value<'py>)>,
}

impl<'a, 'py> Key<'a, 'py> {
    /// `None` if an argument is of another kind, or is a tensor that is more than its memory.
    pub fn read(
        shortcut: &'a Shortcut,
        context: u64,
        arrays: &Bound<'py, PyTuple>,
        named: &Bound<'py, PyDict>,
    ) -> Option<Self> {
        let (words, tensors) = (Vec::with_capacity(128), Vec::with_capacity(12));
        let mut key =
            Self { shortcut, wants_gradients: context & 1 == 1, words, tensors, numbers: vec![] };
        key.words.push(context);
        key.add(arrays, true)?;
        for (name, value) in named {
            let name = name.cast::<PyString>().ok()?.to_str().ok()?;
            key.add_text(name);
            let is_number =
                value.is_exact_instance_of::<PyFloat>() || value.is_exact_instance_of::<PyInt>();
            match is_number.then(|| shortcut.numbers.get(name)).flatten() {
                Some(operand) => {
                    key.words.push(Tag::Number as u64);
                    key.numbers.push((operand, value));
                }
                None => key.add(&value, false)?,
            }
        }
        Some(key)
    }

    fn add(&mut self, value: &Value<'py>, is_outermost: bool) -> Option<()> {
        let Ok(items) = value.cast::<PyTuple>() else { return self.add_item(value) };
        // A packed weight is a class of tuple.
        let class = value.get_type_ptr().addr() as u64;
        self.words.extend([Tag::Tuple as u64, class, items.len() as u64]);
        let mut add =
            |item| if is_outermost { self.add(&item, false) } else { self.add_item(&item) };
        items.iter().try_for_each(&mut add)
    }

    fn add_item(&mut self, value: &Value<'py>) -> Option<()> {
        let (torch, class) = (&self.shortcut.torch, value.get_type_ptr().cast());
        if torch.tensor_types.iter().any(|tensor| tensor.as_ptr() == class) {
            return self.add_tensor(value);
        }
        if value.is_none() || value.is_instance_of::<PyBool>() || torch.dtype_type.as_ptr() == class
        {
            self.words.extend([Tag::Singleton as u64, value.as_ptr().addr() as u64]);
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.words.extend([Tag::Float as u64, number.value().to_bits()]);
        } else if value.is_exact_instance_of::<PyInt>() {
            self.words.extend([Tag::Integer as u64, value.extract::<i64>().ok()?.cast_unsigned()]);
        } else {
            self.add_text(value.cast_exact::<PyString>().ok()?.to_str().ok()?);
        }
        Some(())
    }

    fn add_text(&mut self, text: &str) {
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        self.words.extend([Tag::Text as u64, text.len() as u64]);
        self.words.extend(text.as_bytes().chunks(8).map(word));
    }

    /// `None` unless the tensor has elements, and is only memory that holds them all.
    fn add_tensor(&mut self, tensor: &Value<'py>) -> Option<()> {
        let (address, last, element_bytes) =
            self.shortcut.torch.describe(tensor, |described, shape, strides| {
                let DLTensor { device, dtype, .. } = described;
                let place = [device.device_type.0, device.device_id.cast_unsigned()];
                let element = [dtype.code.into(), dtype.bits.into(), dtype.lanes.into()];
                self.words.extend([Tag::Tensor as u64, shape.len() as u64]);
                self.words.extend(place.into_iter().chain(element).map(u64::from));
                self.words.extend(shape.iter().chain(strides).map(|word| word.cast_unsigned()));
                let mut axes = shape.iter().zip(strides);
                let last = axes.try_fold(0i64, |last, (&size, &stride)| {
                    last.checked_add((size > 0).then_some(size - 1)?.checked_mul(stride)?)
                });
                Some((address(described), last?, i64::from(dtype.bits.div_ceil(8).max(1))))
            })??;
        // A launch's views are traced to the first tensor at their address.
        let twin = self.tensors.iter().take_while(|(_, other)| *other != address).count();
        let same = self.tensors.iter().take_while(|(other, _)| !other.is(tensor)).count();
        self.words.extend([twin as u64, same as u64]);
        self.tensors.push((tensor.clone(), address));

        let py = tensor.py();
        let is_plain = || {
            let offset: i64 = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
            let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
            let held: i64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
            let is_tracked = self.wants_gradients
                && tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?;
            let is_negated = tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?;
            PyResult::Ok(last < held / element_bytes - offset && !is_tracked && !is_negated)
        };
        // Whatever PyTorch cannot answer, the long way explains.
        (address != 0 && is_plain().ok()?).then_some(())
    }
}
