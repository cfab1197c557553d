//! Functions that are within one unit in the last place everywhere, with C's special values.
//!
//! They compute in `f64` and round once. Unlike a general library's they index no table and call
//! nothing, since either would push a kernel's accumulators out of their registers.

use super::trunc;
use core::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, LOG10_E, PI, SQRT_2};

/// Below this, a function that is `x` to the first order is `x` to within rounding.
const TINY: f32 = 1.0 / 16_777_216.0;

/// `1 + x ratio(1) (1 + x ratio(2) (1 + ..))`, up to the power `degree`.
#[inline(always)]
fn series(x: f64, degree: u8, ratio: impl Fn(f64) -> f64) -> f64 {
    let mut sum = 1.0;
    for at in 0..degree {
        sum = 1.0 + x * ratio(f64::from(degree - at)) * sum;
    }
    sum
}

/// `1 + x/3 + x²/5 + ..`, which gives both atanh and atan.
#[inline(always)]
fn odd_reciprocals(x: f64, degree: u8) -> f64 {
    series(x, degree, |n| (2.0 * n - 1.0) / (2.0 * n + 1.0))
}

#[inline(always)]
fn wide_sqrt(x: f64) -> f64 {
    #[cfg(not(target_arch = "nvptx64"))]
    let root = x.sqrt();
    #[cfg(target_arch = "nvptx64")]
    let root;
    #[cfg(target_arch = "nvptx64")]
    // SAFETY: arithmetic between registers.
    unsafe {
        core::arch::asm!("sqrt.rn.f64 {}, {};", out(reg64) root, in(reg64) x, options(pure, nomem, nostack));
    }
    root
}

/// `x` may not be subnormal, as no widened `f32` is.
#[inline(always)]
fn wide_ln(x: f64) -> f64 {
    let exponent = x.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()).cast_signed() >> 52;
    let near_one = f64::from_bits(x.to_bits().wrapping_sub((exponent << 52).cast_unsigned()));
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    let ln = f64::from(exponent as i32) * LN_2 + 2.0 * ratio * odd_reciprocals(ratio * ratio, 7);
    match () {
        () if x == 0.0 => f64::NEG_INFINITY,
        () if x < 0.0 => f64::NAN,
        () if x < f64::INFINITY => ln,
        () => x,
    }
}

/// Right wherever the result is within `f32`'s range, and beyond that range elsewhere.
#[inline(always)]
fn wide_exp(x: f64) -> f64 {
    /// Adding this leaves a number's nearest integer in the low bits.
    const SHIFT: f64 = (3u64 << 51) as f64;
    let x = x.clamp(-200.0, 200.0);
    let shifted = x * LOG2_E + SHIFT;
    let power = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    series(x - (shifted - SHIFT) * LN_2, 11, |n| 1.0 / n) * power
}

/// The sine and the cosine.
#[inline(always)]
fn wide_sin_cos(x: f32) -> (f64, f64) {
    /// The bits of 1 / 2π after the point.
    const TURN: [u64; 4] = [
        0x28be_60db_9391_054a,
        0x7f09_d5f4_7d4d_3770,
        0x36d8_a566_4f10_e410,
        0x7f94_58ea_f7ae_f158,
    ];
    // The bits that make whole turns of `x` are skipped, and the next 96 give the rest.
    let bits = x.abs().to_bits();
    let (mantissa, skipped) = (u64::from(bits & 0x7f_ffff | 1 << 23), (bits >> 23).max(126) - 86);
    let word = |at: usize| match skipped / 64 {
        0 => {
            if at == 0 {
                0
            } else {
                TURN[at - 1]
            }
        }
        1 => TURN[at],
        _ => TURN[at + 1],
    };
    let window = |at: usize| word(at) << (skipped % 64) | word(at + 1) >> 1 >> (63 - skipped % 64);
    let turns = mantissa.wrapping_mul(window(0)).wrapping_add((mantissa * (window(1) >> 32)) >> 32);
    let (quadrant, angle) = if x.abs() < 0.5 {
        (0, x.abs().into())
    } else {
        let angle = (turns << 2).cast_signed() as f64 * (FRAC_PI_4 / (1u64 << 63) as f64);
        (turns.wrapping_add(1 << 61) >> 62, if x.is_finite() { angle } else { f64::NAN })
    };
    let sin = angle * series(-angle * angle, 5, |n| 1.0 / (2.0 * n * (2.0 * n + 1.0)));
    let cos = series(-angle * angle, 5, |n| 1.0 / (2.0 * n * (2.0 * n - 1.0)));
    let (sin, cos) = if quadrant & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    let (sin, cos) = if quadrant & 2 == 0 { (sin, cos) } else { (-sin, -cos) };
    (if x.is_sign_negative() { -sin } else { sin }, cos)
}

