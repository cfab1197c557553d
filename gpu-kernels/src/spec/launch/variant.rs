//! What is fixed when a kernel is compiled. The rest of a configuration is chosen at launch.

use super::SLAB_ROWS;
use crate::spec::PatchesIn;
use evt_core::__private::{Kind, Needs, OperandInfo, Pairing};
use evt_core::element::DType;

/// The most of Hopper's kernels that one instance compiles to. They are its first entry points.
pub const MAX_VARIANTS: usize = 10;

/// The most tiles that one kernel multiplies.
pub const MAX_CUTS: usize = 4;

/// One compiled kernel of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    /// The accumulators of one warpgroup, or of a multistage kernel's squad: 16, 64 or 128 rows.
    pub rows: usize,
    /// And 32 to 256 columns, which in a gated tree are half gates and half ups.
    pub cols: usize,
    /// Whether each 128 of K is summed apart and then added in f32, scaled if there are scales.
    pub promoted: bool,
    /// If B is packed, the rows of A that its one mainloop multiplies: 16, or all `rows`. Otherwise 0.
    pub packed_rows: usize,
    /// The tiles that it has a mainloop for: the whole one, and then smaller ones that take a corner of
    /// its accumulators. They share one epilogue, and so add little to a build.
    pub cuts: [Option<(usize, usize)>; MAX_CUTS],
    /// Only a multistage kernel has them.
    pub squads: Option<Squads>,
}

/// The warps of a multistage block. A *squad* is to it what a warpgroup is to Hopper's kernel: warps that
/// take slabs of the same columns in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Squads {
    /// Of each.
    pub warps: u32,
    /// They lie side by side, and share A.
    pub count: u32,
}

/// The cut that a launch uses. It is worked out on the host, since a kernel would keep each value that
/// it derived in a register.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    pub index: u32,
    /// The rows and narrow columns of one warpgroup's results.
    pub tile: [u32; 2],
    /// As [`Variant::accumulators`].
    pub accumulators: u32,
    /// 2³² over the tile's runs of 32 columns, rounded up.
    reciprocal: u32,
}

impl Cut {
    pub const fn new(variant: &Variant, index: usize, tile: [u32; 2]) -> Self {
        let reciprocal = (u32::MAX / tile[1].div_ceil(32)).wrapping_add(1);
        Self {
            index: index as u32,
            tile,
            accumulators: variant.accumulators(index) as u32,
            reciprocal,
        }
    }

    /// `cols / tile[1]`, for a tile of 64 columns or more.
    #[inline(always)]
    pub const fn tiles_in(&self, cols: u32) -> u32 {
        (((cols / 32) as u64 * self.reciprocal as u64) >> 32) as u32
    }
}

const DEFAULT_TILES: &[(usize, usize)] =
    &[(128, 128), (64, 256), (64, 128), (64, 64), (128, 192), (64, 224)];

/// Convolutions often have few output channels, which are the columns or, of a weight gradient, the rows.
const CONVOLUTION_TILES: &[(usize, usize)] =
    &[(128, 128), (64, 256), (64, 128), (128, 64), (128, 192)];
const WEIGHT_GRADIENT_TILES: &[(usize, usize)] =
    &[(128, 128), (64, 256), (64, 128), (64, 192), (128, 192)];

/// For a span of 96 or 192. A fragment that wide does not fit beside the accumulators of 128 x 192.
const DEFAULT_TILES_OF_96: &[(usize, usize)] = &[(128, 96), (64, 192), (64, 96)];

/// For a packed B. The last two serve only trees whose span no other does.
const PACKED_TILES: &[(usize, usize)] =
    &[(64, 128), (16, 128), (128, 128), (16, 64), (64, 64), (128, 64), (64, 192), (64, 256)];

/// Whether the tree spans 96 or 192 columns, so that no power of two is a tile's width.
const fn spans_96(needs: &Needs) -> bool {
    needs.span.is_multiple_of(96)
}

/// What in a tree takes registers.
#[derive(Clone, Copy)]
struct Demands {
    always_reads_matrix: bool,
    may_read_matrix: bool,
    folds_columns: bool,
}

impl Demands {
    const fn of(mut operands: &[OperandInfo]) -> Self {
        let mut demands =
            Self { always_reads_matrix: false, may_read_matrix: false, folds_columns: false };
        while let [OperandInfo { ty, .. }, rest @ ..] = operands {
            demands.may_read_matrix |= ty.kind.is_tile_input();
            demands.always_reads_matrix |= ty.kind.is_tile_input() && !ty.optional;
            demands.folds_columns |= matches!(ty.kind, Kind::PerColOut);
            operands = rest;
        }
        demands
    }

    /// Whether the tree leaves the few that cuts take.
    const fn allow_cuts(self, promoted: bool) -> bool {
        !(self.may_read_matrix && promoted || self.always_reads_matrix && self.folds_columns)
    }
}

