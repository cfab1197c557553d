//! The methods that `f32` has from `std` on the host, for the GPU.

use super::*;

macro_rules! methods {
    ($($method:ident($x:ident $(, $other:ident: $ty:ty)*) $(-> $result:ty)? = $value:expr;)*) => {
        /// Lets a closure such as `|x| x.exp()` compile for both.
        #[doc(hidden)]
        pub trait FloatMath: Into<f32> {$(
            #[inline(always)]
            fn $method(self $(, $other: $ty)*) -> methods!(@result $($result)?) {
                let $x: f32 = self.into();
                $value
            }
        )*}
    };
    (@result) => { f32 };
    (@result $result:ty) => { $result };
}

methods! {
    mul_add(a, b: f32, c: f32) = fma(a, b, c);
    round(x) = round_ties_away(x);
    round_ties_even(x) = round(x);
    fract(x) = x - trunc(x);
    rem_euclid(x, y: f32) = if x % y < 0.0 { x % y + y.abs() } else { x % y };
    div_euclid(x, y: f32) = trunc(x / y) - if x % y < 0.0 { y.signum() } else { 0.0 };
    powi(x, n: i32) = powi(x, n);
    powf(x, y: f32) = powf(x, y);
    log(x, base: f32) = log10(x) / log10(base);
    hypot(x, y: f32) = hypot(x, y);
    atan2(y, x: f32) = atan2(y, x);
    sin_cos(x) -> (f32, f32) = (sin(x), cos(x));
    floor(x) = floor(x);
    ceil(x) = ceil(x);
    trunc(x) = trunc(x);
    sqrt(x) = sqrt(x);
    cbrt(x) = cbrt(x);
    exp(x) = exp(x);
    exp2(x) = exp2(x);
    exp_m1(x) = exp_m1(x);
    ln(x) = ln(x);
    ln_1p(x) = ln_1p(x);
    log2(x) = log2(x);
    log10(x) = log10(x);
    sin(x) = sin(x);
    cos(x) = cos(x);
    tan(x) = tan(x);
    asin(x) = asin(x);
    acos(x) = acos(x);
    atan(x) = atan(x);
    sinh(x) = sinh(x);
    cosh(x) = cosh(x);
    tanh(x) = tanh(x);
    asinh(x) = asinh(x);
    acosh(x) = acosh(x);
    atanh(x) = atanh(x);
}

impl FloatMath for f32 {}
