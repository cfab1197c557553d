//! The state of the cluster that is running. Threads and warps are numbered across the cluster.

use super::instructions::{AsyncCopies, Landing, NamedBarrier, TmaStores, WarpMma, Wgmmas};
use super::mbarrier::{Mbarrier, Signal};
use super::report::{Checked, Report, fail, require};
use super::shared::{BASE, RANK_SHIFT, SharedMemory, Span, Writer};
use super::{Fault, Launch, Region};
use evt_core::__private::Target;
use fastrand::Rng;
use std::{collections::BTreeMap, panic::Location};

pub const LANES: usize = 32;

pub type Place = &'static Location<'static>;

/// What a suspended thread waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Warp,
    NamedBarrier(u32),
    Cluster,
    Mbarrier { offset: u32, parity: u32 },
}

#[derive(Default)]
pub struct Thread {
    /// Its latest instruction.
    pub place: Option<Place>,
    pub wait: Option<Wait>,
    pub may_touch_global: bool,
    /// The cluster's count of proxy fences just after this thread's latest.
    pub fences: u32,
    pub copies: AsyncCopies,
    pub stores: TmaStores,
    pub wgmmas: Wgmmas,
}

/// What a lane brings to an instruction that the warp executes together.
pub type Offer = [u32; 6];

/// The masks have one bit for each lane.
#[derive(Default)]
pub struct Warp {
    pub live: u32,
    pub ready: u32,
    /// The lanes that have reached `instruction`, and their offers.
    pub gathered: u32,
    pub instruction: &'static str,
    pub offers: [Offer; LANES],
    /// The offers of the last instruction that all lanes reached, which outlive the next one's
    /// first arrivals.
    pub settled: [Offer; LANES],
    /// Whether no lane has yet gone on from that instruction.
    pub fresh: bool,
    /// The phase of the named barrier that the warp last arrived at.
    pub barrier_phase: u32,
    pub mma: WarpMma,
    /// The product of its last `mma.sync`, row by row.
    pub product: Vec<f32>,
}

pub struct Block {
    pub shared: SharedMemory,
    pub mbarriers: BTreeMap<u32, Mbarrier>,
    pub named_barriers: [NamedBarrier; 16],
    live_threads: usize,
}

pub struct Machine {
    pub grid_blocks: u32,
    pub first_block: u32,
    pub block_threads: usize,
    pub target: Target,
    pub fault: Option<Fault>,
    pub rng: Rng,
    pub elected_lane: u32,
    regions: Vec<Region>,
    pub blocks: Vec<Block>,
    pub warps: Vec<Warp>,
    pub threads: Vec<Thread>,
    pub current: usize,
    pub live_threads: usize,
    pub cluster_waiters: Vec<usize>,
    pub fences: u32,
    pub landings: Vec<Landing>,
}

impl Machine {
    pub fn new(launch: &Launch<'_>, first_block: u32, mut rng: Rng) -> Self {
        let block_threads = launch.threads as usize;
        let threads = block_threads * launch.cluster as usize;
        let block = |_| Block {
            shared: SharedMemory::new(launch.shared_bytes),
            mbarriers: BTreeMap::new(),
            named_barriers: Default::default(),
            live_threads: block_threads,
        };
        let warp = |_| Warp { live: u32::MAX, ready: u32::MAX, ..Warp::default() };
        Self {
            grid_blocks: launch.blocks,
            first_block,
            block_threads,
            target: launch.target,
            fault: launch.fault,
            elected_lane: rng.u32(..LANES as u32),
            rng,
            regions: launch.buffers.to_vec(),
            blocks: (0..launch.cluster).map(block).collect(),
            warps: (0..threads / LANES).map(warp).collect(),
            threads: (0..threads).map(|_| Thread::default()).collect(),
            current: 0,
            live_threads: threads,
            cluster_waiters: Vec::new(),
            fences: 0,
            landings: Vec::new(),
        }
    }

    pub fn rank(&self) -> usize {
        self.current / self.block_threads
    }

    pub fn lane(&self) -> usize {
        self.current % LANES
    }

    pub fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    pub fn warp(&mut self) -> &mut Warp {
        &mut self.warps[self.current / LANES]
    }

    pub fn block(&mut self) -> &mut Block {
        let rank = self.rank();
        &mut self.blocks[rank]
    }

    /// The block and the index in it of one of the cluster's threads.
    pub fn name(&self, thread: usize) -> (u32, u32) {
        let rank = (thread / self.block_threads) as u32;
        (self.first_block + rank, (thread % self.block_threads) as u32)
    }

    pub fn blame(&self, report: Report, thread: usize, place: Option<Place>) -> Report {
        Report { thread: Some(self.name(thread)), place, ..report }
    }

    /// The running thread stays suspended until something wakes it.
    pub fn sleep(&mut self, wait: Wait) {
        self.thread().wait = Some(wait);
        self.warp().ready &= !(1 << self.lane());
    }

    pub fn wake(&mut self, threads: impl IntoIterator<Item = usize>) {
        for thread in threads {
            self.threads[thread].wait = None;
            self.warps[thread / LANES].ready |= 1 << (thread % LANES);
        }
    }

    /// Lets the running thread's warp go on, if every live lane has reached its instruction.
    pub fn release_warp(&mut self) {
        let first = self.current - self.lane();
        let warp = self.warp();
        let lanes = warp.gathered;
        if lanes == warp.live {
            (warp.gathered, warp.settled, warp.fresh) = (0, warp.offers, true);
            self.wake((0..LANES).filter(|lane| lanes >> lane & 1 != 0).map(|lane| first + lane));
        }
    }

