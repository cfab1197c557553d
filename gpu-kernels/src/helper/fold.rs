//! Resets reductions before the product, and folds their partial results after it.

use super::{for_my_share, split};
use crate::block::{Context, lane};
use crate::epilogue::partials::{
    Partials, State, merge_lanes, merge_partials, store_partial, write_result,
};
use crate::spec::Origin;
use crate::spec::sm90::{SLAB_ROWS, Task};
use evt_core::__private::{Kind, Operand, ReduceMode};
use evt_core::fold::Fold;

#[inline]
pub unsafe fn serve<O: Operand>(cx: &Context, task: Task, tile: [u32; 2], index: usize) {
    let placed = &cx.operands[index];
    let (slot, per_group) = (&placed.slot, placed.slot.view.strides[0] != 0);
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
    let output = |group: u64, at: u32| cx.matrix(&slot.view, group as u32).at(0, at);

    match (task, slot.mode) {
        (Task::Prepare, ReduceMode::Partials) => {
            for_my_share(outputs * u64::from(slot.view.extent), 1, |at| {
                store_partial(
                    slot.view.address + at * O::TYPE.state_bytes as u64,
                    O::Fold::IDENTITY,
                );
            });
        }
        (Task::Prepare, ReduceMode::Atomic) if !slot.accumulate => for_my_share(outputs, 1, |at| {
            let (group, at) = split(at, len);
            store_partial(output(group, at), O::Fold::IDENTITY);
        }),
        (Task::Finish, ReduceMode::Deterministic) => {
            for_my_share(outputs, if is_scalar { 32 } else { 1 }, |at| {
                let (group, at) = split(at, len);
                let groups =
                    if per_group { group as u32..group as u32 + 1 } else { 0..cx.problem.groups };
                let state = groups.fold(O::Fold::IDENTITY, |state, group| {
                    merge_group::<O>(cx, tile, index, group, at, state)
                });
                let state =
                    if is_scalar { merge_lanes::<32, _>(state, O::Fold::merge) } else { state };
                if !is_scalar || lane() == 0 {
                    write_result::<O>(placed, output(group, at), state);
                }
            })
        }
        _ => {}
    }
}

/// Merges into `state` the partial results that group `number` has for output `at`. The lanes
/// of a warp share a scalar's.
#[inline]
unsafe fn merge_group<O: Operand>(
    cx: &Context,
    tile @ [tile_rows, tile_cols]: [u32; 2],
    index: usize,
    number: u32,
    at: u32,
    mut state: State<O>,
) -> State<O> {
    let group = cx.group(number);
    let table = Partials::of::<O>(cx, index, tile, number, group.first_row);
    let stride = table.at(1, 0) - table.at(0, 0);
    let (rows, tiles) = (group.end_row - group.first_row, group.cols.div_ceil(tile_cols.max(1)));
    let count = match O::TYPE.kind {
        Kind::PerRowOut if (group.first_row..group.end_row).contains(&at) => tiles,
        Kind::PerColOut if at < group.cols * cx.shape.parts(index) => {
            rows.div_ceil(tile_rows.max(1))
        }
        Kind::ScalarOut => {
            let mine = (rows.div_ceil(SLAB_ROWS) + 31 - lane()) / 32;
            for tile in 0..tiles {
                state = merge_partials::<O::Fold>(state, table.at(lane(), tile), 32 * stride, mine);
            }
            0
        }
        _ => 0,
    };
    merge_partials::<O::Fold>(state, table.at(0, at), stride, count)
}
