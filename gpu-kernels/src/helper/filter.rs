//! Prepares a convolution's filter.

use super::unfold::{MOST_PER_UNIT, packed};
use super::{for_my_share, split, strands};
use crate::block::Context;
use crate::epilogue::partials::merge_in_batches;
use crate::isa;
use crate::isa::elements::load_global;
use crate::spec::View;
use crate::spec::launch::{Given, SERVICE_THREADS};
use evt_core::__private::{decode, decode_pair};

/// The bits of the value that a column of the product has for value `at` of a patch.
#[inline(always)]
unsafe fn weight(cx: &Context, col: u32, at: u32) -> u32 {
    let (Given { geometry, filter, .. }, dtype) = (&cx.sweep().given, cx.shape.inputs.1);
    let per_element = dtype.columns() as u32;
    let (tap, element) = geometry.channels.divide(at / per_element);
    let channel = element * per_element + at % per_element;
    let (address, half) = geometry.weight(&View { dtype, ..*filter }, col, tap, channel);
    let bits = load_global(address, dtype.bytes() as u32) as u32;
    if per_element == 1 { bits } else { bits >> (4 * half) & 0xf }
}

#[inline(always)]
fn rows_of_b(cx: &Context) -> u32 {
    cx.problem.cols << u32::from(cx.shape.is_gated())
}

/// Each thread collects 16 bytes of a row, with zeros for the channels that are not of its group.
#[inline]
pub unsafe fn pack(cx: &Context) {
    let (sweep, to, dtype) = (cx.sweep(), &cx.problem.b, cx.shape.inputs.1);
    let (per_unit, per_element) = (16 / dtype.bytes() as u32, dtype.columns() as u32);
    let (units, channels) = ((to.strides[1] / 16) as u32, sweep.window.channels.value);
    for_my_share(u64::from(rows_of_b(cx)) * u64::from(units), |at| {
        let (col, unit) = split(at, units);
        let ((tap, in_span), col) = (sweep.span.divide(unit * per_unit), col as u32);
        let (group, _) = sweep.given.geometry.output_channels.divide(col);
        let first = (sweep.window.start_around(col) + in_span).wrapping_sub(group * channels);
        let mut values = [0; 2 * MOST_PER_UNIT];
        for at in 0..2 * MOST_PER_UNIT as u32 {
            let channel = first.wrapping_add(at / per_element);
            if at < per_unit * per_element && channel < channels {
                let element = tap * channels + channel;
                values[at as usize] = weight(cx, col, element * per_element + at % per_element);
            }
        }
        let bits = 8 * dtype.bytes() as u32 / per_element;
        isa::store_global(to.address + 16 * at, packed(&values, bits));
    });
}

/// A block takes each row.
#[inline]
pub unsafe fn sum(cx: &Context) {
    let (geometry, dtype) = (&cx.sweep().given.geometry, cx.shape.inputs.1);
    let values = geometry.taps.value * geometry.channels.value * dtype.columns() as u32;
    let gather = |col: u64, strand| {
        let load = |turn| {
            let bits = weight(cx, col as u32, strand + turn * SERVICE_THREADS);
            if dtype.columns() == 1 {
                decode(dtype, bits.into())
            } else {
                decode_pair(dtype, bits)[0]
            }
        };
        let count = strands::share(values.into(), strand, SERVICE_THREADS);
        merge_in_batches(0, 0, count, load, u32::wrapping_add)
    };
    let finish = |col: u64, sum: u32| {
        let excess = sum.wrapping_mul(geometry.zero_point.cast_unsigned());
        isa::store_global(cx.sweep().excess + 4 * col, excess);
    };
    strands::fold(cx, rows_of_b(cx).into(), SERVICE_THREADS, gather, u32::wrapping_add, finish);
}
