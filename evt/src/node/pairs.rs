//! Nodes that take gates and ups apart and put them together, so that any tree may lie between.

use super::backend::{Pairing, WidthKind, require_needs};
use super::edges::mirrored;
use super::{Double, Fragment, Full, Half, Node, Profile, Site};
use crate::operand::Gate;

/// The gates of `x`'s pairs of columns, or their ups. It is half as wide: [`Half`] of a [`Full`]
/// value, and `Full` of a [`Double`] one.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Biased)]
/// fn biased(
///     acc: AccFetch, order: Gate, bias: PerCol<f32, Half>, d: Out<f32, Half>,
/// ) -> impl Epilogue {
///     (SplitPairs::gates(acc, order) * (SplitPairs::ups(acc, order) + bias)).store(d)
/// }
/// # evt::kernels! { KERNEL: Biased, inputs = (i8, i8) }
///
/// // acc is [[-1, 2, 10, 20]].
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[-1i8, 2, 10, 20], 4, 1));
/// let (bias, mut d) = (VecRef::new(&[1.0f32, 2.0]), [0.0; 2]);
/// KERNEL.run(&Cpu, a, b, Biased::new(GateOrder::GateFirst, bias, MatMut::new(&mut d, 1, 2)))?;
/// assert_eq!(d, [-11.0, 44.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct SplitPairs<X, const UPS: bool>(X);

impl<X> SplitPairs<X, false> {
    /// The gates of `pairs`.
    #[inline(always)]
    #[expect(unused_variables, reason = "asking for it makes the epilogue declare it")]
    pub fn gates(pairs: X, order: Gate) -> Self {
        Self(pairs)
    }
}

impl<X> SplitPairs<X, true> {
    /// The ups of `pairs`.
    #[inline(always)]
    #[expect(unused_variables, reason = "asking for it makes the epilogue declare it")]
    pub fn ups(pairs: X, order: Gate) -> Self {
        Self(pairs)
    }
}

impl<X: Node, const UPS: bool> Node for SplitPairs<X, UPS> {
    type Value = X::Value;
    const PROFILE: Profile = match X::PROFILE.width {
        Some(WidthKind::Double) => {
            X::PROFILE.without_width().and(Profile::of::<Full>()).pairing(Pairing::Doubled)
        }
        _ => X::PROFILE
            .and(Profile::of::<Full>())
            .without_width()
            .and(Profile::of::<Half>())
            .pairing(Pairing::Gated),
    };
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<X::Value, N> {
        require_needs(self, site);
        let (pairs, first) = (self.0.visit(site), if UPS { N / 2 } else { 0 });
        mirrored(site, Self::PROFILE, Fragment::from_fn(|r, i| pairs[r][first + i % (N / 2)]))
    }
}

/// Gates and ups as the pairs of one value, which is twice as wide: the inverse of [`SplitPairs`].
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Signs)]
/// fn signs(acc: AccFetch, order: Gate, d: Out<f32, Double>) -> impl Epilogue {
///     JoinPairs::new(acc, -acc, order).store(d)
/// }
/// # evt::kernels! { KERNEL: Signs, inputs = (i8, i8) }
///
/// // acc is [[1, 10]].
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Signs::new(GateOrder::Alternating, MatMut::new(&mut d, 1, 4)))?;
/// assert_eq!(d, [1.0, -1.0, 10.0, -10.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct JoinPairs<Gates, Ups>(Gates, Ups);

impl<Gates, Ups> JoinPairs<Gates, Ups> {
    /// Each of `gates` with the same column of `ups`.
    #[inline(always)]
    #[expect(unused_variables, reason = "asking for it makes the epilogue declare it")]
    pub fn new(gates: Gates, ups: Ups, order: Gate) -> Self {
        Self(gates, ups)
    }
}

impl<Gates: Node, Ups: Node<Value = Gates::Value>> Node for JoinPairs<Gates, Ups> {
    type Value = Gates::Value;
    const PROFILE: Profile = {
        let parts = Gates::PROFILE.and(Ups::PROFILE);
        match parts.width {
            Some(WidthKind::Half) => {
                parts.without_width().and(Profile::of::<Full>()).pairing(Pairing::Gated)
            }
            _ => parts
                .and(Profile::of::<Full>())
                .without_width()
                .and(Profile::of::<Double>())
                .pairing(Pairing::Doubled),
        }
    };
    const NEVER_PANICS: bool = Gates::NEVER_PANICS && Ups::NEVER_PANICS;
    const IGNORES_ROW: bool = Gates::IGNORES_ROW && Ups::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<Gates::Value, N> {
        require_needs(self, site);
        let (gates, ups) = (self.0.visit(site), self.1.visit(site));
        Fragment::from_fn(|r, i| if i < N / 2 { gates[r][i] } else { ups[r][i - N / 2] })
    }
}
