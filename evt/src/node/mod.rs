//! The nodes of an epilogue tree.
//!
//! Operators and the methods of [`Node`] build these same types, so a tree may be written as an
//! expression or spelled out as a type:
//!
//! ```
//! use evt::functor::{Forward, MultiplyAdd, Relu};
//! use evt::prelude::*;
//!
//! type Affine = Compute<MultiplyAdd, (AccFetch, ScalarBroadcast, RowBroadcast)>;
//! type Tree = AuxStore<Compute<Forward<Relu>, (Affine,)>, bf16>;
//!
//! #[epilogue(Layer)]
//! fn layer(acc: AccFetch, d: Out<bf16>, alpha: Scalar, bias: PerCol) -> Tree {
//!     acc.fma(alpha, bias).activate(Relu).store(d)
//! }
//! ```
//!
//! The broadcasts and reductions keep CUTLASS's names, which describe the *vector's* shape: a
//! [`RowBroadcast`] is a row vector, with one value for each column. Operands are named for what
//! indexes them instead, so a [`PerCol`](crate::operand::PerCol) is a `RowBroadcast` and a
//! [`PerRow`](crate::operand::PerRow) is a [`ColBroadcast`].
//!
//! In the formulas `x` is a node's input, `m` the row and `n` the column. Each example hides the
//! line of `kernels!` and the inputs that [`AccFetch`]'s shows.

/// Calls `$then!` with the type and value names of every tuple length that nodes take.
macro_rules! for_tuples {
    ($then:ident) => {
        $then! {
            (A a)
            (A a, B b)
            (A a, B b, C c)
            (A a, B b, C c, D d)
            (A a, B b, C c, D d, E e)
            (A a, B b, C c, D d, E e, G g)
            (A a, B b, C c, D d, E e, G g, H h)
            (A a, B b, C c, D d, E e, G g, H h, I i)
        }
    };
}
pub(crate) use for_tuples;

pub(crate) mod backend;
mod block_sum;
mod compute;
mod edges;
mod fragment;
mod gated;
mod leaves;
mod lookup;
mod operators;
mod optional;
mod outputs;
mod pairs;
mod profile;
mod quantize;
mod random;
mod rope;
mod share;
mod site;
mod top_k;

pub use block_sum::BlockSum;
pub use compute::{Compute, Inputs};
pub use fragment::Fragment;
pub use gated::{Gated, GatedBackward};
pub use leaves::{
    AccFetch, AuxLoad, ColBroadcast, ColIndex, RowBroadcast, RowIndex, ScalarBroadcast, SrcFetch,
};
pub use lookup::Lookup;
pub use operators::Expr;
pub use optional::{Maybe, OptionalNode, OrValue, ScaledAdd};
pub use outputs::{AuxStore, ColReduction, Reduction, RowReduction, ScalarReduction};
pub use pairs::{JoinPairs, SplitPairs};
pub use profile::{Double, Full, Half, Profile, Width};
pub use quantize::BlockQuantize;
pub use random::Uniform;
pub use rope::{Rope, Rotary};
pub use share::{Share, Shared};
pub use site::Site;
pub use top_k::{TopK, TopKSoftmax};

use crate::element::{Element, Number, Stored, Value};
use crate::functor::{Activation, Forward, Functor, MultiplyAdd};
use crate::operand::{Gate, Out, ReductionTarget};

