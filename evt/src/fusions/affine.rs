//! A scale and a bias for each column, where registers are short.

use crate::node::{Fragment, Node, Profile, Site};
use crate::prelude::*;

/// `input.fma(scale.or_one(), bias.or_zero())`, to the same bits. That form holds all of both vectors'
/// values at once. Here they are read beside their use, which a gate's wide fragment needs.
pub(super) struct Affine<X> {
    pub input: X,
    pub scale: Option<PerCol>,
    pub bias: Option<PerCol>,
}

impl<X: Node<Value = f32>> Node for Affine<X> {
    type Value = f32;
    const PROFILE: Profile = X::PROFILE.and(<PerCol>::PROFILE).costing(1);
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        let x = self.input.visit(site);
        let fma = |scale: Fragment<f32, N>, bias: Fragment<f32, N>| {
            Fragment::from_fn(|r, i| math::fma(x[r][i], scale[r][i], bias[r][i]))
        };
        match (self.scale, self.bias) {
            (Some(scale), Some(bias)) => fma(scale.visit(site), bias.visit(site)),
            (None, Some(bias)) => fma(Fragment::splat(1.0), bias.visit(site)),
            (scale, None) => fma(scale.or_one().visit(site), Fragment::splat(0.0)),
        }
    }
}
