//! What a graph that holds our kernels keeps alive, whoever captures it.

use super::driver::{During, Relaxed};
use super::memory::Allocation;
use super::pool::Lease;
use super::scratch::Scratch;
use super::stream::{Capturing, Stream};
use super::{Gpu, lock};
use crate::Error;
use cudarc::driver::sys;
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};

/// The memory that one capture's kernels use.
#[derive(Default)]
pub(super) struct Captured {
    /// Whether [`Stream::capture`] began it, which promises that replaying it is safe.
    pub is_ours: bool,
    /// By address, each with whether the graph writes it.
    buffers: HashMap<u64, (Arc<Allocation>, bool)>,
    /// By stream, because a capture that forks to other streams has parallel branches.
    /// The last of each is the largest, and earlier nodes use the others.
    scratch: HashMap<usize, Vec<Lease>>,
}

impl Captured {
    pub fn keep(&mut self, buffer: &Arc<Allocation>, writes: bool) {
        self.buffers.entry(buffer.address).or_insert_with(|| (Arc::clone(buffer), false)).1 |=
            writes;
    }

    /// Each buffer, and whether the graph writes it.
    pub fn buffers(&self) -> impl Iterator<Item = &(Arc<Allocation>, bool)> {
        self.buffers.values()
    }

    pub fn scratch(&mut self, stream: &Stream, workspace_bytes: usize) -> Result<Scratch, Error> {
        let leases = self.scratch.entry(stream.raw().addr()).or_default();
        Scratch::for_graph(stream.gpu(), workspace_bytes, leases)
    }
}

/// By the captures' ids. Their graphs own them.
#[derive(Default)]
pub(super) struct Captures(Mutex<HashMap<u64, Weak<Mutex<Captured>>>>);

impl Gpu {
    /// The record of a capture in progress, which is made and given to its graph on first use.
    pub(super) fn captured(&self, capturing: Capturing) -> Result<Arc<Mutex<Captured>>, Error> {
        let mut captures = lock(&self.0.captures.0);
        if let Some(captured) = captures.get(&capturing.id).and_then(Weak::upgrade) {
            return Ok(captured);
        }
        let captured = Arc::default();
        attach(capturing.graph, Share { gpu: self.clone(), captured: Arc::clone(&captured) })?;
        captures.retain(|_, captured| captured.strong_count() > 0);
        captures.insert(capturing.id, Arc::downgrade(&captured));
        drop(captures);
        // A program that only ever captures and destroys graphs frees the old ones' memory here.
        self.0.spent.free();
        Ok(captured)
    }
}

/// A graph's hold on its memory.
struct Share {
    gpu: Gpu,
    captured: Arc<Mutex<Captured>>,
}

/// Makes `share` a user object of `graph`. The driver keeps that until the graph, its clones and
/// its instances are destroyed, and their launches have ended.
fn attach(graph: sys::CUgraph, share: Share) -> Result<(), Error> {
    const ACTION: &str = "tying memory to a graph";
    const NO_SYNC: u32 = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    let _relaxed = Relaxed::enter()?;
    let share = Box::into_raw(Box::new(share));
    let mut object = ptr::null_mut();
    // SAFETY: the box passes to the object if that is made, and the object's one reference is
    // released here, after the graph has taken its own. The graph is alive while it is captured.
    unsafe {
        sys::cuUserObjectCreate(&mut object, share.cast(), Some(release), 1, NO_SYNC)
            .during(ACTION)
            .inspect_err(|_| drop(Box::from_raw(share)))?;
        let retained = sys::cuGraphRetainUserObject(graph, object, 1, 0).during(ACTION);
        retained.and(sys::cuUserObjectRelease(object, 1).during(ACTION))
    }
}

/// Runs on a thread of the driver's, where calling the driver is forbidden.
///
/// # Safety
///
/// `share` must be a boxed [`Share`], which this takes.
unsafe extern "C" fn release(share: *mut c_void) {
    // SAFETY: by this function's contract.
    let Share { gpu, captured } = *unsafe { Box::from_raw(share.cast::<Share>()) };
    // Whoever else holds the record frees it, on a thread that may.
    let Some(captured) = Arc::into_inner(captured) else { return };
    let Captured { buffers, scratch, .. } = std::mem::take(&mut *lock(&captured));
    gpu.0.retired.extend(buffers.into_values().map(|(buffer, _)| buffer));
    gpu.0.spent.extend(scratch.into_values().flatten());
}
