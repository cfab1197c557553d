//! Adds up the parts of a product whose K is spread.

use super::strands;
use crate::block::{Config, Context};
use crate::epilogue::partials::merge_in_batches;
use crate::isa;
use crate::spec::launch::Spread;

/// Leaves the sum where the first part was. An output is four accumulators.
#[inline]
pub unsafe fn sum<C: Config>(cx: &Context) {
    let Spread { ways, part_bytes, strands, .. } = cx.schedule.spread;
    let place = |output: u64, part: u32| {
        cx.schedule.carries + 16 * output + u64::from(part) * u64::from(part_bytes)
    };
    let add = |mut sum: [u32; 4], other: [u32; 4]| {
        for at in 0..4 {
            sum[at] = C::SHAPE.add_results(sum[at], other[at]);
        }
        sum
    };
    let gather = |output, strand| {
        let load = |turn| isa::load_global_uncached(place(output, strand + turn * strands));
        let count = strands::share(ways.into(), strand, strands);
        merge_in_batches([0; 4], [0; 4], count, load, add)
    };
    let finish = |output, sum: [u32; 4]| isa::store_global(place(output, 0), sum);
    strands::fold(cx, (part_bytes / 16).into(), strands, gather, add, finish);
}
