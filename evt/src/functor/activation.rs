//! What an activation is, and the functors that are made from one.

use super::Functor;

/// A function of one `f32` with a derivative. The prebuilt fusions are generic over it.
///
/// Its fields, if it has any, are run-time arguments. The built-in ones give NaN for NaN, and a
/// finite value and derivative for any finite input unless the true one overflows. A derivative
/// that is a step function takes one of its usual values at NaN.
pub trait Activation: crate::operand::Parameter {
    /// Whether the derivative depends only on [`mask_bit`](Self::mask_bit), so that a one-bit mask
    /// can stand for the input in the backward pass.
    const MASK_SUFFICES: bool = false;
    /// Roughly the instructions of [`value`](Self::value), as for [`Functor::COST`].
    const COST: u32 = 8;
    /// Whether the derivative is 0 on no region, so that the backward step need not look for that.
    #[doc(hidden)]
    const IS_NEVER_FLAT: bool = false;

    /// The function's value at `x`.
    fn value(&self, x: f32) -> f32;
    /// Its derivative at `x`.
    fn derivative(&self, x: f32) -> f32;

    /// What a mask keeps of `x`: by default, whether it is above zero.
    #[inline(always)]
    fn mask_bit(&self, x: f32) -> bool {
        x > 0.0
    }

    /// The derivative at any input that has this [`mask_bit`](Self::mask_bit).
    #[inline(always)]
    fn derivative_of_bit(&self, bit: bool) -> f32 {
        self.derivative(if bit { 1.0 } else { 0.0 })
    }
}

/// `gradient * derivative`, but 0 where `A` is flat even if the gradient is not finite.
#[inline(always)]
pub(crate) fn chain<A: Activation>(gradient: f32, derivative: f32) -> f32 {
    if !A::IS_NEVER_FLAT && derivative == 0.0 { 0.0 } else { gradient * derivative }
}

/// An [`Activation`] as a functor: `act(x)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forward<A>(pub A);

impl<A: Activation> Functor<(f32,)> for Forward<A> {
    type Output = f32;
    const COST: u32 = A::COST;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (x,): (f32,)) -> f32 {
        self.0.value(x)
    }
}

/// An [`Activation`]'s backward step as a functor of `(gradient, x)`: `gradient * act'(x)`.
///
/// Where the activation is flat it gives 0, even for a gradient that is infinite or NaN.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backward<A>(pub A);

impl<A: Activation> Functor<(f32, f32)> for Backward<A> {
    type Output = f32;
    const COST: u32 = A::COST.saturating_mul(2);
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (gradient, x): (f32, f32)) -> f32 {
        chain::<A>(gradient, self.0.derivative(x))
    }
}

/// A gated linear unit, as a functor of `(gate, up)`: `act(gate) * up`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Glu<A>(pub A);

impl<A: Activation> Functor<(f32, f32)> for Glu<A> {
    type Output = f32;
    const COST: u32 = A::COST.saturating_add(1);
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (gate, up): (f32, f32)) -> f32 {
        self.0.value(gate) * up
    }
}

/// A [`Glu`]'s backward step, as a functor of `(gradient, gate, up)`:
/// `[gradient * up * act'(gate), gradient * act(gate)]`. The first is 0 where the activation is flat.
#[derive(Clone, Copy, Debug, Default)]
pub struct GluBackward<A>(pub A);

impl<A: Activation> Functor<(f32, f32, f32)> for GluBackward<A> {
    type Output = [f32; 2];
    const COST: u32 = A::COST.saturating_mul(3);
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (gradient, gate, up): (f32, f32, f32)) -> [f32; 2] {
        [chain::<A>(gradient * up, self.0.derivative(gate)), gradient * self.0.value(gate)]
    }
}
