//! A batch over one B, which is planned as one taller product where that changes no result.

use crate::support::{Layout, Matrix, Outcome, Place, on_every_backend};
use crate::{Product, has_kernels, max, sum};
use evt::Config;
use evt::prelude::*;
use evt_test_kernels::{Extremes, LAYER, Layer, NODES};

const STACKED: &str = "the batch is one product";

/// What a call has for each batch that it could have for all, or the reverse.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Obstacle {
    None,
    Alphas,
    Biases,
    SharedRowScales,
    SharedRowMaxima,
    ColumnSums,
    ColumnMajorOutput,
}

fn check_layer(on: &impl Backend, m: usize, obstacle: Obstacle, options: &Options) -> Outcome {
    let (count, n) = (5, 45);
    let Product { a, b, acc, mut random } = Product::batched(on, count, m, n, Layout::ALIGNED);
    let if_each = |which| if obstacle == which { count } else { 1 };
    let unless_shared = |which| if obstacle == which { 1 } else { count };
    let alpha = random.scales(if_each(Obstacle::Alphas), 1);
    let bias = random.integers(if_each(Obstacle::Biases), n, -8..=8);
    let row_scale = random.scales(unless_shared(Obstacle::SharedRowScales), m);
    let c = random.integers(count * m, n, -8..=8);
    let z = acc.map_indexed(|row, col, acc| {
        let at = |values: &Matrix, col| values[[row / m % values.rows, col]];
        at(&alpha, 0) * at(&row_scale, row % m) * acc + at(&bias, col) + c[[row, col]]
    });

    let [alpha, bias, row_scale] = [&alpha, &bias, &row_scale].map(|x| on.input::<f32>(x));
    let c = on.input_in::<bf16>(&c, Layout::PACKED.batched(count));
    let layout =
        if obstacle == Obstacle::ColumnMajorOutput { Layout::TRANSPOSED } else { Layout::ALIGNED };
    let mut d = on.output_in::<f32>(count * m, n, layout.batched(count));
    let (maxima, sums) = (unless_shared(Obstacle::SharedRowMaxima), if_each(Obstacle::ColumnSums));
    let (mut row_max, mut col_sum) = (on.output::<f32>(maxima, m), on.output::<f32>(sums, n));
    macro_rules! arguments {
        () => {{
            let layer = Layer::new(d.matrix_mut()).alpha(alpha.vector()).bias(bias.vector());
            let layer = layer.row_scale(row_scale.vector()).c(c.matrix()).beta(1.0);
            layer.row_max(row_max.vector_mut()).col_sum(col_sum.vector_mut())
        }};
    }
    let plan = LAYER.plan(on, a.matrix(), b.matrix(), arguments!(), options)?;
    plan.launch(on, a.matrix(), b.matrix(), arguments!())?;

    let what = format!("{m} rows, {obstacle:?}, {plan}");
    // Single rows are evenly spaced in any layout, and a value for all of them is one for each.
    let is_harmless = matches!(obstacle, Obstacle::SharedRowScales | Obstacle::ColumnMajorOutput);
    let stacks = obstacle == Obstacle::None || m == 1 && is_harmless;
    assert!(!has_kernels(on) || what.contains(STACKED) == stacks, "{what}");
    d.expect(&what, &z);
    let of_rows = z.fold_rows(max);
    let greatest = |batch, row| {
        max(&Vec::from_iter((batch..count).step_by(maxima).map(|at| of_rows[[0, at * m + row]])))
    };
    row_max.expect(&what, &Matrix::from_fn(maxima, m, greatest));
    let each = count * m / sums;
    let total = |batch, col| sum(&z.part(batch * each..(batch + 1) * each, col..col + 1).values);
    col_sum.expect(&what, &Matrix::from_fn(sums, n, total));
    Ok(())
}

fn only_evenly_spaced_batches_stack(on: &impl Backend) -> Outcome {
    use Obstacle::*;
    let all =
        [None, Alphas, Biases, SharedRowScales, SharedRowMaxima, ColumnSums, ColumnMajorOutput];
    itertools::iproduct!([1, 19], all)
        .try_for_each(|(m, obstacle)| check_layer(on, m, obstacle, &Options::default()))
}

/// Five batches of one tile can be streamed among three blocks, and their one stacked tile cannot.
fn a_pinned_configuration_still_fits(on: &impl Backend) -> Outcome {
    let Product { a, b, acc, .. } = Product::batched(on, 5, 2, 45, Layout::ALIGNED);
    let mut d = on.output_in::<f32>(10, 45, Layout::ALIGNED.batched(5));
    let options = Options::default().config(Config::ping_pong(64, 64).stream_k(true)).max_sms(3);
    crate::run_with!(&options, LAYER, on, a.matrix(), b.matrix(), Layer::new(d.matrix_mut()));
    d.expect("d", &acc);
    Ok(())
}

fn an_index_counts_rows_within_their_batch(on: &impl Backend) -> Outcome {
    let (count, m, n) = (3, 2, 45);
    let Product { a, b, acc, .. } = Product::batched(on, count, m, n, Layout::ALIGNED);
    let z = acc.map_indexed(|row, col, _| -((row * n + col) as f64));
    let x = z.map_indexed(|row, col, z| z - acc[[row, col]]);
    let x = on.input_in::<f32>(&x, Layout::ALIGNED.batched(count));
    let [mut all, mut greatest, mut least, mut cols] =
        [[1, 1], [count, m], [count, m], [1, n]].map(|[rows, cols]| on.output::<i32>(rows, cols));
    let extremes =
        Extremes::new(x.matrix(), all.vector_mut(), greatest.vector_mut(), least.vector_mut());
    NODES.run(on, a.matrix(), b.matrix(), extremes.col_least(cols.vector_mut()))?;
    cols.expect_all("the row of each column's least", (m - 1) as f64);
    Ok(())
}

on_every_backend!(
    only_evenly_spaced_batches_stack,
    a_pinned_configuration_still_fits,
    an_index_counts_rows_within_their_batch,
);
