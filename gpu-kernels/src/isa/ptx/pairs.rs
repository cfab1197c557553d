//! Arithmetic on two `bf16` or two `f16` in one register.

use core::arch::asm;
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

/// `sub.rn`.
#[inline(always)]
pub fn subtract_pairs(dtype: DType, a: u32, b: u32) -> u32 {
    match dtype {
        DType::Bf16 => pure!("sub.rn.bf16x2 {}, {}, {};", a, b),
        _ => pure!("sub.rn.f16x2 {}, {}, {};", a, b),
    }
}

/// `mul.rn`.
#[inline(always)]
pub fn multiply_pairs(dtype: DType, a: u32, b: u32) -> u32 {
    match dtype {
        DType::Bf16 => pure!("mul.rn.bf16x2 {}, {}, {};", a, b),
        _ => pure!("mul.rn.f16x2 {}, {}, {};", a, b),
    }
}
