//! The quantisers and RMSNorm.

use crate::assert_refused;
use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, seed};
use evt::prelude::*;
use evt::routines::{Norm, Scales, quantize, rms_norm};

/// Rows that a warp, two warps and a block share, one that is read twice, and ragged ones.
const SHAPES: [([usize; 2], Layout); 6] = [
    ([11, 264], Layout::ALIGNED),
    ([5, 1160], Layout::ALIGNED),
    ([1, 4104], Layout::ALIGNED),
    ([1, 16384 + 136], Layout::ALIGNED),
    ([3, 301], Layout::PACKED),
    ([9, 136], Layout::TRANSPOSED),
];

fn normalised(x: &Matrix, weight: &Matrix, offset: f64) -> Matrix {
    let rms = x
        .fold_rows(|row| (row.iter().map(|x| x * x).sum::<f64>() / row.len() as f64 + 0.25).sqrt());
    x.map_indexed(|row, col, x| x / rms.values[row] * (weight.values[col] + offset))
}

fn quantises<X: Element, D: Element, On: Backend>(
    on: &On,
    shapes: &[([usize; 2], Layout)],
) -> Outcome
where
    for<'a> MatRef<'a, X, On::Space>: Into<MatRef<'a, AnyFloat, On::Space>>,
    for<'a> VecRef<'a, X, On::Space>: Into<VecRef<'a, AnyFloat, On::Space>>,
{
    let mut random = Random::new(seed());
    for (at, &([m, n], layout)) in shapes.iter().enumerate() {
        let (x, weight) =
            (random.uniform::<X>(m, n, -3.0..3.0), random.uniform::<X>(1, n, -2.0..2.0));
        let (placed, gamma) = (on.input_in::<X>(&x, layout), on.input::<X>(&weight));
        for (block, has_norm) in [(n, at % 2 == 0), (128, at % 2 == 1)] {
            let values = if has_norm { normalised(&x, &weight, 0.0) } else { x.clone() };
            let scales = Matrix::from_fn(m, n.div_ceil(block), |row, at| {
                let block = values.row(row).chunks(block).nth(at).unwrap();
                block.iter().fold(0.0, |amax, x| x.abs().max(amax)) / f64::from(D::DTYPE.largest())
            });
            let expected = if block == n { scales.transposed() } else { scales.clone() };
            let (mut d, mut found) =
                (on.output_in::<D>(m, n, layout), on.output(expected.rows, expected.cols));
            let kind = if block == n {
                Scales::Row(found.vector_mut())
            } else {
                Scales::Block(found.matrix_mut())
            };
            let norm = has_norm.then(|| Norm::new(gamma.vector(), 0.25));
            quantize(on, placed.matrix(), norm, d.matrix_mut(), kind)?;
            let what = format!("{m}x{n} in blocks of {block}");
            found.read(&what).assert_within(&what, &expected, &|scale| 1e-5 * scale);
            d.expect_near(
                &what,
                &values.map_indexed(|row, col, x| x / scales.row(row)[col / block]),
                1e-5,
            );
        }
    }
    Ok(())
}

fn measured_scales(on: &impl Backend) -> Outcome {
    quantises::<bf16, e4m3, _>(on, &SHAPES)?;
    quantises::<bf16, e5m2, _>(on, &SHAPES[..1])?;
    quantises::<f16, i8, _>(on, &SHAPES[..2])?;
    quantises::<f32, e4m3, _>(on, &SHAPES[1..3])?;
    quantises::<f32, i8, _>(on, &SHAPES[4..5])
}

fn a_static_scale_saturates(on: &impl Backend) -> Outcome {
    let x = Matrix::vector([224.0, 232.0, 500.0, -500.0, 1.0, 0.0, -3.0, 0.25]);
    let (placed, scale, mut d) =
        (on.input::<bf16>(&x), on.upload(&[0.5])?, on.output::<e4m3>(1, 8));
    quantize(on, placed.matrix(), None, d.matrix_mut(), Scales::Static(scale.vector()))?;
    d.expect("d", &Matrix::vector([448.0, 448.0, 448.0, -448.0, 2.0, 0.0, -6.0, 0.5]));
    Ok(())
}

fn zeros_and_nan_stay_in_their_rows(on: &impl Backend) -> Outcome {
    let x = Matrix::from_fn(3, 16, |row, col| {
        [0.0, if col == 15 { f64::NAN } else { 1.0 }, 448.0][row]
    });
    let (x, mut d, mut scales) = (on.input::<bf16>(&x), on.output::<e4m3>(3, 16), on.output(1, 3));
    quantize(on, x.matrix(), None, d.matrix_mut(), Scales::Row(scales.vector_mut()))?;
    scales.expect("scales", &Matrix::vector([f32::MIN_POSITIVE.into(), f64::NAN, 1.0]));
    d.expect("d", &Matrix::from_fn(3, 16, |row, _| [0.0, f64::NAN, 448.0][row]));
    Ok(())
}

fn norms(on: &impl Backend) -> Outcome {
    let mut random = Random::new(seed());
    for ([m, n], layout) in
        SHAPES.into_iter().chain([([0, 8], Layout::PACKED), ([2, 0], Layout::PACKED)])
    {
        // Their squares are past the range of an f16.
        let (x, weight) =
            (random.uniform::<f16>(m, n, -3e3..3e3), random.uniform::<f16>(1, n, -1.0..1.0));
        let (placed, gamma) = (on.input_in::<f16>(&x, layout), on.input::<f16>(&weight));
        let mut d = on.output_in::<f16>(m, n, layout);
        rms_norm(on, placed.matrix(), Norm::new(gamma.vector(), 0.25).offset(1.0), d.matrix_mut())?;
        d.expect_near(&format!("{m}x{n}"), &normalised(&x, &weight, 1.0), 1e-5);
    }
    Ok(())
}

fn refusals(on: &impl Backend) -> Outcome {
    let (x, mut scales) = (on.input::<bf16>(&Matrix::filled(2, 8, 1.0)), on.zeros::<f32>(3)?);
    let (mut d, mut wide) = (on.output::<e4m3>(2, 8), on.output::<bf16>(2, 8));
    let outcome = quantize(on, x.matrix(), None, d.matrix_mut(), Scales::Row(scales.vector_mut()));
    assert_refused(outcome, "`row_scales`: expected 2 elements, found 3");
    let outcome =
        quantize(on, x.matrix(), None, d.matrix_mut(), Scales::Block(scales.matrix_mut(1, 2)));
    assert_refused(outcome, "`block_scales`: expected 2 x 1");
    let outcome = quantize(
        on,
        x.matrix(),
        None,
        wide.matrix_mut(),
        Scales::Static(scales.vector().slice(0..1)),
    );
    assert_refused(outcome, "`d`: expected e4m3, e5m2 or i8");
    let outcome = rms_norm(on, x.matrix(), Norm::new(scales.vector(), 0.0), wide.matrix_mut());
    assert_refused(outcome, "`weight`: expected 8 elements, found 3");
    let outcome =
        rms_norm(on, x.matrix(), Norm::new(x.vector().batched(1, 0), -1.0), wide.matrix_mut());
    assert_refused(outcome, "`epsilon`");
    Ok(())
}

on_every_backend!(
    measured_scales,
    a_static_scale_saturates,
    zeros_and_nan_stay_in_their_rows,
    norms,
    refusals
);
