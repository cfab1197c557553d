//! The warp that fills the stages with the copy engine.

use super::share::{ALONG_K, ANY, Boxes, Share, TRANSPOSED};
use super::{Loader, im2col};
use crate::block::{Barrier, Context, Cursor, Tile, await_barriers};
use crate::isa;
use crate::schedule::foreseen_tile;
use crate::source::Source;
use crate::spec::launch::{EDGE_MAP, K_BLOCK_BYTES, PlainLoads};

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
                (_, [_, false], _) if cx.shape.loads_patches(0) => {
                    im2col::fill_a::<ALONG_K>(cx, &tile, [a, b], stage)
                }
                _ if cx.shape.loads_patches(0) => {
                    im2col::fill_a::<TRANSPOSED>(cx, &tile, [a, b], stage)
                }
                _ if cx.shape.loads_patches(1) => im2col::fill_b(cx, &tile, [a, b], stage),
                _ if cx.shape.has_patches() => {
                    fill::<ALONG_K, ALONG_K>(cx, &tile, [a, b], origin, stage)
                }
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
