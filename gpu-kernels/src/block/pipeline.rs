//! The rings that pass work between warps, and their barriers.

use super::Context;
use crate::isa;
use crate::spec::launch::{MAX_DEPTH, MAX_RECORDS, MAX_STAGES, PRODUCER_WARPS};

/// Named barriers. Those of the warpgroups are followed by the second warpgroup's.
const BLOCK_BARRIER: u32 = 0;
pub const CONSUMERS_BARRIER: u32 = 1;
pub const WARPGROUP_TURN_BARRIER: u32 = 2;
pub const WARPGROUP_BARRIER: u32 = 4;

/// The mbarriers, in the order in which they lie in shared memory.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Barrier {
    /// A stage holds its operands.
    Full = 0,
    /// Every consumer that a stage's loads reach has finished with it.
    Empty = MAX_STAGES,
    /// A record holds its tile.
    Described = 2 * MAX_STAGES,
    /// And its scalars and vectors.
    Loaded = 2 * MAX_STAGES + MAX_RECORDS,
    /// Every reader has finished with it.
    Free = 2 * MAX_STAGES + 2 * MAX_RECORDS,
    /// A buffer holds a chunk of the matrix inputs. Each consumer warp has its own.
    Input = 2 * MAX_STAGES + 3 * MAX_RECORDS,
}

impl Barrier {
    #[inline(always)]
    pub fn at(self, cx: &Context, index: u32) -> u32 {
        cx.shared(cx.schedule.barriers) + 8 * (self as u32 + index)
    }
}

/// A place in a ring, and the parity of its phase, which changes at each turn round it.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub index: u32,
    pub phase: u32,
}

impl Cursor {
    #[inline(always)]
    pub fn advance(&mut self, length: u32) {
        self.index += 1;
        if self.index == length {
            (self.index, self.phase) = (0, self.phase ^ 1);
        }
    }

    /// The place that `steps` reach, which are fewer than two turns.
    #[inline(always)]
    pub fn after(steps: u32, length: u32) -> Self {
        let phase = u32::from(steps >= length);
        Self { index: steps - phase * length, phase }
    }

    /// Waits for what this phase's writer signals.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn wait_written(self, cx: &Context, barrier: Barrier) {
        isa::mbarrier_wait(barrier.at(cx, self.index), self.phase);
    }

    /// Waits for what the last phase's readers signal. On the first phase it returns at once.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn wait_read(self, cx: &Context, barrier: Barrier) {
        isa::mbarrier_wait(barrier.at(cx, self.index), self.phase ^ 1);
    }

    /// Every lane arrives for its own accesses, which is what compute-sanitizer can follow.
    #[inline(always)]
    pub unsafe fn signal(self, cx: &Context, barrier: Barrier) {
        isa::mbarrier_arrive(barrier.at(cx, self.index));
    }

    /// Every lane arrives once its asynchronous copies have landed.
    #[inline(always)]
    pub unsafe fn signal_copies(self, cx: &Context, barrier: Barrier) {
        isa::copy_async_arrive(barrier.at(cx, self.index));
    }
}

/// The hardware makes one barrier at a time in each warp, so the consumer warps share the job.
/// Meanwhile the producers work out their first loads. `loaders` warps fill the stages, and arrive
/// `arrivals` times in all for each.
#[inline]
pub unsafe fn init_barriers(cx: &Context, warp: u32, loaders: u32, arrivals: u32) {
    let readers = cx.schedule.team.warps_per_tile();
    if isa::elect_one() {
        let mut stage = warp;
        while stage < cx.schedule.stages {
            isa::mbarrier_init(Barrier::Full.at(cx, stage), arrivals);
            isa::mbarrier_init(Barrier::Empty.at(cx, stage), readers * cx.multicast_size());
            stage += cx.consumer_warps();
        }
        let from_last = cx.consumer_warps() - 1 - warp;
        if from_last < MAX_RECORDS {
            isa::mbarrier_init(Barrier::Described.at(cx, from_last), 1);
            isa::mbarrier_init(
                Barrier::Loaded.at(cx, from_last),
                32 * (2 + u32::from(cx.has_phases())),
            );
            isa::mbarrier_init(Barrier::Free.at(cx, from_last), 32 * (readers + loaders));
        }
        if cx.shape.boxed_inputs != 0 {
            for buffer in 0..cx.schedule.input_depth {
                isa::mbarrier_init(Barrier::Input.at(cx, warp * MAX_DEPTH + buffer), 1);
            }
        }
        isa::fence_mbarrier_init();
    }
    isa::sync_warp();
}

/// Every warp calls this once, before it uses an mbarrier.
#[inline(always)]
pub unsafe fn await_barriers(cx: &Context) {
    if cx.cluster_size() > 1 {
        isa::meet_cluster();
    } else {
        isa::named_barrier_meet(BLOCK_BARRIER, 32 * (PRODUCER_WARPS + cx.consumer_warps()));
    }
}

/// By all the threads of a multistage block, at one instruction.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn meet_block(cx: &Context) {
    isa::named_barrier_sync(BLOCK_BARRIER, 32 * cx.consumer_warps());
}

/// Waits until no more than the thread's newest `pending` groups of copies are in flight. The instruction
/// takes only a constant, and each that may be needed costs a branch.
#[inline(always)]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
pub unsafe fn await_copies(pending: u32) {
    if pending == 1 {
        isa::await_copies::<1>();
    } else if pending == 0 {
        isa::await_copies::<0>();
    } else {
        isa::await_copies::<2>();
    }
}
