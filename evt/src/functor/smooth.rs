//! Activations that use the GPU's special-function unit, whose results differ a little from the
//! CPU's. The error bounds follow from those that PTX gives for its instructions.

use super::Activation;
use crate::Parameter;
use crate::math::{self, fma};
use core::f32::consts::LOG2_E;

/// `tanh(x)`. On the GPU the value is within 2⁻¹¹ of itself, and the derivative within 0.001.
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct Tanh;

impl Activation for Tanh {
    const COST: u32 = 2;
    const IS_NEVER_FLAT: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        math::tanh(x)
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        let tanh = math::tanh(x);
        fma(-tanh, tanh, 1.0)
    }
}

/// `1 / (1 + exp(-x))`. The value and the derivative are within 10⁻⁶.
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct Sigmoid;

impl Activation for Sigmoid {
    const COST: u32 = 4;
    const IS_NEVER_FLAT: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        math::sigmoid(x)
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        // The derivative is even, and on the negative side nothing cancels.
        let sigmoid = math::sigmoid(-x.abs());
        fma(-sigmoid, sigmoid, sigmoid)
    }
}

/// `x * sigmoid(x)`. The value is within 10⁻⁶ |x|, and the derivative within 10⁻⁵.
#[doc(alias = "Swish")]
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct Silu;

impl Activation for Silu {
    const COST: u32 = 5;
    const IS_NEVER_FLAT: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        x * math::sigmoid(x)
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        let sigmoid = math::sigmoid(x);
        fma(x * sigmoid, 1.0 - sigmoid, sigmoid)
    }
}

/// GELU's exact form: `x/2 * (1 + erf(x / √2))`. The value is within 10⁻⁶ |x|, and the derivative
/// within 10⁻⁶.
///
/// ```
/// # use evt_core::functor::{Activation, GeluErf, GeluTanh};
/// assert!((GeluErf.value(-3.0) + 0.004_049_7).abs() < 1e-7);
/// assert!((GeluTanh.value(-3.0) + 0.003_637_4).abs() < 1e-7);
/// ```
#[doc(alias = "GELU")]
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct GeluErf;

impl GeluErf {
    /// A minimax fit of log₂ of the normal distribution's upper tail, highest power first. It
    /// gives the tail, and `t` times the tail, within 3·10⁻⁸ for `t` from 0 to [`Self::FAR`].
    const LOG2_TAIL: [f32; 9] = [
        -1.542_135_9e-6,
        2.472_845_9e-5,
        -1.210_964_1e-4,
        -2.815_693_2e-4,
        7.233_234e-3,
        -5.259_817e-2,
        -0.459_180_6,
        -1.151_107_5,
        -1.0,
    ];
    /// Here both the tail and the density have underflowed to zero.
    const FAR: f32 = 16.0;
    /// log₂ of the density at zero, `1 / √(2π)`.
    const LOG2_PEAK: f32 = -1.325_748_1;

    /// `|x|`, limited to [`Self::FAR`], and the chance that a normal variable exceeds it.
    #[inline(always)]
    fn tail(x: f32) -> (f32, f32) {
        let t = math::min(x.abs(), Self::FAR);
        let [mut sum, lower @ ..] = Self::LOG2_TAIL;
        for &coefficient in &lower {
            sum = fma(sum, t, coefficient);
        }
        (t, math::exp2(sum))
    }
}

impl Activation for GeluErf {
    const COST: u32 = 12;
    const IS_NEVER_FLAT: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        let (t, tail) = Self::tail(x);
        fma(-t, tail, math::max(x, 0.0))
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        let (t, tail) = Self::tail(x);
        let density = math::exp2(fma(t * t, -0.5 * LOG2_E, Self::LOG2_PEAK));
        let at_negative = fma(-t, density, tail);
        if x > 0.0 { 1.0 - at_negative } else { at_negative }
    }
}

/// GELU's tanh form: `x/2 * (1 + tanh(√(2/π) * (x + 0.044715 x³)))`.
///
/// It is the cheaper one. On the GPU, PTX's bound for `tanh` puts the value within 2⁻¹² |x|; on
/// the CPU it is within 10⁻⁶ |x|.
#[doc(alias = "GELU_taylor")]
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct GeluTanh;

impl GeluTanh {
    const LINEAR: f32 = 0.797_884_6;
    const CUBIC: f32 = Self::LINEAR * 0.044_715;

    #[inline(always)]
    fn tanh_term(x: f32, square: f32) -> f32 {
        math::tanh(x * fma(square, Self::CUBIC, Self::LINEAR))
    }
}

impl Activation for GeluTanh {
    const COST: u32 = 6;
    const IS_NEVER_FLAT: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        fma(0.5 * x, Self::tanh_term(x, x * x), 0.5 * x)
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        // tanh is ±1 long before the limit, which keeps the slope from being 0 times infinity.
        let square = math::min(x * x, 1e4);
        let tanh = Self::tanh_term(x, square);
        let half_slope = fma(square, 1.5 * Self::CUBIC, 0.5 * Self::LINEAR);
        fma(x * fma(-tanh, tanh, 1.0), half_slope, fma(0.5, tanh, 0.5))
    }
}
