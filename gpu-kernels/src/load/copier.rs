//! The ring of stages of a multistage block, which all its threads fill with `cp.async`.
//!
//! The copies of a k-block are one group. The block meets once for each k-block, when that has landed and
//! the one before has been read. While it reads one stage, it refills the one that it has left.

use super::patches::PatchFeed;
use super::{Panel, Staging, ragged};
use crate::block::{Context, Tile, await_copies, meet_block};
use crate::isa;
use crate::schedule::WarpPosition;
use crate::source::group_scales::GroupScales;
use crate::source::scales::Scales;
use crate::spec::View;
use crate::spec::launch::{K_BLOCK_BYTES, PlainLoads};
use core::marker::PhantomData;

/// A thread's copies of one panel where they are whole aligned units, which is nearly always.
struct Feed<L, const SIDE: usize> {
    /// Its first unit in the k-block that is being asked for, and the bytes from there to the next part's.
    from: u64,
    apart: u64,
    /// The unit that it copied last. Multiplying to find the next would hold up the tensor cores.
    last: u64,
    to: u32,
    /// Between passes.
    stride: u32,
    /// The lines from its own to the matrix's edge, or if they are transposed the bytes.
    left: i32,
    /// The same if it copies this k-block, and otherwise 0.
    wanted: i32,
    /// Whether the tile is like that, and whether this k-block is too.
    serves: bool,
    is_active: bool,
    staging: PhantomData<L>,
}

impl<L: Staging, const SIDE: usize> Feed<L, SIDE> {
    /// It starts a k-block before the tile's first.
    #[inline]
    unsafe fn new(cx: &Context, tile: &Tile) -> Self {
        let panel = L::panel(cx, SIDE);
        let view = if panel.side == 0 { &cx.problem.a } else { &cx.problem.b };
        let whole = cx.matrix(&View { indirect: false, ..*view }, tile.group);
        let ((line, byte), (first, rows)) = (panel.own_unit(tile), panel.rows(cx, tile));
        let (k, bytes) = (panel.element_of(cx, tile.start_of_k_blocks(cx)), cx.shape.input_bytes());
        let (start, last) =
            (panel.part(cx, whole, 0, tile), panel.part(cx, whole, panel.parts - 1, tile));
        let stride = if panel.transposed { start.col_stride } else { start.row_stride };

        let rows = rows.min(if panel.transposed { panel.boxes * panel.lines } else { panel.lines });
        let (starts, is_gathered) =
            ([start.at(first, k), last.at(first, k)], panel.side == 0 && cx.problem.a_rows != 0);
        let ragged_end = if panel.transposed { u64::from(rows * bytes) } else { 0 };
        let serves = (cx.schedule.plain_loads != PlainLoads::Always)
            & (starts[0] | starts[1] | ragged_end).is_multiple_of(16)
            & (stride <= (u32::MAX / panel.lines_per_pass).into())
            & !is_gathered;
        // The planner sees to that where A is patches.
        let serves = serves | L::shape(cx).convolves() | L::shape(cx).loads_patches(SIDE);
        // A matrix of one line may have any stride.
        let stride = stride as u32 & !15;
        let apart = starts[1].wrapping_sub(starts[0]);
        let half = |shift: u32| u64::from(isa::uniform((apart >> shift) as u32)) << shift;
        let mut feed = Self {
            from: isa::wide_multiply_add(line, stride, starts[0].wrapping_add(byte.into())),
            apart: if panel.parts == 1 { 0 } else { half(0) | half(32) },
            last: 0,
            to: panel.place(line, byte),
            stride: isa::uniform(stride.wrapping_mul(panel.lines_per_pass)),
            left: if panel.transposed {
                (rows * bytes).wrapping_sub(byte)
            } else {
                rows.wrapping_sub(line)
            }
            .cast_signed(),
            wanted: 0,
            serves,
            is_active: false,
            staging: PhantomData,
        };
        feed.move_by(feed.step(cx).wrapping_neg());
        feed
    }

    /// The bytes from one k-block to the next.
    #[inline(always)]
    fn step(&self, cx: &Context) -> u64 {
        let Panel { transposed, boxes, lines, line_bytes, lines_per_pass, .. } = L::panel(cx, SIDE);
        if transposed {
            u64::from(self.stride / lines_per_pass) * u64::from(lines)
        } else {
            (boxes * line_bytes).into()
        }
    }

    #[inline(always)]
    fn move_by(&mut self, bytes: u64) {
        self.from = self.from.wrapping_add(bytes);
    }

