//! How a kernel goes over an image's patches.
//!
//! A k-block of A, or a box of B, is one tap's run of channels. So each tap's channels are padded to a whole
//! *span*. A strided transposed convolution is a batch of *phases*: the outputs that lie alike between two
//! pixels, with just the taps that reach a pixel from there.

use super::INPUT_MAPS;
use crate::spec::{Divisor, Geometry, Position, View};

/// A phase's image has a tensor map for each set of axes along which the phase may be short. They take the
/// places of the epilogue's, which cannot follow its rows.
pub const PHASE_MAPS: usize = INPUT_MAPS + 7;

/// A kernel's third parameter, if an input is patches. That image's channels are adjacent, in whole aligned
/// units of 16 bytes. A filter is a batch with a matrix for each tap.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub axes: [SweptAxis; 3],
    pub rank: u32,
    pub images: u32,
    /// Of all the groups, in elements.
    pub channels: u32,
    pub span: Divisor,
    pub window: Window,
    /// If so, a list of its tile's true rows follows each record's header.
    pub has_phases: Flag,
    /// Whether a tile's window has channels that some of its columns multiply by zeros.
    pub mixes_groups: Flag,
    /// The address of an `i32` for each row of B, which the zero point adds to its sums, or 0 for none.
    pub excess: u64,
    pub regrouped: Regrouped,
    pub given: Given,
}

/// A parameter that is tested all through a kernel.
///
/// A `bool` is masked once it is loaded. ptxas 13.0 can keep that result in a uniform register, give the register
/// to another value, and still test it. A whole word it loads again.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Flag(u32);

impl Flag {
    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Flag {
    fn from(is_set: bool) -> Self {
        Self(is_set.into())
    }
}

/// The convolution as it was called.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Given {
    pub geometry: Geometry,
    pub image: View,
    pub filter: View,
}

/// The image's channels that a tile reads: those of the groups that its output channels are in.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Of each group.
    pub output_channels: Divisor,
    pub channels: Divisor,
    /// The output channels of a tile. Only one that lies within a group may have another number.
    pub width: Divisor,
    /// Clears the bits of a channel that count within a unit of 16 bytes.
    pub unit_mask: u32,
}

impl Window {
    /// The first channel, for the tile that starts at `output`.
    #[inline(always)]
    pub fn start(&self, output: u32) -> u32 {
        (self.output_channels.divide(output).0 * self.channels.value) & self.unit_mask
    }

    /// The same for the tile that holds `output`.
    #[inline(always)]
    pub fn start_around(&self, output: u32) -> u32 {
        self.start(output - self.width.divide(output).1)
    }
}

/// The sums of a weight gradient whose columns, as they are multiplied, are not the true ones. Each part of K leaves a
/// row-major matrix of words that covers all its tiles, and the true sums go to another of that size.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Regrouped {
    /// Both are 0 where the columns are the true ones.
    pub rows: u32,
    pub cols: u32,
}

impl Regrouped {
    #[inline(always)]
    pub fn part_bytes(&self) -> u64 {
        4 * u64::from(self.rows) * u64::from(self.cols)
    }
}

/// A phase's row `j` along this axis has its *corner* at pixel `corner + j * step`, and each tap reads at some
/// *offset* from there. Pixels and steps between offsets may be negative.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct SweptAxis {
    /// The rows of the first `long_phases`, and of the others, which have one fewer.
    pub counts: [Divisor; 2],
    pub step: u32,
    pub corner: u32,
    pub size: u32,
    pub taps: Divisor,
    /// From one of a phase's taps to its next.
    pub tap_step: Divisor,
    pub offset_step: u32,
    /// That of the filter's first tap, and the output at which that tap's phase starts.
    pub first_offset: u32,
    pub first_output: u32,
    pub dilation: u32,
    pub phases: Divisor,
    pub long_phases: u32,
    pub outputs: u32,
}

/// One phase along one axis.
#[derive(Clone, Copy)]
pub struct PhaseAxis {
    pub first_output: u32,
    pub count: Divisor,
    pub is_short: bool,
    pub first_tap: u32,
    pub first_offset: u32,
    pub taps: u32,
}

impl SweptAxis {
    #[inline(always)]
    fn only_phase(&self) -> PhaseAxis {
        PhaseAxis {
            first_output: 0,
            count: self.counts[0],
            is_short: false,
            first_tap: 0,
            first_offset: self.first_offset,
            taps: self.taps.value,
        }
    }

