//! The instruction layer on a CPU: a checker that runs a kernel's own source.
//!
//! Each GPU thread is a coroutine on the calling thread. A seed picks their order and when
//! asynchronous copies land, so a run can be repeated exactly. `docs/simulator.md` lists what is
//! checked and what is not modelled.

pub(crate) mod instructions;
mod machine;
mod matrices;
mod mbarrier;
mod report;
mod scheduler;
mod shared;
mod stacks;
mod tensor_map;
#[cfg(test)]
mod tests;

pub use report::{Problem, Report};
pub use tensor_map::encode_tensor_map;

use evt_core::__private::Target;
use report::{Checked, require};

const MAX_CLUSTER: u32 = 8;
const MAX_THREADS: u32 = 1024;
const MAX_SHARED_BYTES: u32 = 227 * 1024;

/// A run of host memory that the kernel may use as global memory. Regions may overlap.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    /// What reports call it.
    pub name: &'static str,
    /// The host address of its first byte.
    pub address: u64,
    /// Its length.
    pub bytes: u64,
    /// Whether the kernel may write it.
    pub writable: bool,
}

/// A mistake to plant in a correct kernel, to show that the simulator catches it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Skips the mbarrier waits called from a file whose path contains the text.
    SkipWait(&'static str),
    /// Makes those same waits ask for the other parity.
    FlipParity(&'static str),
    /// Skips every wait for TMA stores.
    SkipStoreWait,
    /// Each wait for groups of `cp.async` leaves one more in flight.
    ShortCopyWait,
    /// TMA does not clip boxes at the tensor's edge.
    UnmaskedEdge,
}

/// A one-dimensional grid, and the memory that it may touch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// Blocks in the grid: a multiple of `cluster`.
    pub blocks: u32,
    /// Blocks in a cluster: 1 to 8.
    pub cluster: u32,
    /// Threads in a block: whole warps, at most 1024.
    pub threads: u32,
    /// Dynamic shared memory of each block: at most 227 KiB.
    pub shared_bytes: u32,
    /// The instructions that the kernel may use.
    pub target: Target,
    /// All of global memory.
    pub buffers: &'a [Region],
    /// Picks the order of threads, of asynchronous copies and of clusters.
    pub seed: u64,
    #[doc(hidden)]
    pub fault: Option<Fault>,
}

impl Launch<'_> {
    fn check(&self) -> Checked {
        let Self { blocks, cluster, threads, shared_bytes, .. } = *self;
        require!(
            (1..=MAX_CLUSTER).contains(&cluster) && blocks > 0 && blocks.is_multiple_of(cluster),
            InvalidLaunch,
            "{blocks} blocks in clusters of {cluster}: a grid is whole clusters of 1 to {MAX_CLUSTER}"
        );
        require!(
            (1..=MAX_THREADS).contains(&threads) && threads.is_multiple_of(32),
            InvalidLaunch,
            "{threads} threads: a block is whole warps, and at most {MAX_THREADS} threads"
        );
        require!(
            shared_bytes <= MAX_SHARED_BYTES,
            InvalidLaunch,
            "{shared_bytes} bytes of shared memory: a block has {MAX_SHARED_BYTES}"
        );
        Ok(())
    }
}

/// Calls `kernel` once as each thread of the grid, one cluster after another.
///
/// # Errors
///
/// The first thing that goes wrong. The run stops there, and outputs may be partly written.
///
/// # Safety
///
/// Each region must be initialised memory that nothing else uses during the call, valid for writes
/// if it says so. Each `map` that the kernel gives to TMA must be the address of a live
/// [`TensorMap`](super::TensorMap). After a report the threads' stacks are reused without
/// unwinding, as on a GPU, so soundness must not depend on a destructor of the kernel's running.
pub unsafe fn run(launch: &Launch<'_>, kernel: &dyn Fn()) -> Result<(), Report> {
    launch.check()?;
    scheduler::run_grid(launch, kernel)
}
