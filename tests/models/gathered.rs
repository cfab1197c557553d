//! An A whose rows are named by index.

use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, seed};
use crate::{assert_refused, pinned};
use evt::prelude::*;
use evt_test_kernels::{EVERY_TILE, LAYER, Layer};

const TOKENS: usize = 29;

/// `count` row numbers, of which some are no row, and the rows of `x` that they name.
fn gather(random: &mut Random, x: &Matrix, count: usize) -> (Matrix, Matrix) {
    let rows = random.integers(1, count, -1..=TOKENS as i32);
    let exists = |row: f64| (0.0..TOKENS as f64).contains(&row);
    let element = |at: usize, col| match rows.values[at] {
        row if exists(row) => x.row(row as usize)[col],
        _ => 0.0,
    };
    let gathered = Matrix::from_fn(count, x.cols, element);
    (rows, gathered)
}

fn in_groups_on_every_schedule(on: &impl Backend) -> Outcome {
    let (mut random, n, ends) = (Random::new(seed()), 85, [70, 70, 73, 150]);
    for (config, k, layout) in [
        ("pp64x64", 200, Layout::ALIGNED),
        ("co128x64c2x1", 136, Layout::ALIGNED),
        ("co256x64", 72, Layout::TRANSPOSED),
        ("so16x64", 101, Layout::ALIGNED),
        ("so64x128s2", 135, Layout::PACKED),
        ("pp64x64w2", 136, Layout::ALIGNED),
    ] {
        let (x, w) = (random.integers(TOKENS, k, -1..=1), random.integers(4 * n, k, -1..=1));
        let (rows, gathered) = gather(&mut random, &x, 150);
        let all = gathered.product(&w);
        let expert = |row| ends.partition_point(|&end| end <= row as i32);
        let expected = Matrix::from_fn(150, n, |row, col| all.row(row)[expert(row) * n + col]);

        let (a, b) =
            (on.input_in::<bf16>(&x, layout), on.input_in::<bf16>(&w, Layout::ALIGNED.batched(4)));
        let (rows, ends, mut d) =
            (on.input::<i32>(&rows), on.upload(&ends)?, on.output::<bf16>(150, n));
        let a = a.matrix().gather_rows(rows.vector()).row_groups(ends.vector());
        let is_spread = config.contains('w');
        let options =
            if is_spread { Options::default().config(config.parse()?) } else { pinned(config) };
        let plan = EVERY_TILE.plan(on, a, b.matrix(), Layer::new(d.matrix_mut()), &options)?;
        plan.launch(on, a, b.matrix(), Layer::new(d.matrix_mut()))?;
        d.expect(config, &expected);
    }
    Ok(())
}

fn with_their_block_scales(on: &impl Backend) -> Outcome {
    let (mut random, [m, n, k]) = (Random::new(seed()), [70, 40, 272]);
    let (x, w) = (random.integers(TOKENS, k, -2..=2), random.integers(n, k, -2..=2));
    let scales = random.scales(TOKENS, 3);
    let scaled = x.map_indexed(|row, col, value| value * scales.row(row)[col / 128]);
    let (rows, gathered) = gather(&mut random, &scaled, m);
    let (a, b, rows) = (on.input::<e4m3>(&x), on.input::<e4m3>(&w), on.input::<i32>(&rows));
    let (of_a, of_b) =
        (on.input_in(&scales, Layout::TRANSPOSED), on.input(&Matrix::filled(1, 3, 1.0)));
    let a = a.matrix().block_scaled(of_a.matrix()).gather_rows(rows.vector());
    let mut d = on.output::<f32>(m, n);
    LAYER.run(on, a, b.matrix().block_scaled(of_b.matrix()), Layer::new(d.matrix_mut()))?;
    d.expect("d", &gathered.product(&w));
    Ok(())
}

fn tf32_is_still_rounded(on: &impl Backend) -> Outcome {
    let just_under = on.input::<f32>(&Matrix::filled(1, 8, 2.0 - 2f64.powi(-14)));
    let (ones, rows) = (on.input::<f32>(&Matrix::filled(1, 8, 1.0)), on.upload(&[0, 0])?);
    let (a, mut d) =
        (just_under.matrix().as_tf32().gather_rows(rows.vector()), on.output::<f32>(2, 1));
    LAYER.run(on, a, ones.matrix().as_tf32(), Layer::new(d.matrix_mut()))?;
    d.expect_all("d", 16.0);
    Ok(())
}

fn refusals(on: &impl Backend) -> Outcome {
    let (x, rows) = (on.input::<bf16>(&Matrix::filled(4, 8, 1.0)), on.upload(&[0, 1, 2, 3])?);
    let (mut d, x, rows) = (on.output::<f32>(4, 4), x.matrix(), rows.vector());
    let mut run =
        |a: evt::Input<_, _>, b: evt::Input<_, _>| LAYER.run(on, a, b, Layer::new(d.matrix_mut()));
    assert_refused(run(x.into(), x.gather_rows(rows)), "gathered on `a`");
    assert_refused(run(x.gather_rows(rows.slice(0..3)), x.into()), "`d`: expected 3 x 4");
    assert_refused(run(x.gather_rows(rows.strided(2, 2)), x.into()), "packed elements");
    assert_refused(run(x.batched(2, 0).gather_rows(rows), x.into()), "one matrix to gather from");
    assert_refused(run(x.gather_rows(rows).depth_groups(rows), x.into()), "their own K");
    assert_refused(run(x.submatrix(0..0, 0..8).gather_rows(rows), x.into()), "a row to gather");
    Ok(())
}

on_every_backend!(
    in_groups_on_every_schedule,
    with_their_block_scales,
    tf32_is_still_rounded,
    refusals
);
