//! What a module gives the Python package as it is imported.

use crate::choice;
use crate::kernel::{Declaration, Kernel};
use crate::launch::exception;
use crate::shortcut::Shortcut;
use evt_core::__private::Signature;
use evt_device::__private::Handle;
use evt_kernels::instance::{Family, Instance, InstanceVisitor};
use pyo3::prelude::*;
use std::collections::HashMap;
use std::path::PathBuf;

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
        let arguments = (module, self.0, env!("CARGO_PKG_VERSION"), Runtime);
        functions.call_method1("export", arguments).map(drop)
    }
}

impl InstanceVisitor for Kernels {
    fn visit<I: Instance>(&mut self) {
        let declaration = Declaration {
            doc: I::Epilogue::DOC,
            generics: I::Epilogue::GENERICS,
            takes_product: I::Epilogue::TAKES_PRODUCT,
        };
        self.0.push(Kernel { declaration, ..Kernel::new(Handle::of::<I>()) });
    }
}

/// Each module links its own copy of this crate, and so has its own state.
#[pyclass(frozen)]
struct Runtime;

#[pymethods]
impl Runtime {
    fn shortcut(
        &self,
        function: Py<PyAny>,
        numbers: HashMap<String, String>,
        torch: &Bound<'_, PyAny>,
    ) -> PyResult<Shortcut> {
        Ok(Shortcut::new(function, numbers, torch.extract()?))
    }

    fn use_tuning(&self, py: Python<'_>, path: Option<PathBuf>) -> PyResult<()> {
        py.detach(|| choice::use_tuning(path.as_deref())).map_err(exception)
    }
}
