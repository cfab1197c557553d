//! Activations that are polynomials piece by piece. They give the same bits on the CPU and the GPU.

use super::Activation;
use crate::Parameter;
use crate::math::{self, fma};

/// `x`.
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct Identity;

impl Activation for Identity {
    const COST: u32 = 0;
    const MASK_SUFFICES: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        x
    }
    #[inline(always)]
    fn derivative(&self, _: f32) -> f32 {
        1.0
    }
}

/// `max(x, 0)`.
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct Relu;

impl Activation for Relu {
    const COST: u32 = 1;
    const MASK_SUFFICES: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        math::max(x, 0.0)
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        if x > 0.0 { 1.0 } else { 0.0 }
    }
}

/// `x` above zero, and `slope * x` elsewhere.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct LeakyRelu {
    /// The slope below zero.
    pub slope: f32,
}

impl Activation for LeakyRelu {
    const COST: u32 = 3;
    const MASK_SUFFICES: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        if x > 0.0 { x } else { self.slope * x }
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        if x > 0.0 { 1.0 } else { self.slope }
    }
}

/// `x` above `threshold`, and 0 elsewhere.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct ThresholdRelu {
    /// The greatest input that gives 0.
    pub threshold: f32,
}

impl Activation for ThresholdRelu {
    const COST: u32 = 3;
    const MASK_SUFFICES: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        if x <= self.threshold { 0.0 } else { x }
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        self.derivative_of_bit(self.mask_bit(x))
    }
    #[inline(always)]
    fn mask_bit(&self, x: f32) -> bool {
        x > self.threshold
    }
    #[inline(always)]
    fn derivative_of_bit(&self, bit: bool) -> f32 {
        u8::from(bit).into()
    }
}

/// `x`, limited to the range from `min` to `max`. The derivative is 1 at both ends.
#[derive(Clone, Copy, Debug, Parameter)]
#[parameter(check = Self::is_ordered)]
pub struct Clamp {
    /// The least result.
    pub min: f32,
    /// The greatest result.
    pub max: f32,
}

impl Clamp {
    fn is_ordered(&self) -> Result<(), &'static str> {
        if self.min <= self.max { Ok(()) } else { Err("a `min` that is at most `max`") }
    }
}

impl Activation for Clamp {
    const COST: u32 = 2;
    const MASK_SUFFICES: bool = true;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        math::min(math::max(x, self.min), self.max)
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        self.derivative_of_bit(self.mask_bit(x))
    }
    #[inline(always)]
    fn mask_bit(&self, x: f32) -> bool {
        self.value(x) == x
    }
    #[inline(always)]
    fn derivative_of_bit(&self, bit: bool) -> f32 {
        u8::from(bit).into()
    }
}

/// `x * clamp(x / 6 + 1/2, 0, 1)`.
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct HardSwish;

impl Activation for HardSwish {
    const COST: u32 = 4;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        x * Clamp { min: 0.0, max: 1.0 }.value(fma(x, 1.0 / 6.0, 0.5))
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        if x.abs() >= 3.0 { Relu.derivative(x) } else { fma(x, 1.0 / 3.0, 0.5) }
    }
}

/// `max(x, 0)²`.
#[derive(Clone, Copy, Debug, Default, Parameter)]
pub struct SquaredRelu;

impl Activation for SquaredRelu {
    const COST: u32 = 2;

    #[inline(always)]
    fn value(&self, x: f32) -> f32 {
        let positive = Relu.value(x);
        positive * positive
    }
    #[inline(always)]
    fn derivative(&self, x: f32) -> f32 {
        2.0 * Relu.value(x)
    }
}
