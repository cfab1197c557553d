//! A kernel with its types erased.

use crate::check::{Checker, Job, Request};
use crate::{Error, Options};
use evt_core::__private::{Location, Target, Walker};
use evt_kernels::instance::{Code, Description, Exported, Instance};
use std::any::TypeId;
use std::fmt::Debug;

/// Gives an instance's PTX when it is first needed, in place of what a build would have embedded.
pub trait Supplier: Debug + Sync {
    /// The name and the module of an entry point, or why there is none.
    fn ptx(&self, entry: usize, target: Target) -> Result<(String, String), String>;
}

/// An instance as data, with the routines that run it on the host.
#[derive(Clone, Copy, Debug)]
pub struct Handle {
    pub(crate) description: &'static Description,
    /// Its address tells one instance from another.
    pub(crate) code: &'static Code,
    pub(crate) supplier: Option<&'static dyn Supplier>,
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
            supplier: None,
            epilogue: TypeId::of::<I::Epilogue>(),
            cpu: None,
            #[cfg(feature = "simulator")]
            thread: None,
        }
    }

    /// An instance that no type of this program names. It is never freed.
    ///
    /// # Safety
    ///
    /// The walk, and all that `supplier` gives, must be compiled from the instance that is described.
    pub unsafe fn supplied(line: Exported, supplier: &'static dyn Supplier) -> Self {
        Self {
            description: line.description,
            code: Box::leak(Box::new(Code::Missing("it is compiled on demand"))),
            supplier: Some(supplier),
            epilogue: TypeId::of::<dyn Supplier>(),
            cpu: line.cpu,
            #[cfg(feature = "simulator")]
            thread: None,
        }
    }

    /// What compiles it, unless a build has.
    pub fn supplier(&self) -> Option<&'static dyn Supplier> {
        self.supplier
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
