//! Functors that work out a factor: for quantising, normalising and dropout.

use super::Functor;
use crate::Parameter;
use crate::element::{DType, Element, e4m3, e5m2};
use crate::math;

/// Of an amax: the scale that, as a divisor, brings the amax to an element type's largest value.
///
/// The scale is at least 2⁻¹²⁶, so its reciprocal is finite too. It has the same bits on the CPU
/// and the GPU.
///
/// ```
/// # use evt_core::{functor::ScaleOfAmax, prelude::*};
/// assert_eq!(ScaleOfAmax::to::<e4m3>().call((1344.0,)), 3.0);
/// assert_eq!(ScaleOfAmax::to::<e4m3>().power_of_two(true).call((1344.0,)), 4.0);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ScaleOfAmax {
    largest: f32,
    power_of_two: bool,
}

impl ScaleOfAmax {
    /// The scale for a store of `T`.
    #[inline(always)]
    pub const fn to<T: Element>() -> Self {
        Self { largest: T::DTYPE.largest(), power_of_two: false }
    }

    /// The scale for `e5m2` or `i8`, or else for `e4m3`.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn to_narrow(dtype: DType) -> Self {
        match dtype {
            DType::E5m2 => Self::to::<e5m2>(),
            DType::I8 => Self::to::<i8>(),
            _ => Self::to::<e4m3>(),
        }
    }

    /// Whether to round the scale up to a power of two. `None` means no.
    #[inline(always)]
    #[must_use]
    pub fn power_of_two(self, wanted: impl Into<Option<bool>>) -> Self {
        Self { power_of_two: wanted.into() == Some(true), ..self }
    }
}

impl Functor<(f32,)> for ScaleOfAmax {
    type Output = f32;
    const COST: u32 = 12;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (amax,): (f32,)) -> f32 {
        const MANTISSA: u32 = (1 << 23) - 1;
        let scale = math::max(amax / self.largest, f32::MIN_POSITIVE);
        if self.power_of_two && scale.is_finite() {
            f32::from_bits((scale.to_bits() + MANTISSA) & !MANTISSA)
        } else {
            scale
        }
    }
}

/// Of a row's sum of squares: RMSNorm's factor, `1 / sqrt(sum / width + epsilon)`.
#[derive(Clone, Copy, Debug, Parameter)]
#[parameter(check = Self::is_valid)]
pub struct InverseRms {
    /// How many squares each sum holds.
    pub width: u32,
    /// Added to their mean.
    pub epsilon: f32,
}

impl InverseRms {
    fn is_valid(&self) -> Result<(), &'static str> {
        let valid = self.width > 0 && self.epsilon >= 0.0;
        if valid { Ok(()) } else { Err("a `width` above 0 and an `epsilon` of 0 or more") }
    }
}

impl Functor<(f32,)> for InverseRms {
    type Output = f32;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (sum,): (f32,)) -> f32 {
        math::rsqrt(math::fma(sum, math::recip(self.width as f32), self.epsilon))
    }
}

/// Of a [`Uniform`](crate::node::Uniform) value: dropout's factor, which is 0 with the given
/// probability and otherwise `1 / (1 - probability)`.
#[derive(Clone, Copy, Debug, Parameter)]
#[parameter(check = Self::is_valid)]
pub struct Dropout {
    /// The chance that an element is dropped.
    pub probability: f32,
}

impl Dropout {
    fn is_valid(&self) -> Result<(), &'static str> {
        let valid = (0.0..=1.0).contains(&self.probability);
        if valid { Ok(()) } else { Err("a `probability` from 0 to 1") }
    }
}

impl Functor<(f32,)> for Dropout {
    type Output = f32;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (uniform,): (f32,)) -> f32 {
        let kept = 1.0 / (1.0 - self.probability);
        if uniform < self.probability { 0.0 } else { kept }
    }
}
