//! Turns a crate of evt kernels into a Python module; see [`module!`].
//!
//! This crate describes each kernel and launches it on addresses. The Python package `evt` makes
//! functions of the descriptions, and finds the addresses in tensors.

mod arguments;
mod choice;
mod describe;
mod kernel;
mod launch;
mod module;
mod shortcut;

#[doc(hidden)]
pub use pyo3;
#[doc(hidden)]
pub use {kernel::Kernel, launch::exception, module::Kernels};

/// Defines the Python module `name`, with a function for each epilogue of these `kernels!` families.
///
/// ```text
/// evt_python::module!(my_kernels: kernels::CLIPPED, kernels::OTHERS);
/// ```
///
/// The crate is a `cdylib` whose library has the same name, and `maturin build` makes a wheel of
/// it. Importing it needs the Python package `evt`, at this crate's version.
#[macro_export]
macro_rules! module {
    ($name:ident: $($family:ty),+ $(,)?) => {
        #[$crate::pyo3::pymodule(crate = "::evt_python::pyo3")]
        fn $name(
            module: &$crate::pyo3::Bound<'_, $crate::pyo3::types::PyModule>,
        ) -> $crate::pyo3::PyResult<()> {
            $crate::Kernels::default()$(.with::<$family>())+.export(module)
        }
    };
}
