//! What a user's closure may do: divide by any element, and call the methods of `f32`.

use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, seed};
use crate::{each_schedule, run_with};
use evt::prelude::*;
use evt_test_kernels::{METHODS, Methods, NODES, Quotients};
use itertools::iproduct;

fn no_divisor_is_zero_past_the_edge(on: &impl Backend) -> Outcome {
    let mut random = Random::new(seed());
    for (options, (m, half)) in iproduct!(each_schedule(64), [(83, 50), (1, 1), (76, 13)]) {
        let n = 2 * half;
        let mut positive = |rows, cols| random.integers(rows, cols, 1..=3);
        // Two steps, so that it can be split, of which one term is not zero.
        let [a, b] = [m, n].map(|rows| {
            positive(rows, 144).map_indexed(|_, k, value| if k == 130 { value } else { 0.0 })
        });
        let (acc, rows, cols, wide) =
            (a.product(&b), positive(1, m), positive(1, n), positive(m, n));
        let (half_cols, narrow) = (positive(1, half), positive(m, half));
        let before = |row: usize, col: usize| {
            let all =
                acc[[row, col]] * rows[[0, row]] * cols[[0, col]] * ((m - row) * (n - col)) as f64;
            (1000.0 / all).floor() + (1000.0 / wide[[row, col]]).floor() + 3000.0
        };
        let expected = narrow.map_indexed(|row, col, by| {
            (1000.0 * before(row, col) / (before(row, half + col) * half_cols[[0, col]] * by))
                .floor()
        });
        let [a, b, wide] = [&a, &b, &wide].map(|values| on.input_in::<i8>(values, Layout::ALIGNED));
        let [rows, cols, half_cols] =
            [&rows, &cols, &half_cols].map(|values| on.input::<i32>(values));
        let (narrow, mut d) = (on.input(&narrow), on.output(m, half));
        run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
            Quotients::new(
                GateOrder::GateFirst,
                rows.vector(),
                cols.vector(),
                wide.matrix(),
                half_cols.vector(),
                narrow.matrix(),
                m as i32,
                n as i32,
                d.matrix_mut(),
            )
        });
        d.expect("d", &expected);
    }
    Ok(())
}

fn the_methods_of_f32_match_f64(on: &impl Backend) -> Outcome {
    let infinity = f32::INFINITY;
    let pairs: [[f32; 2]; 10] = [
        [1e10, 3.0],
        [-2.5, 7.0],
        [0.3, -0.11],
        [3e38, 1e-44],
        [-1e-20, 2.0],
        [-6.0, -3.0],
        [1.75, infinity],
        [infinity, 0.5],
        [5.0, 0.0],
        [f32::NAN, 1.0],
    ];
    let [x, y] = [0, 1].map(|side| Matrix::from_fn(pairs.len(), 1, |at, _| pairs[at][side].into()));
    let (xs, ys, empty) = (on.input::<f32>(&x), on.input::<f32>(&y), on.zeros::<bf16>(0)?);
    for (which, (name, exact)) in (0..).zip(METHODS) {
        let mut d = on.output_in(pairs.len(), 1, Layout::PACKED.batched(pairs.len()));
        let arguments = Methods::new(which, xs.vector(), ys.vector(), d.matrix_mut());
        NODES.run(on, empty.matrix(1, 0).batched(pairs.len(), 0), empty.matrix(1, 0), arguments)?;
        let expected = x.map_indexed(|at, _, x| (exact(x, y[[at, 0]]) as f32).into());
        let error = if name.contains('%') { 0.0 } else { 2.0 * f64::from(f32::EPSILON) };
        d.read(name).assert_within(name, &expected, &|wanted| error * wanted.abs());
    }
    Ok(())
}

on_every_backend!(no_divisor_is_zero_past_the_edge, the_methods_of_f32_match_f64);
