//! Block scales, on their way to shared memory.
//!
//! A stage's scales are one for each row of the tile, and then B's: one for each run of
//! `scale_cols` columns where they are coarse, or else one for each column.

use crate::block::{Context, Tile, lane, per_col_offset};
use crate::isa;
use crate::spec::launch::scale_bytes;
use crate::spec::{Matrix, SCALE_DEPTH};

/// A tile's scales, as one lane sees them. Past the edge they are zeros.
pub struct Scales {
    /// From this lane's first row, and from its run of columns if they are coarse.
    a: Matrix,
    b: Matrix,
    rows: u32,
    is_coarse: bool,
    /// The bytes of B's scales that this lane may read. In an `Option`, ptxas would keep the last tile's alive.
    b_bytes: u32,
}

/// Where a stage's scales lie.
#[inline(always)]
pub fn stage_address(cx: &Context, stage: u32) -> u32 {
    let address =
        cx.shared(cx.schedule.scales) + stage * scale_bytes(&cx.shape.variant, cx.padded_rows());
    // This changes no bit. It keeps ptxas from adding a lane's offset ahead of the tiles, in a register
    // that a multistage warp lacks.
    if cx.shape.is_multistage() { address & !3 } else { address }
}

/// The row of B's scales for column `at` of the tile, counting the ups after the gates, and the
/// bytes to read there.
#[inline(always)]
fn row_of(cx: &Context, tile: &Tile, at: u32) -> (u32, u32) {
    let (part, col) = (at / cx.shape.tile_cols, tile.col + at % cx.shape.tile_cols);
    let row = if cx.shape.is_gated() {
        cx.problem.gate.column(part as usize % 2, col, tile.cols)
    } else {
        col
    };
    let inside = (at < cx.shape.variant.cols as u32) & (col < tile.cols);
    (row >> cx.problem.scale_b_shift, 4 * u32::from(inside))
}

impl Scales {
    #[inline]
    pub unsafe fn new(cx: &Context, tile: &Tile) -> Self {
        let (a, b) = (
            cx.matrix(&cx.problem.scale_a, tile.group),
            cx.matrix(&cx.problem.scale_b, tile.group),
        );
        let (is_coarse, (row, bytes)) =
            (cx.scales_are_coarse(tile.cols), row_of(cx, tile, lane() * cx.shape.scale_cols()));
        Self {
            a: Matrix { address: a.at(tile.row + lane(), 0), ..a },
            b: Matrix { address: b.at(if is_coarse { row } else { 0 }, 0), ..b },
            rows: tile.end_row.saturating_sub(tile.row),
            is_coarse,
            b_bytes: bytes,
        }
    }

    /// Starts copying the scales of the k-block at `k`.
    #[inline]
    pub unsafe fn copy(&self, cx: &Context, record: u32, k: u32, stage: u32) {
        let (block, rows) = (k / SCALE_DEPTH, cx.padded_rows());
        let to = stage_address(cx, stage);
        let mut from = self.a.at(0, block);
        for turn in 0..rows / 64 {
            for half in 0..2 {
                let row = 64 * turn + 32 * half + lane();
                isa::copy_async::<4>(to + 4 * row, from, 4 * u32::from(row < self.rows));
                from = from.wrapping_add(self.a.row_stride.wrapping_mul(32));
            }
        }
        self.copy_of_b(cx, record, k, stage);
    }

    /// The same for a multistage block, whose rows of A may be gathered.
    #[inline(always)]
    pub unsafe fn copy_gathered(&self, cx: &Context, record: u32, k: u32, stage: u32) {
        if cx.problem.a_rows == 0 {
            return self.copy(cx, record, k, stage);
        }
        let (scales, first) = (cx.matrix(&cx.problem.scale_a, 0), Tile::read(record).row);
        for turn in 0..isa::opaque(cx.padded_rows() / 32) {
            let row = 32 * turn + lane();
            let entry = cx.problem.a_rows + 4 * u64::from(first + row);
            let index = if row < self.rows { isa::load_global(entry) } else { u32::MAX };
            let bytes = 4 * u32::from(index < cx.problem.a.extent);
            isa::copy_async::<4>(
                stage_address(cx, stage) + 4 * row,
                scales.at(index.min(cx.problem.a.extent), k / SCALE_DEPTH),
                bytes,
            );
        }
        self.copy_of_b(cx, record, k, stage);
    }

