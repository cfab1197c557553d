//! The variants of the multistage kernel, which serves every GPU but Hopper, and Hopper for the inputs that
//! wgmma does not take.

use super::{SLAB_ROWS, Squads, Variant};
use evt_core::__private::{Kind, Needs, OperandInfo, Pairing};
use evt_core::element::DType;

/// The most that one instance compiles to.
pub const MAX_MULTISTAGE: usize = 5;

/// The sizes of block that an instance gets. A line's `tiles` name Hopper's, and stand for like sizes here.
#[derive(Clone, Copy)]
struct Sizes {
    /// 128 x 256, 128 x 128, 64 x 128, 64 x 64 and 16 rows.
    wide: bool,
    large: bool,
    medium: bool,
    small: bool,
    short: bool,
}

impl Sizes {
    const fn like(mut tiles: &[(usize, usize)]) -> Self {
        let all = tiles.is_empty();
        let mut sizes = Self { wide: all, large: all, medium: all, small: all, short: all };
        while let &[(rows, cols), ref rest @ ..] = tiles {
            sizes.wide |= rows * cols > 128 * 160;
            sizes.large |= rows * cols >= 128 * 128;
            sizes.medium |= rows * cols < 128 * 128 && rows * cols > 64 * 64;
            sizes.small |= rows * cols <= 64 * 64;
            sizes.short |= rows == SLAB_ROWS as usize;
            tiles = rest;
        }
        sizes
    }
}

const fn folds_rows(mut operands: &[OperandInfo]) -> bool {
    while let [OperandInfo { ty, .. }, rest @ ..] = operands {
        if matches!(ty.kind, Kind::PerRowOut) {
            return true;
        }
        operands = rest;
    }
    false
}

impl Variant {
    /// Those of an instance that asked for `tiles`, or for none in particular.
    pub(crate) const fn list_multistage(
        tiles: &[(usize, usize)],
        (a, b): (DType, DType),
        operands: &[OperandInfo],
        needs: &Needs,
    ) -> [Option<Self>; MAX_MULTISTAGE] {
        let is_gated = matches!(needs.pairing, Pairing::Gated);
        let narrowest = (if needs.span > 32 { needs.span } else { 32 }) << is_gated as u32;
        // Raw partials are promised to need no more than a row for each 64 columns.
        let least = if is_gated && folds_rows(operands) { 128 } else { 64 };
        let cols = if narrowest > least { narrowest } else { least };
        let is_packed = b.code_bits() != 0;
        // Widening and promotion take the registers of half the accumulators.
        let has_room = !(a.is_fp8() || is_packed || a.columns() > 1);
        let Sizes { wide, large, medium, small, short } = Sizes::like(tiles);

        // Whether it is wanted; a warp's slabs and columns; the warps of a squad; and the squads.
        let tall = cols <= 128 && has_room && large;
        let offered = if cols == 64 {
            [
                (has_room && wide, 4, 64, 2, 4),
                if has_room { (large, 4, 64, 2, 2) } else { (large && !is_packed, 2, 64, 4, 2) },
                (medium || small && is_gated || large && is_packed, 2, 64, 2, 2),
                // Transposed, gates and ups each need a box of 64 columns.
                (small && !is_gated, 1, 64, 4, 1),
                (short, 1, narrowest, 1, 4),
            ]
        } else {
            let none = (false, 0, 0, 0, 0);
            [(tall, 2, cols, 4, 1), (!tall || medium || small, 1, cols, 4, 1), none, none, none]
        };
        let (mut list, mut count, mut at) = ([None; MAX_MULTISTAGE], 0, 0);
        while at < offered.len() {
            if let (true, slabs, cols, warps, squads) = offered[at] {
                let rows = slabs * warps * SLAB_ROWS as usize;
                list[count] = Some(Self {
                    packed_rows: if is_packed { rows } else { 0 },
                    squads: Some(Squads { warps: warps as u32, count: squads }),
                    ..Self::uncut(rows, cols, a.is_fp8())
                });
                count += 1;
            }
            at += 1;
        }
        list
    }

    /// Of a multistage block.
    #[inline(always)]
    pub const fn multistage_threads(&self) -> u32 {
        32 * self.warps_down() * self.abreast()
    }

    /// Whether the accumulators take half of a thread's registers.
    #[inline(always)]
    pub const fn is_large(&self) -> bool {
        self.accumulators(0) >= 128
    }

    /// How many such blocks a multiprocessor has the registers for: 255 for each thread, or 168 where
    /// the accumulators are few.
    pub const fn multistage_blocks(&self) -> u32 {
        match self.multistage_threads() {
            129.. => 1,
            _ if self.accumulators(0) <= 32 => 3,
            _ => 2,
        }
    }
}