    /// Phases are numbered by their first tap. Those between, which no tap reaches, come last.
    #[inline(always)]
    fn phase(&self, number: u32) -> PhaseAxis {
        let (between, first_tap) = self.tap_step.divide(number);
        let (back, first_output) =
            self.phases.divide(first_tap * self.dilation + between + self.first_output);
        let (taps, _) = self.tap_step.divide(self.taps.value + self.tap_step.value - 1 - first_tap);
        let is_short = first_output >= self.long_phases;
        PhaseAxis {
            first_output,
            count: self.counts[0].or_if(is_short, self.counts[1]),
            is_short,
            first_tap,
            first_offset: self.first_offset.wrapping_sub(back),
            taps: if between == 0 { taps } else { 0 },
        }
    }
}

/// The rows and the taps of one of a problem's groups. Without phases, it has them all.
#[derive(Clone, Copy)]
pub struct Phase<'a> {
    sweep: &'a Sweep,
    pub axes: [PhaseAxis; 3],
}

impl Sweep {
    #[inline(always)]
    pub fn only_phase(&self) -> Phase<'_> {
        let [w, h, d] = &self.axes;
        Phase { sweep: self, axes: [w.only_phase(), h.only_phase(), d.only_phase()] }
    }

    #[inline(always)]
    pub fn phase(&self, mut number: u32) -> Phase<'_> {
        let mut phase = self.only_phase();
        if self.has_phases.is_set() {
            for at in 0..3 {
                let (rest, own) = self.axes[at].phases.divide(number);
                if at < 2 || self.axes[at].phases.value > 1 {
                    (number, phase.axes[at]) = (rest, self.axes[at].phase(own));
                }
            }
        }
        phase
    }

    /// For a column of a weight gradient as it is multiplied: its tap's offsets, and then its channel. Past
    /// the last tap, that is past the image's.
    #[inline(always)]
    pub fn column(&self, window_start: u32, col: u32) -> [u32; 4] {
        let ((mut tap, channel), mut found) = (self.span.divide(col), [0; 4]);
        for at in 0..3 {
            let (rest, own) = self.axes[at].taps.divide(tap);
            (tap, found[at]) = (rest, own * self.axes[at].offset_step);
        }
        found[3] = if tap == 0 { window_start + channel } else { self.channels };
        found
    }
}

impl Phase<'_> {
    #[inline(always)]
    pub fn rows(&self) -> u32 {
        let mut rows = self.sweep.images;
        for at in 0..3 {
            rows *= self.sweep.axes[at].counts[0].value - u32::from(self.axes[at].is_short);
        }
        rows
    }

    #[inline(always)]
    pub fn depth(&self) -> u32 {
        self.axes[0].taps * self.axes[1].taps * self.axes[2].taps * self.sweep.span.value
    }

    /// The index of its image's tensor map.
    #[inline(always)]
    pub fn map(&self) -> usize {
        let [w, h, d] = &self.axes;
        Self::map_of(
            u32::from(w.is_short) | u32::from(h.is_short) << 1 | u32::from(d.is_short) << 2,
        )
    }

    /// The same for those that are short along the axes whose bits are set.
    #[inline(always)]
    pub fn map_of(short_axes: u32) -> usize {
        if short_axes == 0 { 0 } else { INPUT_MAPS - 1 + short_axes as usize }
    }

    #[inline(always)]
    fn position(&self, row: u32) -> Position {
        let mut position = [0, 0, 0, row];
        for at in 0..3 {
            (position[3], position[at]) = self.axes[at].count.divide(position[3]);
        }
        position
    }

    /// That of one of its rows along each axis, and then the row's image.
    #[inline(always)]
    pub fn corner(&self, row: u32) -> Position {
        let mut corner = self.position(row);
        for at in 0..3 {
            let axis = &self.sweep.axes[at];
            corner[at] = axis.corner.wrapping_add(corner[at] * axis.step);
        }
        corner
    }

    /// The row of the whole product that one of its rows is.
    #[inline(always)]
    pub fn true_row(&self, row: u32) -> u32 {
        let position = self.position(row);
        let mut row = position[3];
        for outer in 0..3 {
            let (axis, at) = (&self.sweep.axes[2 - outer], 2 - outer);
            let output = self.axes[at].first_output + position[at] * axis.phases.value;
            row = row.wrapping_mul(axis.outputs).wrapping_add(output);
        }
        row
    }
}
