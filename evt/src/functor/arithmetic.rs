//! Arithmetic, comparisons and elementary functions. `i32` arithmetic wraps.

use super::Functor;
use crate::element::Number;
use crate::math;

/// Each has its name, its cost and its forms.
macro_rules! functors {
    ($($(#[$doc:meta])* $name:ident $cost:literal $(($($x:ident),*: $input:ty) -> $output:ty = $body:expr),*;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        $(functors!(@impl $name $cost ($($x $input),*) $output, $body);)*
    )*};
    (@impl $name:ident $cost:literal ($($x:ident $input:ty),*) $output:ty, $body:expr) => {
        impl Functor<($($input,)*)> for $name {
            type Output = $output;
            const COST: u32 = $cost;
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
    Plus 1 (a, b: f32) -> f32 = a + b, (a, b: i32) -> i32 = a.wrapping_add(b);
    /// `a - b`; what the `-` of two nodes builds.
    Minus 1 (a, b: f32) -> f32 = a - b, (a, b: i32) -> i32 = a.wrapping_sub(b);
    /// `a * b`; what the `*` of two nodes builds.
    Multiplies 1 (a, b: f32) -> f32 = a * b, (a, b: i32) -> i32 = a.wrapping_mul(b);
    /// `a / b`, correctly rounded; what the `/` of two nodes builds.
    Divides 8 (a, b: f32) -> f32 = a / b;
    /// `-x`; what the `-` of a node builds.
    Negate 1 (x: f32) -> f32 = -x, (x: i32) -> i32 = x.wrapping_neg();
    /// `a * b + c` with one rounding.
    MultiplyAdd 1 (a, b, c: f32) -> f32 = math::fma(a, b, c),
        (a, b, c: i32) -> i32 = a.wrapping_mul(b).wrapping_add(c);
    /// `|x|`.
    Abs 1 (x: f32) -> f32 = x.abs(), (x: i32) -> i32 = x.wrapping_abs();
    /// The greater of two values, or NaN if either is.
    Maximum 1 (a, b: f32) -> f32 = math::max(a, b), (a, b: i32) -> i32 = a.max(b);
    /// The lesser of two values, or NaN if either is.
    Minimum 1 (a, b: f32) -> f32 = math::min(a, b), (a, b: i32) -> i32 = a.min(b);
    /// `a == b`.
    Equal 1 (a, b: f32) -> bool = a == b, (a, b: i32) -> bool = a == b;
    /// `a != b`.
    NotEqual 1 (a, b: f32) -> bool = a != b, (a, b: i32) -> bool = a != b;
    /// `a < b`.
    Less 1 (a, b: f32) -> bool = a < b, (a, b: i32) -> bool = a < b;
    /// `a <= b`.
    LessEqual 1 (a, b: f32) -> bool = a <= b, (a, b: i32) -> bool = a <= b;
    /// `a > b`.
    Greater 1 (a, b: f32) -> bool = a > b, (a, b: i32) -> bool = a > b;
    /// `a >= b`.
    GreaterEqual 1 (a, b: f32) -> bool = a >= b, (a, b: i32) -> bool = a >= b;
    /// [`math::exp`].
    Exp 3 (x: f32) -> f32 = math::exp(x);
    /// [`math::ln`].
    Log 8 (x: f32) -> f32 = math::ln(x);
    /// [`math::sqrt`].
    Sqrt 8 (x: f32) -> f32 = math::sqrt(x);
    /// [`math::rsqrt`].
    Rsqrt 3 (x: f32) -> f32 = math::rsqrt(x);
    /// The nearest `f32`; 1 or 0 for a `bool`.
    ToF32 1 (x: f32) -> f32 = x, (x: i32) -> f32 = x.as_f32(), (x: bool) -> f32 = u8::from(x).into();
    /// The nearest `i32`, as [`Number::as_i32`] gives it; 1 or 0 for a `bool`.
    ToI32 1 (x: f32) -> i32 = x.as_i32(), (x: i32) -> i32 = x, (x: bool) -> i32 = x.into();
}

/// `if condition { a } else { b }`, of `(condition, a, b)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Select;

impl<V: Copy> Functor<(bool, V, V)> for Select {
    type Output = V;
    const COST: u32 = 1;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (condition, a, b): (bool, V, V)) -> V {
        if condition { a } else { b }
    }
}
