//! Sorts the tokens' choices by expert, stably, in one launch and with no workspace.
//!
//! A block takes an expert. It reads all the choices twice: to count those that come before its own, and
//! to place its own. Choices of no expert count as those of one more.

use super::meet;
use crate::block::{Context, lane};
use crate::isa;
use crate::isa::elements::load_global;
use crate::spec::launch::SERVICE_THREADS;
use evt_core::__private::OfGroupByExpert::{self, *};
use evt_core::element::DType;

const WARPS: u32 = SERVICE_THREADS / 32;
/// The neighbouring choices that a lane reads at once.
const RUN: u32 = 16;

#[inline(always)]
pub unsafe fn run(cx: &Context) {
    isa::wait_for_previous_kernel();
    let mut expert = isa::block_index();
    while expert <= cx.problem.groups {
        match cx.operands[Chosen as usize].slot.view.dtype {
            DType::I64 => place::<8>(cx, expert),
            _ => place::<4>(cx, expert),
        }
        expert += isa::block_count();
    }
}

/// Calls `each` with the number of the first choice in each of this lane's runs, and with their experts.
/// Each warp has a share of the choices, in order. Past the last, the expert is greater than any.
#[inline(always)]
unsafe fn for_my_runs<const BYTES: u32>(
    cx: &Context,
    mut each: impl FnMut(u32, [u32; RUN as usize]),
) {
    let (count, experts) = (cx.problem.rows * cx.problem.cols, cx.problem.groups);
    let share = count.div_ceil(SERVICE_THREADS * RUN) * 32 * RUN;
    let mut first = isa::uniform(isa::thread_index() / 32) * share;
    let (all, end) = (cx.operands[Chosen as usize].slot.view.address, count.min(first + share));
    let place = |choice: u32| all + u64::from(BYTES) * u64::from(choice);
    while first < end {
        let (own, mut chosen) = (first + RUN * lane(), [0; _]);
        if all.is_multiple_of(16) & (first + 32 * RUN <= end) {
            for four in 0..RUN * BYTES / 16 {
                let words: [u32; 4] = isa::load_global(place(own) + u64::from(16 * four));
                for at in 0..16 / BYTES as usize {
                    let is_large = BYTES == 8 && words[2 * at % 4 + 1] != 0;
                    let low = if is_large { u32::MAX } else { words[at * BYTES as usize / 4] };
                    chosen[(16 / BYTES * four) as usize + at] = low.min(experts);
                }
            }
        } else {
            for at in 0..RUN {
                let expert = load_global(place((own + at).min(end - 1)), BYTES).min(experts.into());
                chosen[at as usize] = if own + at < end { expert as u32 } else { u32::MAX };
            }
        }
        each(own, chosen);
        first += 32 * RUN;
    }
}

#[inline(always)]
unsafe fn place<const BYTES: u32>(cx: &Context, expert: u32) {
    let write = |operand: OfGroupByExpert, at: u32, value: u32| {
        isa::store_global(
            cx.operands[operand as usize].slot.view.address + 4 * u64::from(at),
            value,
        );
    };
    let (mut earlier, mut own) = (0, 0);
    for_my_runs::<BYTES>(cx, |_, chosen| {
        for at in 0..chosen.len() {
            earlier += u32::from(chosen[at] < expert);
            own += u32::from(chosen[at] == expert);
        }
    });
    let warp = isa::thread_index() / 32;
    let counts = u64::from(isa::warp_sum(own)) << 32 | u64::from(isa::warp_sum(earlier));
    // The last expert's counts may not have been read yet.
    meet();
    if lane() == 0 {
        isa::store_shared(cx.shared(8 * warp), counts);
    }
    meet();
    let (mut next, mut end) = (0, 0);
    for other in 0..WARPS {
        let counts: u64 = isa::load_shared(cx.shared(8 * other));
        let (earlier, own) = (counts as u32, (counts >> 32) as u32);
        (next, end) = (next + earlier + own * u32::from(other < warp), end + earlier + own);
    }
    let exists = expert < cx.problem.groups;
    if exists & (isa::thread_index() == 0) {
        write(Ends, expert, end);
    }
    isa::sync_warp();
    if counts >> 32 == 0 {
        return;
    }
    for_my_runs::<BYTES>(cx, |first, chosen| {
        let mut matches = 0u32;
        for at in 0..chosen.len() {
            matches |= u32::from(chosen[at] == expert) << at;
        }
        let mut through_mine = matches.count_ones();
        for level in 0..5 {
            let before = isa::shuffle_from(through_mine, lane().wrapping_sub(1 << level) % 32);
            through_mine += if lane() >= 1 << level { before } else { 0 };
        }
        let mut row = next + through_mine - matches.count_ones();
        next += isa::shuffle_from(through_mine, 31);
        while matches != 0 {
            let choice = first + matches.trailing_zeros();
            let (token, _) = cx.schedule.order.per_group.divide(choice);
            write(Tokens, row, token);
            write(Positions, choice, if exists { row } else { u32::MAX });
            (row, matches) = (row + 1, matches & (matches - 1));
        }
        isa::sync_warp();
    });
}
