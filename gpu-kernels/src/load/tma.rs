//! The warp that fills the stages with the copy engine.

use super::Loader;
use crate::block::{Barrier, Context, Cursor, Tile, await_barriers};
use crate::isa;
use crate::schedule::foreseen_tile;
use crate::source::Source;
use crate::spec::launch::{EDGE_MAP, Early, Feed, K_BLOCK_BYTES, PlainLoads};

#[inline]
unsafe fn prefetch_maps(cx: &Context) {
    let maps = if cx.shape.is_gated() { 3 } else { 2 };
    if cx.schedule.plain_loads != PlainLoads::Always && isa::elect_one() {
        if cx.schedule.plain_loads != PlainLoads::Gathered {
            isa::prefetch_tensor_map(cx.map(0));
        }
        for map in 1..maps {
            isa::prefetch_tensor_map(cx.map(map));
        }
        if cx.schedule.trims_a {
            isa::prefetch_tensor_map(cx.map(EDGE_MAP));
        }
    }
}

/// What a loop over k-blocks knows of an operand's boxes when it is compiled.
type Boxes = u8;
/// K is contiguous, so that the block has at most one box of each part.
const ALONG_K: Boxes = 0;
/// Each box has 64 rows.
const TRANSPOSED: Boxes = 1;
/// Nothing, and the plain loader may take some k-blocks.
const ANY: Boxes = 2;

/// This block's share of one operand's tile: every `stride`-th box from `first`. The blocks in
/// `ranks` need the same tile, and each sends its boxes to all.
#[derive(Clone, Copy)]
struct Share {
    feed: Feed,
    /// In rows of the tile.
    first: u32,
    stride: u32,
    rows: u32,
    /// In any schedule, and so a constant.
    most_rows: u32,
    /// A gated B has a map for each of its two parts.
    first_map: usize,
    has_parts: bool,
    /// Of each row in a box.
    line_bytes: u32,
    ranks: u16,
    is_shared: bool,
}

impl Share {
    #[inline(always)]
    unsafe fn of_a_and_b(cx: &Context) -> [Self; 2] {
        let ([along_m, along_n], [place_m, place_n]) = (cx.schedule.cluster, cx.multicast_place());
        let share =
            |feed: Feed, place, sharers, [rows, most_rows]: [u32; 2], first_map, ranks: u32| Self {
                feed,
                first: place * feed.box_rows,
                stride: sharers * feed.box_rows,
                rows,
                most_rows,
                first_map,
                has_parts: cx.shape.is_gated() && first_map != 0,
                line_bytes: if first_map == 0 { K_BLOCK_BYTES } else { cx.shape.k_block.b_bytes },
                ranks: ranks as u16,
                is_shared: sharers > 1,
            };
        let column = (1 << along_m) - 1;
        // One bit in every `along_m`: the digits are the patterns for 4, 2 and 1.
        let row = (0x1_5f >> (along_m / 2 * 4)) & ((1 << cx.multicast_size()) - 1);
        let (rows, cols) = (
            [cx.schedule.tile_rows, 2 * cx.shape.variant.rows as u32],
            [cx.tile_cols() << u32::from(cx.shape.is_gated()), cx.shape.variant.cols as u32],
        );
        [
            share(cx.schedule.a, place_n, along_n, rows, 0, row << place_m),
            share(cx.schedule.b, place_m, along_m, cols, 1, column << (along_m * place_n)),
        ]
    }

    #[inline(always)]
    fn is_transposed(&self, cx: &Context) -> bool {
        cx.shape.transposes() && self.feed.transposed
    }

    /// Calls `copy` with each box's offset in the tile, its map and its coordinates.
    #[inline(always)]
    fn for_each_box<const BOXES: Boxes>(
        &self,
        cx: &Context,
        [row, k, group]: [u32; 3],
        copy: impl Fn(u32, u64, [u32; 3]),
    ) {
        let has_parts = self.has_parts;
        let copy_from = |at: u32| {
            let is_up = has_parts && at >= cx.shape.tile_cols;
            let row = row + at - if is_up { cx.shape.tile_cols } else { 0 };
            let is_transposed = BOXES == TRANSPOSED || BOXES == ANY && self.is_transposed(cx);
            let coordinates = if is_transposed { [row, k, group] } else { [k, row, group] };
            copy(at * self.line_bytes, cx.map(self.first_map + usize::from(is_up)), coordinates);
        };
        if BOXES == ALONG_K {
            copy_from(self.first);
            if has_parts && self.stride < self.rows {
                copy_from(self.stride);
            }
            return;
        }
        if BOXES == TRANSPOSED {
            for turn in 0..self.most_rows.div_ceil(64) {
                let at = self.first + turn * self.stride;
                if at >= self.rows {
                    break;
                }
                copy_from(at);
            }
            return;
        }
        let mut at = self.first;
        while at < self.rows {
            copy_from(at);
            at += self.stride;
        }
    }

