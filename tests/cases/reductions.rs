//! Scalar, per-row and per-column reductions, in every mode.

use crate::support::{Layout, Matrix, Outcome, Place, on_backends, on_every_backend};
use crate::{Product, each_schedule, max, min, run_with, sum};
use evt::Config;
use evt::prelude::*;
use evt_test_kernels::{Folds, LAYER, Layer, NODES};
use itertools::iproduct;

/// Added to the product, so that an element past the edge would show in any sum.
const SHIFT: f32 = 3.0;
/// What an output holds before the launch.
const BEFORE: f64 = 40.0;

type Fold = fn(&[f64]) -> f64;

fn amax(values: &[f64]) -> f64 {
    max(values).max(-min(values))
}

fn summary(values: &[f64]) -> f64 {
    sum(values) + values.len() as f64 * (max(values) - min(values))
}

#[derive(Clone, Copy)]
enum Over {
    All,
    EachRow,
    EachCol,
}

/// The folds of `count` stacked matrices: a row of results for each or, if `shared`, one for all.
fn reference(z: &Matrix, count: usize, shared: bool, over: Over, fold: Fold) -> Matrix {
    let m = z.rows / count;
    let len = match over {
        Over::All => 1,
        Over::EachRow => m,
        Over::EachCol => z.cols,
    };
    let mut lists = vec![vec![]; if shared { len } else { count * len }];
    for (row, col) in iproduct!(0..z.rows, 0..z.cols) {
        let at = match over {
            Over::All => 0,
            Over::EachRow => row % m,
            Over::EachCol => col,
        };
        lists[if shared { at } else { row / m * len + at }].push(z[[row, col]]);
    }
    Matrix::from_fn(lists.len() / len, len, |group, at| fold(&lists[group * len + at]))
}

/// One tile, whose results need no joining; several; and batches, apart and together.
const PROBLEMS: [([usize; 3], bool); 4] =
    [([1, 37, 45], false), ([1, 150, 139], false), ([3, 70, 75], false), ([3, 70, 45], true)];

fn schedules() -> impl Iterator<Item = Options> + Clone {
    let clustered = Config::cooperative(128, 128).cluster(2, 2);
    each_schedule(64).into_iter().chain([Options::default().config(clustered)])
}

fn check_mode(on: &impl Backend, atomic: bool, accumulate: bool) -> Outcome {
    let folds: [(Over, Fold); 6] = [
        (Over::All, sum),
        (Over::All, min),
        (Over::EachRow, sum),
        (Over::EachRow, max),
        (Over::EachCol, sum),
        (Over::EachCol, amax),
    ];
    for ([count, m, n], shared) in PROBLEMS {
        let Product { a, b, acc, .. } = Product::batched(on, count, m, n, Layout::ALIGNED);
        let z = acc.map(|acc| acc + f64::from(SHIFT));
        let expected = folds.map(|(over, fold)| {
            let fresh = reference(&z, count, shared, over, fold);
            fresh.map(|result| if accumulate { fold(&[BEFORE, result]) } else { result })
        });
        for options in schedules() {
            let mut outputs = expected.each_ref().map(|x| on.input::<f32>(&x.map(|_| BEFORE)));
            run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
                let [sum, min, row_sum, row_max, col_sum, col_amax] =
                    outputs.each_mut().map(|out| {
                        let out = out.vector_mut();
                        let out = if atomic { Reduced::atomic(out) } else { out.into() };
                        if accumulate { out.accumulating() } else { out }
                    });
                let folds = Folds::new().shift(SHIFT).sum(sum).min(min).row_sum(row_sum);
                folds.row_max(row_max).col_sum(col_sum).col_amax(col_amax)
            });
            for (index, (output, expected)) in outputs.iter().zip(&expected).enumerate() {
                output.expect(&format!("fold {index} of {count} x {m} x {n}"), expected);
            }
        }
    }
    Ok(())
}

fn deterministic(on: &impl Backend) -> Outcome {
    check_mode(on, false, false)
}

fn accumulating(on: &impl Backend) -> Outcome {
    check_mode(on, false, true)
}

fn atomic(on: &impl Backend) -> Outcome {
    check_mode(on, true, false)
}

