//! The warp that fills stages with ordinary loads: scales, gathered rows, and what TMA cannot reach.
//!
//! A tensor map is made on the host, so it cannot stop at the end of a group of K or follow a
//! pointer array. This warp can, at any alignment, and writes the layout that TMA would.

use super::Loader;
use crate::block::{Barrier, Context, Cursor, Tile, await_barriers, lane};
use crate::isa;
use crate::isa::elements::{load_global, round_to_tf32, store_shared, swizzled};
use crate::source::Source;
use crate::source::gathered::GatheredRows;
use crate::source::group_scales::GroupScales;
use crate::source::scales::{self, PackedScales, Scales};
use crate::spec::Matrix;
use crate::spec::launch::{Feed, K_BLOCK_BYTES, PlainLoads};
use evt_core::element::DType;

pub struct PlainLoader;

impl PlainLoader {
    #[inline(always)]
    pub fn is_active(cx: &Context) -> bool {
        let has_scales = cx.shape.block_scaled || cx.shape.variant.is_packed();
        has_scales || !cx.shape.has_patches() && cx.schedule.plain_loads != PlainLoads::Never
    }
}

impl Loader for PlainLoader {
    /// Each lane arrives for its asynchronous copies, and again if it may also store.
    #[inline(always)]
    fn arrivals(cx: &Context) -> u32 {
        let stores = !cx.shape.has_patches() && !cx.schedule.plain_loads.leave_b();
        32 * (u32::from(Self::is_active(cx)) + u32::from(stores))
    }

    #[inline]
    unsafe fn run<S: Source>(cx: &Context) {
        await_barriers(cx);
        if !Self::is_active(cx) {
            return;
        }
        let mut cursor = Cursor::default();
        if cx.shape.variant.is_packed() {
            let (_, first) = Tile::await_next(cx, cursor);
            if !first.is_end() {
                GroupScales::new(cx, &first).prefetch(cx, &first);
            }
        }
        isa::wait_for_previous_kernel();
        loop {
            let (record, tile) = Tile::await_next(cx, cursor);
            if tile.is_end() {
                break;
            }
            // Apart, the loops each fit a producer's registers.
            let only_scales = cx.shape.block_scaled && cx.schedule.plain_loads == PlainLoads::Never;
            if cx.schedule.plain_loads == PlainLoads::Gathered {
                gather(cx, record, &tile);
            } else if cx.shape.variant.is_packed() {
                let scales = GroupScales::new(cx, &tile);
                let copy = |k, stage: Cursor| scales.copy(cx, k, stage.index);
                for_each_stage(cx, &tile, || tile.end_of_k_blocks(cx), copy);
            } else if only_scales && PackedScales::<false>::serve(cx, &tile) {
                copy_scales::<false>(cx, &tile);
            } else if only_scales && PackedScales::<true>::serve(cx, &tile) {
                copy_scales::<true>(cx, &tile);
            } else if only_scales {
                let scales = Scales::new(cx, &tile);
                let copy = |k, stage: Cursor| scales.copy(cx, record, k, stage.index);
                for_each_stage(cx, &tile, || tile.end_of_k_blocks(cx), copy);
            } else {
                for_each_stage(
                    cx,
                    &tile,
                    || Tile::read(record).end_of_k_blocks(cx),
                    |k, stage| {
                        fill_stage::<S>(cx, record, k, stage.index);
                        stage.signal(cx, Barrier::Full);
                    },
                );
            }
            cursor.signal(cx, Barrier::Free);
            cursor.advance(cx.schedule.record_count);
        }
    }
}

#[inline(always)]
unsafe fn copy_scales<const BY_COLUMNS: bool>(cx: &Context, tile: &Tile) {
    let scales = PackedScales::<BY_COLUMNS>::new(cx, tile);
    let copy = |k, stage: Cursor| scales.copy(cx, tile, k, stage.index);
    for_each_stage(cx, tile, || tile.end_of_k_blocks(cx), copy);
}

