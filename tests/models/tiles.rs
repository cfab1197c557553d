//! Quantising a matrix together with its transpose.

use crate::assert_refused;
use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, seed};
use evt::prelude::*;
use evt::routines::{Scaling, quantize_both, raise_amax};

const SHAPES: [([usize; 2], Layout); 4] = [
    ([136, 144], Layout::ALIGNED),
    ([131, 21], Layout::ALIGNED),
    ([3, 131], Layout::PACKED),
    ([9, 40], Layout::TRANSPOSED),
];

/// The amax of each block of `down` x `across`.
fn block_amax(x: &Matrix, [down, across]: [usize; 2]) -> Matrix {
    Matrix::from_fn(x.rows.div_ceil(down), x.cols.div_ceil(across), |row, col| {
        let rows = row * down..x.rows.min((row + 1) * down);
        x.part(rows, col * across..x.cols.min((col + 1) * across)).amax().values[0]
    })
}

fn quantises<X: Element, D: Element, On: Backend>(
    on: &On,
    ([m, n], layout): ([usize; 2], Layout),
) -> Outcome
where
    for<'a> MatRef<'a, X, On::Space>: Into<MatRef<'a, AnyFloat, On::Space>>,
{
    // Rows and columns differ in size, so that a scale from the wrong place shows.
    let x = Random::new(seed()).uniform::<X>(m, n, -3.0..3.0);
    let x = x.map_indexed(|row, col, x| x / f64::from(1 << (row % 3 + col % 5 + row / 128)));
    let (placed, sides) = (on.input_in::<X>(&x, layout), [x.clone(), x.transposed()]);
    let [mut rows, mut cols] = [m, n].map(|len| on.input::<f32>(&Matrix::filled(1, len, 0.0)));
    raise_amax(on, placed.matrix(), rows.vector_mut(), cols.vector_mut())?;
    rows.expect("rows", &block_amax(&x, [1, n]).transposed());
    cols.expect("cols", &block_amax(&x, [m, 1]));

    for block in [[1, 1 << 20], [1, 128], [128, 128]] {
        let by_rows = block[1] > 128;
        let scales = sides.each_ref().map(|x| block_amax(x, block));
        let scales = scales.map(|amax| amax.map(|amax| amax / f64::from(D::DTYPE.largest())));
        let stored = scales.each_ref().map(|x| if by_rows { x.transposed() } else { x.clone() });
        let mut found = stored.each_ref().map(|x| on.output::<f32>(x.rows, x.cols));
        let mut results = sides.each_ref().map(|x| on.output_in::<D>(x.rows, x.cols, layout));
        let scaling = match block {
            [1, 128] => Scaling::Block,
            [128, 128] => Scaling::Square,
            _ => Scaling::Row { row_amax: Some(rows.vector()), col_amax: Some(cols.vector()) },
        };
        let ([d, t], [of_d, of_t]) = (&mut results, &mut found);
        let (d, t) = ((d.matrix_mut(), of_d.matrix_mut()), (t.matrix_mut(), of_t.matrix_mut()));
        quantize_both(on, placed.matrix(), scaling, Some(d), Some(t))?;
        for side in 0..2 {
            let what = format!("side {side} of {m}x{n} in blocks of {block:?}");
            found[side].read(&what).assert_within(&what, &stored[side], &|scale| 1e-6 * scale);
            let divide = |row, col, x: f64| x / scales[side][[row / block[0], col / block[1]]];
            results[side].expect_near(&what, &sides[side].map_indexed(divide), 1e-5);
        }
    }
    Ok(())
}

fn rows_blocks_and_squares(on: &impl Backend) -> Outcome {
    SHAPES.into_iter().try_for_each(|shape| quantises::<bf16, e4m3, _>(on, shape))?;
    quantises::<f16, e5m2, _>(on, SHAPES[3])?;
    quantises::<f32, e5m2, _>(on, SHAPES[1])
}

fn an_earlier_amax_saturates_and_the_true_one_is_seen(on: &impl Backend) -> Outcome {
    let x = Matrix::from_fn(2 * 3, 8, |row, col| if row + col == 12 { -1e3 } else { row as f64 });
    let placed = on.input_in::<bf16>(&x, Layout::ALIGNED.batched(2));
    let (amax, mut seen) = (on.upload(&[224.0])?, on.input::<f32>(&Matrix::scalar(7.0)));
    let (mut t, mut scale) =
        (on.output_in::<e4m3>(2 * 8, 3, Layout::PACKED.batched(2)), on.output::<f32>(1, 1));
    let scaling = Scaling::Tensor { amax: amax.vector(), seen: Some(seen.vector_mut()) };
    quantize_both(on, placed.matrix(), scaling, None, Some((t.matrix_mut(), scale.matrix_mut())))?;
    let expected = |row, col| (2.0 * x[[row / 8 * 3 + col, row % 8]]).max(-448.0);
    t.expect("transposed", &Matrix::from_fn(2 * 8, 3, expected));
    scale.expect_all("scale", 0.5);
    seen.expect_all("seen", 1e3);
    Ok(())
}

fn zeros_and_nan_stay_in_their_blocks(on: &impl Backend) -> Outcome {
    let x = on.input::<bf16>(&Matrix::from_fn(2, 2, |row, col| [0.0, f64::NAN][row * col]));
    let (mut t, mut scales) = (on.output::<e4m3>(2, 2), on.output::<f32>(2, 1));
    let transposed = Some((t.matrix_mut(), scales.matrix_mut()));
    quantize_both(on, x.matrix(), Scaling::Block, None, transposed)?;
    scales.expect("scales", &Matrix::vector([f32::MIN_POSITIVE.into(), f64::NAN]).transposed());
    t.expect("transposed", &Matrix::from_fn(2, 2, |row, _| [0.0, f64::NAN][row]));
    Ok(())
}

fn refusals(on: &impl Backend) -> Outcome {
    let x = on.input::<bf16>(&Matrix::filled(2, 8, 1.0));
    let (mut d, mut scales) = (on.output::<e4m3>(2, 8), on.output::<f32>(2, 1));
    let mut attempt = |scaling, is_transposed: bool| {
        let side = Some((d.matrix_mut(), scales.matrix_mut()));
        let (d, t) = if is_transposed { (None, side) } else { (side, None) };
        quantize_both(on, x.matrix(), scaling, d, t)
    };
    assert_refused(attempt(Scaling::Block, true), "`transposed`: expected 8 x 2, found 2 x 8");
    assert_refused(attempt(Scaling::Square, false), "`scales`: expected 1 x 1, found 2 x 1");
    let (mut rows, mut cols) = (on.zeros::<f32>(2)?, on.zeros::<f32>(7)?);
    let outcome = raise_amax(on, x.matrix(), rows.vector_mut(), cols.vector_mut());
    assert_refused(outcome, "`cols`: expected 8 elements, found 7");
    let unmeasured = Scaling::Row { row_amax: None, col_amax: None };
    let side = Some((d.matrix_mut(), rows.matrix_mut(1, 2)));
    assert_refused(
        quantize_both(on, x.matrix(), unmeasured, side, None),
        "`amax`: expected a view",
    );
    Ok(())
}

on_every_backend!(
    rows_blocks_and_squares,
    an_earlier_amax_saturates_and_the_true_one_is_seen,
    zeros_and_nan_stay_in_their_blocks,
    refusals
);
