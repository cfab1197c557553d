//! Adds up the parts of a product whose K is spread.

use super::{split, strands};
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

/// Leaves the true sums of a weight gradient after the last part, with zeros around them.
#[inline]
pub unsafe fn regroup(cx: &Context) {
    let (Spread { ways, strands, .. }, sweep) = (cx.schedule.spread, cx.sweep());
    let (sums, window) = (sweep.regrouped, &sweep.window);
    let place =
        |word: u64, part: u32| cx.schedule.carries + 4 * word + u64::from(part) * sums.part_bytes();
    let add = |sum, other| cx.shape.add_results(sum, other);
    let gather = |output, strand| {
        let (row, col) = split(output, sums.cols);
        let (tap, channel) = window.channels.divide(col);
        let (group, _) = window.output_channels.divide(row as u32);
        let in_window = group * window.channels.value + channel - window.start_around(row as u32);
        let word = row * u64::from(sums.cols)
            + u64::from(tap) * u64::from(sweep.span.value)
            + u64::from(in_window);
        let is_inside = (row < cx.problem.rows.into()) & (col < cx.problem.cols);
        let count = if is_inside { strands::share(ways.into(), strand, strands) } else { 0 };
        let load = |turn| isa::load_global_uncached(place(word, strand + turn * strands));
        merge_in_batches(0u32, 0, count, load, add)
    };
    let finish = |output, sum: u32| isa::store_global(place(output, ways), sum);
    strands::fold(cx, sums.part_bytes() / 4, strands, gather, add, finish);
}
