//! What is fixed when a kernel is compiled. The rest of a configuration is chosen at launch.

use evt_core::__private::{Needs, OperandInfo, Pairing};
use evt_core::element::DType;

/// The most kernels that one instance compiles to, the service kernel aside.
pub const MAX_VARIANTS: usize = 10;

/// One compiled kernel of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    /// The accumulators of one warpgroup: 64 or 128 rows.
    pub rows: usize,
    /// And 64 to 256 columns, which in a gated tree are half gates and half ups.
    pub cols: usize,
    /// Whether each 128 of K is summed apart and then added in f32, scaled if there are scales.
    pub promoted: bool,
}

const DEFAULT_TILES: &[(usize, usize)] =
    &[(128, 128), (64, 256), (64, 128), (64, 64), (128, 192), (64, 96)];

/// Whether a tree would not fit in the registers that the widest tile leaves.
const fn is_demanding(mut operands: &[OperandInfo], needs: &Needs) -> bool {
    let mut reads_matrix = false;
    while let [OperandInfo { ty, .. }, rest @ ..] = operands {
        reads_matrix |= ty.kind.is_tile_input() && !ty.optional;
        operands = rest;
    }
    reads_matrix || !matches!(needs.pairing, Pairing::None)
}

impl Variant {
    /// The variants of an instance that asked for `tiles`, or for none in particular.
    pub(crate) const fn list(
        tiles: &[(usize, usize)],
        input: DType,
        block_scaled: bool,
        operands: &[OperandInfo],
        needs: &Needs,
    ) -> [Option<Self>; MAX_VARIANTS] {
        let by_default = tiles.is_empty();
        let tiles = if by_default { DEFAULT_TILES } else { tiles };
        let mut list = [None; MAX_VARIANTS];
        let (mut count, mut at, mut any_general) = (0, 0, false);
        while at < 2 * tiles.len() {
            let ((rows, cols), promoted) = (tiles[at / 2], at % 2 == 1);
            let variant = Self { rows, cols, promoted };
            at += 1;
            assert!(
                matches!((rows, cols), (64, 64 | 96 | 128 | 256) | (128, 64 | 128 | 192)),
                "a tile is 64 rows by 64, 96, 128 or 256 columns, or 128 by 64, 128 or 192"
            );
            assert!(
                by_default || variant.serves(needs),
                "a tile is too narrow for the tree's span"
            );
            assert!(
                by_default || !block_scaled || cols.is_power_of_two(),
                "block scales need tiles that are not 96 or 192 wide"
            );
            // Promotion takes 64 more registers, and works in pieces of at most 128 columns.
            let can_promote = input.is_fp8() && cols.is_power_of_two();
            let spills = by_default && variant.is_wide() && is_demanding(operands, needs);
            if variant.serves(needs)
                && !spills
                && (if promoted { can_promote } else { !block_scaled })
            {
                assert!(count < MAX_VARIANTS, "too many tiles: an fp8 kernel takes 5, others 10");
                list[count] = Some(variant);
                count += 1;
                any_general |= cols.is_power_of_two();
            }
        }
        assert!(count > 0, "no tile is wide enough for the tree's span");
        assert!(
            any_general,
            "a tile of 96 or 192 columns cannot serve every call, so it needs another beside it"
        );
        list
    }

    const fn serves(&self, needs: &Needs) -> bool {
        self.narrow_cols(needs).is_multiple_of(self.chunk_cols(needs))
    }

    /// Whether the accumulators leave so few registers that the kernel does without split K,
    /// transposed inputs and optional matrix inputs.
    #[inline(always)]
    pub const fn is_wide(&self) -> bool {
        self.rows * self.cols > 128 * 128
    }

    /// Whether the kernel also has the mainloop that swaps A and B, and makes do with so few
    /// registers that two solo blocks can share a multiprocessor. Wider tiles gain nothing by swapping.
    #[inline(always)]
    pub const fn can_swap(&self) -> bool {
        self.rows == 64 && matches!(self.cols, 64 | 128)
    }

    /// The narrow columns of a tile.
    #[inline(always)]
    pub const fn narrow_cols(&self, needs: &Needs) -> usize {
        if matches!(needs.pairing, Pairing::Gated) { self.cols / 2 } else { self.cols }
    }

    /// The narrow columns that one visit of the tree covers. 64 do not divide 96, and need more
    /// registers than a wide tile has.
    #[inline(always)]
    pub const fn chunk_cols(&self, needs: &Needs) -> usize {
        let fits_64 = self.cols.is_power_of_two() && matches!(needs.pairing, Pairing::None);
        let usual = if fits_64 { 64 } else { 32 };
        if needs.span > usual { needs.span } else { usual }
    }
}