/// A node of an epilogue tree: something with a value at each row and column of the output.
///
/// A back end cuts the output into [`Fragment`]s and visits the tree once for each. A node holds
/// no state between visits, and sees rows and columns but never threads.
///
/// ```
/// use evt::prelude::*;
///
/// /// Minus infinity above the diagonal.
/// struct CausalMask<X>(X);
///
/// impl<X: Node<Value = f32>> Node for CausalMask<X> {
///     type Value = f32;
///     const PROFILE: Profile = X::PROFILE;
///
///     fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
///         let x = self.0.visit(site);
///         Fragment::from_fn(|r, i| {
///             if site.col(Self::PROFILE, i) > site.row(r) { f32::NEG_INFINITY } else { x[r][i] }
///         })
///     }
/// }
///
/// #[epilogue(Scores)]
/// fn scores(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
///     CausalMask(acc).store(d)
/// }
/// evt::kernels! { SCORES: Scores, inputs = (i8, i8) }
///
/// let (ones, mut d) = (MatRef::new(&[1i8, 1], 2, 1), [0.0; 4]);
/// SCORES.run(&Cpu, ones, ones, Scores::new(MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [1.0, f32::NEG_INFINITY, 1.0, 1.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a node of an epilogue tree",
    note = "an optional operand becomes one with `.or_zero()`, `.or_one()` or `.or_value(..)`"
)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub trait Node: Sized {
    /// The type of each element.
    type Value: Copy;
    /// What the node and those below it ask of the back end: its inputs' profiles joined with
    /// [`Profile::and`], plus any needs of its own. A tree in which one is left out does not compile.
    const PROFILE: Profile;
    /// Whether every element is the same. Arithmetic on such nodes is done once for a fragment.
    const UNIFORM: bool = false;
    /// Whether it is made of evt's own code alone, which takes any value.
    #[doc(hidden)]
    const NEVER_PANICS: bool = false;
    /// Whether it is known not to ask the site for a row or a group.
    #[doc(hidden)]
    const IGNORES_ROW: bool = false;

    /// Computes the fragment at `site`.
    ///
    /// Visit each input exactly once, and never under a condition that depends on a value, a row
    /// or a column: on the GPU, the threads that hold neighbouring fragments store them together.
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<Self::Value, N>;

    /// `f(self)`, for a closure or a function.
    #[inline(always)]
    fn map<R: Copy, F: Fn(Self::Value) -> R>(self, f: F) -> Compute<F, (Self,)> {
        Compute::new(f, (self,))
    }

    /// `functor(self)`, for a named [`Functor`].
    #[inline(always)]
    fn apply<F: Functor<(Self::Value,)>>(self, functor: F) -> Compute<F, (Self,)> {
        Compute::new(functor, (self,))
    }

    /// `activation(self)`.
    #[inline(always)]
    fn activate<A: Activation>(self, activation: A) -> Compute<Forward<A>, (Self,)> {
        Compute::new(Forward(activation), (self,))
    }

    /// `self * factor + addend`, in one instruction and with one rounding.
    #[inline(always)]
    fn fma<B: Node, C: Node>(self, factor: B, addend: C) -> Compute<MultiplyAdd, (Self, B, C)> {
        Compute::new(MultiplyAdd, (self, factor, addend))
    }

    /// `self + factor * source`, or just `self` where `source` is absent or `factor` is zero.
    #[inline(always)]
    fn add_scaled<T: Stored, B: Node>(
        self,
        source: impl Maybe<SrcFetch<T>>,
        factor: B,
    ) -> ScaledAdd<Self, T, B> {
        ScaledAdd::new(self, source, factor)
    }

    /// Writes the value to `out`, and passes it on unrounded.
    #[inline(always)]
    fn store<T: Element, W: Width>(self, out: impl Maybe<Out<T, W>>) -> AuxStore<Self, T, W>
    where
        Self::Value: Number,
    {
        AuxStore::new(self, out)
    }

    /// Folds the value into `out`, and passes it on.
    #[inline(always)]
    fn reduce<O: ReductionTarget<Self::Value>>(self, out: O) -> Reduction<Self, O> {
        out.audit();
        Reduction::new(self, out)
    }

    /// Computes the value once, for `body` to use any number of times.
    #[inline(always)]
    fn share<B: Node>(self, body: impl FnOnce(Shared<Self>) -> B) -> Share<Self, B>
    where
        Self::Value: Value,
    {
        Share::new(self, body)
    }

    /// `f(gate, up)` of each pair of columns, which halves the width.
    #[inline(always)]
    fn gated<R, F>(self, gate: Gate, f: F) -> Gated<Self, F>
    where
        F: Fn(Self::Value, Self::Value) -> R,
    {
        Gated::new(self, gate, f)
    }
}

/// What an [`epilogue`](crate::epilogue) function returns: a node, or a tuple of nodes, which are
/// visited in order.
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub trait Epilogue: Node {}

impl<X: Node> Epilogue for X {}
