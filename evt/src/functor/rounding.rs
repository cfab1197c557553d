//! Rounding styles.
//!
//! A store rounds to nearest. Each functor here first moves a value to where that store leaves it
//! as the style asks, with the same bits on the CPU and the GPU.

use super::{Activation, Clamp, Functor};
use crate::element::{DType, Element, codec};
use crate::math;

/// Measures `x` in steps of `dtype`'s grid, makes that whole with `round`, and converts it back.
#[inline(always)]
fn on_grid(dtype: DType, x: f32, round: impl Fn(f32) -> f32) -> f32 {
    // The bits after the point, and the exponent of the least normal number, with f32's bias.
    let (mantissa, least_exponent) = match dtype {
        DType::F32 => return x,
        DType::Tf32 => (10, 1),
        DType::Bf16 => (7, 1),
        DType::F16 => (10, 127 - 14),
        DType::E4m3 => (3, 127 - 6),
        DType::E5m2 => (2, 127 - 14),
        _ => return round(x),
    };
    let power = |exponent: u32| f32::from_bits(exponent << 23);
    let exponent = (x.abs().to_bits() >> 23).clamp(least_exponent, 254);
    // A step or its reciprocal may lie outside f32's range, so each is applied as two factors.
    let steps = x * power(255 - exponent) * power(126 + mantissa);
    round(steps) * power(127 - mantissa) * power(exponent)
}

/// `rounded`, unless that would turn a finite `x` into +∞.
#[inline(always)]
fn kept_finite(dtype: DType, x: f32, rounded: f32) -> f32 {
    if x.is_finite() { math::min(rounded, symmetric_limit(dtype)) } else { x }
}

#[inline(always)]
fn round_down(dtype: DType, x: f32) -> f32 {
    kept_finite(dtype, x, on_grid(dtype, x, math::floor))
}

/// Every integer store saturates by itself, to a range that is not symmetric.
#[inline(always)]
fn symmetric_limit(dtype: DType) -> f32 {
    if dtype.is_integer() { f32::INFINITY } else { dtype.largest() }
}

macro_rules! styles {
    ($($(#[$doc:meta])* $name:ident($dtype:ident, $($x:ident: $input:ty),*) costs $cost:literal = $body:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name(DType);

        impl $name {
            /// The style for a store of `T`.
            #[inline(always)]
            pub const fn to<T: Element>() -> Self {
                Self(T::DTYPE)
            }
        }

        impl Functor<($($input,)*)> for $name {
            type Output = f32;
            const COST: u32 = $cost;
            const NEVER_PANICS: bool = true;

            #[inline(always)]
            fn call(&self, ($($x,)*): ($($input,)*)) -> f32 {
                let $dtype = self.0;
                $body
            }
        }
    )*};
}

styles! {
    /// Rounds as the store itself does, for a tree that goes on with the rounded value.
    RoundNearest(dtype, x: f32) costs 2 = {
        let word = codec::decode(dtype, codec::encode(dtype, x));
        if dtype.is_integer() { word.cast_signed() as f32 } else { f32::from_bits(word) }
    };
    /// Rounds toward -∞.
    RoundDown(dtype, x: f32) costs 12 = round_down(dtype, x);
    /// Rounds toward +∞.
    RoundUp(dtype, x: f32) costs 12 = -round_down(dtype, -x);
    /// Rounds toward zero.
    ///
    /// ```
    /// # use evt_core::{functor::RoundTowardZero, prelude::*};
    /// assert_eq!(RoundTowardZero::to::<e4m3>().call((-17.9,)), -16.0);
    /// ```
    RoundTowardZero(dtype, x: f32) costs 12 = round_down(dtype, x.abs()).copysign(x);
    /// Rounds to nearest, but to the largest finite value in place of an infinity.
    Saturate(dtype, x: f32) costs 12 =
        Clamp { min: -symmetric_limit(dtype), max: symmetric_limit(dtype) }.value(x);
    /// Of `(x, uniform)`: rounds to either neighbour, with the chances that make the mean `x`.
    /// `uniform` comes from a [`Uniform`](crate::node::Uniform) node. Finite values stay finite.
    RoundStochastic(dtype, x: f32, uniform: f32) costs 12 = {
        let rounded = on_grid(dtype, x.abs(), |steps| {
            let below = math::floor(steps);
            if uniform < steps - below { below + 1.0 } else { below }
        });
        kept_finite(dtype, x.abs(), rounded).copysign(x)
    };
}