const fn lists(mut tiles: &[(usize, usize)], tile: (usize, usize)) -> bool {
    while let &[(rows, cols), ref rest @ ..] = tiles {
        if rows == tile.0 && cols == tile.1 {
            return true;
        }
        tiles = rest;
    }
    false
}

impl Variant {
    pub(crate) const fn uncut(rows: usize, cols: usize, promoted: bool) -> Self {
        let cuts = [Some((rows, cols)), None, None, None];
        Self { rows, cols, promoted, packed_rows: 0, cuts, squads: None }
    }

    /// As [`list`](Self::list), for a packed B.
    const fn list_packed(tiles: &[(usize, usize)], needs: &Needs) -> [Option<Self>; MAX_VARIANTS] {
        let by_default = tiles.is_empty();
        let (mut list, mut count) = ([None; MAX_VARIANTS], 0);
        let mut tiles = if by_default { PACKED_TILES } else { tiles };
        while let &[(packed_rows, cols), ref rest @ ..] = tiles {
            assert!(
                lists(PACKED_TILES, (packed_rows, cols)) && count < MAX_VARIANTS,
                "a packed B takes tiles of 16, 64 or 128 by 64 or 128, 64 x 192 or 64 x 256"
            );
            let rows = if packed_rows < 64 { 64 } else { packed_rows };
            let variant = Self { packed_rows, ..Self::uncut(rows, cols, false) };
            assert!(
                by_default || variant.serves(needs),
                "a tile is too narrow for the tree's span"
            );
            if variant.serves(needs) && !(by_default && cols > 128 && count > 0) {
                list[count] = Some(variant);
                count += 1;
            }
            tiles = rest;
        }
        assert!(count > 0, "no tile is wide enough for the tree's span");
        list
    }

    /// The variants of an instance that asked for `tiles`, or for none in particular.
    pub(crate) const fn list(
        tiles: &[(usize, usize)],
        (input, b): (DType, DType),
        block_scaled: bool,
        patches: PatchesIn,
        operands: &[OperandInfo],
        needs: &Needs,
    ) -> [Option<Self>; MAX_VARIANTS] {
        if b.code_bits() != 0 {
            return Self::list_packed(tiles, needs);
        }
        let by_default = tiles.is_empty();
        let default = match patches {
            _ if spans_96(needs) => DEFAULT_TILES_OF_96,
            PatchesIn::Neither => DEFAULT_TILES,
            PatchesIn::A => CONVOLUTION_TILES,
            PatchesIn::B => WEIGHT_GRADIENT_TILES,
        };
        let tiles = if by_default { default } else { tiles };
        let (mut list, demands) = ([None; MAX_VARIANTS], Demands::of(operands));
        let (mut count, mut at, mut any_general) = (0, 0, false);
        while at < 2 * tiles.len() {
            let ((rows, cols), promoted) = (tiles[at / 2], at % 2 == 1);
            // A chunk of a matrix does not fit beside 192 accumulators.
            let is_crowded = matches!((rows, cols), (128, 192)) && demands.always_reads_matrix;
            let cols = if by_default && is_crowded { 160 } else { cols };
            let mut variant = Self::uncut(rows, cols, promoted);
            at += 1;
            assert!(
                !spans_96(needs) || lists(DEFAULT_TILES_OF_96, (rows, cols)),
                "a tree that spans 96 or 192 columns takes tiles of 64 x 96, 128 x 96 or 64 x 192"
            );
            assert!(
                by_default
                    || spans_96(needs)
                    || matches!(
                        (rows, cols),
                        (64, 64 | 96 | 128 | 224 | 256) | (128, 64 | 128 | 160 | 192)
                    ),
                "a tile is 64 rows by 64, 96, 128, 224 or 256 columns, or 128 by 64, 128, 160 or 192"
            );
            assert!(
                by_default || variant.serves(needs),
                "a tile is too narrow for the tree's span"
            );
            let is_general = cols.is_power_of_two() || spans_96(needs);
            assert!(
                by_default || !block_scaled || is_general,
                "block scales need tiles that are not 96, 160, 192 or 224 wide"
            );
            // Promotion takes 64 more registers, and works in pieces of at most 128 columns.
            let can_promote = input.is_fp8() && is_general;
            if variant.serves(needs) && (if promoted { can_promote } else { !block_scaled }) {
                assert!(count < MAX_VARIANTS, "too many tiles: an fp8 kernel takes 5, others 10");
                if demands.allow_cuts(promoted) {
                    variant.add_cuts(tiles, block_scaled, needs);
                }
                // Programs may have pinned that tile, so the default set has it one way or the other.
                if by_default && cols == 224 && variant.cuts[1].is_none() {
                    variant = Self::uncut(64, 96, promoted);
                }
                list[count] = Some(variant);
                count += 1;
                any_general |= is_general;
            }
        }
        assert!(count > 0, "no tile is wide enough for the tree's span");
        assert!(
            any_general,
            "a tile of 96, 160, 192 or 224 columns cannot serve every call, so it needs another beside it"
        );
        list
    }

