//! A tree sees a pixel's own row, and its matrices may be in any layout.

use crate::geometries::effort;
use crate::kernels::{Layer, TESTED};
use crate::problem::{
    Axis, Pass, Problem, Stored, laid_out, layouts_for, on_each_kernel, pick, rng,
};
use crate::support::{Matrix, Outcome, Place, Random, on_every_backend, seed};
use evt::fusions::GatedAct;
use evt::prelude::*;

on_every_backend!(every_kind_of_operand, after_a_weight_gradient, a_gate);

fn greatest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

fn every_kind_of_operand(on: &impl Backend) -> Outcome {
    let (rng, (rounds, work), mut random) = (&mut rng(), effort(on, 24), Random::new(seed()));
    for round in 0..rounds {
        let (problem, pass) =
            (Problem::random(rng, work / 2, 1), pick(rng, &[Pass::Forward, Pass::DataGradient]));
        let values = problem.values();
        let (product, pixels) = (problem.direct(pass, &values), problem.result_pixels(pass));
        let (m, n) = (product.rows, product.cols);
        let (scales, biases, c) =
            (random.scales(1, m), random.integers(1, n, -3..=3), random.integers(m, n, -4..=4));
        let expected = product
            .map_indexed(|row, col, x| x * scales.values[row] + biases.values[col] + c[[row, col]]);

        let [of_c, of_d, of_half] = [(); 3].map(|()| pick(rng, &layouts_for(n)));
        let a = on.input::<bf16>(if pass == Pass::Forward { &values.x } else { &values.dy });
        let (w, c) =
            (on.input::<bf16>(&values.w), Stored::<bf16, _>::new(on, &c, of_c, [pixels, n]));
        let (row_scale, bias) = (on.input::<bf16>(&scales), on.input::<f32>(&biases));
        let (mut d, mut half, mut rows) = (on.output(m, n), on.output(m, n), on.output(m, n));
        let (mut amax, mut row_max, mut col_sum) =
            (on.output::<f32>(1, 1), on.output::<f32>(1, m), on.output::<f32>(1, n));
        let (mut signs, a) =
            (on.output::<Bits>(m, n.div_ceil(8)), problem.patches(pass, a.matrix()));
        macro_rules! arguments {
            () => {
                Layer::new(d.matrix_mut().in_layout(of_d))
                    .row_scale(row_scale.vector())
                    .bias(bias.vector())
                    .c(c.view())
                    .half(half.matrix_mut().in_layout(of_half))
                    .signs(signs.matrix_mut())
                    .rows(rows.matrix_mut())
                    .amax(amax.vector_mut())
                    .row_max(if round % 3 == 0 {
                        Reduced::atomic(row_max.vector_mut())
                    } else {
                        row_max.vector_mut().into()
                    })
                    .col_sum(col_sum.vector_mut())
            };
        }
        let plan = TESTED.plan(on, a, w.matrix(), arguments!(), &on_each_kernel(round))?;
        let what =
            format!("{pass:?} of {problem:?} in {of_c:?}, {of_d:?} and {of_half:?} as {plan}");
        plan.launch(on, a, w.matrix(), arguments!()).expect(&what);

        d.expect(&what, &laid_out(&expected, of_d, [pixels, n]));
        half.expect(&what, &laid_out(&expected, of_half, [pixels, n]));
        rows.expect(&what, &Matrix::from_fn(m, n, |row, _| row as f64));
        let byte = |row, at: usize| {
            let is_set = |bit: &usize| 8 * at + bit < n && expected[[row, 8 * at + bit]] > 0.0;
            (0..8).filter(is_set).map(|bit| f64::from(1 << bit)).sum()
        };
        signs.expect(&what, &Matrix::from_fn(m, n.div_ceil(8), byte));
        amax.expect(&what, &expected.amax());
        row_max.expect(&what, &expected.fold_rows(greatest));
        col_sum.expect(&what, &expected.fold_cols(|col| col.iter().sum()));
    }
    Ok(())
}

