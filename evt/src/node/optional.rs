//! Nodes for operands that a caller may leave out.

use super::{Fragment, Node, Profile, Site, SrcFetch};
use crate::element::{Number, Stored};
use crate::math;
use crate::sealed::Sealed;

/// The operand `O`, or an `Option` of it.
#[diagnostic::on_unimplemented(message = "expected the operand `{O}`, found `{Self}`")]
pub trait Maybe<O>: Sealed {
    /// The operand, if it is there.
    fn into_option(self) -> Option<O>;
}

/// Turns an optional operand into a node, by saying what stands for it when it is absent.
pub trait OptionalNode<X: Node>: Sized + Sealed {
    /// The operand, or else `value`.
    fn or_value(self, value: X::Value) -> OrValue<X>;

    /// The operand, or else zero.
    #[inline(always)]
    fn or_zero(self) -> OrValue<X>
    where
        X::Value: Number,
    {
        self.or_value(Number::ZERO)
    }

    /// The operand, or else one.
    #[inline(always)]
    fn or_one(self) -> OrValue<X>
    where
        X::Value: Number,
    {
        self.or_value(Number::ONE)
    }
}

impl<X: Node> OptionalNode<X> for Option<X> {
    #[inline(always)]
    fn or_value(self, value: X::Value) -> OrValue<X> {
        OrValue { node: self, value }
    }
}

/// `x` if it is there, or else a constant. [`OptionalNode`] builds it.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Affine)]
/// fn affine(
///     acc: AccFetch, d: Out<f32>, alpha: Option<Scalar>, bias: Option<PerCol>,
/// ) -> impl Epilogue {
///     (acc * alpha.or_one() + bias.or_zero()).store(d)
/// }
/// # evt::kernels! { KERNEL: Affine, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Affine::new(MatMut::new(&mut d, 2, 2)).bias(0.5))?;
/// assert_eq!(d, [1.5, 10.5, 2.5, 20.5]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct OrValue<X: Node> {
    node: Option<X>,
    value: X::Value,
}

impl<X: Node> Node for OrValue<X> {
    type Value = X::Value;
    const PROFILE: Profile = X::PROFILE;
    const UNIFORM: bool = X::UNIFORM;
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<X::Value, N> {
        if const { X::UNIFORM } {
            // Choosing before the splat lets the optimiser see that the result is uniform.
            let value =
                if let Some(node) = &self.node { node.visit(site)[0][0] } else { self.value };
            return Fragment::splat(value);
        }
        match &self.node {
            Some(node) => node.visit(site),
            None => Fragment::splat(self.value),
        }
    }
}

/// `x + factor * C`, or just `x` where C is absent or `factor` is zero, so that a NaN in C does not
/// show. [`Node::add_scaled`] builds it.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Added)]
/// fn added(acc: AccFetch, c: Src, beta: PerCol, d: Out<f32>) -> impl Epilogue {
///     acc.add_scaled(c, beta).store(d)
/// }
/// # evt::kernels! { KERNEL: Added, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let c = MatRef::new(&[3.0, f32::NAN, 4.0, f32::NAN], 2, 2);
/// let beta = VecRef::new(&[2.0f32, 0.0]);
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Added::new(c, beta, MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [7.0, 10.0, 10.0, 20.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct ScaledAdd<X, T, B> {
    input: X,
    source: Option<SrcFetch<T>>,
    factor: B,
}

impl<X, T: Stored, B> ScaledAdd<X, T, B> {
    #[inline(always)]
    pub(super) fn new(input: X, source: impl Maybe<SrcFetch<T>>, factor: B) -> Self {
        Self { input, source: source.into_option(), factor }
    }
}

impl<X, T, B> Node for ScaledAdd<X, T, B>
where
    X: Node<Value = f32>,
    T: Stored,
    B: Node<Value = f32>,
{
    type Value = f32;
    const PROFILE: Profile = X::PROFILE.and(SrcFetch::<T>::PROFILE).and(B::PROFILE).costing(1);
    const NEVER_PANICS: bool = X::NEVER_PANICS && B::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW && B::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        let x = self.input.visit(site);
        let Some(source) = self.source else {
            if const { B::PROFILE.writes } {
                self.factor.visit(site);
            }
            return x;
        };
        let (c, factor) = (source.visit(site), self.factor.visit(site));
        // One test of a uniform factor spares a select for each element.
        if B::UNIFORM && factor[0][0] == 0.0 {
            return x;
        }
        Fragment::from_fn(|r, i| {
            let sum = math::fma(factor[r][i], c[r][i].as_f32(), x[r][i]);
            if !B::UNIFORM && factor[r][i] == 0.0 { x[r][i] } else { sum }
        })
    }
}
