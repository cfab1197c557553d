//! Folding fragments, and handing on each slab's or tile's partial result.
//!
//! Per-row and scalar states stay in registers. Per-column states cross the lanes at once, and
//! wait in shared memory for the warpgroup's other warps.

use super::partials::{
    Partials, State, exchange, from_words, merge_atomically, merge_lanes, read_state,
    store_partial, to_words, write_state,
};
use super::site::Visit;
use super::{Cells, Work};
use crate::block::{Config, Context, WARPGROUP_BARRIER, for_each_operand, lane};
use crate::isa;
use crate::schedule::WarpPosition;
use crate::spec::launch::{Placed, SLAB_ROWS};
use evt_core::__private::{Backend, Kind, Operand, ReduceMode};
use evt_core::fold::Fold;
use evt_core::node::{Fragment, Site};

type Values<O, const N: usize> = Fragment<<<O as Operand>::Fold as Fold>::Input, N>;

/// Gives the warp's states their identities. Those in shared memory get them back as they are read.
#[inline(always)]
pub unsafe fn identities<C: Config>(cx: &Context, warp: u32) -> Cells {
    let mut all: Cells = [[[0; 4]; 2]; _];
    let cells = &mut all;
    for_each_operand!(C, [cx: &Context<'_>, warp: u32, cells: &mut Cells],
        ScalarOut | PerRowOut | PerColOut, |O, AT| {
        if const { matches!(O::TYPE.kind, PerColOut) } {
            clear_columns::<C, O>(cx, AT, warp);
        } else {
            cells[AT] = [to_words(O::Fold::IDENTITY); 2];
        }
    });
    all
}

#[inline]
unsafe fn clear_columns<C: Config, O: Operand>(cx: &Context, index: usize, warp: u32) {
    let cols = (cx.schedule.present >> index & 1) * cx.shape.parts(index) * C::SHAPE.tile_cols;
    for turn in 0..cols / 32 {
        let cell =
            column_cell::<C, O>(cx, cx.operands[index].placement.shared, warp, 32 * turn + lane());
        write_state(O::Fold::IDENTITY, |offset, word| isa::store_shared(cell + offset, word));
    }
    isa::sync_warp();
}

#[inline]
pub fn fold_rows<C: Config, O: Operand, const N: usize>(
    site: &mut Visit<C, N>,
    index: usize,
    parts: usize,
    values: &Values<O, N>,
) {
    let len = C::SHAPE.pairing.narrow_len(N) * parts;

    let mut states: [State<O>; 2] =
        [from_words(site.cells[index][0]), from_words(site.cells[index][1])];
    // A scalar keeps one state between visits, which frees registers.
    let is_scalar = O::TYPE.kind == Kind::ScalarOut;
    if is_scalar {
        states[1] = O::Fold::IDENTITY;
    }
    // `push_all` may round in its own way, so M must have no say in whether a row gets it.
    if site.work.cover.whole_cols {
        for r in 0..2 {
            let pushed = O::Fold::push_all(states[r], &values[r][..len]);
            states[r] =
                if site.work.cover.whole_rows | site.has_row(r) { pushed } else { states[r] };
        }
    } else {
        core::hint::cold_path();
        for at in 0..2 * N {
            let (r, i) = (at % 2, at / 2);
            let pushed = O::Fold::push(states[r], values[r][i]);
            states[r] =
                if i < len && site.has_row(r) && site.has_col(i) { pushed } else { states[r] };
        }
    }
    if is_scalar {
        site.cells[index][0] = to_words(O::Fold::merge(states[0], states[1]));
    } else {
        site.cells[index] = [to_words(states[0]), to_words(states[1])];
    }
}

/// The address of a warp's state for column `col`, counting the ups after the tile's gates.
#[inline(always)]
fn column_cell<C: Config, O: Operand>(cx: &Context, shared: u32, warp: u32, col: u32) -> u32 {
    let cols = C::SHAPE.tile_cols * C::SHAPE.pairing.parts(O::TYPE.width) as u32;
    cx.shared(shared) + (warp * cols + col) * O::TYPE.state_bytes as u32
}

#[inline]
pub unsafe fn fold_columns<C: Config, O: Operand, const N: usize>(
    site: &Visit<C, N>,
    shared: u32,
    values: &Values<O, N>,
) {
    let narrow = C::SHAPE.pairing.narrow_len(N);
    let mut states = [O::Fold::IDENTITY; N];
    if site.work.cover.whole_rows {
        for i in 0..N {
            states[i] = O::Fold::push_all(states[i], &[values[0][i], values[1][i]]);
        }
    } else {
        for at in 0..2 * N {
            let (r, i) = (at / N, at % N);
            states[i] =
                if site.has_row(r) { O::Fold::push(states[i], values[r][i]) } else { states[i] };
        }
    }

    for part in 0..C::SHAPE.pairing.parts(O::TYPE.width) {
        let states = &mut states[part * narrow..][..narrow];
        // Eight lanes hold each column. Each exchange halves the columns that a lane answers for.
        for level in 1..4 {
            let (kept, mask) = (narrow >> level, 32 >> level);
            for i in 0..narrow / 2 {
                if i < kept {
                    let (low, high) = (states[i], states[kept + i]);
                    let (mine, theirs) = if lane() & mask == 0 { (low, high) } else { (high, low) };
                    states[i] = O::Fold::merge(mine, exchange(theirs, mask));
                }
            }
        }
        for at in 0..narrow / 8 {
            let state = states[at];
            let col = site.narrow_col(lane() as usize / 4 * (narrow / 8) + at) - site.work.tile.col;
            let cell = column_cell::<C, O>(
                site.cx,
                shared,
                site.work.position.warp,
                part as u32 * C::SHAPE.tile_cols + col,
            );
            let state = O::Fold::merge(read_state(|offset| isa::load_shared(cell + offset)), state);
            write_state(state, |offset, word| isa::store_shared(cell + offset, word));
        }
    }
}

/// Hands on the partial result of output `at`, which is the table's row `row`, in the lanes that
/// have a `state`.
#[inline(always)]
unsafe fn publish<C: Config, O: Operand>(
    cx: &Context,
    work: &Work,
    index: usize,
    [row, at]: [u32; 2],
    state: Option<State<O>>,
) {
    let (Placed { slot, .. }, tile) = (&cx.operands[index], &work.tile);
    if O::TYPE.resumable && O::TYPE.kind != Kind::ScalarOut && slot.mode == ReduceMode::Atomic {
        let is_listed = O::TYPE.kind == Kind::PerRowOut && cx.has_phases();
        let at =
            if is_listed { tile.true_row(cx, work.record, at.min(tile.end_row - 1)) } else { at };
        return merge_atomically::<O::Fold>(cx.matrix(&slot.view, tile.group).at(0, at), state);
    }
    if let Some(state) = state {
        let size = [cx.warpgroup_rows(), cx.tile_cols()];
        let table = Partials::of::<O>(cx, index, size, tile.group, tile.first_row);
        store_partial(table.at(row, at), state);
    }
}

/// Hands on the per-row results of the slab at `row`, and the scalar ones that are per group.
#[inline(always)]
pub unsafe fn finish_slab<C: Config>(cx: &Context, work: &Work, row: u32, cells: &mut Cells) {
    for_each_operand!(C, [cx: &Context<'_>, work: &Work, row: u32, cells: &mut Cells],
        PerRowOut | ScalarOut, |O, AT| finish_slab_of::<C, O>(cx, work, AT, row, &mut cells[AT]));
}

#[inline]
unsafe fn finish_slab_of<C: Config, O: Operand>(
    cx: &Context,
    work: &Work,
    index: usize,
    row: u32,
    cell: &mut [[u32; 4]; 2],
) {
    let is_total = O::TYPE.kind == Kind::ScalarOut && work.per_group >> index & 1 == 0;
    if is_total || !work.has(index) {
        return;
    }
    let (tile, states): (_, [State<O>; 2]) =
        (&work.tile, [from_words(cell[0]), from_words(cell[1])]);
    *cell = [to_words(O::Fold::IDENTITY); 2];
    let along_n = cx.tiles_in(tile.col);
    if O::TYPE.kind == Kind::ScalarOut {
        let state = merge_lanes::<32, _>(states[0], O::Fold::merge);
        let place = [(row - tile.first_row) / SLAB_ROWS, along_n];
        publish::<C, O>(cx, work, index, place, (lane() == 0).then_some(state));
    } else {
        let upper = merge_lanes::<4, _>(states[0], O::Fold::merge);
        let lower = merge_lanes::<4, _>(states[1], O::Fold::merge);
        let row = row + lane() / 4 + lane() % 4 * 8;
        let state = if lane().is_multiple_of(4) { upper } else { lower };
        let has_row = (lane() % 4 < 2) & (row < tile.end_row);
        publish::<C, O>(cx, work, index, [along_n, row], has_row.then_some(state));
    }
    isa::sync_warp();
}

/// Joins the warpgroup's per-column results, and hands them on.
#[inline(always)]
pub unsafe fn finish_columns<C: Config>(cx: &Context, work: &Work) {
    let (barrier, threads) =
        (WARPGROUP_BARRIER + work.position.squad(), 32 * C::SHAPE.variant.warps_down());
    if C::SHAPE.per_col_outputs & work.present != 0 {
        isa::named_barrier_sync(barrier, threads);
        for_each_operand!(C, [cx: &Context<'_>, work: &Work], PerColOut,
            |O, AT| finish_columns_of::<C, O>(cx, work, AT));
        isa::sync_warp();
        isa::named_barrier_sync(barrier, threads);
    }
}

#[inline]
unsafe fn finish_columns_of<C: Config, O: Operand>(cx: &Context, work: &Work, index: usize) {
    let WarpPosition { warp, first_row, .. } = work.position;
    let (tile, shared) = (&work.tile, cx.operands[index].placement.shared);
    let row = tile.row + first_row;
    let down = const { C::SHAPE.variant.warps_down() };
    let warps = tile.end_row.saturating_sub(row).div_ceil(SLAB_ROWS).min(down);
    let parts = cx.shape.parts(index);
    let mut first = warp % down * 32;
    while work.has(index) && warps > 0 && first < parts * cx.tile_cols() {
        let at = first + lane();
        let (part, col) = (at / C::SHAPE.tile_cols, tile.col + at % C::SHAPE.tile_cols);
        // Columns past the edge are folded too, and the next tile needs their cells cleared.
        let mut state = O::Fold::IDENTITY;
        for other in 0..warps {
            let cell = column_cell::<C, O>(cx, shared, warp / down * down + other, at);
            state = O::Fold::merge(state, read_state(|offset| isa::load_shared(cell + offset)));
            write_state(O::Fold::IDENTITY, |offset, word| isa::store_shared(cell + offset, word));
        }
        let output =
            if parts == 1 { col } else { cx.problem.gate.column(part as usize, col, tile.cols) };
        let block = (row - tile.first_row) / cx.warpgroup_rows();
        publish::<C, O>(cx, work, index, [block, output], (col < tile.cols).then_some(state));
        first += 32 * down;
    }
}
