//! Cases whose right value can be stated.

use crate::kernels::TESTED;
use crate::problem::{Axis, Pass, Problem, on_each_kernel};
use crate::support::{Matrix, Outcome, Place, on_every_backend, simulator};
use evt::fusions::ScaledAcc;
use evt::prelude::*;

on_every_backend!(
    padding_holds_the_zero_point,
    rows_that_a_stride_skips_are_zero,
    what_is_not_finite_stays_in_its_group,
    empty_sides,
);

fn padding_holds_the_zero_point(on: &impl Backend) -> Outcome {
    // A byte has a second channel, whose weights are 0.
    let (x, w) = (on.upload(&[U4x2(0x99); 16])?, on.upload(&[S4x2(0x01); 9])?);
    let convolution = Convolution::new([4, 4], [3, 3]).padding([1, 1]).input_zero_point(8);
    let mut d = on.output::<f32>(16, 1);
    TESTED.run(
        on,
        x.matrix(16, 1).patches(convolution),
        w.matrix(1, 9),
        ScaledAcc::new(d.matrix_mut()),
    )?;
    let along = [2.0, 3.0, 3.0, 2.0];
    d.expect("d", &Matrix::from_fn(16, 1, |row, _| along[row / 4] * along[row % 4]));
    Ok(())
}

fn rows_that_a_stride_skips_are_zero(on: &impl Backend) -> Outcome {
    let (ones, mut dx) = (on.upload(&[bf16::ONE; 4])?, on.output::<f32>(16, 1));
    let convolution = Convolution::new([4, 4], [1, 1]).stride([2, 2]).transposed();
    TESTED.run(
        on,
        ones.matrix(4, 1).patches(convolution),
        ones.matrix(1, 1),
        ScaledAcc::new(dx.matrix_mut()),
    )?;
    dx.expect("dx", &Matrix::from_fn(16, 1, |row, _| f64::from(row / 4 % 2 == 0 && row % 2 == 0)));
    Ok(())
}

fn what_is_not_finite_stays_in_its_group(on: &impl Backend) -> Outcome {
    let axes = [Axis::new(6, 3, 2), Axis::new(5, 3, 1)];
    for (turn, (groups, channels)) in [(72, 1), (72, 1), (3, 20), (3, 20)].into_iter().enumerate() {
        let problem = Problem { groups, ..Problem::new(2, &axes, channels, channels) };
        let mut values = problem.values();
        for image in [&mut values.x, &mut values.dy] {
            (image[[7, 3]], image[[22, 41]]) = (f64::NAN, f64::INFINITY);
        }
        for pass in [Pass::Forward, Pass::DataGradient] {
            let expected = problem.direct(pass, &values);
            let a = on.input::<bf16>(if pass == Pass::Forward { &values.x } else { &values.dy });
            let (w, mut d) =
                (on.input::<bf16>(&values.w), on.output::<f32>(expected.rows, expected.cols));
            let a = problem.patches(pass, a.matrix());
            let plan = TESTED.plan(
                on,
                a,
                w.matrix(),
                ScaledAcc::new(d.matrix_mut()),
                &on_each_kernel(turn),
            )?;
            plan.launch(on, a, w.matrix(), ScaledAcc::new(d.matrix_mut()))?;
            d.expect(&plan.to_string(), &expected);
        }
    }
    Ok(())
}

fn empty_sides(on: &impl Backend) -> Outcome {
    let axes = [Axis::new(5, 3, 2); 2];
    for [images, channels, outputs] in [[0, 8, 8], [2, 0, 8], [2, 8, 0]] {
        let problem = Problem::new(images, &axes, channels, outputs);
        let values = problem.values();
        let [x, w, dy] = [&values.x, &values.w, &values.dy].map(|values| on.input::<bf16>(values));
        let [mut y, mut dx, mut dw] =
            [&values.dy, &values.x, &values.w].map(|like| on.output::<f32>(like.rows, like.cols));
        let (patches, back) = (
            problem.patches(Pass::Forward, x.matrix()),
            problem.patches(Pass::DataGradient, dy.matrix()),
        );
        TESTED.run(on, patches, w.matrix(), ScaledAcc::new(y.matrix_mut()))?;
        TESTED.run(on, back, w.matrix(), ScaledAcc::new(dx.matrix_mut()))?;
        TESTED.run(on, dy.matrix().t(), patches, ScaledAcc::new(dw.matrix_mut()))?;
        [y, dx, dw].iter().for_each(|result| result.expect_all("a result", 0.0));
    }
    Ok(())
}

#[test]
fn the_usual_layers_copy_nothing() -> Outcome {
    let on = &simulator();
    for (stride, turn) in [(1, 0), (2, 0), (1, 1), (2, 1)] {
        let (problem, options) =
            (Problem::new(8, &[Axis::new(8, 3, stride); 2], 64, 128), on_each_kernel(turn));
        let values = problem.values();
        let [x, w, dy] = [&values.x, &values.w, &values.dy].map(|values| on.input::<bf16>(values));
        let [mut y, mut dx, mut dw] =
            [&values.dy, &values.x, &values.w].map(|like| on.output::<f32>(like.rows, like.cols));
        let (patches, back) = (
            problem.patches(Pass::Forward, x.matrix()),
            problem.patches(Pass::DataGradient, dy.matrix()),
        );
        let plans = [
            TESTED.plan(on, patches, w.matrix(), ScaledAcc::new(y.matrix_mut()), &options)?,
            TESTED.plan(on, back, w.matrix(), ScaledAcc::new(dx.matrix_mut()), &options)?,
            TESTED.plan(on, dy.matrix().t(), patches, ScaledAcc::new(dw.matrix_mut()), &options)?,
        ];
        let plans = plans.map(|plan| plan.to_string());
        assert!(plans.iter().all(|plan| !plan.contains("repacked")), "{plans:#?}");
        assert_eq!(plans[1].contains("4 phases"), stride == 2, "{}", plans[1]);
    }
    Ok(())
}
