//! Matrices that are read and written.

use crate::support::{Layout, Matrix, Outcome, Place, on_every_backend};
use crate::{Product, each_schedule, run_with};
use evt::prelude::*;
use evt_test_kernels::{Adam, AdamStep, NODES};

const STEP: AdamStep = AdamStep {
    rate: 0.25,
    beta1: 0.5,
    beta2: 0.75,
    epsilon: 0.125,
    decay: 2.0,
    maximize: true,
    step: 2,
};

/// Two batches, or two groups of rows, by TMA and by each slow route.
fn adam_updates_each_of_its_matrices(on: &impl Backend) -> Outcome {
    let (rows, n, ends) = (150, 75, on.upload(&[70, 150])?);
    let layouts = [Layout::ALIGNED, Layout::PACKED, Layout::TRANSPOSED];
    for (turn, (options, count)) in itertools::iproduct!(each_schedule(64), [1, 2]).enumerate() {
        let Product { a, b, acc, mut random } =
            Product::batched(on, count, rows / count, n, Layout::ALIGNED);
        let [w, m, v, total] = [(); 4].map(|()| random.integers(rows, n, 0..=9));
        let new_m = m.map_indexed(|r, c, m| 0.5 * m - 0.5 * acc[[r, c]]);
        let new_v = v.map_indexed(|r, c, v| 0.75 * v + 0.25 * acc[[r, c]].powi(2));
        let new_w = w.map_indexed(|r, c, w| {
            0.5 * w - 0.25 * new_m[[r, c]] / 0.75 / ((new_v[[r, c]] / 0.4375).sqrt() + 0.125)
        });
        let has_total = turn % 4 < 2;
        let new_total = total.map_indexed(|r, c, total| total + f64::from(has_total) * w[[r, c]]);

        // With `turn` a multiple of 3, all go by TMA.
        let layout = |at: usize| layouts[turn * at % 3].batched(count);
        let (mut w, mut m) = (on.input_in(&w, layout(1)), on.input_in(&m, layout(2)));
        let (mut v, mut total) = (on.input_in(&v, layout(3)), on.input_in(&total, layout(4)));
        let a = if count == 1 { a.matrix().row_groups(ends.vector()) } else { a.matrix().into() };
        run_with!(&options, NODES, on, a, b.matrix(), {
            let arguments = Adam::new(w.matrix_mut(), m.matrix_mut(), v.matrix_mut(), STEP);
            if has_total { arguments.total(total.matrix_mut()) } else { arguments }
        });
        w.expect_near("w", &new_w, 1e-6);
        m.expect("m", &new_m);
        v.expect("v", &new_v);
        total.expect("total", &new_total);
    }
    Ok(())
}

fn a_plan_serves_other_parameters(on: &impl Backend) -> Outcome {
    let Product { a, b, acc, .. } = Product::new(on, 16, 16);
    let zeros = Matrix::filled(16, 16, 0.0);
    let (mut w, mut m, mut v) = (on.input(&zeros), on.input(&zeros), on.input(&zeros));
    let planned = Adam::new(w.matrix_mut(), m.matrix_mut(), v.matrix_mut(), STEP);
    let plan = NODES.plan(on, a.matrix(), b.matrix(), planned, &Options::default())?;
    let step = AdamStep { decay: 0.3, maximize: false, step: 7, ..STEP };
    let other = Adam::new(w.matrix_mut(), m.matrix_mut(), v.matrix_mut(), step);
    plan.launch(on, a.matrix(), b.matrix(), other)?;
    m.expect("m", &acc.map(|acc| 0.5 * acc));
    Ok(())
}

on_every_backend!(adam_updates_each_of_its_matrices, a_plan_serves_other_parameters);

#[epilogue(Sources)]
fn sources(acc: AccFetch, x: Src, y: Src, d: Out<f32>, e: Option<Out<f32>>) -> impl Epilogue {
    ((acc + x).store(d) + y).store(e)
}

evt::kernels! { SOURCES: Sources, inputs = (i8, i8) }

#[test]
fn several_sources_in_place_need_one_output() -> Outcome {
    let (one, mut d, mut e) = (MatRef::new(&[1i8], 1, 1), [10.0], [20.0]);
    let both = Sources::new(Source::InPlace, Source::InPlace, MatMut::new(&mut d, 1, 1));
    let error = SOURCES.run(&Cpu, one, one, both.e(MatMut::new(&mut e, 1, 1))).unwrap_err();
    let message = error.to_string();
    assert!(message.starts_with("`y`") && message.contains("`InOut`"), "{message}");
    assert_eq!((d, e), ([10.0], [20.0]));
    let alone = Sources::new(Source::InPlace, Source::InPlace, MatMut::new(&mut d, 1, 1));
    SOURCES.run(&Cpu, one, one, alone)?;
    assert_eq!(d, [11.0]);
    Ok(())
}
