//! An axis as the loaders go along it.

use evt_kernels::isa::ImageAxes;
use evt_kernels::spec::launch::SweptAxis;
use evt_kernels::spec::{Axis, Divisor, Geometry};

fn common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

pub fn swept(axis: &Axis, is_transposed: bool) -> SweptAxis {
    let Axis { size, outputs, taps, stride, dilation, padding } = *axis;
    let (one, stride) = (Divisor::new(1), stride.value);
    let forward = SweptAxis {
        counts: [outputs; 2],
        step: if outputs.value > 1 { stride } else { 1 },
        corner: padding.wrapping_neg(),
        size,
        taps,
        tap_step: one,
        offset_step: dilation,
        first_offset: 0,
        first_output: 0,
        dilation,
        phases: one,
        long_phases: 1,
        outputs: outputs.value,
    };
    if !is_transposed {
        return forward;
    }
    // A phase's first row reads pixel `(padding - tap * dilation) / stride`, rounded up.
    let pixel =
        |tap: u32| -(i64::from(tap * dilation) - i64::from(padding)).div_euclid(stride.into());
    let (first, last) = (pixel(0), pixel(taps.value - 1));
    let (common, longest) = (common_divisor(stride, dilation), outputs.value.div_ceil(stride));
    SweptAxis {
        counts: [longest, longest - 1].map(Divisor::new),
        step: 1,
        corner: last as u32,
        tap_step: Divisor::new(stride / common),
        offset_step: (dilation / common).wrapping_neg(),
        first_offset: (first - last) as u32,
        first_output: first as u32 * stride - padding,
        phases: Divisor::new(stride),
        long_phases: outputs.value - (longest - 1) * stride,
        ..forward
    }
}

/// The sets of axes, with a bit for each, along which some phase that has rows is short.
pub fn short_sets(axes: &[SweptAxis; 3]) -> impl Iterator<Item = u32> {
    let varies =
        |axis: &SweptAxis| axis.long_phases < axis.phases.value && axis.counts[0].value > 1;
    let all = axes.iter().rev().fold(0, |set, axis| set << 1 | u32::from(varies(axis)));
    (0..8).filter(move |set| set & !all == 0)
}

/// What the im2col map of such phases says, unless that is past TMA's limits.
pub fn for_tma(axes: &[SweptAxis; 3], rank: u32, short_set: u32) -> Option<ImageAxes> {
    let limit = 1i64 << ImageAxes::bits(rank);
    let narrow = |corner: i64| (-limit / 2..limit / 2).contains(&corner).then_some(corner as i16);
    let mut found =
        ImageAxes { rank: rank as u16, steps: [1; 3], sizes: [1; 3], first: [0; 3], last: [0; 3] };
    for (at, axis) in axes.iter().enumerate() {
        let (first, count) =
            (i64::from(axis.corner.cast_signed()), axis.counts[0].value - (short_set >> at & 1));
        let last = first + i64::from(count - 1) * i64::from(axis.step) + 1 - i64::from(axis.size);
        let onwards = i64::from(axis.taps.value - 1) * i64::from(axis.offset_step.cast_signed());
        if axis.step > ImageAxes::MOST_STEP || onwards.max(axis.first_offset.into()) >= limit {
            return None;
        }
        (found.steps[at], found.sizes[at]) = (axis.step as u16, axis.size);
        (found.first[at], found.last[at]) = (narrow(first)?, narrow(last)?);
    }
    Some(found)
}

pub fn suit_tma(geometry: &Geometry) -> bool {
    let axes = geometry.axes.map(|axis| swept(&axis, geometry.is_transposed));
    short_sets(&axes).all(|set| for_tma(&axes, geometry.rank, set).is_some())
}
