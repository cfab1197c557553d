//! Named barriers, the cluster barrier, mbarriers and fences.

use super::{SIGNAL_ODDS, require_same_offers, together};
use crate::isa::simulator::{
    Fault,
    machine::{LANES, Machine, Wait, split_address},
    mbarrier::{Mbarrier, Signal},
    report::{Checked, require},
    scheduler::{execute, maybe_yield, with_machine},
    shared::RANK_SHIFT,
};

#[derive(Default)]
pub struct NamedBarrier {
    threads: u32,
    /// One bit for each warp of the block that has arrived.
    warps: u32,
    phase: u32,
    waiters: Vec<usize>,
}

impl NamedBarrier {
    fn arrived(&self) -> u32 {
        self.warps.count_ones() * LANES as u32
    }
}

impl std::fmt::Display for NamedBarrier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "which has {} of {} threads", self.arrived(), self.threads)
    }
}

fn warp_arrives(machine: &mut Machine, id: u32, threads: u32) -> Checked {
    require_same_offers(machine)?;
    require!(
        id < 16 && threads > 0 && threads.is_multiple_of(LANES as u32),
        Misuse,
        "named barrier {id} of {threads} threads: there are 16, and they count whole warps"
    );
    let warp = 1 << (machine.current % machine.block_threads / LANES);
    let barrier = &mut machine.block().named_barriers[id as usize];
    require!(
        barrier.warps == 0 || barrier.threads == threads,
        Misuse,
        "a count of {threads} for named barrier {id}, {barrier}"
    );
    require!(
        barrier.warps & warp == 0,
        Misuse,
        "the warp arrives twice at named barrier {id}, {barrier}"
    );
    barrier.threads = threads;
    barrier.warps |= warp;
    let phase = barrier.phase;
    if barrier.arrived() == threads {
        let done =
            std::mem::replace(barrier, NamedBarrier { phase: phase + 1, ..Default::default() });
        machine.wake(done.waiters);
    }
    machine.warp().barrier_phase = phase;
    Ok(())
}

#[track_caller]
pub unsafe fn named_barrier_sync(id: u32, threads: u32) {
    let wait = |machine: &mut Machine| {
        let (thread, phase) = (machine.current, machine.warp().barrier_phase);
        let barrier = &mut machine.block().named_barriers[id as usize];
        if barrier.phase == phase {
            barrier.waiters.push(thread);
            machine.sleep(Wait::NamedBarrier(id));
        }
        Ok(())
    };
    together(
        "bar.sync",
        [id, threads, 0, 0, 0, 0],
        |machine| warp_arrives(machine, id, threads),
        wait,
    );
}

#[track_caller]
pub unsafe fn named_barrier_meet(id: u32, threads: u32) {
    // SAFETY: the contract is the same, since there are no instructions here to tell apart.
    unsafe { named_barrier_sync(id, threads) }
}

#[track_caller]
pub unsafe fn named_barrier_arrive(id: u32, threads: u32) {
    let arrive = |machine: &mut Machine| warp_arrives(machine, id, threads);
    together("bar.arrive", [id, threads, 0, 0, 0, 0], arrive, super::nothing);
}

#[track_caller]
pub unsafe fn meet_cluster() {
    // SAFETY: the contract is the same, and every write here is visible at once.
    unsafe { sync_cluster() }
}

#[track_caller]
pub unsafe fn sync_cluster() {
    execute(|machine| {
        machine.cluster_waiters.push(machine.current);
        machine.sleep(Wait::Cluster);
        machine.release_cluster();
        Ok(())
    });
}

#[track_caller]
pub unsafe fn mbarrier_init(barrier: u32, arrivals: u32) {
    execute(|machine| {
        machine.require_hopper()?;
        let (offset, span) = (machine.own_offset(barrier)?, machine.own_span(barrier, 8)?);
        let block = machine.block();
        block.shared.reserve_for_mbarrier(span)?;
        block.mbarriers.insert(offset, Mbarrier::new(arrivals)?);
        Ok(())
    });
}

/// Every write is visible at once here, so there is nothing to order.
pub unsafe fn fence_mbarrier_init() {}

#[track_caller]
fn arrive(barrier: u32, rank: Option<u32>, expected_bytes: u32) {
    maybe_yield(SIGNAL_ODDS);
    execute(|machine| {
        let rank = rank.map_or(machine.rank(), |rank| rank as usize);
        machine.signal(rank, machine.own_offset(barrier)?, Signal::Arrive { expected_bytes })
    });
    maybe_yield(SIGNAL_ODDS);
}

#[track_caller]
pub unsafe fn mbarrier_arrive(barrier: u32) {
    arrive(barrier, None, 0);
}

#[track_caller]
pub unsafe fn mbarrier_arrive_in_cluster(barrier: u32, active: bool) {
    if active {
        let (rank, offset) = split_address(barrier);
        arrive(super::shared_base() & !((1 << RANK_SHIFT) - 1) | offset, Some(rank as u32), 0);
    }
}

#[track_caller]
pub unsafe fn mbarrier_arrive_expecting(barrier: u32, bytes: u32) {
    arrive(barrier, None, bytes);
}

#[track_caller]
pub unsafe fn mbarrier_wait(barrier: u32, parity: u32) {
    let file = std::panic::Location::caller().file();
    let parity = match with_machine(|machine| machine.fault) {
        Some(Fault::SkipWait(text)) if file.contains(text) => return,
        Some(Fault::FlipParity(text)) if file.contains(text) => parity ^ 1,
        _ => parity,
    };
    // A woken thread looks again, so one that sleeps through two phases misses both, as it would
    // on the hardware.
    while !execute(|machine| {
        require!(parity < 2, Misuse, "a parity of {parity}");
        let (thread, offset) = (machine.current, machine.own_offset(barrier)?);
        let mbarrier = machine.mbarrier(machine.rank(), offset)?;
        let passed = mbarrier.has_passed(parity);
        if !passed {
            mbarrier.waiters.push(thread);
            machine.sleep(Wait::Mbarrier { offset, parity });
        }
        Ok(passed)
    }) {}
}

pub unsafe fn fence_async_proxy() {
    with_machine(|machine| {
        machine.fences += 1;
        machine.thread().fences = machine.fences;
    });
}
