//! Where the elements of a batch of images lie.

use super::{Divisor, Matrix, View};
use evt_core::view::ImageLayout;

/// A matrix with a row for each pixel and a column for each channel. Each image may be *planes*, which hold a
/// few channels of all its pixels.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    /// The first plane.
    pub matrix: Matrix,
    pixels: Divisor,
    /// The logarithm of a plane's columns.
    pub plane_shift: u32,
    plane_stride: u64,
    /// The bytes of an image's other planes.
    later_planes: u64,
}

impl View {
    /// It is one matrix, whose images have so many `pixels`.
    #[inline(always)]
    pub fn image(&self, pixels: Divisor) -> Image {
        let [_, row_stride, col_stride] = self.strides;
        let has_planes = self.layout != ImageLayout::Nhwc;
        let plane_stride = if has_planes { u64::from(pixels.value) * row_stride } else { 0 };
        let plane_shift = (row_stride as u32).wrapping_sub(col_stride as u32).count_ones();
        Image {
            matrix: Matrix { address: self.address, row_stride, col_stride },
            pixels,
            plane_shift: if has_planes { plane_shift } else { 31 },
            plane_stride,
            later_planes: u64::from(self.extent.wrapping_sub(1)).wrapping_mul(plane_stride),
        }
    }
}

impl Image {
    /// The address of a pixel's first channel.
    #[inline(always)]
    pub fn start_of_row(&self, row: u32) -> u64 {
        let (image, _) = self.pixels.divide(row);
        self.matrix.at(row, 0).wrapping_add(u64::from(image).wrapping_mul(self.later_planes))
    }

    /// The bytes from there to another channel.
    #[inline(always)]
    pub fn offset_of_col(&self, col: u32) -> u64 {
        let plane = col.wrapping_shr(self.plane_shift);
        let within = col - plane.wrapping_shl(self.plane_shift);
        let in_plane = u64::from(within).wrapping_mul(self.matrix.col_stride);
        u64::from(plane).wrapping_mul(self.plane_stride).wrapping_add(in_plane)
    }

    /// An element's address.
    #[inline(always)]
    pub fn at(&self, row: u32, col: u32) -> u64 {
        self.start_of_row(row).wrapping_add(self.offset_of_col(col))
    }
}

/// Where a filter that is reordered for so many `ways` has an output channel. Each of the four lanes that share
/// a row of `mma.sync`'s sums then holds a quarter of a run, in order.
#[inline(always)]
pub fn reordered_place(channel: u32, ways: u32) -> u32 {
    let (within, quarter) = (channel & (ways - 1), ways / 4);
    let (lane, in_lane) = (within >> quarter.trailing_zeros(), within & (quarter - 1));
    channel - within + in_lane / 2 * 8 + lane * 2 + in_lane % 2
}
