//! A multistage block's copies of an image's patches.
//!
//! A unit's pixel is a corner and some offsets. In A each line has a corner, and each k-block offsets. In B each
//! unit of a line has offsets, and each k-block corners. What lasts for the tile is listed in shared memory, since
//! it would not fit in registers.

use super::{Panel, Staging};
use crate::block::{Context, Tile, meet_block};
use crate::isa;
use crate::source::patches::Walk;
use crate::spec::Position;
use crate::spec::launch::K_BLOCK_BYTES;
use core::marker::PhantomData;

/// The units of 16 bytes in a line.
const UNITS: u32 = K_BLOCK_BYTES / 16;

/// One thread's share, or nothing if no input is loaded as patches.
pub struct PatchFeed<L> {
    /// At the next k-block of A to be copied.
    pub walk: Walk,
    /// In A, the channel of its unit at the start of the window. In B, its line.
    own: u32,
    /// The address of its first entry in the list, and its first unit's offset in a stage.
    entry: u32,
    to: u32,
    staging: PhantomData<L>,
}

impl<L: Staging> PatchFeed<L> {
    #[inline(always)]
    fn panel(cx: &Context) -> Panel {
        L::panel(cx, usize::from(!L::shape(cx).convolves()))
    }

    /// By the whole block.
    #[inline]
    pub unsafe fn new(cx: &Context, tile: &Tile) -> Self {
        let (shape, mut walk) = (L::shape(cx), Walk::default());
        if !shape.loads_patches(0) && !shape.loads_patches(1) {
            return Self { walk, own: 0, entry: 0, to: 0, staging: PhantomData };
        }
        let (sweep, panel, list) = (cx.sweep(), Self::panel(cx), cx.shared(cx.schedule.gathered));
        let ((line, byte), thread) = (panel.own_unit(tile), isa::thread_index() + tile.zero());
        let (listed, count, own, entry) = if shape.convolves() {
            let phase = sweep.phase(tile.group);
            walk = Walk::new(cx, &phase, tile.first_k);
            let channel = sweep.window.start(tile.col) + byte / shape.input_bytes();
            (phase.corner(tile.row + thread), panel.lines, channel, 16 * line)
        } else {
            let col = tile.col + 16 * thread / shape.input_bytes();
            (sweep.column(sweep.window.start(tile.row), col), panel.boxes * UNITS, line, byte)
        };
        if thread < count {
            isa::store_shared(list + 16 * thread, listed);
        }
        meet_block(cx);
        let to = panel.offset + panel.place(line, byte);
        Self { walk, own, entry: list + entry, to, staging: PhantomData }
    }

    /// Starts the next of `SHARES` shares of the copies into `stage`, of the k-block at `k` if it `exists`.
    #[inline]
    pub unsafe fn copy<const SHARE: u32, const SHARES: u32>(
        &self,
        cx: &Context,
        stage: u32,
        k: u32,
        exists: bool,
    ) {
        let panel = Self::panel(cx);
        let passes = panel.lines / panel.lines_per_pass;
        for pass in SHARE * passes / SHARES..(SHARE + 1) * passes / SHARES {
            let line = pass * panel.lines_per_pass;
            let to = stage + self.to + line * K_BLOCK_BYTES;
            if L::shape(cx).convolves() {
                let ([x, y, z], channel) = (self.walk.offsets, self.own + self.walk.channel);
                let corner = isa::load_shared(self.entry + 16 * line);
                Self::copy_unit(cx, to, corner, [x, y, z, channel], exists);
            } else {
                let corner = cx.sweep().only_phase().corner(k + self.own + line);
                for index in 0..panel.boxes {
                    let column = isa::load_shared(self.entry + 16 * UNITS * index);
                    let to = to + index * panel.lines * K_BLOCK_BYTES;
                    Self::copy_unit(cx, to, corner, column, exists);
                }
            }
        }
    }

    /// `reach` is the offsets and then the channel.
    #[inline(always)]
    unsafe fn copy_unit(cx: &Context, to: u32, corner: Position, reach: [u32; 4], exists: bool) {
        let (sweep, shape) = (cx.sweep(), L::shape(cx));
        let image = if shape.convolves() { &cx.problem.a } else { &cx.problem.b };
        let (mut row, channel) = (corner[3], reach[3]);
        let mut is_inside = exists & (row < sweep.images) & (channel < sweep.channels);
        for outer in 0..3 {
            let (at, size) = (2 - outer, sweep.axes[2 - outer].size);
            let place = corner[at].wrapping_add(reach[at]);
            is_inside &= place < size;
            row = row.wrapping_mul(size).wrapping_add(place);
        }
        let first = isa::wide_multiply_add(channel, shape.input_bytes(), image.address);
        let row = if is_inside { row } else { 0 };
        let from = isa::wide_multiply_add(row, image.strides[1] as u32, first);
        isa::copy_unit_async(to, from, is_inside);
    }
}
