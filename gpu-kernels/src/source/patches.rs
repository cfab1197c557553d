//! An image's patches as A or B.

use super::Source;
use crate::block::{Context, Tile};
use crate::isa;
use crate::spec::launch::{Phase, RECORD_HEADER_BYTES};
use crate::spec::{Matrix, PatchesIn, View};

/// What of a convolution is loaded as matrices: a weight gradient's A, and patches that were written out.
pub struct Patches;

impl Patches {
    /// The row of B that holds a tile's column 0.
    #[inline(always)]
    pub fn first_row_of_b(cx: &Context, tile: &Tile) -> u32 {
        if cx.shape.patches == PatchesIn::B { cx.sweep().window.start(tile.row) } else { 0 }
    }
}

impl Source for Patches {
    #[inline(always)]
    fn origins(cx: &Context, tile: &Tile) -> [[u32; 2]; 2] {
        [[tile.row, 0], [Self::first_row_of_b(cx, tile) + tile.col, 0]]
    }

    #[inline(always)]
    unsafe fn matrix(cx: &Context, view: &View, _: &Tile) -> Matrix {
        cx.matrix(view, 0)
    }
}

/// Where a k-block of A lies in its patches: through a tap's channels, and then through its phase's taps.
#[derive(Clone, Copy, Default)]
pub struct Walk {
    /// From the start of the tile's window.
    pub channel: u32,
    /// The tap's number in the filter, its place along each axis, and its offsets.
    pub tap: u32,
    places: [u32; 3],
    pub offsets: [u32; 3],
    /// What those of the inner axes go back to.
    first_places: [u32; 2],
    first_offsets: [u32; 2],
}

impl Walk {
    /// At the k-block that starts at `k`.
    #[inline(always)]
    pub fn new(cx: &Context, phase: &Phase, k: u32) -> Self {
        let ((mut passed, channel), [w, h, d]) = (cx.sweep().span.divide(k), &phase.axes);
        let mut walk = Self {
            channel,
            tap: 0,
            places: [w.first_tap, h.first_tap, d.first_tap],
            offsets: [w.first_offset, h.first_offset, d.first_offset],
            first_places: [w.first_tap, h.first_tap],
            first_offsets: [w.first_offset, h.first_offset],
        };
        if passed != 0 {
            core::hint::cold_path();
            for at in 0..3 {
                let taps = isa::opaque(phase.axes[at].taps).max(1);
                walk.step(cx, at, if at == 2 { passed } else { passed % taps });
                passed /= taps;
            }
        }
        walk.number_tap(cx);
        walk
    }

    #[inline(always)]
    fn step(&mut self, cx: &Context, at: usize, taps: u32) {
        let axis = &cx.sweep().axes[at];
        self.places[at] = self.places[at].wrapping_add(taps.wrapping_mul(axis.tap_step.value));
        self.offsets[at] = self.offsets[at].wrapping_add(taps.wrapping_mul(axis.offset_step));
    }

    #[inline(always)]
    fn number_tap(&mut self, cx: &Context) {
        let ([w, h, d], axes) = (self.places, &cx.sweep().axes);
        let line = d.wrapping_mul(axes[1].taps.value).wrapping_add(h);
        self.tap = line.wrapping_mul(axes[0].taps.value).wrapping_add(w);
    }

    /// Moves to the next k-block, which need not exist.
    #[inline(always)]
    pub fn advance(&mut self, cx: &Context) {
        self.channel += cx.shape.k_block_depth();
        if self.channel != cx.sweep().span.value {
            return;
        }
        self.channel = 0;
        self.step(cx, 0, 1);
        for at in 0..2 {
            if self.places[at] < cx.sweep().axes[at].taps.value {
                break;
            }
            (self.places[at], self.offsets[at]) = (self.first_places[at], self.first_offsets[at]);
            self.step(cx, at + 1, 1);
        }
        self.number_tap(cx);
    }
}

/// Lists the true rows of a phase's tile in its record. Those past the end repeat the last.
#[inline]
pub unsafe fn list_rows(cx: &Context, record: u32, tile: &Tile) {
    let (phase, lane) = (cx.sweep().phase(tile.group), tile.lane(cx));
    for turn in 0..isa::opaque(cx.padded_rows() / 32) {
        let row = (tile.row + 32 * turn + lane).min(tile.end_row.saturating_sub(1));
        let to = record + RECORD_HEADER_BYTES + 4 * (32 * turn + lane);
        isa::store_shared(to, phase.true_row(row));
    }
    isa::sync_warp();
}
