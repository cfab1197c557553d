//! Who a thread is, what a warp does together, and the life of a grid.

use super::{nothing, require_same_offers, together};
use crate::isa::simulator::{
    machine::LANES,
    report::require,
    scheduler::{next_lane, with_machine},
    shared::{BASE, RANK_SHIFT},
};
use evt_core::__private::Target;

pub fn is_compiled_for(target: Target) -> bool {
    with_machine(|machine| machine.target >= target)
}

pub fn thread_index() -> u32 {
    with_machine(|machine| machine.name(machine.current).1)
}

pub fn block_index() -> u32 {
    with_machine(|machine| machine.name(machine.current).0)
}

pub fn block_count() -> u32 {
    with_machine(|machine| machine.grid_blocks)
}

pub fn cluster_index() -> u32 {
    with_machine(|machine| machine.first_block / machine.blocks.len() as u32)
}

pub fn cluster_count() -> u32 {
    with_machine(|machine| machine.grid_blocks / machine.blocks.len() as u32)
}

pub fn cluster_rank() -> u32 {
    with_machine(|machine| machine.rank() as u32)
}

pub fn shared_base() -> u32 {
    cluster_rank() << RANK_SHIFT | BASE
}

/// The seed picks the lane, as the manual does not promise lane 0.
#[track_caller]
pub unsafe fn elect_one() -> bool {
    let elect = |machine: &mut super::Machine| {
        let elected = next_lane(machine.warp().live, machine.elected_lane);
        // Settled now, since the elected lane may exit before the others ask.
        machine.warp().settled[0][0] = elected.unwrap_or_default() as u32;
        Ok(())
    };
    together("elect.sync", [0; _], elect, |machine| {
        Ok(machine.warp().settled[0][0] as usize == machine.lane())
    })
}

#[track_caller]
pub unsafe fn sync_warp() {
    together("bar.warp.sync", [0; _], nothing, nothing);
}

#[track_caller]
fn shuffle(instruction: &'static str, value: u32, source: impl FnOnce(usize) -> usize) -> u32 {
    together(instruction, [value, 0, 0, 0, 0, 0], super::require_whole_warp, |machine| {
        let source = source(machine.lane()) % LANES;
        Ok(machine.warp().settled[source][0])
    })
}

#[track_caller]
pub unsafe fn shuffle_xor(value: u32, mask: u32) -> u32 {
    shuffle("shfl.sync.bfly", value, |own| own ^ mask as usize)
}

#[track_caller]
pub unsafe fn shuffle_from(value: u32, lane: u32) -> u32 {
    shuffle("shfl.sync.idx", value, |_| lane as usize)
}

#[track_caller]
fn set_registers(count: u32) {
    together("setmaxnreg", [count, 0, 0, 0, 0, 0], require_same_offers, |_| {
        require!(
            (24..=256).contains(&count) && count.is_multiple_of(8),
            Misuse,
            "{count} registers: a thread has a multiple of 8 from 24 to 256"
        );
        Ok(())
    });
}

#[track_caller]
pub unsafe fn release_registers<const KEEP: u32>() {
    set_registers(KEEP);
}

#[track_caller]
pub unsafe fn acquire_registers<const TOTAL: u32>() {
    set_registers(TOTAL);
}

pub unsafe fn wait_for_previous_kernel() {
    with_machine(|machine| machine.thread().may_touch_global = true);
}

/// Launches never overlap here.
pub unsafe fn let_next_kernel_start() {}

pub fn wide_multiply_add(a: u32, b: u32, c: u64) -> u64 {
    c.wrapping_add(u64::from(a) * u64::from(b))
}

pub fn opaque(value: u32) -> u32 {
    value
}

pub unsafe fn uniform(value: u32) -> u32 {
    value
}

#[track_caller]
pub unsafe fn warp_sum(mut value: u32) -> u32 {
    for level in 0..5 {
        // SAFETY: the contract is the same.
        value = value.wrapping_add(unsafe { shuffle_xor(value, 1 << level) });
    }
    value
}

#[track_caller]
pub unsafe fn warp_max(value: u32) -> u32 {
    // SAFETY: the contract is the same.
    (0..5).fold(value, |most, level| most.max(unsafe { shuffle_xor(most, 1 << level) }))
}
