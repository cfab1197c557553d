//! Reductions, written as folds.

use crate::element::Number;
use crate::key::Key;
use crate::math;

pub use evt_macros::FoldState;

/// How a reduction combines values.
///
/// The back ends split the values among threads in a way that depends on the plan, so `merge`
/// should be associative and commutative up to rounding. Values past the edge of the matrix never
/// reach a fold.
///
/// ```
/// use evt::prelude::*;
///
/// /// The Euclidean norm.
/// struct Norm;
///
/// impl Fold for Norm {
///     type Input = f32;
///     type State = f32;
///     type Output = f32;
///     const IDENTITY: f32 = 0.0;
///
///     fn push(state: f32, x: f32) -> f32 { math::fma(x, x, state) }
///     fn merge(a: f32, b: f32) -> f32 { a + b }
///     fn finish(state: f32) -> f32 { math::sqrt(state) }
/// }
/// # assert_eq!(Norm::finish(Norm::push_all(Norm::IDENTITY, &[3.0, 4.0])), 5.0);
/// ```
pub trait Fold: 'static {
    /// The value of the node that is reduced.
    type Input: Copy;
    /// The running result, of 4, 8, 12 or 16 bytes: `f32`, `[f32; 2]`, or a struct that derives
    /// [`FoldState`].
    type State: bytemuck::Pod + Send + Sync;
    /// What is written: `f32` into any float type, or `i32` into `i32` or `i64`.
    type Output: Number;

    /// The state of no values.
    const IDENTITY: Self::State;
    /// Whether the state is the output itself, so that `finish` changes nothing. Only then can a
    /// caller ask to accumulate, to use atomics or to get raw partial results.
    const RESUMABLE: bool = false;
    /// Whether this is [`AbsMax`], whose states are in the same order as their bits.
    #[doc(hidden)]
    const IS_AMAX: bool = false;

    /// Takes in one value.
    fn push(state: Self::State, value: Self::Input) -> Self::State;
    /// Joins the states of two sets of values.
    fn merge(a: Self::State, b: Self::State) -> Self::State;
    /// The result.
    fn finish(state: Self::State) -> Self::Output;

    /// Takes in several values. Override it where that is cheaper than one at a time.
    #[inline(always)]
    fn push_all(mut state: Self::State, values: &[Self::Input]) -> Self::State {
        #[allow(clippy::needless_range_loop, reason = "an iterator would unroll too late")]
        for at in 0..values.len() {
            state = Self::push(state, values[at]);
        }
        state
    }
}

macro_rules! folds {
    ($($(#[$doc:meta])* $name:ident: $identity:expr, $push:expr, $merge:expr $(, $flag:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl Fold for $name {
            type Input = f32;
            type State = f32;
            type Output = f32;
            const IDENTITY: f32 = $identity;
            const RESUMABLE: bool = true;
            $(const $flag: bool = true;)?

            #[inline(always)]
            fn push(state: f32, value: f32) -> f32 {
                $push(state, value)
            }
            #[inline(always)]
            fn merge(a: f32, b: f32) -> f32 {
                $merge(a, b)
            }
            #[inline(always)]
            fn finish(state: f32) -> f32 {
                state
            }
        }
    )*};
}

folds! {
    /// The sum; 0 for no values.
    Sum: 0.0, core::ops::Add::add, core::ops::Add::add;
    /// The sum of squares; 0 for no values.
    SumOfSquares: 0.0, |sum, x| math::fma(x, x, sum), core::ops::Add::add;
    /// The maximum, or NaN if any value is; -∞ for no values.
    Max: f32::NEG_INFINITY, math::max, math::max;
    /// The minimum, or NaN if any value is; +∞ for no values.
    Min: f32::INFINITY, math::min, math::min;
    /// The greatest magnitude (amax), or NaN if any value is; 0 for no values.
    AbsMax: 0.0, |amax, x| math::max(amax, math::abs(x)), math::max, IS_AMAX;
}

/// `ln(Σ exp(x))`, with no overflow; -∞ for no values. It is as approximate as [`math::exp`].
#[derive(Clone, Copy, Debug)]
pub struct LogSumExp;

impl Fold for LogSumExp {
    type Input = f32;
    /// A shift, and `Σ exp(x - shift)`. The shift is the greatest value, kept finite so that an
    /// infinite value is never subtracted from itself.
    type State = [f32; 2];
    type Output = f32;
    const IDENTITY: [f32; 2] = [f32::MIN, 0.0];

    #[inline(always)]
    fn push(state: [f32; 2], value: f32) -> [f32; 2] {
        Self::push_all(state, &[value])
    }