fn after_a_weight_gradient(on: &impl Backend) -> Outcome {
    let (rng, (rounds, work), mut random) = (&mut rng(), effort(on, 8), Random::new(seed()));
    for round in 0..rounds {
        let (problem, pass) = (Problem::random(rng, work / 2, 1), Pass::WeightGradient);
        let values = problem.values();
        let (m, n) = (values.w.rows, values.w.cols);
        let (biases, c) = (random.integers(1, n, -3..=3), random.integers(m, n, -4..=4));
        let expected = problem
            .direct(pass, &values)
            .map_indexed(|row, col, x| x + biases.values[col] + c[[row, col]]);

        let [dy, x, bias, c] =
            [&values.dy, &values.x, &biases, &c].map(|values| on.input::<bf16>(values));
        let (mut d, mut amax) = (on.output(m, n), on.output::<f32>(1, 1));
        let (mut row_max, mut col_sum) = (on.output::<f32>(1, m), on.output::<f32>(1, n));
        macro_rules! arguments {
            () => {
                Layer::new(d.matrix_mut())
                    .bias(bias.vector())
                    .c(c.matrix())
                    .amax(amax.vector_mut())
                    .row_max(row_max.vector_mut())
                    .col_sum(col_sum.vector_mut())
            };
        }
        let (a, b) = (dy.matrix().t(), problem.patches(pass, x.matrix()));
        let plan = TESTED.plan(on, a, b, arguments!(), &on_each_kernel(round))?;
        let what = format!("{problem:?} as {plan}");
        plan.launch(on, a, b, arguments!()).expect(&what);
        d.expect(&what, &expected);
        amax.expect(&what, &expected.amax());
        row_max.expect(&what, &expected.fold_rows(greatest));
        col_sum.expect(&what, &expected.fold_cols(|col| col.iter().sum()));
    }
    Ok(())
}

fn a_gate(on: &impl Backend) -> Outcome {
    let axes = [Axis::new(7, 3, 2), Axis::new(6, 3, 1)];
    let problems =
        [Problem::new(2, &axes, 64, 144), Problem { groups: 4, ..Problem::new(1, &axes, 10, 6) }];
    let passes = problems
        .iter()
        .flat_map(|problem| [(problem, Pass::Forward), (problem, Pass::DataGradient)]);
    for (turn, (problem, pass)) in passes.flat_map(|each| [each; 2]).enumerate() {
        let values = problem.values();
        let (z, is_alternating) = (problem.direct(pass, &values), turn % 3 == 0);
        let (pairs, order) = (
            z.cols / 2,
            if is_alternating { GateOrder::Alternating } else { GateOrder::GateFirst },
        );
        let expected = Matrix::from_fn(z.rows, pairs, |row, col| {
            let [gate, up] =
                if is_alternating { [2 * col, 2 * col + 1] } else { [col, pairs + col] };
            z[[row, gate]].max(0.0) * z[[row, up]]
        });
        let a = on.input::<bf16>(if pass == Pass::Forward { &values.x } else { &values.dy });
        let (w, mut d, mut kept) = (
            on.input::<bf16>(&values.w),
            on.output::<f32>(z.rows, pairs),
            on.output(z.rows, z.cols),
        );
        let (a, layout) = (
            problem.patches(pass, a.matrix()),
            [ImageLayout::Nhwc, ImageLayout::Nchw][turn / 2 % 2],
        );
        macro_rules! arguments {
            () => {
                GatedAct::new(d.matrix_mut(), functor::Relu, order)
                    .pre_activation(kept.matrix_mut().in_layout(layout))
            };
        }
        let plan = TESTED.plan(on, a, w.matrix(), arguments!(), &on_each_kernel(turn))?;
        plan.launch(on, a, w.matrix(), arguments!())?;
        d.expect(&plan.to_string(), &expected);
        kept.expect(
            &plan.to_string(),
            &laid_out(&z, layout, [problem.result_pixels(pass), z.cols]),
        );
    }
    Ok(())
}
