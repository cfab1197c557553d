//! The matrix instruction of one warp.

use super::converge;
use crate::isa::MmaType::{self, *};
use core::arch::asm;

/// `mma.sync` of 16 x 8 results and 32 bytes of K: `sums + a b`, as `f32` or as the bits of `i32`.
///
/// Lane `4 r + q` has word `q` of each 16 bytes of K. Half `j` of those is at `a[2 j + h]` for row `r + 8 h`,
/// and at `b[j]` for column `r`. Its sum of row `r + 8 h` and column `2 q + e` is at `2 h + e`.
#[inline(always)]
pub unsafe fn mma(
    types: (MmaType, MmaType),
    mut sums: [f32; 4],
    a: [u32; 4],
    b: [u32; 2],
) -> [f32; 4] {
    converge();
    macro_rules! of_types {
        ($($types:pat => $depth:literal $names:literal $sum:literal,)*) => {
            match types {
                $($types => asm!(
                    concat!("mma.sync.aligned.m16n8", $depth, ".row.col.", $sum, ".", $names, ".", $sum,
                            " {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};"),
                    inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
                    in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3],
                    in(reg32) b[0], in(reg32) b[1], options(nostack)),)*
            }
        };
    }
    of_types! {
        (Bf16, _) => "k16" "bf16.bf16" "f32",
        (F16, _) => "k16" "f16.f16" "f32",
        (Tf32, _) => "k8" "tf32.tf32" "f32",
        (E4m3, E4m3) => "k32" "e4m3.e4m3" "f32",
        (E4m3, _) => "k32" "e4m3.e5m2" "f32",
        (E5m2, E4m3) => "k32" "e5m2.e4m3" "f32",
        (E5m2, _) => "k32" "e5m2.e5m2" "f32",
        (S8, S8) => "k32" "s8.s8" "s32",
        (S8, _) => "k32" "s8.u8" "s32",
        (U8, S8) => "k32" "u8.s8" "s32",
        (U8, _) => "k32" "u8.u8" "s32",
        (S4, S4) => "k64" "s4.s4" "s32",
        (S4, _) => "k64" "s4.u4" "s32",
        (U4, S4) => "k64" "u4.s4" "s32",
        (U4, _) => "k64" "u4.u4" "s32",
    }
    sums
}