    /// Completes the cluster barrier, if every live thread has reached it.
    pub fn release_cluster(&mut self) {
        if self.cluster_waiters.len() == self.live_threads {
            let waiters = std::mem::take(&mut self.cluster_waiters);
            self.wake(waiters);
        }
    }

    /// Ends the running thread, which those at a warp or cluster barrier then stop waiting for.
    pub fn exit(&mut self) -> Checked {
        require!(
            self.thread().stores.is_idle(),
            Race,
            "the thread exits without waiting for its TMA stores to read shared memory"
        );
        let others = !(1 << self.lane());
        self.warp().live &= others;
        self.warp().ready &= others;
        self.block().live_threads -= 1;
        self.live_threads -= 1;
        self.release_warp();
        self.release_cluster();
        Ok(())
    }

    pub fn live_block(&mut self, rank: usize) -> Checked<&mut Block> {
        let count = self.blocks.len();
        require!(rank < count, OutOfBounds, "rank {rank} in a cluster of {count}");
        let block = &mut self.blocks[rank];
        require!(block.live_threads > 0, ExitedBlock, "the block of rank {rank} has exited");
        Ok(block)
    }

    /// The offset in the running block's window of an address that must lie there.
    pub fn own_offset(&self, address: u32) -> Checked<u32> {
        let (rank, offset) = split_address(address);
        require!(rank == self.rank(), OutOfBounds, "{address:#x} is not in this block's window");
        Ok(offset)
    }

    pub fn own_span(&mut self, address: u32, bytes: u32) -> Checked<Span> {
        let offset = self.own_offset(address)?;
        self.block().shared.span(offset, bytes)
    }

    /// The running thread, as the author of an ordinary write.
    pub fn writer(&self) -> Writer {
        Writer { thread: self.current, fences: self.fences }
    }

    /// The block's memory, and whether the running thread's asynchronous reads see a write: they do
    /// if the writer or the reader has fenced since.
    pub fn async_view(&mut self) -> (&mut SharedMemory, impl Fn(Writer) -> bool + Copy) {
        let (rank, threads) = (self.rank(), &self.threads);
        let own = threads[self.current].fences;
        let is_fenced = move |write: Writer| own.max(threads[write.thread].fences) > write.fences;
        (&mut self.blocks[rank].shared, is_fenced)
    }

    pub fn mbarrier(&mut self, rank: usize, offset: u32) -> Checked<&mut Mbarrier> {
        match self.live_block(rank)?.mbarriers.get_mut(&offset) {
            Some(mbarrier) => Ok(mbarrier),
            None => {
                let at = i64::from(offset) - i64::from(BASE);
                fail!(Misuse, "no mbarrier is initialised at shared_base + {at} in rank {rank}")
            }
        }
    }

    pub fn signal(&mut self, rank: usize, offset: u32, signal: Signal) -> Checked {
        let waiters = self.mbarrier(rank, offset)?.signal(signal)?;
        self.wake(waiters);
        Ok(())
    }

    /// For the instructions that only Hopper's own target has.
    pub fn require_hopper(&self) -> Checked {
        let target = self.target;
        require!(target == Target::Sm90a, Misuse, "{} has no such instruction", target.name());
        Ok(())
    }

    pub fn require_global_access(&mut self) -> Checked {
        require!(
            self.thread().may_touch_global,
            Race,
            "global memory is touched before wait_for_previous_kernel"
        );
        Ok(())
    }

    pub fn read_global(&self, address: u64, to: &mut [u8]) -> Checked {
        let from = self.locate(address, to.len(), false)?;
        // SAFETY: the bytes lie in a region, which the caller of `run` vouches for.
        unsafe { from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    pub fn write_global(&self, address: u64, from: &[u8]) -> Checked {
        let to = self.locate(address, from.len(), true)?;
        // SAFETY: the bytes lie in a writable region, which the caller of `run` vouches for.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(())
    }

    fn locate(&self, address: u64, bytes: usize, writes: bool) -> Checked<*mut u8> {
        let holds = |region: &&Region| {
            let room =
                address.checked_sub(region.address).and_then(|at| region.bytes.checked_sub(at));
            room.is_some_and(|room| room >= bytes as u64)
        };
        if self.regions.iter().filter(holds).any(|region| region.writable || !writes) {
            return Ok(std::ptr::with_exposed_provenance_mut(address as usize));
        }
        if let Some(Region { name, address: start, .. }) = self.regions.iter().find(holds) {
            fail!(ReadOnly, "write to `{name}` + {}, which is read-only", address - start);
        }
        let access = if writes { "write" } else { "read" };
        let distance = |region: &&Region| {
            let end = region.address.saturating_add(region.bytes);
            address.abs_diff(address.clamp(region.address, end))
        };
        match self.regions.iter().min_by_key(distance) {
            Some(Region { name, address: start, bytes: length, .. }) => {
                let at = address.wrapping_sub(*start) as i64;
                fail!(
                    OutOfBounds,
                    "{access} of {bytes} bytes at `{name}` + {at}, which has {length}"
                )
            }
            None => fail!(OutOfBounds, "{access} at {address:#x}, and the launch has no buffers"),
        }
    }
}

/// The rank and the offset that a shared address names.
pub fn split_address(address: u32) -> (usize, u32) {
    ((address >> RANK_SHIFT) as usize, address & ((1 << RANK_SHIFT) - 1))
}
