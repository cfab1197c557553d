//! Fragments of A and B for `mma.sync`: reading them, and multiplying them on any GPU.

use super::sums_at;
use crate::block::{Accumulators, Context, lane};
use crate::isa;
use crate::isa::MmaType::{self, *};
use crate::isa::elements::round_to_tf32;
use crate::load::Staging;
use crate::schedule::WarpPosition;
use crate::spec::launch::K_BLOCK_BYTES;
use core::marker::PhantomData;
use evt_core::__private::Target;
use evt_core::element::DType;

/// One instruction covers 32 bytes of K.
pub const SLICES: usize = K_BLOCK_BYTES as usize / 32;

/// The most slabs that a warp has, and the most runs of 16 columns.
pub const SLABS: usize = 4;
pub const SIXTEENS: usize = 16;

/// A warp's view of A (side 0) or of B (side 1).
pub struct Reader<'a, L, const SIDE: usize> {
    cx: &'a Context<'a>,
    /// The offset of the 16 bytes that this lane names to `ldmatrix`, for the warp's first fragment.
    first: u32,
    staging: PhantomData<L>,
}

impl<'a, L: Staging, const SIDE: usize> Reader<'a, L, SIDE> {
    #[inline]
    pub fn new(cx: &'a Context<'a>, position: WarpPosition) -> Self {
        let (shape, panel) = (L::shape(cx), L::panel(cx, SIDE));
        // A's four matrices go down the rows first, and B's along K.
        let (early, late) = (lane() / 8 % 2, lane() / 16);
        let (row, (down, along)) = match panel.side {
            0 => (position.slab_row(), (early, late)),
            _ => (position.squad() * shape.tile_cols, (late, early)),
        };
        let first = if panel.transposed {
            row / 64 * 64 * K_BLOCK_BYTES
                + panel.place(8 * along + lane() % 8, 2 * (row % 64) + 16 * down)
        } else {
            panel.place(row + 8 * down + lane() % 8, 16 * along)
        };
        Self { cx, first, staging: PhantomData }
    }

    /// A slice of a slab of A, or of a run of 16 columns of B, whose first eight are then the first two words.
    #[inline]
    pub unsafe fn read(&self, stage: u32, run: usize, slice: usize) -> [u32; 4] {
        let (shape, panel) = (L::shape(self.cx), L::panel(self.cx, SIDE));
        let (first, slice) = (stage + self.first, slice as u32);
        let (part, row) = match (panel.side, run as u32) {
            (0, slab) => (0, slab * shape.variant.slab_step()),
            (_, run) => (16 * run / shape.tile_cols, 16 * run % shape.tile_cols),
        };
        if panel.transposed {
            let offset = panel.box_at(part, row / 64) + 16 * slice * K_BLOCK_BYTES;
            return isa::load_transposed((first ^ (2 * (row % 64))) + offset);
        }
        let offset = panel.box_at(part, slice / SLICES as u32) + row * K_BLOCK_BYTES;
        let mut words = isa::load_matrices((first ^ (slice % SLICES as u32 * 32)) + offset);
        if shape.inputs.0 == DType::Tf32 {
            for at in 0..4 {
                words[at] = round_to_tf32(words[at].into()) as u32;
            }
        }
        words
    }
}

/// Adds a product to a slab's `eight`-th run of eight columns.
#[inline]
pub unsafe fn accumulate<L: Staging>(
    cx: &Context,
    results: &mut Accumulators,
    [slab, eight]: [usize; 2],
    a: [u32; 4],
    b: [u32; 2],
) {
    let at = sums_at(L::shape(cx), slab, eight);
    let sums =
        multiply::<L>(cx, [results[at], results[at + 1], results[at + 2], results[at + 3]], a, b);
    [results[at], results[at + 1], results[at + 2], results[at + 3]] = sums;
}

/// [`isa::mma`], with inputs that the tensor cores lack widened first. Their even and their odd elements
/// then take an instruction each, which needs no exchange between lanes.
#[inline]
pub unsafe fn multiply<L: Staging>(
    cx: &Context,
    mut sums: [f32; 4],
    a: [u32; 4],
    b: [u32; 2],
) -> [f32; 4] {
    let (of_a, of_b) = L::shape(cx).mma_types();
    let types = (of_a, if L::shape(cx).variant.is_packed() { of_a } else { of_b });
    let wider = match types.0 {
        E4m3 | E5m2 if !isa::is_compiled_for(Target::Sm89) => F16,
        S4 | U4 if isa::is_compiled_for(Target::Sm90) => S8,
        _ => return isa::mma(types, sums, a, b),
    };
    for parity in 0..2 {
        let of_a = |at: usize| widen(types.0, a[at], parity == 1);
        let of_b = |at: usize| widen(types.1, b[at], parity == 1);
        sums = isa::mma(
            (wider, wider),
            sums,
            [of_a(0), of_a(1), of_a(2), of_a(3)],
            [of_b(0), of_b(1)],
        );
    }
    sums
}

/// The even or the odd elements of a word, exactly, in twice the bits.
#[inline(always)]
fn widen(element: MmaType, word: u32, is_odd: bool) -> u32 {
    let nibbles = if is_odd { word >> 4 } else { word } & 0x0f0f_0f0f;
    let tops = if is_odd { word } else { word << 8 };
    match element {
        U4 => nibbles,
        S4 => nibbles | ((nibbles & 0x0808_0808) * 0x1e),
        E5m2 => tops & 0xff00_ff00,
        _ => {
            // As an f16 it is 256 times too small, and NaN is 1.875, where the largest number is 1.75.
            const TIMES_256: u32 = 0x5c00_5c00;
            const TIMES_36000: u32 = 0x7865_7865;
            let small = isa::mask_and_set(tops >> 1, 0x3f80_3f80, tops & 0x8000_8000);
            let infinite_if_nan = isa::multiply_pairs(DType::F16, small, TIMES_36000);
            let value = isa::multiply_pairs(DType::F16, small, TIMES_256);
            isa::fma_pairs(DType::F16, infinite_if_nan, 0, value)
        }
    }
}
