//! Arithmetic on two `bf16` or two `f16` in one register.

use evt_core::__private::{decode_pair, encode_pair};
use evt_core::element::DType;

pub fn mask_and_set(word: u32, mask: u32, set: u32) -> u32 {
    word & mask | set
}

/// An `f32` has over twice their precision, so rounding twice gives what rounding once would.
fn each(dtype: DType, a: u32, b: u32, operation: fn(f32, f32) -> f32) -> u32 {
    let [a, b] = [a, b].map(|pair| decode_pair(dtype, pair).map(f32::from_bits));
    encode_pair(dtype, [operation(a[0], b[0]), operation(a[1], b[1])])
}

pub fn subtract_pairs(dtype: DType, a: u32, b: u32) -> u32 {
    each(dtype, a, b, |a, b| a - b)
}

pub fn multiply_pairs(dtype: DType, a: u32, b: u32) -> u32 {
    each(dtype, a, b, |a, b| a * b)
}

/// Only where the product or the sum needs no rounding, as in the kernels.
pub fn fma_pairs(dtype: DType, a: u32, b: u32, c: u32) -> u32 {
    each(dtype, multiply_pairs(dtype, a, b), c, |product, c| product + c)
}