/// Fills A's part of the tile's stages, and any scales.
#[inline(always)]
unsafe fn gather(cx: &Context, record: u32, tile: &Tile) {
    let rows = GatheredRows::list(cx, tile);
    let group_scales = cx.shape.variant.is_packed().then(|| GroupScales::new(cx, tile));
    let block_scales = cx.shape.block_scaled.then(|| Scales::new(cx, tile));
    let copy = |k, Cursor { index: stage, .. }| {
        rows.copy(cx, k, stage);
        if let Some(scales) = &group_scales {
            scales.copy(cx, k, stage);
        }
        if let Some(of_b) = &block_scales {
            rows.copy_scales(cx, k, scales::stage_address(cx, stage));
            of_b.copy_of_b(cx, record, k, stage);
        }
    };
    for_each_stage(cx, tile, || tile.end_of_k_blocks(cx), copy);
}

/// Calls `fill` with each k-block's K and stage up to `end`. A stage waits for its copies.
#[inline(always)]
unsafe fn for_each_stage(
    cx: &Context,
    tile: &Tile,
    end: impl Fn() -> u32,
    fill: impl Fn(u32, Cursor),
) {
    let (mut stage, mut k) = (tile.stage, tile.start_of_k_blocks(cx));
    while k < end() {
        stage.wait_read(cx, Barrier::Empty);
        fill(k, stage);
        stage.signal_copies(cx, Barrier::Full);
        stage.advance(cx.schedule.stages);
        k += cx.shape.k_block_depth();
    }
}

/// It reads the tile anew for each part of the job, because a producer has few registers.
#[inline]
unsafe fn fill_stage<S: Source>(cx: &Context, record: u32, k: u32, stage: u32) {
    if cx.shape.block_scaled {
        Scales::new(cx, &Tile::read(record)).copy(cx, record, k, stage);
    }
    if Tile::read(record).loads_plainly(cx, k) {
        let to = cx.shared(stage * cx.schedule.stage_bytes);
        let sides = if cx.shape.is_gated() { 3 } else { 2 };
        for side in 0..isa::opaque(sides) {
            let tile = Tile::read(record);
            copy_side(cx, &tile, Side::new::<S>(cx, &tile, side, k, to), k);
        }
        let is_cut = cx.shape.block_scaled && k < Tile::read(record).first_k;
        for side in 0..if is_cut { isa::opaque(sides) } else { 0 } {
            let tile = Tile::read(record);
            copy_first_units(cx, &tile, Side::new::<S>(cx, &tile, side, k, to), k);
        }
    }
}

/// One k-block of A (side 0), of B or its gates (1), or of its ups (2).
struct Side {
    /// From its first row and column.
    matrix: Matrix,
    transposed: bool,
    rows: u32,
    valid_rows: u32,
    /// Its place in shared memory.
    to: u32,
}

impl Side {
    #[inline(always)]
    unsafe fn new<S: Source>(cx: &Context, tile: &Tile, side: u32, k: u32, stage: u32) -> Self {
        let (a, b) = (cx.problem.a, cx.problem.b);
        let (matrix, Feed { transposed, .. }, first, end, rows, skipped) = if side == 0 {
            let a = S::matrix(cx, &a, tile);
            (a, cx.schedule.a, tile.row, tile.end_row, cx.schedule.tile_rows, 0)
        } else {
            let b = S::matrix(cx, &b, tile).transposed();
            let b =
                cx.part(b, 1 + u32::from(cx.shape.is_gated()), side - 1, tile.cols).transposed();
            let skipped = cx.schedule.tile_rows + (side - 1) * cx.shape.tile_cols;
            (b, cx.schedule.b, tile.col, tile.cols, cx.tile_cols(), skipped)
        };
        let matrix = Matrix { address: matrix.at(first, k), ..matrix };
        let (valid_rows, to) = (end.saturating_sub(first), stage + skipped * K_BLOCK_BYTES);
        Self { matrix, transposed, rows, valid_rows, to }
    }
}