    /// The same without A's.
    #[inline(always)]
    pub unsafe fn copy_of_b(&self, cx: &Context, record: u32, k: u32, stage: u32) {
        let (block, to) = (k / SCALE_DEPTH, stage_address(cx, stage) + 4 * cx.padded_rows());
        if self.is_coarse {
            return isa::copy_async::<4>(to + 4 * lane(), self.b.at(0, block), self.b_bytes);
        }
        let tile = Tile::read(record);
        for turn in 0..isa::opaque(cx.shape.variant.cols as u32 / 32) {
            let (row, bytes) = row_of(cx, &tile, 32 * turn + lane() + tile.zero());
            isa::copy_async::<4>(
                to + 128 * turn + per_col_offset(lane() + tile.zero()),
                self.b.at(row, block),
                bytes,
            );
        }
    }
}

/// The usual layouts: A's scales run down the rows in aligned fours. B's are coarse or, if `BY_COLUMNS`, lie
/// like A's, as in a weight gradient.
///
/// A stage waits for its scales, and [`Scales::copy`] takes most of a k-block's time to ask for them.
pub struct PackedScales<const BY_COLUMNS: bool>(Scales);

impl<const BY_COLUMNS: bool> PackedScales<BY_COLUMNS> {
    #[inline(always)]
    pub unsafe fn serve(cx: &Context, tile: &Tile) -> bool {
        let is_packed = |view, first| {
            let scales = cx.matrix(view, tile.group);
            (scales.row_stride == 4) & (scales.at(first, 0) | scales.col_stride).is_multiple_of(16)
        };
        let of_b = if BY_COLUMNS {
            !cx.shape.is_gated()
                && (cx.problem.scale_b_shift == 0) & is_packed(&cx.problem.scale_b, tile.col)
        } else {
            cx.scales_are_coarse(tile.cols)
        };
        is_packed(&cx.problem.scale_a, tile.row) & of_b
    }

    /// Only if they [`serve`](Self::serve).
    #[inline(always)]
    pub unsafe fn new(cx: &Context, tile: &Tile) -> Self {
        let mut scales = Scales::new(cx, tile);
        scales.a.address += u64::from(12 * lane());
        if BY_COLUMNS {
            let col = tile.col + 2 * lane();
            scales.b.address += 4 * u64::from(col);
            scales.b_bytes = 4 * tile.cols.saturating_sub(col).min(256);
        }
        Self(scales)
    }

    /// Starts copying the scales of the k-block at `k`.
    #[inline(always)]
    pub unsafe fn copy(&self, cx: &Context, tile: &Tile, k: u32, stage: u32) {
        let (Self(scales), block, rows) = (self, k / SCALE_DEPTH, cx.padded_rows());
        let (to, from) = (stage_address(cx, stage), scales.a.at(0, block));
        for turn in 0..cx.shape.variant.rows as u32 / 64 {
            let row = 128 * turn + 4 * lane();
            if row < rows {
                let bytes = 4 * scales.rows.saturating_sub(row).min(4);
                isa::copy_async::<16>(to + 4 * row, from + u64::from(512 * turn), bytes);
            }
        }
        let (from, cols) = (scales.b.at(0, block), cx.shape.variant.cols as u32);
        if !BY_COLUMNS {
            return isa::copy_async::<4>(to + 4 * (rows + lane()), from, scales.b_bytes);
        }
        // Only pairs of columns stay together.
        let to = to + 4 * rows + per_col_offset(2 * lane() + tile.zero());
        for turn in 0..cols.div_ceil(64) {
            if 64 * turn + 2 * lane() < cols {
                let bytes = scales.b_bytes.saturating_sub(256 * turn).min(8);
                isa::copy_async::<8>(to + 256 * turn, from + u64::from(256 * turn), bytes);
            }
        }
    }
}
