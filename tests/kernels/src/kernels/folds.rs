//! Reductions of every kind.

use evt::prelude::*;

/// The state of [`Summary`].
#[derive(Clone, Copy, FoldState)]
pub struct Tally {
    sum: f32,
    count: f32,
    range: [f32; 2],
}

/// `sum + count * (max - min)`: the widest state, each word of which shows in the result.
pub struct Summary;

impl Fold for Summary {
    type Input = f32;
    type State = Tally;
    type Output = f32;
    const IDENTITY: Tally =
        Tally { sum: 0.0, count: 0.0, range: [f32::INFINITY, f32::NEG_INFINITY] };

    #[inline(always)]
    fn push(state: Tally, value: f32) -> Tally {
        Self::merge(state, Tally { sum: value, count: 1.0, range: [value; 2] })
    }
    #[inline(always)]
    fn merge(a: Tally, b: Tally) -> Tally {
        let range = [math::min(a.range[0], b.range[0]), math::max(a.range[1], b.range[1])];
        Tally { sum: a.sum + b.sum, count: a.count + b.count, range }
    }
    #[inline(always)]
    fn finish(Tally { sum, count, range: [min, max] }: Tally) -> f32 {
        sum + count * (max - min)
    }
}

/// Folds `acc + shift`, and stores no matrix.
#[epilogue(Folds)]
pub fn folds(
    acc: AccFetch,
    shift: Option<Scalar>,
    sum: Option<ScalarOut<Sum>>,
    min: Option<ScalarOut<Min>>,
    summary: Option<ScalarOut<Summary>>,
    row_sum: Option<PerRowOut<Sum>>,
    row_max: Option<PerRowOut<Max>>,
    row_summary: Option<PerRowOut<Summary>>,
    row_log_sum_exp: Option<PerRowOut<LogSumExp>>,
    col_sum: Option<PerColOut<Sum>>,
    col_amax: Option<PerColOut<AbsMax>>,
    col_summary: Option<PerColOut<Summary>>,
) -> impl Epilogue {
    let scalars = (acc + shift.or_zero()).reduce(sum).reduce(min).reduce(summary);
    let rows = scalars.reduce(row_sum).reduce(row_max).reduce(row_summary).reduce(row_log_sum_exp);
    rows.reduce(col_sum).reduce(col_amax).reduce(col_summary)
}

/// Where the extremes of `acc + x` lie.
#[epilogue(Extremes)]
pub fn extremes(
    acc: AccFetch,
    x: In,
    greatest: ScalarOut<ArgMax>,
    row_greatest: PerRowOut<ArgMax>,
    row_least: PerRowOut<ArgMin>,
    col_least: Option<PerColOut<ArgMin>>,
) -> impl Epilogue {
    (acc + x).reduce(greatest).reduce(row_greatest).reduce(row_least).reduce(col_least)
}
