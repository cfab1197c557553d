//! Memory that is taken and given back in a stream's order, so that neither waits for the GPU.

use super::Gpu;
use super::driver::{During, Opaque, Relaxed};
use super::stream::refuse_capture;
use crate::Error;
use cudarc::driver::DriverError;
use cudarc::driver::result::{self, mem_pool};
use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUresult};
use std::ptr;

/// What the pool may hold before it gives unused memory back to the driver, when the host next waits.
const HELD_BYTES: u64 = 128 << 20;

/// evt's own, as the settings of the GPU's default pool are the program's.
pub(super) struct Pool(Opaque<sys::CUmemPoolHandle_st>);

/// `CUmemPoolProps`, whose fields cudarc names differently for each version of CUDA.
#[repr(C)]
struct Properties {
    allocation: sys::CUmemAllocationType,
    handles: sys::CUmemAllocationHandleType,
    location: sys::CUmemLocationType,
    ordinal: u32,
    defaults: [u64; 9],
}

const _: () = assert!(size_of::<Properties>() == size_of::<sys::CUmemPoolProps>());

impl Pool {
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        const ACTION: &str = "making a memory pool";
        let properties = Properties {
            allocation: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handles: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            ordinal: ordinal as u32,
            defaults: [0; 9],
        };
        // The second keeps a stream from waiting for another's memory to become free.
        let settings = [
            (Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, HELD_BYTES),
            (Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0),
        ];
        // SAFETY: the properties have the driver's layout. Its `int` is the start of a zero `u64`.
        unsafe {
            let pool = mem_pool::create(ptr::from_ref(&properties).cast()).during(ACTION)?;
            for (attribute, mut value) in settings {
                mem_pool::set_attribute(pool, attribute, (&raw mut value).cast()).during(ACTION)?;
            }
            Ok(Self(Opaque(pool)))
        }
    }
}

impl Gpu {
    /// Gives the driver what the pool holds unused. The context must be current.
    pub(super) fn trim_pool(&self) -> Result<(), Error> {
        const ACTION: &str = "releasing scratch memory";
        self.0.spent.free();
        let _relaxed = Relaxed::enter()?;
        self.0.side_stream.synchronize().during(ACTION)?;
        // SAFETY: the pool is never destroyed.
        unsafe { mem_pool::trim_to(self.0.pool.0.0, 0) }.during(ACTION)
    }
}

/// Memory of the pool's that is aligned to 256 bytes, with any contents.
///
/// It may be dropped only once its kernels have ended. Until then, use [`end_on`](Self::end_on).
pub(super) struct Lease {
    gpu: Gpu,
    pub address: u64,
    pub bytes: usize,
}

impl Lease {
    /// For what follows on `stream`, which is alive and not being captured. The context must be
    /// current.
    pub fn new(gpu: &Gpu, stream: sys::CUstream, bytes: usize) -> Result<Self, Error> {
        const FULL: DriverError = DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        if bytes > gpu.0.total_memory {
            return Err(Error::OutOfMemory { bytes });
        }
        gpu.0.spent.free();
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the pool and the stream are alive, and nothing takes the contents to be initialised.
        let allocate = || unsafe { mem_pool::alloc_async(gpu.0.pool.0.0, bytes, stream) };
        let mut address = allocate();
        if address == Err(FULL) {
            // Waiting is better than failing.
            gpu.0.retired.free();
            gpu.trim_pool()?;
            address = allocate();
        }
        if address == Err(FULL) {
            return Err(Error::OutOfMemory { bytes });
        }
        Ok(Self { gpu: gpu.clone(), address: address.during("allocating scratch memory")?, bytes })
    }

    /// Gives the memory back after all that `stream`, which is alive, has been given.
    pub fn end_on(self, stream: sys::CUstream) {
        self.free(stream);
        std::mem::forget(self);
    }

    /// If the context is broken, the next call reports that.
    fn free(&self, stream: sys::CUstream) {
        let Ok(_current) = self.gpu.enter() else { return };
        let Ok(_relaxed) = Relaxed::enter() else { return };
        // Losing the memory is better than spoiling another library's capture.
        if refuse_capture(stream, "freeing scratch memory").is_ok() {
            // SAFETY: the memory is this lease's own, and the stream follows all its uses.
            let _ = unsafe { result::free_async(self.address, stream) };
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.free(self.gpu.0.side_stream.cu_stream());
    }
}
