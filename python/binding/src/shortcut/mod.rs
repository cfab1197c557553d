//! Repeats a function's launch for arguments like those of an earlier call, without its Python.
//!
//! The first call with a new [`Key`] runs the function and notes its launch. If that is all that the
//! function did, and it touched only the arguments and the results, later calls allocate the results
//! and launch with the new addresses. Every launch is still checked.

mod key;
mod replay;
mod torch;

use crate::kernel::Kernel;
use crate::launch::Launch;
use key::Key;
use lru::LruCache;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use replay::{Noted, Replay};
use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError};
use torch::Torch;

const MOST_KEYS: NonZero<usize> = NonZero::new(1024).unwrap();

thread_local! {
    /// The launches of the function that this thread is running for the first time, if any.
    static NOTED: RefCell<Option<Vec<Noted>>> = const { RefCell::new(None) };
}

pub(crate) fn note(kernel: &Bound<'_, Kernel>, launch: Launch, allocate: Option<Py<PyAny>>) {
    NOTED.with_borrow_mut(|noted| {
        if let Some(noted) = noted {
            noted.push(Noted { kernel: kernel.clone().unbind(), launch, allocate });
        }
    });
}

#[pyclass(frozen)]
pub(crate) struct Shortcut {
    /// It takes the tuple of the positional arguments, and the dictionary of the others.
    function: Py<PyAny>,
    /// The keywords whose numbers go straight to an operand, and its name. Their values may change.
    numbers: HashMap<String, String>,
    torch: Torch,
    /// `None` for calls that cannot be repeated.
    known: Mutex<LruCache<Vec<u64>, Option<Arc<Replay>>>>,
}

impl Shortcut {
    pub fn new(function: Py<PyAny>, numbers: HashMap<String, String>, torch: Torch) -> Self {
        Self { function, numbers, torch, known: Mutex::new(LruCache::new(MOST_KEYS)) }
    }
}

#[pymethods]
impl Shortcut {
    /// `context` stands for all else that the function depends on. Its lowest bit is set if
    /// gradients are on.
    fn call<'py>(
        &self,
        context: u64,
        arrays: &Bound<'py, PyTuple>,
        named: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let the_long_way = || self.function.bind(arrays.py()).call1((arrays, named));
        let known = || self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if NOTED.with_borrow(Option::is_some) {
            return the_long_way();
        }
        let Some(key) = Key::read(self, context, arrays, named) else { return the_long_way() };
        let found = known().get(&key.words).cloned();
        if let Some(replay) = found {
            let result = replay.map(|replay| replay.run(&self.torch, &key)).transpose()?;
            return result.flatten().map_or_else(the_long_way, Ok);
        }
        NOTED.set(Some(Vec::new()));
        let (result, noted) = (the_long_way(), NOTED.take().unwrap_or_default());
        let result = result?;
        let replay = Replay::new(&self.torch, &key, noted, &result).map(Arc::new);
        // What is evicted may run Python as it goes, so the lock goes first.
        let evicted = known().push(key.words, replay);
        drop(evicted);
        Ok(result)
    }
}
