//! A kernel with its types erased.

use crate::check::{Checker, Request};
use crate::cpu::Walker;
use crate::{Backend, Error, Options};
use evt_kernels::instance::{Code, Description, Instance};
use std::any::TypeId;

/// An instance as data, with the routines that run it on the host.
#[derive(Clone, Copy, Debug)]
pub struct Handle {
    pub(crate) description: &'static Description,
    /// Its address tells one instance from another.
    pub(crate) code: &'static Code,
    pub(crate) epilogue: TypeId,
    pub(crate) cpu: Option<Walker>,
    #[cfg(feature = "simulator")]
    pub(crate) thread: Option<crate::simulator::Thread>,
}

impl Handle {
    /// `I`, for a GPU or the CPU.
    pub fn of<I: Instance>() -> Self {
        Self { cpu: Some(Walker::of::<I::Epilogue>()), ..Self::gpu_only::<I>() }
    }

    /// `I`, without compiling its tree for the CPU.
    pub fn gpu_only<I: Instance>() -> Self {
        Self {
            description: const { &Description::of::<I>() },
            code: I::code(),
            epilogue: TypeId::of::<I::Epilogue>(),
            cpu: None,
            #[cfg(feature = "simulator")]
            thread: None,
        }
    }

    /// `I`, with just the code that `On` runs.
    pub fn on<On: Backend, I: Instance>() -> Self {
        On::handle::<I>()
    }

    /// The instance's operands and input types.
    pub fn description(&self) -> &'static Description {
        self.description
    }

    /// As [`Kernel::run`](crate::Kernel::run), with options.
    pub fn run(
        &self,
        backend: &impl Backend,
        request: Request<'_>,
        options: &Options,
    ) -> Result<(), Error> {
        options.check(self.description)?;
        let mut checker = Checker::new(self.description, backend.location());
        let job = checker.check(request, None)?;
        // SAFETY: it has just been checked, against this kernel and at this location.
        unsafe { backend.run_once(self, &job, options) }
    }
}
