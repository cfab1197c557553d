//! Arithmetic on two `bf16` or two `f16` in one register.

use super::is_compiled_for;
use core::arch::asm;
use evt_core::__private::Target;
use evt_core::element::DType;

macro_rules! pure {
    ($text:expr, $($value:expr),*) => {{
        let result: u32;
        // SAFETY: arithmetic between registers.
        unsafe { asm!($text, out(reg32) result, $(in(reg32) $value,)* options(pure, nomem, nostack)) };
        result
    }};
}

/// `lop3`: `word & mask | set`, of which LLVM would make two instructions.
#[inline(always)]
pub fn mask_and_set(word: u32, mask: u32, set: u32) -> u32 {
    pure!("lop3.b32 {}, {}, {}, {}, 0xea;", word, mask, set)
}

const BF16_MINUS_ONES: u32 = 0xbf80_bf80;
const MINUS_ZEROS: u32 = 0x8000_8000;

/// `fma.rn`, which before Hopper is the only arithmetic of `bf16`.
#[inline(always)]
pub fn fma_pairs(dtype: DType, a: u32, b: u32, c: u32) -> u32 {
    match dtype {
        DType::Bf16 => pure!("fma.rn.bf16x2 {}, {}, {}, {};", a, b, c),
        _ => pure!("fma.rn.f16x2 {}, {}, {}, {};", a, b, c),
    }
}

/// `sub.rn`.
#[inline(always)]
pub fn subtract_pairs(dtype: DType, a: u32, b: u32) -> u32 {
    match dtype {
        DType::Bf16 if !is_compiled_for(Target::Sm90) => fma_pairs(dtype, b, BF16_MINUS_ONES, a),
        DType::Bf16 => pure!("sub.rn.bf16x2 {}, {}, {};", a, b),
        _ => pure!("sub.rn.f16x2 {}, {}, {};", a, b),
    }
}

/// `mul.rn`.
#[inline(always)]
pub fn multiply_pairs(dtype: DType, a: u32, b: u32) -> u32 {
    match dtype {
        DType::Bf16 if !is_compiled_for(Target::Sm90) => fma_pairs(dtype, a, b, MINUS_ZEROS),
        DType::Bf16 => pure!("mul.rn.bf16x2 {}, {}, {};", a, b),
        _ => pure!("mul.rn.f16x2 {}, {}, {};", a, b),
    }
}
