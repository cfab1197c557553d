//! What a forward pass keeps of a pre-activation for the backward pass: its value, or one bit.

use crate::element::DType;
use crate::functor::chain;
use crate::prelude::*;
use core::marker::PhantomData;

/// Whether a pre-activation kept as `Aux` is enough for `Act`'s derivative.
pub(super) const fn mask_is_enough<Aux: Element, Act: Activation>() -> bool {
    Act::MASK_SUFFICES || !Kept::<Aux, Act>::IS_MASK
}

/// Of `x`, what to store as `Aux`. Of `(gradient, aux)`, the backward step from what was stored.
pub(super) struct Kept<Aux, Act>(Act, PhantomData<Aux>);

impl<Aux: Element, Act> Kept<Aux, Act> {
    const IS_MASK: bool = matches!(Aux::DTYPE, DType::Bits);

    #[inline(always)]
    pub(super) fn new(activation: Act) -> Self {
        Self(activation, PhantomData)
    }
}

impl<Aux: Element, Act: Activation> Functor<(f32,)> for Kept<Aux, Act> {
    type Output = f32;
    const COST: u32 = 1;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (x,): (f32,)) -> f32 {
        if Self::IS_MASK { u8::from(self.0.mask_bit(x)).into() } else { x }
    }
}

impl<Aux: Element, Act: Activation> Functor<(f32, f32)> for Kept<Aux, Act> {
    type Output = f32;
    const COST: u32 = Act::COST.saturating_mul(2);
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (gradient, aux): (f32, f32)) -> f32 {
        let derivative = if Self::IS_MASK {
            self.0.derivative_of_bit(aux > 0.0)
        } else {
            self.0.derivative(aux)
        };
        chain::<Act>(gradient, derivative)
    }
}
