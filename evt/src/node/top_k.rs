//! The softmax of each row's greatest values.

use super::backend::require_needs;
use super::{Fragment, Maybe, Node, Profile, Site};
use crate::key::Key;
use crate::operand::PerRowListOut;
use crate::{Parameter, math};

const MOST: usize = TopK::MOST;

/// How many values of each row a [`TopKSoftmax`] keeps.
#[derive(Clone, Copy, Debug, Parameter)]
#[parameter(check = Self::is_in_range)]
pub struct TopK {
    /// From 1 to 8.
    pub k: u32,
}

impl TopK {
    /// The greatest `k`.
    pub const MOST: usize = 8;

    fn is_in_range(&self) -> Result<(), &'static str> {
        if (1..=MOST as u32).contains(&self.k) { Ok(()) } else { Err("a `k` from 1 to 8") }
    }
}

/// `exp(x) / Σ exp(x)` over the `k` greatest values of each row, and zero elsewhere. It can also
/// list their columns and weights, greatest first. A row has at most 256 columns.
///
/// Ties go to the lower column. NaN counts as the greatest value, and makes the row's weights NaN.
/// If `k` exceeds the columns, the lists end in column -1 with weight 0.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Routed)]
/// fn routed(
///     acc: AccFetch, top: TopK, chosen: PerRowListOut<i32, 8>, d: Out<f32>,
/// ) -> impl Epilogue {
///     TopKSoftmax::new(acc, top, chosen, None).store(d)
/// }
/// # evt::kernels! { KERNEL: Routed, inputs = (i8, i8) }
///
/// // acc is [[1, 4, 2, 5]].
/// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8, 4, 2, 5], 4, 1));
/// let (top, mut chosen, mut d) = (TopK { k: 2 }, [0; 2], [0.0; 4]);
/// let arguments = Routed::new(top, MatMut::new(&mut chosen, 1, 2), MatMut::new(&mut d, 1, 4));
/// KERNEL.run(&Cpu, a, b, arguments)?;
/// assert_eq!((chosen, d.map(|x| (100.0 * x).round())), ([3, 1], [0.0, 27.0, 0.0, 73.0]));
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct TopKSoftmax<X> {
    input: X,
    top: TopK,
    indices: Option<PerRowListOut<i32, MOST>>,
    weights: Option<PerRowListOut<f32, MOST>>,
}

impl<X> TopKSoftmax<X> {
    /// Keeps the `top` values of each row of `input`. Either list may be `None`.
    #[inline(always)]
    pub fn new(
        input: X,
        top: TopK,
        indices: impl Maybe<PerRowListOut<i32, 8>>,
        weights: impl Maybe<PerRowListOut<f32, 8>>,
    ) -> Self {
        Self { input, top, indices: indices.into_option(), weights: weights.into_option() }
    }
}

impl Key {
    /// `exp(self - greatest)`.
    #[inline(always)]
    fn weight(self, greatest: Self) -> f32 {
        if self == Self::MISSING { 0.0 } else { math::exp(self.value() - greatest.value()) }
    }
}

/// The search along one row.
#[derive(Clone, Copy)]
struct Search {
    /// The rank, by element, of the last value that this fragment contributed.
    taken: u64,
    greatest: Key,
    sum: f32,
    /// Latest first: shifting them along needs no index that is known only at run time.
    weights: [f32; MOST],
}

impl Search {
    const NEW: Self =
        Self { taken: u64::MAX, greatest: Key::MISSING, sum: 0.0, weights: [0.0; MOST] };

    /// Takes the greatest value that is left, and returns its column.
    #[inline(always)]
    fn advance<const N: usize>(
        &mut self,
        keys: &[Key; N],
        site: &impl Site<N>,
        of: Profile,
    ) -> i32 {
        let mut best = Key::MISSING.rank(0);
        for (i, key) in keys.iter().enumerate() {
            let rank = key.rank(i as u32);
            best = if rank < self.taken && rank > best { rank } else { best };
        }
        let (key, i) = Key::and_place(best);
        let offer = key.rank(site.col(of, i as usize));
        let winner = site.across_row(offer, u64::max);
        if winner == offer && key != Key::MISSING {
            self.taken = best;
        }

        let (key, col) = Key::and_place(winner);
        self.greatest = Key(self.greatest.0.max(key.0));
        for at in (1..MOST).rev() {
            self.weights[at] = self.weights[at - 1];
        }
        self.weights[0] = key.weight(self.greatest);
        self.sum += self.weights[0];
        if key == Key::MISSING { -1 } else { col.cast_signed() }
    }
}

impl<X: Node<Value = f32>> Node for TopKSoftmax<X> {
    type Value = f32;
    const PROFILE: Profile = X::PROFILE.whole_rows(256).writing().costing(40);
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<f32, N> {
        require_needs(self, site);
        let (x, len) = (self.input.visit(site), site.len(Self::PROFILE));
        let mut keys = x.map(Key::of);
        // Columns rise, so only a fragment whose last one is missing pays for the selects.
        if len < N || !site.has_col(N - 1) {
            let inside = |i| i < len && site.has_col(i);
            keys = Fragment::from_fn(|r, i| if inside(i) { keys[r][i] } else { Key::MISSING });
        }
        let mut rows = [Search::NEW; 2];
        for place in 0..self.top.k {
            let upper = rows[0].advance(&keys[0], site, Self::PROFILE);
            let lower = rows[1].advance(&keys[1], site, Self::PROFILE);
            if let Some(indices) = &self.indices {
                indices.write(site, place, [upper, lower]);
            }
        }
        let inverses = [math::recip(rows[0].sum), math::recip(rows[1].sum)];
        if let Some(weights) = &self.weights {
            for age in 0..MOST {
                if let Some(place) = self.top.k.checked_sub(age as u32 + 1) {
                    let weight = |r: usize| rows[r].weights[age] * inverses[r];
                    weights.write(site, place, [weight(0), weight(1)]);
                }
            }
        }
        // With the choice made before the exponential, each result can take its key's register.
        let log_sums = [math::ln(rows[0].sum), math::ln(rows[1].sum)];
        Fragment::from_fn(|r, i| {
            let log_weight = keys[r][i].value() - rows[r].greatest.value() - log_sums[r];
            let kept = keys[r][i].rank(i as u32) >= rows[r].taken;
            math::exp(if kept { log_weight } else { f32::NEG_INFINITY })
        })
    }
}
