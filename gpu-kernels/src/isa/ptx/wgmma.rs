//! Warpgroup matrix instructions. All 128 threads of a warpgroup execute each together.

use super::converge;
use crate::isa::{MmaShape, MmaType::*};
use core::arch::asm;

/// `wgmma.fence`: needed before the first wgmma, and after any other use of its registers.
#[inline(always)]
pub unsafe fn wgmma_fence() {
    converge();
    ptx!("wgmma.fence.sync.aligned;");
}

/// `wgmma.commit_group`.
#[inline(always)]
pub unsafe fn wgmma_commit() {
    converge();
    ptx!("wgmma.commit_group.sync.aligned;");
}

/// `wgmma.wait_group`: all but the newest `PENDING` groups have finished.
#[inline(always)]
pub unsafe fn wgmma_wait<const PENDING: u32>() {
    converge();
    ptx!("wgmma.wait_group.sync.aligned {};"; const PENDING);
}

/// Takes finished results back from wgmma. Call it after the wait and before reading them: the
/// compiler cannot see that the wait is what produces them.
#[inline(always)]
pub unsafe fn wgmma_collect(results: &mut [f32]) {
    #[allow(clippy::needless_range_loop, reason = "an iterator would unroll too late")]
    for at in 0..results.len() {
        asm!("/* {} */", inout(reg32) results[at], options(nostack));
    }
}

/// `wgmma.mma_async`: `d = a b`, or `d += a b` if `accumulate`, from two shared-memory matrix
/// descriptors. `d` holds `S::N / 2` values; in warp `w`, lane `4 r + q` has rows `16 w + r + 8 h`
/// and columns `8 j + 2 q + e` at `d[4 j + 2 h + e]`.
#[inline(always)]
pub unsafe fn wgmma<S: MmaShape>(d: &mut [f32], a: u64, b: u64, accumulate: bool) {
    converge();
    match const { S::N } {
        16 => n16::<S>(d, a, b, accumulate),
        64 => n64::<S>(d, a, b, accumulate),
        96 => n96::<S>(d, a, b, accumulate),
        128 => n128::<S>(d, a, b, accumulate),
        160 => n160::<S>(d, a, b, accumulate),
        192 => n192::<S>(d, a, b, accumulate),
        224 => n224::<S>(d, a, b, accumulate),
        _ => n256::<S>(d, a, b, accumulate),
    }
}

/// [`wgmma`] that adds, with 16-bit inputs and an `N` of 16, 64 or 128, whose A is in registers. Lane
/// `4 r + q` has row `16 w + r + 8 h` and the pair of columns from `8 j + 2 q` at `a[2 j + h]`.
/// ptxas keeps those registers as they are until the wait.
#[inline(always)]
pub unsafe fn wgmma_from_registers<S: MmaShape>(d: &mut [f32], a: [u32; 4], b: u64) {
    converge();
    macro_rules! of_width {
        ($registers:tt) => {
            match const { S::TYPES.0 } {
                Bf16 => of_width!("bf16.bf16" $registers),
                _ => of_width!("f16.f16" $registers),
            }
        };
        ($types:literal [$($i:literal)*]) => {
            asm!(
                concat!("wgmma.mma_async.sync.aligned.m64n{n}k16.f32.", $types,
                        " {{{0}", $(", {", $i, "}",)* "}}, {{{a0}, {a1}, {a2}, {a3}}}, {b}, 1, 1, 1, 0;"),
                inout(reg32) d[0], $(inout(reg32) d[$i],)*
                a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3],
                b = in(reg64) b, n = const S::N, options(nostack))
        };
    }
    match const { S::N } {
        16 => of_width!([1 2 3 4 5 6 7]),
        64 => of_width!([1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28
                         29 30 31]),
        _ => {
            of_width!([1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29
                        30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55
                        56 57 58 59 60 61 62 63])
        }
    }
}

/// Defines each width's function. A width lists the registers that it adds to the one before.
macro_rules! widths {
    ([$($before:literal)*]) => {};
    ([$($before:literal)*] $name:ident [$($added:literal)*] $($rest:tt)*) => {
        widths!(@types $name [$($before)* $($added)*]
            (Bf16, Bf16) "k16.f32.bf16.bf16" ", 1, 1, {ta}, {tb};"
            (F16, F16) "k16.f32.f16.f16" ", 1, 1, {ta}, {tb};"
            (Tf32, Tf32) "k8.f32.tf32.tf32" ", 1, 1; /* {ta} {tb} */"
            (E4m3, E4m3) "k32.f32.e4m3.e4m3" ", 1, 1; /* {ta} {tb} */"
            (E4m3, E5m2) "k32.f32.e4m3.e5m2" ", 1, 1; /* {ta} {tb} */"
            (E5m2, E4m3) "k32.f32.e5m2.e4m3" ", 1, 1; /* {ta} {tb} */"
            (E5m2, E5m2) "k32.f32.e5m2.e5m2" ", 1, 1; /* {ta} {tb} */"
            (S8, S8) "k32.s32.s8.s8" "; /* {ta} {tb} */"
            (S8, U8) "k32.s32.s8.u8" "; /* {ta} {tb} */"
            (U8, S8) "k32.s32.u8.s8" "; /* {ta} {tb} */"
            (U8, U8) "k32.s32.u8.u8" "; /* {ta} {tb} */");
        widths!([$($before)* $($added)*] $($rest)*);
    };
    (@types $name:ident $registers:tt $(($a:ident, $b:ident) $types:literal $tail:literal)*) => {
        #[inline(always)]
        unsafe fn $name<S: MmaShape>(d: &mut [f32], a: u64, b: u64, accumulate: bool) {
            $(if const { matches!(S::TYPES, ($a, $b)) } {
                return widths!(@asm S d a b accumulate $types $tail $registers);
            })*
            unreachable!("the types of A and B are checked to match");
        }
    };
    (@asm $S:ident $d:ident $a:ident $b:ident $accumulate:ident $types:literal $tail:literal
     [$($i:literal)*]) => {
        asm!(
            concat!("{{ .reg .pred p; setp.ne.b32 p, {accumulate}, 0; ",
                    "wgmma.mma_async.sync.aligned.m64n{n}", $types,
                    " {{{0}", $(", {", $i, "}",)* "}}, {a}, {b}, p", $tail, " }}"),
            inout(reg32) $d[0], $(inout(reg32) $d[$i],)*
            a = in(reg64) $a, b = in(reg64) $b, accumulate = in(reg32) u32::from($accumulate),
            n = const $S::N, ta = const $S::TRANSPOSED.0 as u32, tb = const $S::TRANSPOSED.1 as u32,
            options(nostack))
    };
}

widths!([]
    n16 [1 2 3 4 5 6 7]
    n64 [8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31]
    n96 [32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47]
    n128 [48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63]
    n160 [64 65 66 67 68 69 70 71 72 73 74 75 76 77 78 79]
    n192 [80 81 82 83 84 85 86 87 88 89 90 91 92 93 94 95]
    n224 [96 97 98 99 100 101 102 103 104 105 106 107 108 109 110 111]
    n256 [112 113 114 115 116 117 118 119 120 121 122 123 124 125 126 127]
);
