//! The layout of packed weights. `python/evt/_packed/__init__.py` writes the same.
//!
//! A row of B is *units* of four words. Word `q` of a unit holds the codes that lane `q` of a row gives
//! the tensor cores: pair `j` is the unit's columns `8 j + 2 q` and the next, `j` codes up in the word's
//! two halves. So one shift and one mask leave a pair where two 16-bit floats have their fractions.
//!
//! Each group of a row has a *scale word*: an `f32` whose lowest byte is replaced by the zero point.
//! A weight is `(code - zero point) * scale`, with the scale and then the product rounded to A's type.

/// The fewest columns in a group. Each has a power of two, or is the whole row.
pub const LEAST_GROUP: u32 = 32;

/// The words of a row of `depth` codes.
pub const fn row_words(depth: usize, bits: u32) -> usize {
    4 * depth.div_ceil(128 / bits as usize)
}

/// The word of a row that holds column `col`, and the code's first bit there.
pub const fn place_of(col: usize, bits: u32) -> (usize, u32) {
    let (unit, within) = (col / (128 / bits as usize), col as u32 % (128 / bits));
    (4 * unit + within as usize % 8 / 2, within % 2 * 16 + within / 8 * bits)
}

/// It keeps 16 significant bits of `scale`, and so all of an `f16` or a `bf16`.
pub const fn scale_word(scale: f32, zero_point: u8) -> u32 {
    scale.to_bits() & !0xff | zero_point as u32
}

#[inline(always)]
pub const fn scale_of(word: u32) -> f32 {
    f32::from_bits(word & !0xff)
}

/// The low `bits` of `word`: a code, or a scale word's zero point.
#[inline(always)]
pub const fn code_of(word: u32, bits: u32) -> u32 {
    word & ((1 << bits) - 1)
}
