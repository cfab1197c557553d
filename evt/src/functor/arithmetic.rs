//! Arithmetic, comparisons and elementary functions. `i32` arithmetic wraps.

use super::Functor;
use crate::element::Number;
use crate::math;

macro_rules! functors {
    ($($(#[$doc:meta])* $name:ident $(($($x:ident),*: $input:ty) -> $output:ty = $body:expr),*;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        $(functors!(@impl $name ($($x $input),*) $output, $body);)*
    )*};
    (@impl $name:ident ($($x:ident $input:ty),*) $output:ty, $body:expr) => {
        impl Functor<($($input,)*)> for $name {
            type Output = $output;
            const NEVER_PANICS: bool = true;

            #[inline(always)]
            fn call(&self, ($($x,)*): ($($input,)*)) -> $output {
                $body
            }
        }
    };
}

functors! {
    /// `a + b`; what the `+` of two nodes builds.
    Plus (a, b: f32) -> f32 = a + b, (a, b: i32) -> i32 = a.wrapping_add(b);
    /// `a - b`; what the `-` of two nodes builds.
    Minus (a, b: f32) -> f32 = a - b, (a, b: i32) -> i32 = a.wrapping_sub(b);
    /// `a * b`; what the `*` of two nodes builds.
    Multiplies (a, b: f32) -> f32 = a * b, (a, b: i32) -> i32 = a.wrapping_mul(b);
    /// `a / b`, correctly rounded; what the `/` of two nodes builds.
    Divides (a, b: f32) -> f32 = a / b;
    /// `-x`; what the `-` of a node builds.
    Negate (x: f32) -> f32 = -x, (x: i32) -> i32 = x.wrapping_neg();
    /// `a * b + c` with one rounding.
    MultiplyAdd (a, b, c: f32) -> f32 = math::fma(a, b, c),
        (a, b, c: i32) -> i32 = a.wrapping_mul(b).wrapping_add(c);
    /// `|x|`.
    Abs (x: f32) -> f32 = x.abs(), (x: i32) -> i32 = x.wrapping_abs();
    /// The greater of two values, or NaN if either is.
    Maximum (a, b: f32) -> f32 = math::max(a, b), (a, b: i32) -> i32 = a.max(b);
    /// The lesser of two values, or NaN if either is.
    Minimum (a, b: f32) -> f32 = math::min(a, b), (a, b: i32) -> i32 = a.min(b);
    /// `a == b`.
    Equal (a, b: f32) -> bool = a == b, (a, b: i32) -> bool = a == b;
    /// `a != b`.
    NotEqual (a, b: f32) -> bool = a != b, (a, b: i32) -> bool = a != b;
    /// `a < b`.
    Less (a, b: f32) -> bool = a < b, (a, b: i32) -> bool = a < b;
    /// `a <= b`.
    LessEqual (a, b: f32) -> bool = a <= b, (a, b: i32) -> bool = a <= b;
    /// `a > b`.
    Greater (a, b: f32) -> bool = a > b, (a, b: i32) -> bool = a > b;
    /// `a >= b`.
    GreaterEqual (a, b: f32) -> bool = a >= b, (a, b: i32) -> bool = a >= b;
    /// [`math::exp`].
    Exp (x: f32) -> f32 = math::exp(x);
    /// [`math::ln`].
    Log (x: f32) -> f32 = math::ln(x);
    /// [`math::sqrt`].
    Sqrt (x: f32) -> f32 = math::sqrt(x);
    /// [`math::rsqrt`].
    Rsqrt (x: f32) -> f32 = math::rsqrt(x);
    /// The nearest `f32`; 1 or 0 for a `bool`.
    ToF32 (x: f32) -> f32 = x, (x: i32) -> f32 = x.as_f32(), (x: bool) -> f32 = u8::from(x).into();
    /// The nearest `i32`, as [`Number::as_i32`] gives it; 1 or 0 for a `bool`.
    ToI32 (x: f32) -> i32 = x.as_i32(), (x: i32) -> i32 = x, (x: bool) -> i32 = x.into();
}

/// `if condition { a } else { b }`, of `(condition, a, b)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Select;

impl<V: Copy> Functor<(bool, V, V)> for Select {
    type Output = V;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (condition, a, b): (bool, V, V)) -> V {
        if condition { a } else { b }
    }
}
