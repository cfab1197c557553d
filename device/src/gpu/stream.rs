//! Streams: this crate's own, cudarc's, and other libraries'.

use super::driver::{During, Tidy};
use super::order::Tail;
use super::scratch::Arena;
use super::{Gpu, lock};
use crate::Error;
use crate::error::ensure;
use cudarc::driver::sys::{self, CUstreamCaptureStatus as Status};
use cudarc::driver::{CudaStream, result};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fmt, ptr};

/// Names the legacy default stream, as does a null handle.
const LEGACY: sys::CUstream = ptr::without_provenance_mut(1);
/// Names a different stream on each thread.
const PER_THREAD: sys::CUstream = ptr::without_provenance_mut(2);

/// A queue of work on a [`Gpu`], and the [`Backend`](crate::Backend) that runs kernels there.
///
/// A launch returns at once. A [`Buffer`](crate::Buffer) may pass freely between streams: each use
/// waits on the GPU for the earlier uses that it conflicts with. Dropping a buffer waits for the
/// GPU, and a graph keeps its buffers alive. Clones are handles of the same stream.
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    gpu: Gpu,
    stream: Tidy<Arc<CudaStream>>,
    id: OnceLock<u64>,
    tail: OnceLock<Arc<Tail>>,
    /// Only for a stream that this crate made. The GPU keeps those of the others.
    arena: Option<Mutex<Arena>>,
}

/// The capture that a stream is part of.
#[derive(Clone, Copy)]
pub(super) struct Capturing {
    pub id: u64,
    pub graph: sys::CUgraph,
}

impl Gpu {
    /// A new stream, which does not synchronise with the default one.
    pub fn stream(&self) -> Result<Stream, Error> {
        let _current = self.enter()?;
        let stream = self.cudarc().new_stream().during("creating a stream")?;
        Ok(Stream::new(self.clone(), stream, Some(Mutex::default())))
    }
}

impl Stream {
    fn new(gpu: Gpu, stream: Arc<CudaStream>, arena: Option<Mutex<Arena>>) -> Self {
        let stream = Tidy::new(stream);
        Self(Arc::new(Inner { gpu, stream, id: OnceLock::new(), tail: OnceLock::new(), arena }))
    }

    /// Shares one of cudarc's streams.
    ///
    /// # Errors
    ///
    /// Those of [`Gpu::new`], or if the stream is not of the GPU's primary context.
    pub fn from_cudarc(stream: Arc<CudaStream>) -> Result<Self, Error> {
        let gpu = Gpu::new(stream.context().ordinal())?;
        let is_primary = stream.context() == gpu.cudarc();
        ensure!(is_primary, "stream", "one of the primary context", "one of another context");
        Ok(Self::new(gpu, stream, None))
    }

    /// Borrows another library's `CUstream` or `cudaStream_t`; null is the legacy default stream.
    ///
    /// This calls nothing in the driver, so it can be done for every launch.
    ///
    /// # Safety
    ///
    /// `stream` must be of the primary context of `gpu`, and outlive the result and its clones.
    pub unsafe fn from_raw(gpu: &Gpu, stream: sys::CUstream) -> Self {
        // SAFETY: by this function's contract.
        Self::new(gpu.clone(), unsafe { gpu.cudarc().wrap_borrowed_stream(stream) }, None)
    }

    /// The GPU that it runs on.
    pub fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }

    /// The same stream, for use with cudarc.
    pub fn cudarc(&self) -> &Arc<CudaStream> {
        &self.0.stream
    }

    /// The driver's handle, which is also a `cudaStream_t`.
    pub fn raw(&self) -> sys::CUstream {
        self.0.stream.cu_stream()
    }

    /// Refuses a plan or a graph that was made for another GPU.
    pub(super) fn check_gpu(&self, gpu: &Gpu) -> Result<(), Error> {
        let found = self.gpu();
        ensure!(found == gpu, "stream", "one of {gpu:?}", "one of {found:?}");
        Ok(())
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.raw().is_null() || self.raw() == LEGACY
    }

    pub(super) fn is_per_thread(&self) -> bool {
        self.raw() == PER_THREAD
    }

    /// Unlike a handle, this is never reused. The driver does not give it during a capture.
    pub(super) fn id(&self) -> Result<u64, Error> {
        if let Some(&id) = self.0.id.get() {
            return Ok(id);
        }
        let mut id = 0;
        // SAFETY: the stream is alive and the pointer is valid.
        unsafe { sys::cuStreamGetId(self.raw(), &mut id) }.during("identifying a stream")?;
        Ok(if self.is_per_thread() { id } else { *self.0.id.get_or_init(|| id) })
    }

    pub(super) fn tail(&self) -> &Arc<Tail> {
        // No thread can name another's default stream, but the legacy one waits for them all.
        let stream = if self.is_per_thread() { LEGACY } else { self.raw() };
        self.0.tail.get_or_init(|| Arc::new(Tail::new(stream)))
    }

    pub(super) fn own_arena(&self) -> Option<&Mutex<Arena>> {
        self.0.arena.as_ref()
    }

    pub(super) fn capturing(&self) -> Result<Option<Capturing>, Error> {
        const ACTION: &str = "finding whether a stream is being captured";
        let mut status = Status::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut id, mut graph) = (0, ptr::null_mut());
        let ask = self.gpu().0.library.capture_info;
        // SAFETY: the stream is alive, and the outputs that are null are optional.
        unsafe {
            ask(self.raw(), &mut status, &mut id, &mut graph, ptr::null_mut(), ptr::null_mut())
        }
        .during(ACTION)?;
        match status {
            Status::CU_STREAM_CAPTURE_STATUS_NONE => Ok(None),
            Status::CU_STREAM_CAPTURE_STATUS_ACTIVE => Ok(Some(Capturing { id, graph })),
            Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED => Err(Error::Driver {
                action: "capturing a graph",
                reason: "an earlier error has ended the capture".to_owned(),
            }),
        }
    }
}

/// Refuses what a graph cannot hold, before the driver would and so spoil the capture.
pub(super) fn refuse_capture(stream: sys::CUstream, action: &'static str) -> Result<(), Error> {
    // SAFETY: callers pass a stream that is alive.
    match unsafe { result::stream::is_capturing(stream) }.during(action)? {
        Status::CU_STREAM_CAPTURE_STATUS_NONE => Ok(()),
        _ => Err(Error::Driver { action, reason: "the stream is being captured".to_owned() }),
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(arena) = &self.arena {
            lock(arena).close(self.stream.cu_stream());
        }
        if let Some(tail) = self.tail.get().filter(|tail| Arc::strong_count(tail) > 1) {
            tail.mark(&self.gpu);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Stream {:p} of {:?}", self.raw(), self.gpu())
    }
}
