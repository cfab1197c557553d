//! Partial results of reductions: where they lie, and how states move between threads.

use crate::block::Context;
use crate::isa;
use crate::isa::elements::{load_global, store_global};
use crate::spec::Grouping;
use crate::spec::launch::{PARTIALS_IN_FLIGHT, Placed, SLAB_ROWS};
use bytemuck::Pod;
use evt_core::__private::{Kind, Operand, Target, decode, encode};
use evt_core::fold::Fold;

pub type State<O> = <<O as Operand>::Fold as Fold>::State;

/// The words of a value of up to 16 bytes.
#[inline(always)]
pub fn to_words<T: Pod>(value: T) -> [u32; 4] {
    let mut words = [0; 4];
    bytemuck::bytes_of_mut(&mut words)[..size_of::<T>()]
        .copy_from_slice(bytemuck::bytes_of(&value));
    words
}

#[inline(always)]
pub fn from_words<T: Pod>(words: [u32; 4]) -> T {
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&words)[..size_of::<T>()])
}

/// Builds a state from `word(offset)` of each of its words.
#[inline(always)]
pub fn read_state<T: Pod>(word: impl Fn(u32) -> u32) -> T {
    let mut words = [0; 4];
    for at in 0..size_of::<T>() / 4 {
        words[at] = word(4 * at as u32);
    }
    from_words(words)
}

/// Calls `write(offset, word)` for each of a state's words.
#[inline(always)]
pub fn write_state<T: Pod>(state: T, write: impl Fn(u32, u32)) {
    let words = to_words(state);
    for at in 0..size_of::<T>() / 4 {
        write(4 * at as u32, words[at]);
    }
}

/// The `value` of lane `own ^ mask`.
#[inline(always)]
pub unsafe fn exchange<T: Pod>(value: T, mask: u32) -> T {
    let mut other = value;
    let words = bytemuck::bytes_of_mut(&mut other).as_chunks_mut::<4>().0;
    for at in 0..size_of::<T>() / 4 {
        words[at] = isa::shuffle_xor(u32::from_ne_bytes(words[at]), mask).to_ne_bytes();
    }
    other
}

/// Merges each aligned run of `LANES` lanes, and gives every lane its run's result.
#[inline(always)]
pub unsafe fn merge_lanes<const LANES: u32, T: Pod>(mut value: T, merge: impl Fn(T, T) -> T) -> T {
    for level in 0..LANES.ilog2() {
        value = merge(value, exchange(value, 1 << level));
    }
    value
}

/// The table of one group's partial results.
///
/// | reduction | a row for each | a column for each |
/// |---|---|---|
/// | per row | tile along N | row |
/// | per column | warpgroup's rows | column |
/// | scalar of each group | slab | tile along N |
pub struct Partials {
    address: u64,
    len: u32,
    state_bytes: u32,
}

impl Partials {
    /// `tile` is the rows and the narrow columns of a warpgroup's results.
    #[inline(always)]
    pub fn of<O: Operand>(
        cx: &Context,
        index: usize,
        tile: [u32; 2],
        group: u32,
        first_row: u32,
    ) -> Self {
        let placement = &cx.operands[index].placement;
        let (len, block_rows) = match O::TYPE.kind {
            Kind::PerRowOut => (cx.problem.rows, None),
            Kind::PerColOut => (cx.problem.cols * cx.shape.parts(index), Some(tile[0])),
            _ => (cx.problem.cols.div_ceil(tile[1].max(1)), Some(SLAB_ROWS)),
        };
        let first = match (cx.problem.grouping, block_rows) {
            (Grouping::Rows, None) => 0,
            // Each group may leave one block partly filled.
            (Grouping::Rows, Some(rows)) => u64::from(first_row / rows.max(1) + group),
            _ => u64::from(group) * u64::from(placement.partial_rows),
        };
        let state_bytes = O::TYPE.state_bytes as u32;
        let address = placement.partials + first * u64::from(len) * u64::from(state_bytes);
        Self { address, len, state_bytes }
    }

    #[inline(always)]
    pub fn at(&self, row: u32, col: u32) -> u64 {
        self.address
            + (u64::from(row) * u64::from(self.len) + u64::from(col)) * u64::from(self.state_bytes)
    }
}

#[inline(always)]
pub unsafe fn store_partial<T: Pod>(address: u64, state: T) {
    write_state(state, |offset, word| isa::store_global(address + u64::from(offset), word));
}

#[inline(always)]
pub unsafe fn load_partial<T: Pod>(address: u64) -> T {
    read_state(|offset| isa::load_global_uncached(address + u64::from(offset)))
}

/// Merges a one-word `state` into the word at `address`, in the lanes that have one.
///
/// The lanes retry together. After a loop that they left one by one, ptxas would take the warp to
/// be diverged, and keep nothing in uniform registers for the rest of the kernel.
#[inline(always)]
pub unsafe fn merge_atomically<F: Fold>(address: u64, mut state: Option<F::State>) {
    let mut seen = if state.is_some() { isa::load_global_uncached(address) } else { 0 };
    while isa::warp_sum(u32::from(state.is_some())) != 0 {
        if let Some(own) = state {
            let (merged, expected) = (F::merge(from_words([seen, 0, 0, 0]), own), seen);
            seen = isa::atomic_compare_exchange(address, expected, to_words(merged)[0]);
            state = state.filter(|_| seen != expected);
        }
        if !isa::is_compiled_for(Target::Sm90) {
            isa::sync_warp();
        }
    }
}

/// Merges `load` of each of `0..count` into `state` in order, with several loads in flight.
#[inline(always)]
pub fn merge_in_batches<T: Copy>(
    mut state: T,
    identity: T,
    count: u32,
    load: impl Fn(u32) -> T,
    merge: impl Fn(T, T) -> T,
) -> T {
    const BATCH: usize = PARTIALS_IN_FLIGHT as usize;
    let mut start = 0;
    while start < count {
        let mut batch = [identity; BATCH];
        for turn in 0..BATCH {
            let at = start + turn as u32;
            if at < count {
                batch[turn] = load(at);
            }
        }
        for turn in 0..BATCH {
            state = merge(state, batch[turn]);
        }
        start += PARTIALS_IN_FLIGHT;
    }
    state
}

/// Merges into `state` the partial results at `address` of each of `0..count`.
#[inline(always)]
pub unsafe fn merge_partials<F: Fold>(
    state: F::State,
    count: u32,
    address: impl Fn(u32) -> u64,
) -> F::State {
    merge_in_batches(state, F::IDENTITY, count, |at| load_partial(address(at)), F::merge)
}

/// Writes a reduction's result at `address`, by one lane.
#[inline(always)]
pub unsafe fn write_result<O: Operand>(
    Placed { slot, .. }: &Placed,
    address: u64,
    mut state: State<O>,
) {
    let dtype = O::TYPE.types.narrow(slot.view.dtype);
    let bytes = dtype.bytes() as u32;
    if O::TYPE.resumable && slot.accumulate {
        let old = decode(dtype, load_global(address, bytes));
        state = O::Fold::merge(from_words([old, 0, 0, 0]), state);
    }
    store_global(address, bytes, encode(dtype, O::Fold::finish(state)));
}
