//! A projection to queries, keys and values.

use super::rowwise;
use crate::prelude::*;

/// `D = scale_a[m] * scale_b[n] * acc + bias[n]`, with rotary position embedding on a range of
/// heads. The first `HEAD` columns of each are rotated: 96, 192 or a power of two from 16 to 256.
/// A position outside the table gives NaN.
#[doc(alias = "RoPE")]
#[epilogue(RotaryEmbedding)]
#[non_exhaustive]
pub fn rotary_embedding<D: Element, const HEAD: usize>(
    acc: AccFetch,
    /// The result.
    d: Out<D>,
    /// Which columns are rotated, and how they pair up.
    rotary: Rotary<HEAD>,
    /// A row for each position: `HEAD / 2` cosines and then as many sines.
    cos_sin: Table<f32, HEAD>,
    /// Each row's position.
    positions: PerRow<AnyInt>,
    /// One for each row of A, or a single value.
    scale_a: Option<PerRow>,
    /// One for each row of B, or a single value.
    scale_b: Option<PerCol>,
    /// Added to the scaled product.
    bias: Option<PerCol>,
    /// The columns of a head, for partial rotation: a multiple of the table's width, which is the default.
    head_size: Option<u32>,
) -> impl Epilogue {
    by_table(acc, d, rotary, cos_sin, positions, scale_a, scale_b, bias, head_size)
}

/// The same with a table of any float type, which Python compiles on demand.
#[epilogue(RotaryEmbeddingByTable)]
#[doc(hidden)]
pub fn by_table<D: Element, const HEAD: usize, T: Element<Value = f32>>(
    acc: AccFetch,
    d: Out<D>,
    rotary: Rotary<HEAD>,
    cos_sin: Table<T, HEAD>,
    positions: PerRow<AnyInt>,
    scale_a: Option<PerRow>,
    scale_b: Option<PerCol>,
    bias: Option<PerCol>,
    head_size: Option<u32>,
) -> impl Epilogue {
    let z = rowwise(acc, scale_a, scale_b, bias);
    Rope::new(z, positions, cos_sin, rotary).head_size(head_size).store(d)
}
