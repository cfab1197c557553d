//! Copies an image, or its patches along some axes, into a layout that the loaders can read.

use super::{for_my_share, split};
use crate::block::Context;
use crate::isa;
use crate::isa::elements::{load_global, store_global};
use crate::spec::launch::Given;

/// The most elements in a unit of 16 bytes.
pub const MOST_PER_UNIT: usize = 16;

/// `problem.b` has `rows` x `depth` elements, in whole units, and either axis may be the contiguous one. Each
/// thread collects a unit of a row, with zeros past its end. A warp's lanes have the same unit of neighbouring
/// rows, and so move to the next tap together.
#[inline]
pub unsafe fn unfold(cx: &Context) {
    let (problem, Given { geometry, image, .. }) = (cx.problem, &cx.sweep().given);
    let (bytes, channels) = (cx.shape.input_bytes(), geometry.channels);
    let (per_unit, from, to) = (16 / bytes, image.image(geometry.pixels), cx.matrix(&problem.b, 0));
    let zero_point = geometry.zero_point.cast_unsigned();
    let padding = match cx.shape.inputs.0.columns() {
        1 => zero_point & 0xff,
        _ => (zero_point & 0xf) * 0x11,
    };
    let units = problem.depth / per_unit;
    for_my_share(u64::from(problem.rows.next_multiple_of(32)) * u64::from(units), |at| {
        let (run, unit) = split(at / 32, units);
        let row = 32 * run as u32 + at as u32 % 32;
        if row >= problem.rows {
            return;
        }
        let position = geometry.position(row);
        let (mut piece, mut channel) = channels.divide(unit * per_unit);
        let (mut start, mut first, mut is_inside, mut outside) = (0, 0, false, 0);
        let mut elements = [0; MOST_PER_UNIT];
        for at in 0..MOST_PER_UNIT {
            if at >= per_unit as usize {
                break;
            }
            if at == 0 || channel == 0 {
                let (group, tap) = geometry.taps.divide(piece);
                let (pixel, has_pixel) = geometry.source(position, tap);
                (start, first) = (from.start_of_row(pixel), group * channels.value);
                is_inside = has_pixel & (group < geometry.groups);
                outside = if group < geometry.groups { padding } else { 0 };
            }
            let address = start.wrapping_add(from.offset_of_col(first + channel));
            elements[at] = if is_inside { load_global(address, bytes) as u32 } else { outside };
            (piece, channel) =
                if channel + 1 == channels.value { (piece + 1, 0) } else { (piece, channel + 1) };
        }
        if to.col_stride == bytes.into() {
            return isa::store_global(to.at(row, unit * per_unit), packed(&elements, 8 * bytes));
        }
        for at in 0..MOST_PER_UNIT {
            if at < per_unit as usize {
                store_global(to.at(row, unit * per_unit + at as u32), bytes, elements[at].into());
            }
        }
    });
}

/// The unit that starts with these values of so many `bits`.
#[inline(always)]
pub fn packed<const COUNT: usize>(values: &[u32; COUNT], bits: u32) -> [u32; 4] {
    let mut words = [0; 4];
    for at in 0..COUNT {
        let bit = at as u32 * bits;
        if bit < 128 {
            words[bit as usize / 32] |= values[at] << (bit % 32);
        }
    }
    words
}
