//! Copies an image, or its patches along some axes, into a layout that the loaders can read.

use super::{for_my_share, split};
use crate::block::Context;
use crate::isa;
use crate::isa::elements::{load_global, store_global};
use crate::spec::launch::Given;
use crate::spec::{Axis, Matrix, Position};
use evt_core::view::ImageLayout;

/// The most elements in a unit of 16 bytes.
pub const MOST_PER_UNIT: usize = 16;

type Unit = [u32; MOST_PER_UNIT];

/// `problem.b` has `rows` x `depth` elements, in whole units, and either axis may be the contiguous one. Each
/// thread collects a unit of a row, with zeros past its end. A warp's lanes have the same unit of neighbouring
/// rows, and so move to the next tap together.
#[inline]
pub unsafe fn unfold(cx: &Context) {
    let (problem, Given { geometry, image, .. }) = (cx.problem, &cx.sweep().given);
    let (bytes, to) = (cx.shape.input_bytes(), cx.matrix(&problem.b, 0));
    let (per_unit, taps) = (16 / bytes, geometry.taps.value);
    let is_along_line = (taps == geometry.axes[0].taps.value)
        & ((taps == 1) | (geometry.groups == 1))
        & !geometry.is_transposed
        & ((image.layout == ImageLayout::Nhwc) | (image.strides[1] == bytes.into()));
    let units = problem.depth / per_unit;
    for_my_share(u64::from(problem.rows.next_multiple_of(32)) * u64::from(units), |at| {
        let (run, unit) = split(at / 32, units);
        let (row, first) = (32 * run as u32 + at as u32 % 32, unit * per_unit);
        if row >= problem.rows {
            return;
        }
        let position = geometry.position(row);
        let elements = match is_along_line {
            true => along_line(cx, position, first),
            false => anywhere(cx, position, first),
        };
        if to.col_stride == bytes.into() {
            return isa::store_global(to.at(row, first), packed(&elements, 8 * bytes));
        }
        for at in 0..MOST_PER_UNIT {
            if at < per_unit as usize {
                store_global(to.at(row, first + at as u32), bytes, elements[at].into());
            }
        }
    });
}

/// The bits of an element of padding.
#[inline(always)]
fn padding(cx: &Context) -> u32 {
    let zero_point = cx.sweep().given.geometry.zero_point.cast_unsigned();
    match cx.shape.inputs.0 {
        dtype if !dtype.is_integer() => 0,
        dtype if dtype.columns() == 1 => zero_point & 0xff,
        _ => (zero_point & 0xf) * 0x11,
    }
}

/// The unit of a patch that starts at column `first`.
#[inline(always)]
unsafe fn anywhere(cx: &Context, position: Position, first: u32) -> Unit {
    let Given { geometry, image, .. } = &cx.sweep().given;
    let (bytes, channels, from) =
        (cx.shape.input_bytes(), geometry.channels, image.image(geometry.pixels));
    let (mut piece, mut channel) = channels.divide(first);
    let (mut start, mut first, mut is_inside, mut outside) = (0, 0, false, 0);
    let mut elements = [0; MOST_PER_UNIT];
    for at in 0..MOST_PER_UNIT {
        if at >= 16 / bytes as usize {
            break;
        }
        if at == 0 || channel == 0 {
            let (group, tap) = geometry.taps.divide(piece);
            let (pixel, has_pixel) = geometry.source(position, tap);
            (start, first) = (from.start_of_row(pixel), group * channels.value);
            is_inside = has_pixel & (group < geometry.groups);
            outside = if group < geometry.groups { padding(cx) } else { 0 };
        }
        let address = start.wrapping_add(from.offset_of_col(first + channel));
        elements[at] = if is_inside { load_global(address, bytes) as u32 } else { outside };
        (piece, channel) =
            if channel + 1 == channels.value { (piece + 1, 0) } else { (piece, channel + 1) };
    }
    elements
}

/// The same in a third of the time, where the taps and the channels are each evenly spaced. So they are in a
/// first layer, and where only the layout changes.
#[inline(always)]
unsafe fn along_line(cx: &Context, [output, h, d, number]: Position, first: u32) -> Unit {
    let Given { geometry, image, .. } = &cx.sweep().given;
    let (bytes, axis, from) =
        (cx.shape.input_bytes(), &geometry.axes[0], image.image(geometry.pixels));
    let (mut line, mut has_line) = (number, true);
    for (at, output) in [(2, d), (1, h)] {
        let Axis { size, stride, padding, .. } = geometry.axes[at];
        let place = (output * stride.value).wrapping_sub(padding);
        (line, has_line) = (line.wrapping_mul(size).wrapping_add(place), has_line & (place < size));
    }
    let channels = geometry.groups * geometry.channels.value;
    let (mut tap, mut channel) =
        if axis.taps.value == 1 { (0, first) } else { geometry.channels.divide(first) };
    let corner = (output * axis.stride.value).wrapping_sub(axis.padding);
    let (start, col_stride) =
        (from.start_of_row(line.wrapping_mul(axis.size)), from.offset_of_col(1));
    let mut elements = [0; MOST_PER_UNIT];
    for at in 0..MOST_PER_UNIT {
        if at >= 16 / bytes as usize {
            break;
        }
        let (place, exists) =
            (corner.wrapping_add(tap.wrapping_mul(axis.dilation)), tap < axis.taps.value);
        let in_line = Matrix { address: start, row_stride: from.matrix.row_stride, col_stride };
        elements[at] = match exists & has_line & (place < axis.size) {
            true => load_global(in_line.at(place, channel), bytes) as u32,
            false if exists => padding(cx),
            false => 0,
        };
        (tap, channel) = if channel + 1 == channels { (tap + 1, 0) } else { (tap, channel + 1) };
    }
    elements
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
