//! The CPU as a back end, and the buffers of any back end that works on host memory.

use crate::backend::Engine;
use crate::call::Call;
use crate::check::{Job, Request};
use crate::cpu;
use crate::handle::Handle;
use crate::{Error, Options};
use evt_core::__private::{Location, Walker};
use evt_kernels::instance::{Description, Instance};

/// Implements `Backend` for a back end that works on host memory.
macro_rules! host_backend {
    ($backend:ty) => {
        const _: () = {
            use evt_core::{element::Element, view::Host};
            use $crate::{Backend, Buffer, Error};

            impl Backend for $backend {
                type Space = Host;

                fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T, Host>, Error> {
                    Buffer::host_zeros(len)
                }

                fn copy_into<T: Element>(
                    &self,
                    buffer: &mut Buffer<T, Host>,
                    data: &[T],
                ) -> Result<(), Error> {
                    buffer.check_source(data)?;
                    buffer.copy_from_slice(data);
                    Ok(())
                }

                fn download<T: Element>(&self, buffer: &Buffer<T, Host>) -> Result<Vec<T>, Error> {
                    Ok(buffer.to_vec())
                }
            }
        };
    };
}
#[cfg(feature = "simulator")]
pub(crate) use host_backend;

/// Runs kernels on host memory, on the threads of the current `rayon` pool.
///
/// A call returns when its results are written. They do not depend on the number of threads, and
/// no row of the product depends on how many others there are. A forked child gets a new pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu;

host_backend!(Cpu);

/// All that the CPU needs to run a kernel.
pub(crate) struct Walk {
    description: &'static Description,
    walker: Walker,
}

impl Engine for Cpu {
    type Prepared = Walk;

    fn location(&self) -> Location {
        Location::Host
    }

    fn handle<I: Instance>() -> Handle {
        Handle::of::<I>()
    }

    fn prepare(&self, kernel: &Handle, _: &Call, _: &Options) -> Result<Walk, Error> {
        let missing = || Error::CannotPlan("this handle was not made for the CPU".into());
        Ok(Walk { description: kernel.description, walker: kernel.cpu.ok_or_else(missing)? })
    }

    unsafe fn launch(&self, walk: &Walk, job: &Job<'_>) -> Result<(), Error> {
        // SAFETY: by this function's contract.
        unsafe { cpu::run(walk.description, walk.walker, job.call, None) }
    }
}

impl Handle {
    /// As [`run`](Self::run) on the CPU, while this thread asks now and then whether the call
    /// `is_interrupted`. Once it is, the call soon returns, with its outputs partly written.
    pub fn run_interruptibly(
        &self,
        request: Request<'_>,
        options: &Options,
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<(), Error> {
        self.checked(Location::Host, request, options, |Job { call, .. }| {
            let Walk { description, walker } = Cpu.prepare(self, call, options)?;
            // SAFETY: it has just been checked, against this kernel.
            unsafe { cpu::run(description, walker, call, Some(&mut is_interrupted)) }
        })
    }
}