fn atomic_and_accumulating(on: &impl Backend) -> Outcome {
    check_mode(on, true, true)
}

/// There is a row more than any plan needs, which must get the identity.
fn raw_partials(on: &impl Backend) -> Outcome {
    let (count, m, n, rows) = (2, 150, 139, 11);
    let Product { a, b, acc, .. } = Product::batched(on, count, m, n, Layout::ALIGNED);
    let (z, layout) = (acc.map(|acc| acc + f64::from(SHIFT)), Layout::PACKED.batched(count));
    for options in schedules() {
        let [mut row_max, mut col_sum] =
            [m, n].map(|len| on.output_in::<f32>(count * rows, len, layout));
        run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
            let folds = Folds::new().shift(SHIFT).row_max(Reduced::partials(row_max.matrix_mut()));
            folds.col_sum(Reduced::partials(col_sum.matrix_mut()))
        });
        for (partials, over, fold) in
            [(row_max, Over::EachRow, max as Fold), (col_sum, Over::EachCol, sum)]
        {
            let partials = partials.read("partials");
            assert!(!partials.values.iter().any(|value| value.is_nan()), "some are not written");
            let joined = reference(&partials, count, false, Over::EachCol, fold);
            joined.assert_within("joined", &reference(&z, count, false, over, fold), &|_| 0.0);
        }
    }
    Ok(())
}

fn a_fold_with_a_wide_state(on: &impl Backend) -> Outcome {
    for ([count, m, n], shared) in PROBLEMS {
        let Product { a, b, acc, .. } = Product::batched(on, count, m, n, Layout::ALIGNED);
        let expected = [Over::All, Over::EachRow, Over::EachCol]
            .map(|over| reference(&acc, count, shared, over, summary));
        let log_sum_exp = |row: &[f64]| row.iter().map(|x| x.exp()).sum::<f64>().ln();
        let smooth = reference(&acc, count, shared, Over::EachRow, log_sum_exp);
        for options in schedules() {
            let [mut all, mut rows, mut cols, mut smooth_out] =
                [&expected[0], &expected[1], &expected[2], &smooth]
                    .map(|x| on.output::<f32>(x.rows, x.cols));
            run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
                let folds = Folds::new().summary(all.vector_mut()).row_summary(rows.vector_mut());
                folds.col_summary(cols.vector_mut()).row_log_sum_exp(smooth_out.vector_mut())
            });
            all.expect("summary", &expected[0]);
            rows.expect("row_summary", &expected[1]);
            cols.expect("col_summary", &expected[2]);
            smooth_out.expect_near("row_log_sum_exp", &smooth, 1e-5);
        }
    }
    Ok(())
}

/// The result is rounded once, however many tiles there are.
fn narrow_and_strided_outputs(on: &impl Backend) -> Outcome {
    for [m, n] in [[37, 45], [150, 139]] {
        let Product { a, b, acc, .. } = Product::new(on, m, n);
        let layout = Layout { gap: 2, offset: 1, ..Layout::PACKED };
        let (mut all, mut rows) = (on.output::<e5m2>(1, 1), on.output_in::<f16>(1, m, layout));
        let mut cols = on.input_in::<bf16>(&Matrix::filled(1, n, BEFORE), layout);
        let folds = Folds::new().sum(all.vector_mut()).row_sum(rows.vector_mut());
        let folds = folds.col_sum(Reduced::from(cols.vector_mut()).accumulating());
        NODES.run(on, a.matrix(), b.matrix(), folds)?;
        all.expect_all("sum", sum(&acc.values));
        rows.expect("row_sum", &acc.fold_rows(sum));
        cols.expect("col_sum", &acc.fold_cols(|col| BEFORE + sum(col)));
    }
    Ok(())
}

