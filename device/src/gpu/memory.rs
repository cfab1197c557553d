//! The memory of buffers, and when it is freed.

use super::driver::{During, Relaxed};
use super::order::Users;
use super::{Gpu, lock};
use crate::Error;
use cudarc::driver::sys::CUresult;
use cudarc::driver::{DriverError, result};
use std::sync::Mutex;

/// Memory that is aligned to 256 bytes, with any contents.
///
/// It comes from `cuMemAlloc` and not from the stream-ordered allocator, because freeing it then
/// waits for the kernels that may be using it, on whatever stream.
pub(super) struct Allocation {
    pub gpu: Gpu,
    pub address: u64,
    pub users: Users,
}

impl Allocation {
    /// The GPU's context must be current.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self, Error> {
        const FULL: DriverError = DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        if bytes > gpu.0.total_memory {
            return Err(Error::OutOfMemory { bytes });
        }
        gpu.0.retired.free();
        let _relaxed = Relaxed::enter()?;
        // compute-sanitizer takes a `cp.async` of part of 16 bytes for a read of them all.
        let whole_units = bytes.max(1).checked_next_multiple_of(16).unwrap_or(bytes);
        // SAFETY: nothing takes the contents to be initialised. The driver refuses a size of 0.
        let allocate = || unsafe { result::malloc_sync(whole_units) };
        let mut address = allocate();
        if address == Err(FULL) {
            gpu.trim_pool()?;
            address = allocate();
        }
        if address == Err(FULL) {
            return Err(Error::OutOfMemory { bytes });
        }
        let address = address.during("allocating memory")?;
        Ok(Self { gpu: gpu.clone(), address, users: Users::default() })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // These fail only once the context is broken, which the next call reports.
        let Ok(_current) = self.gpu.enter() else { return };
        let Ok(_relaxed) = Relaxed::enter() else { return };
        // SAFETY: the memory is this allocation's own, and no live graph refers to it.
        let _ = unsafe { result::free_sync(self.address) };
    }
}

/// What graphs left behind as they ended, in a callback that must not call the driver.
pub(super) struct Retired<T>(Mutex<Vec<T>>);

impl<T> Default for Retired<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Retired<T> {
    pub fn extend(&self, owners: impl IntoIterator<Item = T>) {
        lock(&self.0).extend(owners);
    }

    /// For buffers this may wait for the whole GPU, so no launch calls it.
    pub fn free(&self) {
        // A callback must not wait for the lock while this thread waits for the GPU.
        let owners = std::mem::take(&mut *lock(&self.0));
        drop(owners);
    }
}
