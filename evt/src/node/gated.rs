//! Nodes that change the width, for gated activations.

use super::backend::{Pairing, require_needs};
use super::edges::mirrored;
use super::{Double, Fragment, Full, Half, Node, Profile, Site};
use crate::functor::Functor;
use crate::operand::Gate;

/// `f(gate, up)` of each pair of `x`'s columns. The result is of [`Half`] width.
///
/// The [`Gate`] operand says which columns pair up, in B and in every operand of full width.
/// [`Node::gated`] builds it from a closure, and [`Gated::new`] from any [`Functor`].
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(ReGlu)]
/// fn re_glu(acc: AccFetch, order: Gate, d: Out<f32, Half>) -> impl Epilogue {
///     acc.gated(order, |gate, up| math::max(gate, 0.0) * up).store(d)
/// }
/// # evt::kernels! { KERNEL: ReGlu, inputs = (i8, i8) }
///
/// // acc is [[-1, 2, 10, 20]].
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[-1i8, 2, 10, 20], 4, 1));
/// let mut d = [0.0; 2];
/// KERNEL.run(&Cpu, a, b, ReGlu::new(GateOrder::GateFirst, MatMut::new(&mut d, 1, 2)))?;
/// assert_eq!(d, [0.0, 40.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Gated<X, F> {
    input: X,
    functor: F,
}

impl<X, F> Gated<X, F> {
    /// `functor(gate, up)` of `input`'s pairs, for a named functor such as
    /// [`Glu`](crate::functor::Glu).
    #[inline(always)]
    #[expect(unused_variables, reason = "asking for it makes the epilogue declare it")]
    pub fn new(input: X, gate: Gate, functor: F) -> Self {
        Self { input, functor }
    }
}

impl<X: Node, F: Functor<(X::Value, X::Value)>> Node for Gated<X, F> {
    type Value = F::Output;
    const PROFILE: Profile = X::PROFILE
        .and(Profile::of::<Full>())
        .without_width()
        .and(Profile::of::<Half>())
        .pairing(Pairing::Gated)
        .costing(F::COST);
    const NEVER_PANICS: bool = X::NEVER_PANICS && F::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<F::Output, N> {
        require_needs(self, site);
        let x = self.input.visit(site);
        let mut result = Fragment::splat(self.functor.call((x[0][0], x[0][N / 2])));
        for at in 1..N {
            let (r, i) = (at / (N / 2), at % (N / 2));
            result[r][i] = self.functor.call((x[r][i], x[r][N / 2 + i]));
        }
        mirrored(site, Self::PROFILE, result)
    }
}

/// `[d_gate, d_up] = f(gradient, gate, up)`: the backward step of a [`Gated`] node.
///
/// `Pre` holds the saved pairs; it and the result are of [`Double`] width.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Back)]
/// fn back(
///     acc: AccFetch, pre: In<f32, Double>, order: Gate, d: Out<f32, Double>,
/// ) -> impl Epilogue {
///     GatedBackward::new(acc, pre, order, functor::GluBackward(functor::Relu)).store(d)
/// }
/// # evt::kernels! { KERNEL: Back, inputs = (i8, i8) }
///
/// // acc is [[1, 10]].
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let pre = MatRef::new(&[-1.0, 2.0, 3.0, 4.0], 1, 4);
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Back::new(pre, GateOrder::GateFirst, MatMut::new(&mut d, 1, 4)))?;
/// assert_eq!(d, [0.0, 40.0, 0.0, 20.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct GatedBackward<X, Pre, F> {
    gradient: X,
    pre: Pre,
    functor: F,
}

impl<X, Pre, F> GatedBackward<X, Pre, F> {
    /// `functor(gradient, gate, up)`, with the gates and ups from `pre`.
    #[inline(always)]
    #[expect(unused_variables, reason = "asking for it makes the epilogue declare it")]
    pub fn new(gradient: X, pre: Pre, gate: Gate, functor: F) -> Self {
        Self { gradient, pre, functor }
    }
}

impl<X, Pre, F> Node for GatedBackward<X, Pre, F>
where
    X: Node,
    Pre: Node,
    F: Functor<(X::Value, Pre::Value, Pre::Value), Output = [f32; 2]>,
{
    type Value = f32;
    const PROFILE: Profile = X::PROFILE
        .and(Profile::of::<Full>())
        .without_width()
        .and(Profile::of::<Double>())
        .and(Pre::PROFILE)
        .pairing(Pairing::Doubled)
        .costing(F::COST);
    const NEVER_PANICS: bool = X::NEVER_PANICS && Pre::NEVER_PANICS && F::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW && Pre::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        require_needs(self, site);
        let (gradient, pre) = (self.gradient.visit(site), self.pre.visit(site));
        let mut result = Fragment::splat(0.0);
        for at in 0..N {
            let (r, i) = (at / (N / 2), at % (N / 2));
            [result[r][i], result[r][N / 2 + i]] =
                self.functor.call((gradient[r][i], pre[r][i], pre[r][N / 2 + i]));
        }
        result
    }
}
