//! Orders the uses of a buffer across streams, as the borrows of it were ordered on the host.
//!
//! A buffer only remembers which streams have used it. Events are recorded when another stream
//! needs to wait, so a launch on the same stream as before makes no call to the driver.

use super::driver::{During, Opaque, Relaxed, Tidy};
use super::stream::{Stream, refuse_capture};
use super::{Gpu, lock};
use crate::Error;
use cudarc::driver::{CudaEvent, result, sys};
use std::sync::{Arc, Mutex};

const ACTION: &str = "waiting for another stream";

/// The end of a stream's work so far. It may outlive the stream.
pub(super) struct Tail(Mutex<End>);

enum End {
    /// The stream can take an event.
    Open(Opaque<sys::CUstream_st>),
    /// The stream is gone or is being captured, and this event follows all its work.
    Marked(Tidy<CudaEvent>),
    /// The stream is gone, and could not take an event.
    Unknown,
}

impl Tail {
    /// `stream` must live until [`mark`](Self::mark) is called.
    pub fn new(stream: sys::CUstream) -> Self {
        Self(Mutex::new(End::Open(Opaque(stream))))
    }

    /// Lets go of the stream.
    pub fn mark(&self, gpu: &Gpu) {
        let mut end = lock(&self.0);
        if let End::Open(stream) = *end {
            let event = gpu.enter().and_then(|_current| record(gpu, stream.0));
            *end = event.map(Tidy::new).map_or(End::Unknown, End::Marked);
        }
    }

    /// Takes the stream up again, on the terms of [`new`](Self::new).
    pub fn reopen(&self, stream: sys::CUstream) {
        *lock(&self.0) = End::Open(Opaque(stream));
    }

    fn precede(&self, waiter: &Stream) -> Result<(), Error> {
        match &*lock(&self.0) {
            End::Open(stream) => join(waiter.gpu(), stream.0, waiter.raw()),
            End::Marked(event) => waiter.cudarc().wait(event).during(ACTION),
            End::Unknown => result::ctx::synchronize().during(ACTION),
        }
    }
}

/// Makes what follows on `later` wait for all that `earlier` has been given. Both are alive.
pub(super) fn join(gpu: &Gpu, earlier: sys::CUstream, later: sys::CUstream) -> Result<(), Error> {
    let event = record(gpu, earlier)?;
    let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
    // SAFETY: both are alive, and the driver lets an event be destroyed while it is waited for.
    unsafe { result::stream::wait_event(later, event.cu_event(), flags) }.during(ACTION)
}

fn record(gpu: &Gpu, stream: sys::CUstream) -> Result<CudaEvent, Error> {
    // An event would become part of the graph, and draw the stream that waits into the capture.
    refuse_capture(stream, ACTION)?;
    let event = gpu.cudarc().new_event(None).during(ACTION)?;
    // SAFETY: both are alive.
    unsafe { result::event::record(event.cu_event(), stream) }.during(ACTION)?;
    Ok(event)
}

/// The stream that last wrote a buffer, and then those that have read it since.
#[derive(Default)]
pub(super) struct Users(Mutex<Vec<User>>);

struct User {
    stream_id: u64,
    tail: Arc<Tail>,
}

impl Users {
    /// Makes `stream`, which is not being captured, wait for the uses that this one must follow.
    pub fn add(&self, stream: &Stream, writes: bool) -> Result<(), Error> {
        let stream_id = stream.id()?;
        let mut users = lock(&self.0);
        let is_known = users.iter().any(|user| user.stream_id == stream_id);
        // A stream that is listed already has waited for the writer.
        let conflicts = if writes { users.len() } else { usize::from(!is_known) };
        for other in users.iter().take(conflicts).filter(|user| user.stream_id != stream_id) {
            other.tail.precede(stream)?;
        }
        if writes {
            users.retain(|user| user.stream_id == stream_id);
        }
        let tail = stream.tail();
        match users.iter_mut().find(|user| user.stream_id == stream_id) {
            Some(user) if Arc::ptr_eq(&user.tail, tail) => {}
            Some(user) => user.tail = Arc::clone(tail),
            None => {
                forget_finished_readers(&mut users);
                users.push(User { stream_id, tail: Arc::clone(tail) });
            }
        }
        Ok(())
    }
}

/// Weights may be read by any number of short-lived streams, and never written again.
fn forget_finished_readers(users: &mut Vec<User>) {
    const FEW: usize = 16;
    if users.len() < FEW {
        return;
    }
    let Ok(_relaxed) = Relaxed::enter() else { return };
    let readers = users.split_off(1);
    users.extend(readers.into_iter().filter(
        |reader| !matches!(&*lock(&reader.tail.0), End::Marked(event) if event.is_complete()),
    ));
}