    /// `taker` counts the clusters that need these rows, and `start` gives a box's start from its K.
    #[inline(always)]
    unsafe fn prefetch(
        &self,
        cx: &Context,
        tile: &Tile,
        [row, group]: [u32; 2],
        taker: u32,
        start: impl Fn(u32) -> u32,
    ) {
        let Early { k_blocks, takers } = self.feed.early;
        let mut k_block = taker & (takers - 1);
        while k_block < k_blocks.min(tile.k_blocks) {
            let k = start(tile.start_of_k_blocks(cx) + k_block * cx.shape.k_block_depth());
            self.for_each_box::<ANY>(cx, [row, k, group], |_, map, at| {
                if isa::elect_one() {
                    isa::tma_prefetch(map, at, self.feed.eviction.0);
                }
            });
            k_block += takers;
        }
    }

    #[inline(always)]
    unsafe fn load<const BOXES: Boxes>(&self, cx: &Context, to: u32, origin: [u32; 3], full: u32) {
        let policy = self.feed.eviction.0;
        if self.is_shared {
            self.for_each_box::<BOXES>(cx, origin, |offset, map, at| {
                if isa::elect_one() {
                    isa::tma_load_multicast(to + offset, map, at, full, self.ranks, policy);
                }
            });
        } else {
            self.for_each_box::<BOXES>(cx, origin, |offset, map, at| {
                if isa::elect_one() {
                    isa::tma_load(to + offset, map, at, full, policy);
                }
            });
        }
    }
}

/// The element of B's rows that holds column `k`.
#[inline(always)]
fn in_b(cx: &Context, k: u32) -> u32 {
    if cx.shape.variant.is_packed() { k / (32 / cx.shape.inputs.1.code_bits()) } else { k }
}

/// Loads a tile's k-blocks. One warp runs about one instruction in five cycles, which can be too
/// slow for small tiles, so the layouts of a layer's three passes have no loop over boxes.
#[inline(always)]
unsafe fn fill<const A: Boxes, const B: Boxes>(
    cx: &Context,
    tile: &Tile,
    [a, b]: [Share; 2],
    [[row, group_a], [col, group_b]]: [[u32; 2]; 2],
    stage: &mut Cursor,
) {
    let is_trimmed = A == ALONG_K && cx.schedule.trims_a;
    let rows = if is_trimmed { cx.problem.rows.saturating_sub(row).min(a.rows) } else { a.rows };
    let is_short = is_trimmed && rows < a.first + a.feed.box_rows;
    let a = Share { first_map: if is_short { EDGE_MAP } else { 0 }, ..a };
    let is_gathered = A == ALONG_K && cx.schedule.plain_loads == PlainLoads::Gathered;
    let has_a = !is_gathered && (!is_trimmed || a.first < rows);
    let (a_boxes, box_bytes) = (cx.shape.k_block.a_boxes, a.rows * K_BLOCK_BYTES);
    let left_bytes = box_bytes - rows * K_BLOCK_BYTES;
    let expected =
        cx.schedule.stage_bytes - a_boxes * if is_gathered { box_bytes } else { left_bytes };

    let (mut k, mut left) = (tile.start_of_k_blocks(cx), tile.k_blocks);
    // As late as can be, so that the first load follows it at once.
    isa::wait_for_previous_kernel();
    while left > 0 {
        // Up to the end of the ring, every address simply grows.
        let run = left.min(cx.schedule.stages - stage.index);
        let (mut to, mut full) =
            (cx.shared(stage.index * cx.schedule.stage_bytes), Barrier::Full.at(cx, stage.index));
        let (end, last_phase) = (full + 8 * run, stage.phase ^ 1);
        loop {
            isa::mbarrier_wait(full + 8 * Barrier::Empty as u32, last_phase);
            if A == ANY && tile.loads_plainly(cx, k) {
                if isa::elect_one() {
                    isa::mbarrier_arrive(full);
                }
            } else {
                if isa::elect_one() {
                    for at in 1..a_boxes + 1 {
                        isa::leave_unspecified(to + at * box_bytes - left_bytes, left_bytes);
                    }
                    isa::mbarrier_arrive_expecting(full, expected);
                }
                b.load::<B>(cx, to + a_boxes * box_bytes, [col, in_b(cx, k), group_b], full);
                if has_a {
                    for at in 0..a_boxes {
                        let k = k + at * cx.shape.k_block_depth() / a_boxes;
                        a.load::<A>(cx, to + at * box_bytes, [row, k, group_a], full);
                    }
                }
            }
            (to, full) = (isa::opaque(to + cx.schedule.stage_bytes), isa::opaque(full + 8));
            k += cx.shape.k_block_depth();
            if full == end {
                break;
            }
        }
        stage.index += run - 1;
        stage.advance(cx.schedule.stages);
        left -= run;
    }
}

