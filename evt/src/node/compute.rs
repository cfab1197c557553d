//! Element-wise arithmetic, and tuples of nodes.

use super::{Fragment, Node, Profile, Site};
use crate::functor::Functor;
use crate::sealed::Sealed;

/// `functor(inputs...)`, element by element.
///
/// `inputs` is a tuple of one to eight nodes, and `functor` a closure, a function or a named
/// [`Functor`]. Where all the inputs are scalars it is computed once, so `scale_a * scale_b * acc`
/// costs one multiplication for each element. The arithmetic operators build it, as do
/// [`map`](Node::map), [`apply`](Node::apply), [`activate`](Node::activate) and [`fma`](Node::fma).
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Capped)]
/// fn capped(acc: AccFetch, cap: Scalar, d: Out<f32>) -> impl Epilogue {
///     Compute::new(|x: f32, cap: f32| math::min(x, cap), (acc, cap)).store(d)
/// }
/// # evt::kernels! { KERNEL: Capped, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Capped::new(15.0, MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [1.0, 10.0, 2.0, 15.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Compute<F, I> {
    functor: F,
    inputs: I,
}

impl<F, I> Compute<F, I> {
    /// `functor` of a tuple of nodes.
    #[inline(always)]
    pub fn new(functor: F, inputs: I) -> Self {
        Self { functor, inputs }
    }
}

impl<F: Functor<I::Values>, I: Inputs> Node for Compute<F, I> {
    type Value = F::Output;
    const PROFILE: Profile = I::JOINED.costing(if I::ALL_UNIFORM { 0 } else { F::COST });
    const UNIFORM: bool = I::ALL_UNIFORM;
    const NEVER_PANICS: bool = F::NEVER_PANICS && I::NONE_PANICS;
    const IGNORES_ROW: bool = I::ALL_IGNORE_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<F::Output, N> {
        self.inputs.combine(site, &self.functor)
    }
}

/// A tuple of nodes, as the inputs of a [`Compute`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tuple of one to eight nodes")]
pub trait Inputs: Sealed {
    /// The tuple of their values.
    type Values;
    #[doc(hidden)]
    const JOINED: Profile;
    #[doc(hidden)]
    const ALL_UNIFORM: bool;
    #[doc(hidden)]
    const NONE_PANICS: bool;
    #[doc(hidden)]
    const ALL_IGNORE_ROW: bool;

    #[doc(hidden)]
    fn combine<const N: usize, F: Functor<Self::Values>>(
        &self,
        site: &mut impl Site<N>,
        functor: &F,
    ) -> Fragment<F::Output, N>;
}

macro_rules! tuples {
    ($(($($node:ident $value:ident),*))*) => {$(
        impl<$($node),*> Sealed for ($($node,)*) {}

        impl<$($node: Node),*> Inputs for ($($node,)*) {
            type Values = ($($node::Value,)*);
            const JOINED: Profile = Profile::ANY$(.and($node::PROFILE))*;
            const ALL_UNIFORM: bool = $($node::UNIFORM)&&*;
            const NONE_PANICS: bool = $($node::NEVER_PANICS)&&*;
            const ALL_IGNORE_ROW: bool = $($node::IGNORES_ROW)&&*;

            #[inline(always)]
            fn combine<const N: usize, F: Functor<Self::Values>>(
                &self,
                site: &mut impl Site<N>,
                functor: &F,
            ) -> Fragment<F::Output, N> {
                let ($($value,)*) = self;
                $(let $value = $value.visit(site);)*
                if const { Self::ALL_UNIFORM } {
                    Fragment::splat(functor.call(($($value[0][0],)*)))
                } else {
                    Fragment::from_fn(|row, at| functor.call(($($value[row][at],)*)))
                }
            }
        }

        /// Visits each node in turn, for what it writes.
        impl<$($node: Node),*> Node for ($($node,)*) {
            type Value = ();
            const PROFILE: Profile = Profile::ANY$(.and($node::PROFILE.without_width()))*;
            const NEVER_PANICS: bool = $($node::NEVER_PANICS)&&*;
            const IGNORES_ROW: bool = $($node::IGNORES_ROW)&&*;

            #[inline(always)]
            fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<(), N> {
                let ($($value,)*) = self;
                $($value.visit(site);)*
                Fragment::splat(())
            }
        }
    )*};
}
super::for_tuples!(tuples);
