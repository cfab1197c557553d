//! Resets reductions before the product, and folds their partial results after it.

use super::{for_my_share, split, strands};
use crate::block::{Context, lane};
use crate::epilogue::partials::{
    Partials, State, merge_in_batches, merge_lanes, merge_partials, store_partial, write_result,
};
use crate::isa;
use crate::spec::launch::{SLAB_ROWS, Task};
use crate::spec::{Group, Grouping, Origin};
use evt_core::__private::{Kind, Operand, ReduceMode};
use evt_core::fold::Fold;

#[inline]
pub unsafe fn serve<O: Operand>(cx: &Context, task: Task, index: usize) {
    let placed = &cx.operands[index];
    // Each phase has rows of its own.
    let by_phase = O::TYPE.kind == Kind::PerRowOut && cx.has_phases();
    let (slot, per_group) = (&placed.slot, by_phase || placed.slot.view.strides[0] != 0);
    let is_scalar = O::TYPE.kind == Kind::ScalarOut;
    if slot.origin == Origin::Absent || (is_scalar && !per_group) {
        return;
    }
    let len = match O::TYPE.kind {
        Kind::PerRowOut => cx.problem.rows,
        Kind::PerColOut => cx.problem.cols * cx.shape.parts(index),
        _ => 1,
    };
    let outputs = u64::from(if per_group { cx.problem.groups } else { 1 }) * u64::from(len);
    let exists = |group: u64, at: u32| !by_phase || at < cx.batch(group as u32).end_row;
    let output = |group: u64, at: u32| {
        let at = if by_phase { cx.sweep().phase(group as u32).true_row(at) } else { at };
        cx.matrix(&slot.view, group as u32).at(0, at)
    };

    match (task, slot.mode) {
        (Task::Prepare, ReduceMode::Partials) => {
            for_my_share(outputs * u64::from(slot.view.extent), |at| {
                store_partial(
                    slot.view.address + at * O::TYPE.state_bytes as u64,
                    O::Fold::IDENTITY,
                );
            });
        }
        (Task::Prepare, ReduceMode::Atomic) if !slot.accumulate => for_my_share(outputs, |at| {
            let (group, at) = split(at, len);
            if exists(group, at) {
                store_partial(output(group, at), O::Fold::IDENTITY);
            }
        }),
        (Task::Finish, ReduceMode::Deterministic) => {
            let ([across, within], groups) = (placed.placement.strands, cx.problem.groups);
            let is_one_groups = O::TYPE.kind == Kind::PerRowOut
                && cx.problem.grouping == Grouping::Rows
                && groups > 0;
            let furthest = if is_one_groups { furthest_group(cx) } else { 0 };
            let gather = |output, strand: u32| {
                let (group, at) = split(output, len);
                // Unless some rows are not valid, all that precede the furthest end are alike.
                let are_alike = is_one_groups & !per_group & (cx.problem.valid_rows == 0);
                let (mut group, end) = match () {
                    () if per_group => (group as u32, group as u32 + 1),
                    () if is_one_groups => {
                        let owner =
                            if are_alike { furthest } else { group_of_row(cx, at, furthest) };
                        (owner, owner + 1)
                    }
                    () => (strand >> within.trailing_zeros(), groups),
                };
                let (mut state, strand) = (O::Fold::IDENTITY, [strand & (within - 1), within]);
                while group < end {
                    let mut extent = cx.group(group);
                    extent.first_row = if are_alike { 0 } else { extent.first_row };
                    state = merge_group::<O>(cx, index, (group, &extent), at, strand, state);
                    group += across;
                }
                state
            };
            strands::fold(cx, outputs, across * within, gather, O::Fold::merge, |at, state| {
                let (group, at) = split(at, len);
                if exists(group, at) {
                    write_result::<O>(placed, output(group, at), state);
                }
            });
        }
        _ => {}
    }
}

#[inline(always)]
unsafe fn end_of(cx: &Context, group: u32) -> u32 {
    cx.problem.size(group, cx.problem.rows, |at| isa::load_global::<u32>(at).cast_signed())
}

/// A group of rows that ends no sooner than any other. Ends may fall, as where zeros pad them.
#[inline(always)]
unsafe fn furthest_group(cx: &Context) -> u32 {
    let last = cx.problem.groups - 1;
    if isa::uniform(end_of(cx, last)) == cx.problem.rows {
        return last;
    }
    let ranked = |turn: u32| {
        let group = lane() + 32 * turn;
        u64::from(end_of(cx, group)) << 32 | u64::from(group)
    };
    let count = strands::share(cx.problem.groups.into(), lane(), 32);
    let own = merge_in_batches(0, 0, count, ranked, u64::max);
    isa::sync_warp();
    merge_lanes::<32, _>(own, u64::max) as u32
}

/// A group that holds `row`, if any does. The group before `first` always ends by that row, and
/// `last` after it, so the ends need not rise.
#[inline(always)]
unsafe fn group_of_row(cx: &Context, row: u32, furthest: u32) -> u32 {
    let (mut first, mut last) = (0, furthest);
    while first < last {
        let middle = u32::midpoint(first, last);
        (first, last) = if end_of(cx, middle) > row { (first, middle) } else { (middle + 1, last) };
    }
    first
}

/// Merges into `state` one strand's share of the partial results that group `number` has for
/// output `at`.
#[inline]
unsafe fn merge_group<O: Operand>(
    cx: &Context,
    index: usize,
    (number, group): (u32, &Group),
    at: u32,
    [strand, strands]: [u32; 2],
    state: State<O>,
) -> State<O> {
    let tile @ [tile_rows, tile_cols] = cx.schedule.cut.tile;
    let table = Partials::of::<O>(cx, index, tile, number, group.first_row);
    let (rows, tiles) = (group.end_row - group.first_row, group.cols.div_ceil(tile_cols.max(1)));
    let count = match O::TYPE.kind {
        Kind::PerRowOut if (group.first_row..group.end_row).contains(&at) => tiles.into(),
        Kind::PerColOut if at < group.cols * cx.shape.parts(index) => {
            rows.div_ceil(tile_rows.max(1)).into()
        }
        Kind::ScalarOut => u64::from(rows.div_ceil(SLAB_ROWS)) * u64::from(tiles),
        _ => 0,
    };
    merge_partials::<O::Fold>(state, strands::share(count, strand, strands), |turn| {
        if O::TYPE.kind != Kind::ScalarOut {
            return table.at(strand + turn * strands, at);
        }
        let (slab, tile) = split(u64::from(strand) + u64::from(turn) * u64::from(strands), tiles);
        table.at(slab as u32, tile)
    })
}