pub struct TmaLoader;

impl TmaLoader {
    /// Asks L2 for the block's share of the first k-blocks. L2 is coherent, so this is harmless even
    /// if the kernel before is still writing them.
    #[inline(always)]
    pub unsafe fn prefetch<S: Source>(cx: &Context, tile: &Tile) {
        let ([a, b], [of_a, of_b]) = (Share::of_a_and_b(cx), S::origins(cx, tile));
        let [along_m, along_n] = cx.schedule.cluster;
        let down = tile.row >> (cx.schedule.tile_rows * along_m - 1).count_ones();
        b.prefetch(cx, tile, of_b, down, |k| in_b(cx, k));
        a.prefetch(cx, tile, of_a, cx.tiles_in(tile.col) >> (along_n / 2), |k| k);
    }
}

impl Loader for TmaLoader {
    #[inline(always)]
    fn arrivals(_: &Context) -> u32 {
        1
    }

    /// The whole warp keeps count, which ptxas then does in uniform registers, and one lane acts.
    #[inline]
    unsafe fn run<S: Source>(cx: &Context) {
        prefetch_maps(cx);
        let [a, b] = Share::of_a_and_b(cx);
        let mut tile = Tile { k_blocks: Tile::END, ..Tile::default() };
        if cx.schedule.order.foreseen {
            tile = foreseen_tile(cx);
        }
        await_barriers(cx);
        let (mut cursor, mut stage) = (Cursor::default(), Cursor::default());
        if cx.schedule.order.foreseen {
            tile.describe(cx, cursor);
        } else {
            core::hint::cold_path();
            (_, tile) = Tile::await_next(cx, cursor);
        }
        while !tile.is_end() {
            cursor.signal(cx, Barrier::Free);
            cursor.advance(cx.schedule.record_count);
            let origin = S::origins(cx, &tile);
            let by_tma = cx.schedule.plain_loads.leave_b();
            // Each arm gets a loop of its own, in which what it has matched is a constant.
            let shared =
                |by_a, by_b| [Share { is_shared: by_a, ..a }, Share { is_shared: by_b, ..b }];
            let stage = &mut stage;
            match (by_tma, [a.is_transposed(cx), b.is_transposed(cx)], [a.is_shared, b.is_shared]) {
                (true, [false, false], [false, false]) => {
                    fill::<ALONG_K, ALONG_K>(cx, &tile, shared(false, false), origin, stage)
                }
                (true, [false, false], [false, true]) => {
                    fill::<ALONG_K, ALONG_K>(cx, &tile, shared(false, true), origin, stage)
                }
                (true, [false, false], [true, false]) => {
                    fill::<ALONG_K, ALONG_K>(cx, &tile, shared(true, false), origin, stage)
                }
                (true, [false, true], _) => {
                    fill::<ALONG_K, TRANSPOSED>(cx, &tile, [a, b], origin, stage)
                }
                (true, [true, true], _) => {
                    fill::<TRANSPOSED, TRANSPOSED>(cx, &tile, [a, b], origin, stage)
                }
                _ => fill::<ANY, ANY>(cx, &tile, [a, b], origin, stage),
            }
            (_, tile) = Tile::await_next(cx, cursor);
        }
        isa::let_next_kernel_start();
        // The block must outlive the last signals that the cluster's other blocks send it.
        for _ in 0..cx.schedule.stages {
            stage.wait_read(cx, Barrier::Empty);
            stage.advance(cx.schedule.stages);
        }
    }
}