    /// Moves to the next k-block, and copies that if it can.
    #[inline(always)]
    fn advance(&mut self, cx: &Context, is_whole: bool) {
        self.move_by(self.step(cx));
        let is_active = is_whole & self.serves;
        // Or the outcome of each copy's test would hold a register.
        let wanted = isa::opaque(if is_active { self.left.cast_unsigned() } else { 0 });
        (self.is_active, self.wanted) = (is_active, wanted.cast_signed());
    }

    /// Starts the next of `SHARES` shares of the copies into `stage`. That is read even if its k-block
    /// does not exist, by a loop that looks ahead.
    #[inline]
    unsafe fn copy<const SHARE: u32, const SHARES: u32>(
        &mut self,
        cx: &Context,
        stage: u32,
        exists: bool,
    ) {
        let panel = L::panel(cx, SIDE);
        let step = panel.lines_per_pass;
        let passes = panel.lines.div_ceil(step);
        let count = panel.parts * panel.boxes * passes;
        for turn in SHARE * count / SHARES..(SHARE + 1) * count / SHARES {
            let (part, index) = (turn / passes / panel.boxes, turn / passes % panel.boxes);
            let (line, byte) = (turn % passes * step, index * K_BLOCK_BYTES);
            let first = self.from.wrapping_add(if part == 0 { 0 } else { self.apart });
            let from =
                if line == 0 { first } else { isa::wide_multiply_add(self.stride, 1, self.last) };
            self.last = from;
            let in_box = line * panel.line_bytes;
            let has_line =
                line + step <= panel.lines || self.to + in_box < panel.lines * panel.line_bytes;
            let is_inside = self.wanted > if panel.transposed { byte } else { line }.cast_signed();
            let to = stage + self.to + panel.box_at(part, index) + in_box;
            isa::copy_unit_async_if(is_inside & has_line, to, from.wrapping_add(byte.into()));
            if (self.is_active | !exists) & has_line & !is_inside {
                isa::leave_unspecified(to, 16);
            }
        }
    }
}

/// A thread's walk through one tile's stages.
pub struct Copier<'a, L> {
    pub cx: &'a Context<'a>,
    pub position: WarpPosition,
    a: Feed<L, 0>,
    b: Feed<L, 1>,
    /// It takes the place of one of those.
    patches: PatchFeed<L>,
    /// Of the k-block that is being asked for.
    k: u32,
    /// Where the tile's k-blocks end, and the group's K.
    end: u32,
    end_k: u32,
    first_k: u32,
    /// The numbers of the stage that is being read, and of the one that is being filled.
    pub stage: u32,
    filling: u32,
}

impl<'a, L: Staging> Copier<'a, L> {
    /// Asks for the block's first k-blocks, and waits for one. `tile` is the whole block's, and has some.
    #[inline]
    pub unsafe fn start(cx: &'a Context<'a>, tile: &Tile, position: WarpPosition) -> Self {
        let patches = PatchFeed::new(cx, tile);
        let in_filter = Tile { group: patches.walk.tap, first_k: patches.walk.channel, ..*tile };
        let mut copier = Self {
            cx,
            position,
            a: Feed::new(cx, tile),
            b: Feed::new(cx, if L::shape(cx).convolves() { &in_filter } else { tile }),
            patches,
            // These then leave the threads' registers to the fragments.
            k: isa::uniform(tile.start_of_k_blocks(cx).wrapping_sub(cx.shape.k_block_depth())),
            end: isa::uniform(tile.end_of_k_blocks(cx)),
            end_k: isa::uniform(tile.end_k),
            first_k: tile.first_k,
            stage: 0,
            filling: 0,
        };
        while copier.filling + 1 < cx.schedule.stages {
            copier.refill();
            isa::commit_copies();
            copier.filling += 1;
        }
        copier.meet();
        copier
    }

    /// The address of the stage that is being read.
    #[inline(always)]
    pub fn address(&self) -> u32 {
        self.address_of(self.stage)
    }

    #[inline(always)]
    fn address_of(&self, stage: u32) -> u32 {
        self.cx.shared(stage * self.cx.schedule.stage_bytes)
    }

    /// Under what number the squad's scales of a stage lie.
    #[inline(always)]
    pub fn scales_of(&self, stage: u32) -> u32 {
        stage * self.cx.shape.variant.abreast() + self.position.squad()
    }

    /// The plain loop over `k_blocks` of any kind, and at least one.
    #[inline(always)]
    pub unsafe fn for_each_k_block(&mut self, mut k_blocks: u32, mut multiply: impl FnMut(&Self)) {
        loop {
            self.refill();
            multiply(self);
            k_blocks -= 1;
            if k_blocks == 0 {
                return;
            }
            self.turn();
        }
    }