    /// Those that the tree's span allows, and that are not among the instance's own `tiles`.
    const fn add_cuts(&mut self, tiles: &[(usize, usize)], block_scaled: bool, needs: &Needs) {
        let mut offered: &[(usize, usize)] = match (self.rows, self.cols) {
            (128, 128) => &[(64, 128), (64, 64)],
            (128, 192) => &[(128, 160)],
            (64, 224) => &[(64, 192), (64, 160), (64, 96)],
            _ => &[],
        };
        // Both of those place things by the whole tile's width.
        let may_narrow = matches!(needs.pairing, Pairing::None) && !block_scaled;
        let mut count = 1;
        while let &[(rows, cols), ref rest @ ..] = offered {
            let suits = cols == self.cols || may_narrow && cols % self.chunk_cols(needs) == 0;
            if suits && !lists(tiles, (rows, cols)) {
                self.cuts[count] = Some((rows, cols));
                count += 1;
            }
            offered = rest;
        }
    }

    /// The rows and columns of a cut, or of the whole tile if there is no such cut.
    #[inline(always)]
    pub const fn cut(&self, index: usize) -> (usize, usize) {
        if let Some(tile) = self.cuts[index] { tile } else { (self.rows, self.cols) }
    }

    /// How many of a thread's accumulators reach to the end of a cut's.
    #[inline(always)]
    pub const fn accumulators(&self, cut: usize) -> usize {
        let (rows, cols) = self.cut(cut);
        ((rows / self.slab_step() as usize - 1) * self.cols + cols) / 2
    }

    /// Whether it is a variant of the kernel that multiplies with `mma.sync`.
    #[inline(always)]
    pub const fn is_multistage(&self) -> bool {
        self.squads.is_some()
    }

    /// Those of a warpgroup, or of a squad.
    #[inline(always)]
    pub const fn warps_down(&self) -> u32 {
        if let Some(squads) = self.squads { squads.warps } else { 4 }
    }

    /// How many of its tiles lie side by side in a block's.
    #[inline(always)]
    pub const fn abreast(&self) -> u32 {
        if let Some(squads) = self.squads { squads.count } else { 1 }
    }

    /// The rows from one of a warp's slabs to its next.
    #[inline(always)]
    pub const fn slab_step(&self) -> u32 {
        SLAB_ROWS * self.warps_down()
    }

    const fn serves(&self, needs: &Needs) -> bool {
        self.narrow_cols(needs).is_multiple_of(self.chunk_cols(needs))
    }

    /// Whether B is codes, which its mainloop widens.
    #[inline(always)]
    pub const fn is_packed(&self) -> bool {
        self.packed_rows != 0
    }

    /// Whether the accumulators leave so few registers that the kernel does without split K and
    /// optional matrix inputs.
    #[inline(always)]
    pub const fn is_wide(&self) -> bool {
        self.rows * self.cols > 128 * 128
    }

    /// Whether the kernel also has the mainloop that swaps A and B, and makes do with so few
    /// registers that two solo blocks can share a multiprocessor. Wider tiles gain nothing by swapping.
    #[inline(always)]
    pub const fn can_swap(&self) -> bool {
        self.rows == 64 && matches!(self.cols, 64 | 128) && !self.is_multistage()
    }

    /// How many solo blocks fit a multiprocessor.
    #[inline(always)]
    pub const fn solo_blocks(&self) -> u32 {
        if self.packed_rows == 16 && self.cols == 64 { 3 } else { 2 }
    }

    /// The narrow columns of a tile.
    #[inline(always)]
    pub const fn narrow_cols(&self, needs: &Needs) -> usize {
        if matches!(needs.pairing, Pairing::Gated) { self.cols / 2 } else { self.cols }
    }

    /// The narrow columns that one visit of the tree covers. 64 do not divide 96 or 224, and need
    /// more registers than a wide tile has.
    #[inline(always)]
    pub const fn chunk_cols(&self, needs: &Needs) -> usize {
        let fits_64 =
            self.cols.is_power_of_two() && self.cols > 32 && matches!(needs.pairing, Pairing::None);
        let usual = if fits_64 { 64 } else { 32 };
        if needs.span > usual { needs.span } else { usual }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_divides_exactly() {
        let variant = Variant::uncut(64, 256, false);
        for width in (64..=256).step_by(32) {
            let cut = Cut::new(&variant, 0, [64, width]);
            for cols in (0..2000).chain((1 << 31) - 2000..(1 << 31) + 256) {
                assert_eq!(cut.tiles_in(cols), cols / width, "{cols} / {width}");
            }
        }
    }
}
