//! Scalar reductions over a whole launch, such as an amax.
//!
//! The running values stay in registers until a block has finished. Nothing needs to be zeroed
//! beforehand, and no second kernel runs.
//!
//! In general each block then publishes a partial result, and the last to do so folds them in a
//! fixed order. That is three trips to L2, which the next kernel waits for. An amax is the same in
//! any order, so the outputs are reset during the mainloops and a block ends with one atomic.

use super::Cells;
use super::partials::{
    State, from_words, merge_lanes, merge_partials, read_state, store_partial, to_words,
    write_result, write_state,
};
use crate::block::{CONSUMERS_BARRIER, Config, Context, for_each_operand, lane};
use crate::isa;
use crate::spec::Origin;
use crate::spec::launch::{Placed, Totals};
use evt_core::__private::Operand;
use evt_core::fold::Fold;

#[inline(always)]
fn is_total(Placed { slot, .. }: &Placed) -> bool {
    slot.origin != Origin::Absent && slot.view.strides[0] == 0
}

#[derive(Clone, Copy)]
enum Level {
    Warp,
    Block,
    Grid,
}

#[inline]
unsafe fn join<O: Operand>(cx: &Context, warp: u32, cells: &Cells, level: Level, index: usize) {
    let placed = &cx.operands[index];
    if !is_total(placed) {
        return;
    }
    let bytes = O::TYPE.state_bytes as u32;
    let of_warp = |warp: u32| cx.shared(placed.placement.shared) + warp * bytes;
    let of_block = |block: u32| placed.placement.partials + u64::from(block * bytes);
    let mine: State<O> = match level {
        Level::Warp => from_words(cells[index][0]),
        Level::Block if lane() >= cx.consumer_warps() => O::Fold::IDENTITY,
        Level::Block => read_state(|offset| isa::load_shared(of_warp(lane()) + offset)),
        Level::Grid => {
            let count = (isa::block_count() + 31 - lane()) / 32;
            merge_partials::<O::Fold>(O::Fold::IDENTITY, count, |turn| of_block(lane() + 32 * turn))
        }
    };
    let state = merge_lanes::<32, _>(mine, O::Fold::merge);
    if lane() == 0 {
        match level {
            Level::Warp => {
                write_state(state, |offset, word| isa::store_shared(of_warp(warp) + offset, word))
            }
            Level::Block if O::TYPE.is_amax && cx.schedule.totals == Totals::Atomic => {
                isa::atomic_max(placed.slot.view.address, to_words(state)[0])
            }
            Level::Block => store_partial(of_block(isa::block_index()), state),
            Level::Grid => write_result::<O>(placed, placed.slot.view.address, state),
        }
    }
}

/// The consumer warps, and on Hopper the one that calls [`prepare`].
#[inline(always)]
fn meeting_threads(cx: &Context) -> u32 {
    32 * (cx.consumer_warps() + u32::from(!cx.shape.is_multistage()))
}

/// Counts the block at `counter`, which the last to come leaves at zero. Returns how many came before.
#[inline(always)]
unsafe fn take_ticket(counter: u64) -> u32 {
    let ticket = if lane() == 0 { isa::atomic_count(counter, isa::block_count() - 1) } else { 0 };
    isa::sync_warp();
    isa::shuffle_from(ticket, 0)
}

/// By one producer warp. The first block to get here resets any atomic outputs, and the others
/// wait for that.
#[inline]
pub unsafe fn prepare<C: Config>(cx: &Context) {
    if C::SHAPE.scalar_outputs == 0 || cx.schedule.totals == Totals::None {
        return;
    }
    if cx.schedule.totals == Totals::Atomic {
        let [came, is_reset, left] = [0, 4, 8].map(|offset| cx.schedule.counter + offset);
        if take_ticket(came) == 0 && lane() == 0 {
            for_each_operand!(C, [cx: &Context<'_>], ScalarOut, |O, AT| {
                let placed = &cx.operands[AT];
                if O::TYPE.is_amax && is_total(placed) {
                    write_result::<O>(placed, placed.slot.view.address, O::Fold::IDENTITY);
                }
            });
            isa::flip_flag(is_reset);
        }
        isa::sync_warp();
        isa::await_flag(is_reset);
        isa::sync_warp();
        if take_ticket(left) == isa::block_count() - 1 {
            isa::store_global(is_reset, 0u32);
        }
    }
    isa::named_barrier_arrive(CONSUMERS_BARRIER, meeting_threads(cx));
}

#[inline]
pub unsafe fn finish<C: Config>(cx: &Context, warp: u32, cells: &Cells) {
    if C::SHAPE.scalar_outputs == 0 || cx.schedule.totals == Totals::None {
        return;
    }
    let join_all = |level| {
        for_each_operand!(C, [cx: &Context<'_>, warp: u32, cells: &Cells, level: Level], ScalarOut,
            |O, AT| join::<O>(cx, warp, cells, level, AT));
    };
    join_all(Level::Warp);
    isa::sync_warp();
    isa::named_barrier_sync(CONSUMERS_BARRIER, meeting_threads(cx));
    if warp == 0 {
        join_all(Level::Block);
        if cx.schedule.totals == Totals::InOrder
            && take_ticket(cx.schedule.counter) == isa::block_count() - 1
        {
            join_all(Level::Grid);
        }
    }
}
