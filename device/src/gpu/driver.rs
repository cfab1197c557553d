//! Finding the driver, reporting its errors, and guards for the state it keeps for each thread.

use crate::Error;
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};
use cudarc::driver::{DriverError, result};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr;
use std::sync::OnceLock;

/// The first that captures programmatic dependent launches into graphs.
const OLDEST_VERSION: i32 = 12_030;

/// A panic is a trap on the GPU, and the driver says no more than that a kernel failed.
const TRAP_ADVICE: &str = ". A kernel stopped on the GPU, which this process cannot use again. If \
    it was one of evt's, a node or a closure of its epilogue panicked, as on an index out of bounds \
    or an integer division by zero. Make the same call on the CPU (`Cpu` in Rust, CPU tensors in \
    Python) to see the panic's message and line";

type CaptureInfo = unsafe extern "C" fn(
    stream: sys::CUstream,
    status: *mut sys::CUstreamCaptureStatus,
    id: *mut u64,
    graph: *mut sys::CUgraph,
    dependencies: *mut *const sys::CUgraphNode,
    dependency_count: *mut usize,
) -> CUresult;

/// The driver's library, once it is known to be there, new enough and started.
pub(super) struct Library {
    /// Every driver exports this version, but cudarc's choice depends on the toolkit it finds.
    pub capture_info: CaptureInfo,
    _loaded: libloading::Library,
}

impl Library {
    /// cudarc panics without the library, and has no way to ask for it when another crate selects
    /// linking, so this must come before any call to cudarc.
    pub fn load() -> Result<&'static Self, Error> {
        static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
        LIBRARY.get_or_init(Self::start).as_ref().map_err(|reason| Error::NoDriver(reason.clone()))
    }

    fn start() -> Result<Self, String> {
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        // SAFETY: the driver's initialisers ask nothing of the program that loads it.
        let loaded = unsafe { libloading::Library::new(name) }
            .map_err(|_| format!("{name} could not be loaded"))?;
        let mut version = 0;
        // SAFETY: the pointer is valid, and this call needs no initialisation.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(describe)?;
        if version < OLDEST_VERSION {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            return Err(format!("this one is for CUDA {major}.{minor}; 12.3 or later is needed"));
        }
        match result::init() {
            // `machine::identify` reports that there is no GPU.
            Ok(()) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => {}
            Err(error) => return Err(describe(error)),
        }
        // SAFETY: the type is the function's in cuda.h, and the library is never unloaded.
        let capture_info = *unsafe { loaded.get::<CaptureInfo>("cuStreamGetCaptureInfo_v2") }
            .map_err(|error| error.to_string())?;
        Ok(Self { capture_info, _loaded: loaded })
    }
}

/// The driver's words for an error, and its name.
pub(super) fn describe(error: DriverError) -> String {
    let words = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
    let advice = if error.0 == CUresult::CUDA_ERROR_LAUNCH_FAILED { TRAP_ADVICE } else { "" };
    format!("{words} ({:?}){advice}", error.0)
}

/// Turns the driver's answer into an [`Error`] that says what was being done.
pub(super) trait During<T> {
    fn during(self, action: &'static str) -> Result<T, Error>;
}

impl<T> During<T> for Result<T, DriverError> {
    #[inline]
    fn during(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|error| Error::Driver { action, reason: describe(error) })
    }
}

impl During<()> for CUresult {
    #[inline]
    fn during(self, action: &'static str) -> Result<(), Error> {
        self.result().during(action)
    }
}

/// Gives the thread back the context that it had, so that another library's choice of GPU stands.
pub(super) struct Current {
    /// What to restore, if anything. It is null if the thread had no context.
    previous: Option<sys::CUcontext>,
}

impl Current {
    /// The driver must have been started.
    pub fn save() -> Result<Self, Error> {
        let current = result::ctx::get_current().during("finding the current context")?;
        Ok(Self { previous: Some(current.unwrap_or(ptr::null_mut())) })
    }

    /// `context` is a [`Gpu`](super::Gpu)'s, and so is never destroyed.
    pub fn enter(context: sys::CUcontext) -> Result<Self, Error> {
        let mut guard = Self::save()?;
        if guard.previous == Some(context) {
            guard.previous = None;
        } else {
            // SAFETY: the context is alive.
            unsafe { result::ctx::set_current(context) }.during("making the context current")?;
        }
        Ok(guard)
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: it was current on this thread when the guard was made.
            let _ = unsafe { result::ctx::set_current(previous) };
        }
    }
}

/// One of cudarc's objects, which would leave its context current as it is dropped.
pub(super) struct Tidy<T>(ManuallyDrop<T>);

impl<T> Tidy<T> {
    pub fn new(object: T) -> Self {
        Self(ManuallyDrop::new(object))
    }
}

impl<T> Deref for Tidy<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Tidy<T> {
    fn drop(&mut self) {
        let _previous = Current::save();
        // SAFETY: nothing uses it after this.
        unsafe { ManuallyDrop::drop(&mut self.0) }
    }
}

/// Lets this thread allocate, free, load and wait while some stream is being captured. Otherwise
/// the driver refuses such calls and abandons the capture.
pub(super) struct Relaxed {
    previous: CUstreamCaptureMode,
}

impl Relaxed {
    pub fn enter() -> Result<Self, Error> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is valid.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }
            .during("relaxing the capture mode")?;
        Ok(Self { previous: mode })
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the pointer is valid.
        let _ = unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.previous) };
    }
}

/// A handle of the driver's that any thread may pass back to it.
#[derive(Debug)]
pub(super) struct Opaque<T>(pub *mut T);

impl<T> Clone for Opaque<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Opaque<T> {}

// SAFETY: the pointer is never followed, and the driver's handles belong to no thread.
unsafe impl<T> Send for Opaque<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Opaque<T> {}
