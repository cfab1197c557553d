//! Functions of single elements, for [`Compute`](crate::node::Compute) nodes.

mod activation;
mod arithmetic;
mod piecewise;
mod rounding;
mod scaling;
mod smooth;
#[cfg(test)]
mod tests;

pub use activation::*;
pub use arithmetic::*;
pub use piecewise::*;
pub use rounding::*;
pub use scaling::*;
pub use smooth::*;

/// A function of one element from each of a node's inputs; `Args` is their tuple.
///
/// Closures and plain functions are functors already. Implement this for a type that a spelled-out
/// tree can name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a function of `{Args}`",
    note = "arithmetic needs both sides to be `f32` or both `i32`; `.apply(functor::ToF32)` converts"
)]
pub trait Functor<Args> {
    /// The result's type.
    type Output: Copy;
    /// Roughly its instructions, for [`Profile::costing`](crate::node::Profile::costing). The
    /// default, which closures have, is a short formula's.
    const COST: u32 = 4;
    /// Whether it is evt's own, and so takes any value.
    #[doc(hidden)]
    const NEVER_PANICS: bool = false;

    /// Computes one element.
    fn call(&self, args: Args) -> Self::Output;
}

macro_rules! closures {
    ($(($($arg:ident $value:ident),*))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($arg,)* R: Copy, F: Fn($($arg),*) -> R> Functor<($($arg,)*)> for F {
            type Output = R;

            #[inline(always)]
            fn call(&self, ($($value,)*): ($($arg,)*)) -> R {
                self($($value),*)
            }
        }
    )*};
}
crate::node::for_tuples!(closures);

/// A closure or a function of about `COST` instructions that panics on no value.
///
/// A tree with a bare closure keeps it from meeting the values past the matrix's edge, which takes
/// time. This one does meet them, and they may be anything.
///
/// ```
/// # use evt_core::{functor::NeverPanics, prelude::*};
/// assert_eq!(NeverPanics::<_, 1>(math::floor).call((2.5,)), 2.0);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct NeverPanics<F, const COST: u32 = 4>(pub F);

impl<Args, F: Functor<Args>, const COST: u32> Functor<Args> for NeverPanics<F, COST> {
    type Output = F::Output;
    const COST: u32 = COST;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, args: Args) -> F::Output {
        self.0.call(args)
    }
}