    #[inline(always)]
    fn push_all([old_shift, old_sum]: [f32; 2], values: &[f32]) -> [f32; 2] {
        let shift = math::min(Max::push_all(old_shift, values), f32::MAX);
        let mut sum = old_sum * math::exp(old_shift - shift);
        for value in values {
            sum += math::exp(value - shift);
        }
        [shift, sum]
    }

    #[inline(always)]
    fn merge(a: [f32; 2], b: [f32; 2]) -> [f32; 2] {
        let shift = math::max(a[0], b[0]);
        [shift, a[1] * math::exp(a[0] - shift) + b[1] * math::exp(b[0] - shift)]
    }

    #[inline(always)]
    fn finish([shift, sum]: [f32; 2]) -> f32 {
        shift + math::ln(sum)
    }
}

macro_rules! index_folds {
    ($($(#[$doc:meta])* $name:ident: $ranked:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// As in PyTorch, the lowest index wins a tie and NaN wins over any number. No values give -1.
        ///
        /// A node of `f32` gets the column in a `PerRowOut`, the row in a `PerColOut`, and
        /// `m * N + n` in a `ScalarOut`. A node of `(f32, i32)` brings its own index, of 0 or more.
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl Fold for $name {
            type Input = (f32, i32);
            /// The low and the high word of a number that is greatest for the winner.
            type State = [u32; 2];
            type Output = i32;
            const IDENTITY: [u32; 2] = [0; 2];

            #[inline(always)]
            fn push(state: [u32; 2], (value, index): (f32, i32)) -> [u32; 2] {
                Self::merge(state, [!index.cast_unsigned(), Key::of($ranked(value)).0])
            }
            #[inline(always)]
            fn merge(a: [u32; 2], b: [u32; 2]) -> [u32; 2] {
                let rank = |[low, high]: [u32; 2]| Key(high).rank(!low);
                let winner = rank(a).max(rank(b));
                [winner as u32, (winner >> 32) as u32]
            }
            #[inline(always)]
            fn finish([low, _]: [u32; 2]) -> i32 {
                !low.cast_signed()
            }
        }
    )*};
}

index_folds! {
    /// The index of the greatest value.
    ArgMax: core::convert::identity;
    /// The index of the least value.
    ArgMin: core::ops::Neg::neg;
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::vec::Vec;

    /// Folds `values` as two threads would, one taking them singly and the other at once.
    fn split_fold<F: Fold<Input = f32, Output = f32>>(values: &[f32]) -> f32 {
        let (left, right) = values.split_at(values.len() / 3);
        let left = left.iter().fold(F::IDENTITY, |state, &value| F::push(state, value));
        F::finish(F::merge(F::merge(left, F::IDENTITY), F::push_all(F::IDENTITY, right)))
    }

    fn every_fold(values: &[f32]) -> [f32; 6] {
        [
            split_fold::<Sum>(values),
            split_fold::<SumOfSquares>(values),
            split_fold::<Max>(values),
            split_fold::<Min>(values),
            split_fold::<AbsMax>(values),
            split_fold::<LogSumExp>(values),
        ]
    }

    #[test]
    fn folds_match_f64() {
        let values: Vec<f32> = (0..100u8).map(|i| f32::from(i).sin() * 150.0 - 20.0).collect();
        let exact = || values.iter().map(|&value| f64::from(value));
        let expected = [
            exact().sum(),
            exact().map(|x| x * x).sum(),
            exact().fold(f64::MIN, f64::max),
            exact().fold(f64::MAX, f64::min),
            exact().map(f64::abs).fold(0.0, f64::max),
            exact().map(f64::exp).sum::<f64>().ln(),
        ];
        for (found, expected) in every_fold(&values).into_iter().zip(expected) {
            assert!((f64::from(found) / expected - 1.0).abs() < 1e-6, "{found} is not {expected}");
        }
    }

    #[test]
    fn no_values_give_the_identity() {
        let infinity = f32::INFINITY;
        assert_eq!(every_fold(&[]), [0.0, 0.0, -infinity, infinity, 0.0, -infinity]);
    }

    #[test]
    fn nan_spreads_from_any_place() {
        for place in 0..6 {
            let mut values = [2.0; 6];
            values[place] = f32::NAN;
            assert!(every_fold(&values).iter().all(|result| result.is_nan()));
        }
    }

    #[test]
    fn log_sum_exp_takes_extreme_values() {
        let (fold, infinity) = (split_fold::<LogSumExp>, f32::INFINITY);
        assert_eq!(fold(&[-infinity; 3]), -infinity);
        assert_eq!(fold(&[-infinity, -infinity, 3.0]), 3.0);
        assert_eq!(fold(&[infinity, 1.0, infinity]), infinity);
        assert_eq!(fold(&[-3e38, 3e38, 1e10]), 3e38);
    }
}
