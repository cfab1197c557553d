//! A stream's buffers: making them, and copying to and from the host.

use super::driver::{During, Relaxed};
use super::memory::Allocation;
use super::stream::{Stream, refuse_capture};
use crate::{Backend, Buffer, Error};
use cudarc::driver::{DriverError, result};
use evt_core::__private::Location;
use evt_core::element::Element;
use evt_core::view::Device;
use std::sync::Arc;

impl Backend for Stream {
    type Space = Device;

    fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T, Device>, Error> {
        let memory = self.zeroed(len.saturating_mul(size_of::<T>()))?;
        let location = Location::Device(self.gpu().ordinal());
        // SAFETY: the memory is new, large enough and aligned; every use of it is ordered after
        // the zeroing; and it is not freed while a kernel or a graph uses it.
        Ok(unsafe { Buffer::from_parts(memory.address, len, location, Box::new(Arc::new(memory))) })
    }

    fn copy_into<T: Element>(
        &self,
        buffer: &mut Buffer<T, Device>,
        data: &[T],
    ) -> Result<(), Error> {
        buffer.check_source(data)?;
        self.copy(buffer, true, "copying to the GPU", |address| {
            // SAFETY: the lengths are equal, and `copy` waits until `data` has been read.
            unsafe { result::memcpy_htod_async(address, data, self.raw()) }
        })
    }

    fn download<T: Element>(&self, buffer: &Buffer<T, Device>) -> Result<Vec<T>, Error> {
        let mut data = bytemuck::allocation::try_zeroed_vec(buffer.len())
            .map_err(|()| Error::OutOfMemory { bytes: buffer.len() * size_of::<T>() })?;
        self.copy(buffer, false, "copying from the GPU", |address| {
            // SAFETY: the lengths are equal, any bytes are a `T`, and `copy` waits for them.
            unsafe { result::memcpy_dtoh_async(&mut data, address, self.raw()) }
        })?;
        Ok(data)
    }

    fn synchronize(&self) -> Result<(), Error> {
        const ACTION: &str = "waiting for the GPU";
        let _current = self.gpu().enter()?;
        refuse_capture(self.raw(), ACTION)?;
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the stream is alive.
        unsafe { result::stream::synchronize(self.raw()) }.during(ACTION)?;
        self.gpu().0.retired.free();
        self.gpu().0.spent.free();
        Ok(())
    }
}

impl Stream {
    fn zeroed(&self, bytes: usize) -> Result<Allocation, Error> {
        const ACTION: &str = "making a buffer";
        let _current = self.gpu().enter()?;
        refuse_capture(self.raw(), ACTION)?;
        let memory = Allocation::new(self.gpu(), bytes)?;
        memory.users.add(self, true)?;
        if bytes > 0 {
            // SAFETY: the memory has that many bytes, and the stream is alive.
            unsafe { result::memset_d8_async(memory.address, 0, bytes, self.raw()) }
                .during(ACTION)?;
        }
        Ok(memory)
    }

    /// Orders a copy that `enqueue` makes, given the buffer's address, and waits for it to end.
    fn copy<T: Element>(
        &self,
        buffer: &Buffer<T, Device>,
        writes: bool,
        action: &'static str,
        enqueue: impl FnOnce(u64) -> Result<(), DriverError>,
    ) -> Result<(), Error> {
        let owner =
            buffer.memory().owner().and_then(|owner| owner.downcast_ref::<Arc<Allocation>>());
        let memory = owner.filter(|memory| memory.gpu == *self.gpu()).ok_or_else(|| {
            Error::argument("buffer", format!("one on {:?}", self.gpu()), format!("a {buffer:?}"))
        })?;
        let _current = self.gpu().enter()?;
        refuse_capture(self.raw(), action)?;
        let _relaxed = Relaxed::enter()?;
        if !buffer.is_empty() {
            memory.users.add(self, writes)?;
            enqueue(memory.address).during(action)?;
        }
        // SAFETY: the stream is alive.
        unsafe { result::stream::synchronize(self.raw()) }.during(action)
    }
}
