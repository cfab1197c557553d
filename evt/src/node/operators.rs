//! `+`, `-`, `*` and `/` on nodes.

use super::*;
use crate::functor::{Divides, Minus, Multiplies, Negate, Plus};
use core::ops;

/// `x`, with the arithmetic operators that a node of your own, or an `impl Node`, lacks.
///
/// ```
/// # use evt::prelude::*;
/// fn squared(x: impl Node<Value = f32>) -> impl Node<Value = f32> {
///     x.map(|x| x * x)
/// }
///
/// #[epilogue(Halved)]
/// fn halved(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
///     (Expr(squared(acc)) / 2.0).store(d)
/// }
/// # evt::kernels! { KERNEL: Halved, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Halved::new(MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [0.5, 50.0, 2.0, 200.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Expr<X>(pub X);

impl<X: Node> Node for Expr<X> {
    type Value = X::Value;
    const PROFILE: Profile = X::PROFILE;
    const UNIFORM: bool = X::UNIFORM;
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<X::Value, N> {
        self.0.visit(site)
    }
}

macro_rules! operators {
    ($($generics:tt $node:ty;)*) => {$(
        operators!(@binary $generics $node, Add add Plus);
        operators!(@binary $generics $node, Sub sub Minus);
        operators!(@binary $generics $node, Mul mul Multiplies);
        operators!(@binary $generics $node, Div div Divides);
        operators!(@negate $generics $node);
    )*};
    (@binary [$($generics:tt)*] $node:ty, $op:ident $method:ident $functor:ident) => {
        impl<Right: Node, $($generics)*> ops::$op<Right> for $node {
            type Output = Compute<$functor, (Self, Right)>;

            #[inline(always)]
            fn $method(self, right: Right) -> Self::Output {
                Compute::new($functor, (self, right))
            }
        }

        impl<$($generics)*> ops::$op<$node> for f32 {
            type Output = Compute<$functor, (f32, $node)>;

            #[inline(always)]
            fn $method(self, right: $node) -> Self::Output {
                Compute::new($functor, (self, right))
            }
        }
    };
    (@negate [$($generics:tt)*] $node:ty) => {
        impl<$($generics)*> ops::Neg for $node {
            type Output = Compute<Negate, (Self,)>;

            #[inline(always)]
            fn neg(self) -> Self::Output {
                Compute::new(Negate, (self,))
            }
        }
    };
}

operators! {
    [V] AccFetch<V>;
    [T, W] AuxLoad<T, W>;
    [X, T, W] AuxStore<X, T, W>;
    [X, W, const COLS: usize] BlockQuantize<X, W, COLS>;
    [X, const COLS: usize] BlockSum<X, COLS>;
    [T] ColBroadcast<T>;
    [] ColIndex;
    [F, I] Compute<F, I>;
    [X] Expr<X>;
    [X, F] Gated<X, F>;
    [X, Pre, F] GatedBackward<X, Pre, F>;
    [Row, Col, T, const COLS: usize] Lookup<Row, Col, T, COLS>;
    [X: Node] OrValue<X>;
    [Gates, Ups] JoinPairs<Gates, Ups>;
    [X, const UPS: bool] SplitPairs<X, UPS>;
    [X, O] Reduction<X, O>;
    [X, P, T, const HEAD: usize] Rope<X, P, T, HEAD>;
    [T, W] RowBroadcast<T, W>;
    [] RowIndex;
    [T] ScalarBroadcast<T>;
    [X, T, B] ScaledAdd<X, T, B>;
    [X, Body] Share<X, Body>;
    [X] Shared<X>;
    [T] SrcFetch<T>;
    [X] TopKSoftmax<X>;
    [W] Uniform<W>;
}