/// In `f32` the blocks raise it with atomics, from what one of them first put there.
fn an_amax_starts_afresh_unless_it_accumulates(on: &impl Backend) -> Outcome {
    let Product { a, b, acc, .. } = Product::new(on, 150, 139);
    let (mut d, peak) = (on.output::<f32>(150, 139), amax(&acc.values));
    let starts = [(-0.0, peak), (-5.0, peak), (1024.0, 1024.0), (f64::NAN, f64::NAN)];
    for ((before, joined), accumulates) in iproduct!(starts, [false, true]) {
        let start = Matrix::filled(1, 1, before);
        let (mut wide, mut narrow) = (on.input::<f32>(&start), on.input::<bf16>(&start));
        for out in [Reduced::from(wide.vector_mut()), Reduced::from(narrow.vector_mut())] {
            let out = if accumulates { out.accumulating() } else { out };
            LAYER.run(on, a.matrix(), b.matrix(), Layer::new(d.matrix_mut()).amax(out))?;
        }
        let expected = if accumulates { joined } else { peak };
        wide.expect_all("an f32 amax", expected);
        narrow.expect_all("a bf16 amax", expected);
    }
    Ok(())
}

fn groups_of_rows_may_share_their_outputs(on: &impl Backend) -> Outcome {
    let Product { a, b, acc, .. } = Product::new(on, 210, 75);
    let (ends, used) = (on.upload(&[3, 3, 140, 200])?, acc.part(0..200, 0..75));
    for options in schedules() {
        let (mut all, mut cols) = (on.output::<f32>(1, 1), on.output::<f32>(1, 75));
        run_with!(&options, NODES, on, a.matrix().row_groups(ends.vector()), b.matrix(), {
            Folds::new().summary(all.vector_mut()).col_summary(cols.vector_mut())
        });
        all.expect_all("summary", summary(&used.values));
        cols.expect("col_summary", &used.fold_cols(summary));
    }
    Ok(())
}

/// So many partial results, along each axis and across batches, that threads share each fold.
fn long_folds(on: &impl Backend) -> Outcome {
    let options = Options::default().config(Config::ping_pong(64, 64));
    for ([count, m, n], shared) in
        [([2, 3, 1100], false), ([2, 1100, 5], false), ([70, 2, 9], true)]
    {
        let Product { a, b, acc, .. } = Product::batched(on, count, m, n, Layout::ALIGNED);
        let expected = [Over::All, Over::EachRow, Over::EachCol]
            .map(|over| reference(&acc, count, shared, over, summary));
        let mut outputs = expected.each_ref().map(|x| on.output::<f32>(x.rows, x.cols));
        run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
            let [all, rows, cols] = outputs.each_mut().map(|output| output.vector_mut());
            Folds::new().summary(all).row_summary(rows).col_summary(cols)
        });
        for (output, expected) in outputs.iter().zip(&expected) {
            output.expect(&format!("{count} x {m} x {n}"), expected);
        }
    }
    Ok(())
}

/// Ends that zeros pad, rows that no group has, and rows past a group's valid ones.
fn each_row_finds_its_group(on: &impl Backend) -> Outcome {
    let Product { a, b, acc, .. } = Product::new(on, 90, 75);
    let ends = Vec::from_iter((0..100).map(|group| if group < 41 { group / 2 * 4 } else { 0 }));
    let (ends, valid) = (on.upload(&ends)?, on.upload(&[3])?);
    let sums = acc.map(|acc| acc + f64::from(SHIFT)).fold_rows(sum);
    let grouped = a.matrix().row_groups(ends.vector());
    for (a, valid) in [(grouped, 4), (grouped.valid_rows(valid.vector()), 3)] {
        let mut rows = on.output::<f32>(1, 90);
        NODES.run(on, a, b.matrix(), Folds::new().shift(SHIFT).row_sum(rows.vector_mut()))?;
        let is_computed = |row| row < 80 && row % 4 < valid;
        rows.expect(
            "row_sum",
            &sums.map_indexed(|_, row, sum| if is_computed(row) { sum } else { 0.0 }),
        );
    }
    Ok(())
}

// The CPU refuses ends that fall.
on_backends!(each_row_finds_its_group: simulator gpu);
on_every_backend!(
    long_folds,
    deterministic,
    accumulating,
    atomic,
    atomic_and_accumulating,
    raw_partials,
    a_fold_with_a_wide_state,
    narrow_and_strided_outputs,
    an_amax_starts_afresh_unless_it_accumulates,
    groups_of_rows_may_share_their_outputs,
);