/// Where a group starts within a k-block, it leaves the units of 16 bytes up to that one's.
#[inline]
unsafe fn copy_side(cx: &Context, tile: &Tile, side: Side, k: u32) {
    let Side { matrix, transposed, rows, valid_rows, to } = side;
    let valid_k = tile.end_k - k;
    if cx.shape.block_scaled {
        let first_unit = tile.first_k.saturating_sub(k).div_ceil(16);
        let lane = lane() + tile.zero();
        if lane % 8 >= first_unit {
            copy_lines(cx, lane, to, rows, matrix, [valid_rows, valid_k]);
        }
        return isa::sync_warp();
    }
    // Transposed, each 64 rows are a box whose lines run along them, one for each element of K.
    let transposed = cx.shape.transposes() && transposed;
    let lines = if transposed { 64 } else { rows };
    let mut row = 0;
    while row < rows {
        let from = Matrix { address: matrix.at(row, 0), ..matrix };
        let valid = [valid_rows.saturating_sub(row), valid_k];
        let (from, valid) =
            if transposed { (from.transposed(), [valid[1], valid[0]]) } else { (from, valid) };
        copy_lines(cx, lane(), to + row * K_BLOCK_BYTES, lines, from, valid);
        row += lines;
    }
}

/// Fills `lines` lines of 128 bytes from the corner of `from` that is valid, and with zeros.
#[inline]
unsafe fn copy_lines(
    cx: &Context,
    lane: u32,
    to: u32,
    lines: u32,
    from: Matrix,
    [valid_lines, valid_len]: [u32; 2],
) {
    let (bytes, is_tf32) = (cx.shape.input_bytes(), cx.shape.inputs.0 == DType::Tf32);
    // A lane copies the same 16 bytes of every fourth line.
    let (unit, per_unit) = (lane % 8, 16 / bytes);
    let count = valid_len.saturating_sub(unit * per_unit).min(per_unit);
    let mut address = from.at(lane / 8, unit * per_unit);
    let is_aligned = (from.address | from.row_stride).is_multiple_of(16);
    let is_direct = is_aligned && from.col_stride == bytes.into() && !is_tf32;

    // Every lane makes the same turns, so that ptxas sees the warp stay together.
    for turn in 0..lines / 4 {
        let line = 4 * turn + lane / 8;
        let (at, count) = (
            to + swizzled(line, 16 * unit, K_BLOCK_BYTES),
            if line < valid_lines { count } else { 0 },
        );
        if is_direct {
            isa::copy_async::<16>(at, address, count * bytes);
        } else {
            for element in 0..isa::opaque(per_unit) {
                let from = address.wrapping_add(u64::from(element) * from.col_stride);
                let bits = if element < count { load_global(from, bytes) } else { 0 };
                store_shared(
                    at + element * bytes,
                    bytes,
                    if is_tf32 { round_to_tf32(bits) } else { bits },
                );
            }
        }
        address = address.wrapping_add(from.row_stride.wrapping_mul(4));
    }
}

/// The units of bytes that [`copy_side`] leaves: zeros, and then the group's first bytes. `cp.async` can
/// put zeros only after what it reads. Groups along K are aligned, or have been repacked.
#[inline]
unsafe fn copy_first_units(cx: &Context, tile: &Tile, side: Side, k: u32) {
    let Side { matrix, rows, valid_rows, to, .. } = side;
    let (start, last) = (tile.first_k - k, (tile.first_k - k - 1) & !15);
    let (end, is_readable) = ((tile.end_k - k).min(last + 16), k + last + 16 <= cx.problem.depth);
    let kept = |word: u32| {
        let from = |at: u32| u32::MAX.unbounded_shl(8 * at.saturating_sub(last + 4 * word).min(4));
        from(start) & !from(end)
    };
    for turn in 0..isa::opaque(rows.div_ceil(32)) {
        let (line, mut words) = (32 * turn + lane() + tile.zero(), [0u32; 4]);
        let (place, is_valid) = (|at| to + swizzled(line, at, K_BLOCK_BYTES), line < valid_rows);
        if line < rows {
            if is_valid & is_readable {
                words = isa::load_global(matrix.at(line, last));
            }
            for unit in 0..isa::opaque(last / 16) {
                isa::store_shared(place(16 * unit), [0u32; 4]);
            }
            let [first, second, third, fourth] = words;
            let words = [first & kept(0), second & kept(1), third & kept(2), fourth & kept(3)];
            isa::store_shared(place(last), words);
            for at in start..isa::opaque(if is_valid & !is_readable { end } else { 0 }) {
                isa::store_shared(place(at), isa::load_global::<u8>(matrix.at(line, at)));
            }
        }
        isa::sync_warp();
    }
}
