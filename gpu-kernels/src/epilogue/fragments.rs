//! Taking fragments out of the accumulators.

use crate::block::{Accumulators, Config, Context};
use crate::isa;
use crate::schedule::split_k::Split;
use evt_core::node::Fragment;

/// How many of a fragment's `len` elements in each row come from the accumulators.
const fn live_len<C: Config>(len: usize) -> usize {
    if C::SHAPE.is_gated() { len } else { C::SHAPE.pairing.narrow_len(len) }
}

/// The place among the accumulators of element `i` of a fragment's first row. The second row's
/// is two further on.
#[inline(always)]
fn result_index<C: Config, const N: usize>(slab: usize, chunk: usize, i: usize) -> usize {
    let narrow = const { C::SHAPE.pairing.narrow_len(N) };
    let col = i / narrow * C::SHAPE.tile_cols as usize
        + chunk * C::SHAPE.chunk_cols as usize
        + i % narrow / 2 * 8;
    (slab * C::SHAPE.variant.cols + col) / 2 + i % 2
}

/// Fragment `at`, counting chunks and then slabs, with `pass` applied to each word.
#[inline(always)]
pub fn fragment<C: Config, const N: usize>(
    results: &Accumulators,
    at: usize,
    pass: impl Fn(u32) -> u32,
) -> Fragment<u32, N> {
    let (slab, chunk) = (at / C::SHAPE.chunks(), at % C::SHAPE.chunks());
    Fragment::from_fn(|r, i| {
        if i < const { live_len::<C>(N) } {
            pass(results[result_index::<C, N>(slab, chunk, i) + 2 * r].to_bits())
        } else {
            0
        }
    })
}

/// Registers cannot be indexed, so each fragment after the first gets a branch that copies it. Hiding the copies
/// keeps the optimiser from merging the branches into loads from a stack array.
#[inline(always)]
pub fn later_fragment<C: Config, const N: usize>(
    results: &Accumulators,
    at: u32,
) -> Fragment<u32, N> {
    macro_rules! branches {
        ($($index:literal)*) => {$(
            if const { $index < C::SHAPE.slabs() * C::SHAPE.chunks() } {
                if at == $index {
                    return fragment::<C, N>(results, $index, isa::opaque);
                }
            }
        )*};
    }
    branches!(2 3 4 5 6 7 8 9 10 11);
    fragment::<C, N>(results, 1, isa::opaque)
}

/// The sum of a fragment over the blocks that split K.
#[inline]
pub unsafe fn summed<C: Config, const N: usize>(
    cx: &Context,
    split: Split,
    slab: u32,
    chunk: u32,
) -> Fragment<u32, N> {
    let mut sum = Fragment::splat(0);
    for rank in 0..cx.split_k() {
        for pair in 0..const { live_len::<C>(N) / 2 } {
            let first = result_index::<C, N>(slab as usize, chunk as usize, 2 * pair);
            let words = split.received(cx, rank, first as u32);
            for at in 0..4 {
                let total: &mut u32 = &mut sum[at / 2][2 * pair + at % 2];
                *total = C::SHAPE.add_results(*total, words[at]);
            }
        }
    }
    sum
}
