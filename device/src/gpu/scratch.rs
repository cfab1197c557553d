//! The counter of a launch, and its workspace if the caller gives none.
//!
//! Each stream has an arena, so launches that share one are ordered. Each branch of each capture has
//! memory of its own, since a graph may be replayed on any stream.

use super::driver::{During, Relaxed};
use super::pool::Lease;
use super::stream::Stream;
use super::{Gpu, lock};
use crate::Error;
use cudarc::driver::{result, sys};
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// The counter comes first, and leaves the workspace aligned.
const COUNTER_BYTES: usize = evt_kernels::spec::launch::COUNTER_BYTES as usize;

/// A launch that needs more than an arena may keep takes it for itself alone, which costs a few
/// microseconds. This much holds the largest tiles of stream-K.
const MOST_ARENA_BYTES: usize = 32 << 20;
/// Nothing says when another library's stream is destroyed, so their arenas are kept for ever, up
/// to this much between them.
const MOST_BORROWED_BYTES: usize = 256 << 20;

/// Addresses for one launch.
#[derive(Clone, Copy, Default)]
pub(super) struct Scratch {
    /// Of the words that are zero between launches.
    pub counter: u64,
    pub workspace: u64,
}

impl Scratch {
    fn within(lease: &Lease) -> Self {
        Self { counter: lease.address, workspace: lease.address + COUNTER_BYTES as u64 }
    }

    /// From the last of `leases`, or from a new one that is made outside the capture, so that the
    /// graph holds only kernels.
    pub fn for_graph(gpu: &Gpu, bytes: usize, leases: &mut Vec<Lease>) -> Result<Self, Error> {
        let needed = bytes.saturating_add(COUNTER_BYTES);
        if let Some(lease) = leases.last().filter(|lease| lease.bytes >= needed) {
            return Ok(Self::within(lease));
        }
        let stream = &gpu.0.side_stream;
        let lease = zeroed(gpu, stream.cu_stream(), ample(needed, leases.last()))
            .or_else(|_| zeroed(gpu, stream.cu_stream(), needed))?;
        let _relaxed = Relaxed::enter()?;
        stream.synchronize().during("zeroing a counter")?;
        Ok(Self::within(leases.push_mut(lease)))
    }
}

/// Growing by half at least keeps all that was outgrown under twice the last.
fn ample(needed: usize, outgrown: Option<&Lease>) -> usize {
    needed.max(outgrown.map_or(0, |lease| lease.bytes / 2 * 3))
}

/// Memory whose counter is zero for what follows on `stream`.
fn zeroed(gpu: &Gpu, stream: sys::CUstream, bytes: usize) -> Result<Lease, Error> {
    let lease = Lease::new(gpu, stream, bytes)?;
    let _relaxed = Relaxed::enter()?;
    // SAFETY: the lease is no smaller than a counter, and the stream is alive.
    unsafe { result::memset_d8_async(lease.address, 0, COUNTER_BYTES, stream) }
        .during("zeroing a counter")?;
    Ok(lease)
}

/// It stays locked through a launch, so that no other thread's steps come between that one's.
#[derive(Default)]
pub(super) struct Arena(Option<Lease>);

impl Arena {
    /// Gives the memory back after the work of its stream, which is alive.
    pub fn close(&mut self, stream: sys::CUstream) {
        if let Some(lease) = self.0.take() {
            lease.end_on(stream);
        }
    }

    /// `may_grow` is asked for the bytes that the arena would gain.
    fn serve(
        &mut self,
        stream: &Stream,
        workspace_bytes: usize,
        may_grow: impl FnOnce(usize) -> bool,
        launch: impl FnOnce(Scratch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let needed = workspace_bytes.saturating_add(COUNTER_BYTES);
        let held = match &self.0 {
            Some(lease) if lease.bytes >= needed => return launch(Scratch::within(lease)),
            small => small.as_ref().map_or(0, |lease| lease.bytes),
        };
        let bytes = ample(needed, self.0.as_ref()).min(MOST_ARENA_BYTES).max(needed);
        let lease = zeroed(stream.gpu(), stream.raw(), bytes)?;
        let scratch = Scratch::within(&lease);
        let is_kept = bytes <= MOST_ARENA_BYTES && may_grow(bytes - held);
        let mut passing = Self(if is_kept { self.0.replace(lease) } else { Some(lease) });
        let launched = launch(scratch);
        passing.close(stream.raw());
        launched
    }
}

/// The arenas of other libraries' streams.
#[derive(Default)]
pub(super) struct Arenas {
    by_stream_id: Mutex<HashMap<u64, Arc<Mutex<Arena>>>>,
    bytes: AtomicUsize,
}

impl Arenas {
    /// An arena that is not listed can never grow, as the total does not fall.
    fn of(&self, stream_id: u64) -> Arc<Mutex<Arena>> {
        let mut arenas = lock(&self.by_stream_id);
        if self.bytes.load(Ordering::Relaxed) < MOST_BORROWED_BYTES {
            Arc::clone(arenas.entry(stream_id).or_default())
        } else {
            arenas.get(&stream_id).cloned().unwrap_or_default()
        }
    }

    fn admit(&self, bytes: usize) -> bool {
        let grown = |total| (total < MOST_BORROWED_BYTES).then_some(total + bytes);
        self.bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown).is_ok()
    }
}

impl Stream {
    /// Calls `launch` with this stream's scratch. The stream is not being captured.
    pub(super) fn with_scratch(
        &self,
        workspace_bytes: usize,
        launch: impl FnOnce(Scratch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Some(own) = self.own_arena() {
            return lock(own).serve(self, workspace_bytes, |_| true, launch);
        }
        let arenas = &self.gpu().0.arenas;
        lock(&arenas.of(self.id()?)).serve(self, workspace_bytes, |more| arenas.admit(more), launch)
    }
}