#[inline(always)]
fn wide_atan2(y: f64, x: f64) -> f64 {
    let is_steep = y.abs() > x.abs();
    let (less, more) = if is_steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Two zeros have the slope 0, and two infinities 1.
    let slope = if less == more { f64::from(less != 0.0) } else { less / more };
    let (base, slope) = if slope > SQRT_2 - 1.0 {
        (FRAC_PI_4, (slope - 1.0) / (slope + 1.0))
    } else {
        (0.0, slope)
    };
    let angle = base + slope * odd_reciprocals(-slope * slope, 10);
    let angle = if is_steep { FRAC_PI_2 - angle } else { angle };
    if x.is_sign_negative() { PI - angle } else { angle }.copysign(y)
}

/// `value`, which is that of an odd function at `|x|` whose slope at 0 is 1.
#[inline(always)]
fn odd(x: f32, value: impl Fn(f64) -> f64) -> f32 {
    if x.abs() < TINY { x } else { (value(x.abs().into()) as f32).copysign(x) }
}

/// `x` to a whole power. A constant one costs only its multiplications.
#[inline(always)]
pub fn powi(x: f32, n: i32) -> f32 {
    let (mut power, mut square) = (1.0, f64::from(x));
    for bit in 0..32 - n.unsigned_abs().leading_zeros() {
        power = if n.unsigned_abs() >> bit & 1 == 1 { power * square } else { power };
        square *= square;
    }
    (if n < 0 { 1.0 / power } else { power }) as f32
}

/// `x` to the power `y`.
#[inline(always)]
pub fn powf(x: f32, y: f32) -> f32 {
    let is_one = y == 0.0 || x == 1.0 || (x == -1.0 && y.is_infinite());
    let magnitude = wide_exp(f64::from(y) * wide_ln(x.abs().into())) as f32;
    match () {
        () if is_one => 1.0,
        () if trunc(y) != y && x < 0.0 && x.is_finite() => f32::NAN,
        () if trunc(y) == y && trunc(0.5 * y) != 0.5 * y => magnitude.copysign(x),
        () => magnitude,
    }
}

/// `sqrt(x² + y²)`, with no overflow on the way.
#[inline(always)]
pub fn hypot(x: f32, y: f32) -> f32 {
    let length = wide_sqrt(f64::from(x) * f64::from(x) + f64::from(y) * f64::from(y));
    if x.is_infinite() || y.is_infinite() { f32::INFINITY } else { length as f32 }
}

/// The angle of the point `(x, y)`, from -π to π.
#[inline(always)]
pub fn atan2(y: f32, x: f32) -> f32 {
    wide_atan2(y.into(), x.into()) as f32
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($x:ident, $wide:pat) = $value:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name($x: f32) -> f32 {
            let $wide = f64::from($x);
            $value
        }
    )*};
}

functions! {
    /// The cube root.
    cbrt(x, wide) = (wide_exp(wide_ln(wide.abs()) * (1.0 / 3.0)) as f32).copysign(x);
    /// `exp(x) - 1`, accurate near 0 too.
    exp_m1(x, wide) = if x.abs() < TINY { x } else { (wide_exp(wide) - 1.0) as f32 };
    /// `ln(1 + x)`, accurate near 0 too.
    ln_1p(x, wide) = if x.abs() < TINY { x } else { wide_ln(1.0 + wide) as f32 };
    /// The logarithm to base 10.
    log10(x, wide) = (wide_ln(wide) * LOG10_E) as f32;
    /// The sine, of radians.
    sin(x, _) = wide_sin_cos(x).0 as f32;
    /// The cosine, of radians.
    cos(x, _) = wide_sin_cos(x).1 as f32;
    /// The tangent, of radians.
    tan(x, _) = (wide_sin_cos(x).0 / wide_sin_cos(x).1) as f32;
    /// The inverse sine.
    asin(x, wide) = wide_atan2(wide, wide_sqrt(1.0 - wide * wide)) as f32;
    /// The inverse cosine.
    acos(x, wide) = wide_atan2(wide_sqrt(1.0 - wide * wide), wide) as f32;
    /// The inverse tangent.
    atan(x, wide) = wide_atan2(wide, 1.0) as f32;
    /// The hyperbolic sine.
    sinh(x, _) = odd(x, |x| 0.5 * (wide_exp(x) - wide_exp(-x)));
    /// The hyperbolic cosine.
    cosh(x, wide) = (0.5 * (wide_exp(wide) + wide_exp(-wide))) as f32;
    /// The inverse hyperbolic sine.
    asinh(x, _) = odd(x, |x| wide_ln(x + wide_sqrt(x * x + 1.0)));
    /// The inverse hyperbolic cosine.
    acosh(x, wide) = if x < 1.0 { f32::NAN } else { wide_ln(wide + wide_sqrt(wide * wide - 1.0)) as f32 };
    /// The inverse hyperbolic tangent.
    atanh(x, _) = odd(x, |x| 0.5 * wide_ln((1.0 + x) / (1.0 - x)));
}