    /// Moves to the next stage. The warp must have read all that it needs of the last, and have started
    /// all of its copies.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn turn(&mut self) {
        isa::commit_copies();
        self.meet();
        self.filling = self.stage;
        self.stage = if self.stage + 1 == self.cx.schedule.stages { 0 } else { self.stage + 1 };
    }

    /// How many of the tile's `k_blocks` it can read before it must copy more than whole aligned units.
    #[inline(always)]
    pub fn smooth_k_blocks(&self, k_blocks: u32) -> u32 {
        match k_blocks.checked_sub(self.cx.schedule.stages) {
            None => k_blocks,
            Some(_) if !(self.a.serves & self.b.serves) => 0,
            Some(before_last) if self.end > self.end_k => before_last,
            Some(_) => k_blocks,
        }
    }

    /// Gives the free stage to the next k-block, which is such a one and has no scales, or does not exist.
    #[inline(always)]
    pub fn aim_smoothly(&mut self) {
        self.k = self.k.wrapping_add(L::shape(self.cx).k_block_depth());
        self.a.advance(self.cx, self.k < self.end);
        self.b.advance(self.cx, self.k < self.end);
    }

    /// Starts one of several shares of its copies. Spread between products, they hold up none.
    #[inline(always)]
    pub unsafe fn copy<const SHARE: u32, const SHARES: u32>(&mut self) {
        let (to, exists) = (self.address_of(self.filling), self.k < self.end);
        let (cx, shape) = (self.cx, L::shape(self.cx));
        match shape.loads_patches(0) {
            true => self.patches.copy::<SHARE, SHARES>(cx, to, self.k, exists),
            false => self.a.copy::<SHARE, SHARES>(cx, to, exists),
        }
        match shape.loads_patches(1) {
            true => self.patches.copy::<SHARE, SHARES>(cx, to, self.k, exists),
            false => self.b.copy::<SHARE, SHARES>(cx, to, exists),
        }
        if shape.convolves() && SHARE + 1 == SHARES {
            self.walk_on();
        }
    }

    /// Moves to A's next k-block, and where that is another tap's, to that matrix of the filter.
    #[inline(always)]
    fn walk_on(&mut self) {
        let (cx, walk) = (self.cx, &mut self.patches.walk);
        let ([tap_stride, _, col_stride], tap) = (cx.problem.b.strides, walk.tap);
        walk.advance(cx);
        if walk.channel == 0 {
            let on = u64::from(walk.tap.wrapping_sub(tap)).wrapping_mul(tap_stride);
            self.b.move_by(on.wrapping_sub(u64::from(cx.sweep().span.value) * col_stride));
        }
    }

    /// Waits for the oldest k-block. Of those after it, a large tile needs only one in flight.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    unsafe fn meet(&self) {
        let later = self.cx.schedule.stages - 2;
        if !L::shape(self.cx).variant.is_large() {
            await_copies(later);
        } else {
            isa::await_copies::<1>();
            if later == 0 {
                isa::await_copies::<0>();
            }
        }
        meet_block(self.cx);
    }

    /// Gives the free stage to the next k-block, if there is one, and starts all of its copies.
    #[inline]
    unsafe fn refill(&mut self) {
        let (cx, shape, stage) = (self.cx, L::shape(self.cx), self.filling);
        let depth = shape.k_block_depth();
        self.k = self.k.wrapping_add(depth);
        let exists = self.k < self.end;
        let is_whole =
            (self.k + depth <= self.end_k) & (!shape.block_scaled | (self.k >= self.first_k));
        self.a.advance(cx, exists & is_whole);
        self.b.advance(cx, exists & is_whole);
        let (a, b) = (&self.a, &self.b);
        if !shape.convolves() && exists & !(a.is_active & b.is_active) {
            core::hint::cold_path();
            if !a.is_active {
                ragged::copy::<L, 0>(cx, self.address_of(stage), self.k);
            }
            if !shape.loads_patches(1) && !b.is_active {
                ragged::copy::<L, 1>(cx, self.address_of(stage), self.k);
            }
        }
        let has_scales = shape.block_scaled || shape.variant.is_packed();
        if has_scales && exists && self.position.slab_row() == 0 {
            let record = Tile::record_of_squad(cx, self.position.squad());
            let (tile, to) = (Tile::read(record), self.scales_of(stage));
            if shape.block_scaled {
                Scales::new(cx, &tile).copy_gathered(cx, record, self.k, to);
            } else {
                GroupScales::new(cx, &tile).copy(cx, self.k, to);
            }
            isa::sync_warp();
        }
        self.copy::<0, 1>();
    }
}
