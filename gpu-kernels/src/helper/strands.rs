//! Folds in which several threads of a block, its *strands*, share each output.

use super::meet;
use crate::block::Context;
use crate::epilogue::partials::{read_state, write_state};
use crate::isa;
use crate::spec::launch::{SERVICE_SHARED_BYTES, SERVICE_THREADS};
use bytemuck::Pod;

/// How many of `count` items fall to `strand`, if `strands` take them in turn.
#[inline(always)]
pub fn share(count: u64, strand: u32, strands: u32) -> u32 {
    ((count + u64::from(strands - 1 - strand)) >> strands.trailing_zeros()) as u32
}

/// For each of `0..outputs`, merges what `gather(output, strand)` gives for each strand, and calls
/// `finish` once. The order depends on nothing but `strands`, a power of two within a block.
/// Neighbouring threads have neighbouring outputs, so that their loads share sectors.
#[inline(always)]
pub unsafe fn fold<T: Pod>(
    cx: &Context,
    outputs: u64,
    strands: u32,
    gather: impl Fn(u64, u32) -> T,
    merge: impl Fn(T, T) -> T,
    finish: impl Fn(u64, T),
) {
    let (thread, width) = (isa::thread_index(), SERVICE_THREADS >> strands.trailing_zeros());
    let strand = thread >> width.trailing_zeros();
    let cell = |thread: u32| cx.shared(thread * (SERVICE_SHARED_BYTES / SERVICE_THREADS));
    let mut first = u64::from(isa::block_index() * width);
    while first < outputs {
        let output = first + u64::from(thread & (width - 1));
        let mut state = if output < outputs { gather(output, strand) } else { T::zeroed() };
        let mut step = 1;
        while step < strands {
            let turn = if output < outputs { strand & (2 * step - 1) } else { u32::MAX };
            if turn == step {
                write_state(state, |offset, word| isa::store_shared(cell(thread) + offset, word));
            }
            meet();
            if turn == 0 {
                let other = cell(thread + step * width);
                state = merge(state, read_state(|offset| isa::load_shared(other + offset)));
            }
            step *= 2;
        }
        if strand == 0 && output < outputs {
            finish(output, state);
        }
        meet();
        first += u64::from(isa::block_count() * width);
    }
}
