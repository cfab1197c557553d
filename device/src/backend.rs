//! What the CPU, a GPU's stream and the simulator have in common.

use crate::call::Call;
use crate::check::Job;
use crate::handle::Handle;
use crate::plan::{Blueprint, Machine};
use crate::{Buffer, Error, Options};
use evt_core::__private::Location;
use evt_core::element::Element;
use evt_kernels::instance::Instance;

/// Where kernels run: the CPU, a GPU's stream or the simulator.
///
/// Code that is generic over this trait serves all three.
#[expect(private_bounds, reason = "the private supertrait seals it")]
pub trait Backend: Engine {
    /// The memory that it works on: [`Host`](evt_core::view::Host) or
    /// [`Device`](evt_core::view::Device).
    type Space: 'static;

    /// A new buffer of `len` zeros.
    fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T, Self::Space>, Error>;

    /// Overwrites `buffer` with `data`, which must be of the same length.
    fn copy_into<T: Element>(
        &self,
        buffer: &mut Buffer<T, Self::Space>,
        data: &[T],
    ) -> Result<(), Error>;

    /// A new buffer that holds a copy of `data`.
    fn upload<T: Element>(&self, data: &[T]) -> Result<Buffer<T, Self::Space>, Error> {
        let mut buffer = self.zeros(data.len())?;
        self.copy_into(&mut buffer, data)?;
        Ok(buffer)
    }

    /// What `buffer` holds once the work so far has ended.
    fn download<T: Element>(&self, buffer: &Buffer<T, Self::Space>) -> Result<Vec<T>, Error>;

    /// Waits for the work so far to end.
    fn synchronize(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// How a back end plans and launches.
pub(crate) trait Engine {
    /// What a plan keeps.
    type Prepared: Send + Sync;

    /// Where every view must be.
    fn location(&self) -> Location;

    /// The kind of hardware, as far as a tuned choice depends on it.
    #[cfg(feature = "tuning")]
    fn card(&self) -> String {
        "host".into()
    }

    /// `I` with just the generic code that this back end runs, so that no other is compiled.
    fn handle<I: Instance>() -> Handle {
        Handle::gpu_only::<I>()
    }

    /// Plans for every call of this one's shape.
    fn prepare(
        &self,
        kernel: &Handle,
        call: &Call,
        options: &Options,
    ) -> Result<Self::Prepared, Error>;

    /// The GPU that it plans for. The CPU has no plans to choose among.
    fn machine(&self) -> Result<Option<Machine>, Error> {
        Ok(None)
    }

    /// What `prepare` chose, if there was a choice.
    fn blueprint(_: &Self::Prepared) -> Option<&Blueprint> {
        None
    }

    /// # Safety
    ///
    /// The job's call must have been checked against the kernel that `prepared` was made for, at
    /// this location, and have the shape that it was made for.
    unsafe fn launch(&self, prepared: &Self::Prepared, job: &Job<'_>) -> Result<(), Error>;

    /// Plans and launches once.
    ///
    /// # Safety
    ///
    /// The job's call must have been checked against `kernel`, at this location.
    unsafe fn run_once(
        &self,
        kernel: &Handle,
        job: &Job<'_>,
        options: &Options,
    ) -> Result<(), Error> {
        // SAFETY: it is prepared for this very call.
        unsafe { self.launch(&self.prepare(kernel, job.call, options)?, job) }
    }
}
