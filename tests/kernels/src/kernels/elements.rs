//! Loads and stores of every element type.

use evt::functor::ToF32;
use evt::prelude::*;

/// Stores `x - acc` as every type. With K = 0 that is `x` itself, even a negative zero.
#[epilogue(Stores)]
pub fn stores(
    acc: AccFetch,
    x: Option<In>,
    out_f32: Option<Out<f32>>,
    out_bf16: Option<Out<bf16>>,
    out_f16: Option<Out<f16>>,
    out_e4m3: Option<Out<e4m3>>,
    out_e5m2: Option<Out<e5m2>>,
    out_i8: Option<Out<i8>>,
    out_u8: Option<Out<u8>>,
    out_i32: Option<Out<i32>>,
    out_bits: Option<Out<Bits>>,
    row_sum: Option<PerRowOut<Sum>>,
) -> impl Epilogue {
    let floats = (x.or_zero() - acc).store(out_f32).store(out_bf16).store(out_f16);
    let fp8 = floats.store(out_e4m3).store(out_e5m2);
    fp8.store(out_i8).store(out_u8).store(out_i32).store(out_bits).reduce(row_sum)
}

/// Adds a matrix of every type to the product.
#[epilogue(Loads)]
pub fn loads(
    acc: AccFetch,
    d: Out<f32>,
    in_f32: In<f32>,
    in_bf16: In<bf16>,
    in_f16: In<f16>,
    in_e4m3: In<e4m3>,
    in_e5m2: In<e5m2>,
    in_i8: In<i8>,
    in_u8: In<u8>,
    in_i32: In<i32>,
    in_bits: In<Bits>,
) -> impl Epilogue {
    let integers = (in_i8 + in_u8 + in_i32).apply(ToF32);
    (acc + in_f32 + in_bf16 + in_f16 + in_e4m3 + in_e5m2 + integers + in_bits).store(d)
}

/// The greatest of some integers.
pub struct IntegerMax;

impl Fold for IntegerMax {
    type Input = i32;
    type State = i32;
    type Output = i32;
    const IDENTITY: i32 = i32::MIN;
    const RESUMABLE: bool = true;

    fn push(state: i32, value: i32) -> i32 {
        state.max(value)
    }
    fn merge(a: i32, b: i32) -> i32 {
        a.max(b)
    }
    fn finish(state: i32) -> i32 {
        state
    }
}

/// `acc - offset[n]`, all in i32.
#[epilogue(Integers)]
pub fn integers(
    acc: AccFetch<i32>,
    offset: PerCol<i32>,
    wide: Out<i32>,
    narrow: Out<i8>,
    row_max: PerRowOut<IntegerMax>,
) -> impl Epilogue {
    (acc - offset).store(wide).store(narrow).reduce(row_max)
}

/// The product as it is, and `scale * acc + addend` in 4 bits of each sign.
#[epilogue(Nibbles)]
pub fn nibbles(
    acc: AccFetch<i32>,
    exact: Out<i32>,
    scale: Scalar,
    addend: In<S4x2>,
    signed: Out<S4x2>,
    unsigned: Out<U4x2>,
) -> impl Epilogue {
    let to_float = |x: i32| x as f32;
    acc.store(exact).map(to_float).fma(scale, addend.map(to_float)).store(signed).store(unsigned)
}
