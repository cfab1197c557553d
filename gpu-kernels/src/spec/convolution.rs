//! The matrix of an image's patches, and the filter that multiplies it, element by element.
//!
//! The patches have a row for each output pixel, and a column for each *tap* of the filter and each channel of a
//! group. In a transposed convolution the image is the gradient, and the outputs are what was convolved.

use super::{Divisor, View, reordered_place};
use evt_core::view::ImageLayout;

/// Which input of a line is patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchesIn {
    Neither,
    /// B is the filter.
    A,
    /// They are transposed, and A is the transposed gradient of the outputs.
    B,
}

/// One axis of the image. All that its filter reaches, and its stride times its dilation, are under 2³⁰.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub size: u32,
    pub outputs: Divisor,
    pub taps: Divisor,
    pub stride: Divisor,
    pub dilation: u32,
    /// Before the first pixel. That after the last follows from the rest.
    pub padding: u32,
}

impl Axis {
    /// One whose outputs are its pixels.
    pub const fn plain(size: u32) -> Self {
        let one = Divisor::new(1);
        Self { size, outputs: Divisor::new(size), taps: one, stride: one, dilation: 1, padding: 0 }
    }
}

/// A convolution. Where its product is empty or has no K, only the axes hold.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The innermost first. Those past the rank have one pixel.
    pub axes: [Axis; 3],
    pub rank: u32,
    pub images: u32,
    pub groups: u32,
    /// Of each group: the image's channels, in elements, and the outputs'.
    pub channels: Divisor,
    pub output_channels: Divisor,
    /// What padding holds, and every value is taken less.
    pub zero_point: i32,
    pub is_transposed: bool,
    /// Along all the axes together.
    pub pixels: Divisor,
    pub output_pixels: Divisor,
    pub taps: Divisor,
}

/// An output pixel's place along each axis, and then its image.
pub type Position = [u32; 4];

impl Geometry {
    /// One whose patches are the image itself.
    pub fn plain(images: u32, pixels: u32, channels: u32) -> Self {
        let (one, all) = (Divisor::new(1), Divisor::new(pixels));
        Self {
            axes: [Axis::plain(pixels), Axis::plain(1), Axis::plain(1)],
            rank: 1,
            images,
            groups: 1,
            channels: Divisor::new(channels),
            output_channels: one,
            zero_point: 0,
            is_transposed: false,
            pixels: all,
            output_pixels: all,
            taps: one,
        }
    }

    /// The same along other axes, unless the pixels of an image or the taps would be 2³¹ or more.
    pub fn with_axes(self, axes: [Axis; 3]) -> Option<Self> {
        let total = |of: fn(&Axis) -> u32| {
            let product = axes.iter().map(of).try_fold(1, u32::checked_mul);
            product.filter(|&product| product < 1 << 31).map(Divisor::new)
        };
        Some(Self {
            axes,
            pixels: total(|axis| axis.size)?,
            output_pixels: total(|axis| axis.outputs.value)?,
            taps: total(|axis| axis.taps.value)?,
            ..self
        })
    }

    /// Whether its outputs differ in which taps reach a pixel.
    pub fn has_phases(&self) -> bool {
        self.is_transposed && self.axes.iter().any(|axis| axis.stride.value > 1)
    }

    /// That of a row of the patches.
    #[inline(always)]
    pub fn position(&self, row: u32) -> Position {
        let mut position = [0, 0, 0, row];
        for at in 0..3 {
            (position[3], position[at]) = self.axes[at].outputs.divide(position[3]);
        }
        position
    }

    /// The row of the image that a tap reads, and whether there is one.
    #[inline(always)]
    pub fn source(&self, position: Position, mut tap: u32) -> (u32, bool) {
        let (mut places, mut is_inside) = ([0; 3], true);
        for at in 0..3 {
            let (axis, own) = (&self.axes[at], self.axes[at].taps.divide(tap));
            let (output, reach) = (position[at], own.1 * axis.dilation);
            if self.is_transposed {
                let spread = (output + axis.padding).wrapping_sub(reach);
                let (place, between) = axis.stride.divide(spread & (u32::MAX >> 1));
                is_inside &= (between == 0) & (spread.cast_signed() >= 0);
                places[at] = place;
            } else {
                places[at] = (output * axis.stride.value + reach).wrapping_sub(axis.padding);
            }
            is_inside &= places[at] < axis.size;
            tap = own.0;
        }
        let mut row = position[3];
        for at in 0..3 {
            row = row.wrapping_mul(self.axes[2 - at].size).wrapping_add(places[2 - at]);
        }
        (row, is_inside)
    }

    /// The filter's value for a column of the product, a tap, and a channel of the column's group. That is the
    /// address of its element, and in a 4-bit one which half. Channels here count values, and not elements.
    #[inline(always)]
    pub fn weight(&self, filter: &View, col: u32, tap: u32, channel: u32) -> (u64, u32) {
        let halves = filter.dtype.columns() as u32 / 2;
        let (per_group, outputs) = (self.channels.value << halves, self.output_channels);
        let (group, within) = outputs.divide(col);
        // The filter is as the forward convolution has it.
        let ([row, rows], [value, values]) = match self.is_transposed {
            true => ([group * per_group + channel, per_group], [within, outputs.value]),
            false => ([col, outputs.value], [channel, per_group]),
        };
        let (element, elements) = (value >> halves, values >> halves);
        let (image, taps) = (filter.image(self.taps), self.taps.value);
        let address = match filter.layout {
            ImageLayout::Nhwc => image.matrix.at(row, tap * elements + element),
            layout if layout.is_reordered() => {
                let (rows, plane) = (rows * self.groups, element >> image.plane_shift);
                let place = reordered_place(row, 1 << (image.plane_shift + halves));
                let line = u64::from(plane * taps + tap) * u64::from(rows) + u64::from(place);
                image.matrix.at(0, element - (plane << image.plane_shift))
                    + line * image.matrix.row_stride
            }
            _ => image.at(row * taps + tap, element),
        };
        (address, value & halves)
    }
}
