//! A kernel with its types erased.

use crate::check::{Checker, Job, Request};
use crate::cpu::Walker;
use crate::{Error, Options};
use evt_core::__private::Location;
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
    pub(crate) thread: Option<evt_kernels::entry::Thread>,
}

impl Handle {
    /// `I`, for a GPU or the CPU.
    pub fn of<I: Instance>() -> Self {
        Self { cpu: Some(Walker::of::<I::Epilogue>()), ..Self::gpu_only::<I>() }
    }

    /// `I`, without compiling its tree for the CPU.
    pub fn gpu_only<I: Instance>() -> Self {
        Self {
            description: I::DESCRIPTION,
            code: I::code(),
            epilogue: TypeId::of::<I::Epilogue>(),
            cpu: None,
            #[cfg(feature = "simulator")]
            thread: None,
        }
    }

    /// The instance's operands and input types.
    pub fn description(&self) -> &'static Description {
        self.description
    }

    /// Checks a request, for a back end whose views are at `location`, and gives its job to `then`.
    #[inline]
    pub(crate) fn checked<R>(
        &self,
        location: Location,
        request: Request<'_>,
        options: &Options,
        then: impl FnOnce(Job<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        options.check(self.description)?;
        then(Checker::new(self.description, location).check(request, None)?)
    }
}
