//! Functions of `f32` for functors, on the CPU and the GPU alike.
//!
//! Those marked *approximate* use the GPU's special-function unit there and the standard library
//! on the CPU. The rest give the same bits on both.
//!
//! With the prelude in scope, the methods that `f32` has from `std` work on the GPU too.

mod accurate;
#[cfg(target_arch = "nvptx64")]
mod methods;
#[cfg(test)]
mod tests;

pub use accurate::*;
#[cfg(target_arch = "nvptx64")]
pub use methods::FloatMath;

macro_rules! functions {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($x:ident),*) -> $result:ty = $ptx:literal, $host:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name($($x: f32),*) -> $result {
            #[cfg(not(target_arch = "nvptx64"))]
            let result = $host;
            #[cfg(target_arch = "nvptx64")]
            let result;
            #[cfg(target_arch = "nvptx64")]
            // SAFETY: arithmetic between registers.
            unsafe {
                core::arch::asm!($ptx, out(reg32) result, $(in(reg32) $x,)* options(pure, nomem, nostack));
            }
            result
        }
    )*};
}

functions! {
    /// `a * b + c` with one rounding. Rust never fuses the two by itself.
    pub fn fma(a, b, c) -> f32 = "fma.rn.f32 {}, {}, {}, {};", a.mul_add(b, c);
    /// The greater, or NaN if either is NaN. +0 counts as greater than -0.
    pub fn max(a, b) -> f32 = "max.NaN.f32 {}, {}, {};", extreme(a, b, a.total_cmp(&b).is_gt());
    /// The lesser, or NaN if either is NaN. -0 counts as less than +0.
    pub fn min(a, b) -> f32 = "min.NaN.f32 {}, {}, {};", extreme(a, b, a.total_cmp(&b).is_lt());
    /// The magnitude. Unlike `f32::abs`, it costs the GPU no instruction of its own.
    pub fn abs(x) -> f32 = "abs.f32 {}, {};", x.abs();
    /// The square root, correctly rounded.
    pub fn sqrt(x) -> f32 = "sqrt.rn.f32 {}, {};", x.sqrt();
    /// The nearest whole number, with ties to even. `f32::round` is [`round_ties_away`].
    pub fn round(x) -> f32 = "cvt.rni.f32.f32 {}, {};", x.round_ties_even();
    /// The greatest whole number that is not above `x`.
    pub fn floor(x) -> f32 = "cvt.rmi.f32.f32 {}, {};", x.floor();
    /// The least whole number that is not below `x`.
    pub fn ceil(x) -> f32 = "cvt.rpi.f32.f32 {}, {};", x.ceil();
    /// The whole part.
    pub fn trunc(x) -> f32 = "cvt.rzi.f32.f32 {}, {};", x.trunc();
    /// 2 to the power `x`. *Approximate*; results below 2⁻¹²⁶ may be 0.
    pub fn exp2(x) -> f32 = "ex2.approx.ftz.f32 {}, {};", x.exp2();
    /// The logarithm to base 2. *Approximate*.
    pub fn log2(x) -> f32 = "lg2.approx.f32 {}, {};", x.log2();
    /// `1 / x`. *Approximate*; arguments and results below 2⁻¹²⁶ may count as 0.
    pub fn recip(x) -> f32 = "rcp.approx.ftz.f32 {}, {};", x.recip();
    /// `1 / sqrt(x)`. *Approximate*.
    pub fn rsqrt(x) -> f32 = "rsqrt.approx.f32 {}, {};", x.sqrt().recip();
    /// The hyperbolic tangent. *Approximate*, to a relative error of 2⁻¹¹.
    pub fn tanh(x) -> f32 = "tanh.approx.f32 {}, {};", x.tanh();
    pub(crate) fn round_to_i32(x) -> i32 = "cvt.rni.s32.f32 {}, {};", x.round_ties_even() as i32;
}

#[cfg(not(target_arch = "nvptx64"))]
#[inline(always)]
fn extreme(a: f32, b: f32, a_wins: bool) -> f32 {
    match () {
        () if a.is_nan() || b.is_nan() => f32::NAN,
        () if a_wins => a,
        () => b,
    }
}

/// The nearest whole number, with ties away from zero.
#[inline(always)]
pub fn round_ties_away(x: f32) -> f32 {
    // A whole half would carry the number just below it up to 1.
    trunc(x + 0.5f32.next_down().copysign(x))
}

/// e to the power `x`. *Approximate*; results below 2⁻¹²⁶ may be 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exp2(x * core::f32::consts::LOG2_E)
}

/// The natural logarithm. *Approximate*.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    log2(x) * core::f32::consts::LN_2
}

/// `1 / (1 + exp(-x))`. *Approximate*.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    recip(1.0 + exp(-x))
}
