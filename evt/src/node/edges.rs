//! Keeps a user's code from meeting values that the matrix does not have.
//!
//! A tree is computed for whole fragments, and a closure that divides by an element would panic on
//! the zeros past the edge. So in a tree that may panic, the leaves fill every such place with a
//! copy of an element that exists, and all agree on which. Other trees pay nothing.

use super::backend::{Backend, PERMIT};
use super::{Fragment, Profile};
use crate::element::Number;

/// A leaf's values, from words that are unspecified past the edge.
#[inline(always)]
pub(super) fn padded<V: Number, B: Backend<N>, const N: usize>(
    site: &B,
    profile: Profile,
    mut words: Fragment<u32, N>,
) -> Fragment<V, N> {
    // A node that looks along a row holds so many floats that it has no registers for this.
    if const { B::NEEDS.may_panic && (V::IS_INTEGER || !B::NEEDS.has_span()) } {
        words = site.repeat_edges(PERMIT, B::PAIRING.parts_of(profile), words);
    }
    mirrored(site, profile, words).map(V::from_word)
}

/// Fills the second half, which a narrow value in a gated tree does not use, from the first.
#[inline(always)]
pub(super) fn mirrored<T: Copy, B: Backend<N>, const N: usize>(
    _: &B,
    profile: Profile,
    values: Fragment<T, N>,
) -> Fragment<T, N> {
    if const { B::NEEDS.may_panic && B::PAIRING.narrow_len(N) < N } {
        let len = N / 2 * B::PAIRING.parts_of(profile);
        Fragment::from_fn(|r, i| values[r][i % len])
    } else {
        values
    }
}
