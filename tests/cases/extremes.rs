//! `ArgMax` and `ArgMin`.

use crate::support::{Matrix, Outcome, Place, on_every_backend};
use crate::{Product, each_schedule, max, min, run_with};
use evt::prelude::*;
use evt_test_kernels::{Extremes, NODES};

/// The index of the first NaN, or else of the first extreme, or else -1.
fn first(extreme: fn(&[f64]) -> f64, values: &[f64]) -> f64 {
    let (nan, extreme) = (values.iter().position(|value| value.is_nan()), extreme(values));
    nan.or(values.iter().position(|&value| value == extreme)).map_or(-1.0, |at| at as f64)
}

fn the_first_extreme_or_nan_wins(on: &impl Backend) -> Outcome {
    let shapes = [(83, 139, false), (83, 139, true), (5, 0, false)];
    for (options, (m, n, has_nan)) in itertools::iproduct!(each_schedule(64), shapes) {
        let Product { a, b, acc, mut random } = Product::new(on, m, n);
        // So few values that they tie often.
        let z = random.integers(m, n, -9..=9).map_indexed(|m, n, value| match (m, n) {
            (70 | 81, 66 | 130) if has_nan => f64::NAN,
            (3, _) => f64::NEG_INFINITY,
            _ => value,
        });
        let x = on.input::<f32>(&z.map_indexed(|m, n, z| z - acc[[m, n]]));
        let (mut greatest, mut row_greatest) = (on.output::<i32>(1, 1), on.output::<i64>(1, m));
        let (mut row_least, mut col_least) = (on.output::<i32>(1, m), on.output::<i32>(1, n));
        run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
            let (greatest, rows) = (greatest.vector_mut(), row_greatest.vector_mut());
            Extremes::new(x.matrix(), greatest, rows, row_least.vector_mut())
                .col_least(col_least.vector_mut())
        });
        greatest.expect("greatest", &Matrix::scalar(first(max, &z.values)));
        row_greatest.expect("row_greatest", &z.fold_rows(|row| first(max, row)));
        row_least.expect("row_least", &z.fold_rows(|row| first(min, row)));
        col_least.expect("col_least", &z.fold_cols(|col| first(min, col)));
    }
    Ok(())
}

on_every_backend!(the_first_extreme_or_nan_wins);

#[test]
fn an_index_past_i32_is_refused() {
    let (m, empty) = (1 << 16, MatRef::<bf16, _>::new(&[], 1 << 16, 0));
    let x = MatRef::new(&[0.0f32], m, m).with_strides(0, 0);
    let (mut greatest, mut rows, mut more) = ([7], vec![7; m], vec![7; m]);
    let [greatest, rows, more] =
        [&mut greatest[..], &mut rows, &mut more].map(VecMut::<i32, _>::new);
    let error = NODES.run(&Cpu, empty, empty, Extremes::new(x, greatest, rows, more)).unwrap_err();
    assert!(error.to_string().contains("`i32` index can count"), "{error}");
}
