//! Products with a B of 4 or 8 bits.

use crate::support::{Layout, Matrix, Outcome, Place, Random, on_every_backend, round, seed};
use crate::{assert_refused, pinned};
use evt::fusions::GatedAct;
use evt::prelude::*;
use evt::view::Host;
use evt::{Input, PackedWeight, Provides, QuantizedMatrix};
use evt_test_kernels::{Layer, PACKED};

/// A random weight, and its values as `A` holds them.
pub fn weight<A: Element, W: Element>(
    random: &mut Random,
    [n, k]: [usize; 2],
    group: usize,
) -> (QuantizedMatrix<W>, Matrix) {
    let (most, groups) = ((1 << W::DTYPE.code_bits()) - 1, k.div_ceil(group));
    let (codes, zeros) = (random.integers(n, k, 0..=most), random.integers(n, groups, 0..=most));
    let scales = random.uniform::<f16>(n, groups, -2.0 / most as f64..2.0 / most as f64);
    let values = codes.map_indexed(|row, col, code| {
        round::<A>((code - zeros.row(row)[col / group]) * round::<A>(scales.row(row)[col / group]))
    });
    let bytes = |matrix: &Matrix| Vec::from_iter(matrix.values.iter().map(|&x| x as u8));
    let scales = Vec::from_iter(scales.values.iter().map(|&x| f16::from_f64(x)));
    let matrix =
        QuantizedMatrix::from_codes([n, k], group, &bytes(&codes), &scales, Some(&bytes(&zeros)));
    (matrix.unwrap(), values)
}

pub fn multiply<'a, A, W, On: Backend>(
    on: &On,
    a: impl Into<Input<'a, A, On::Space>>,
    b: &'a PackedWeight<W, On::Space>,
    d: MatMut<'a, f32, On::Space>,
    options: &Options,
) -> Outcome
where
    A: Element,
    W: Element,
    PACKED: Provides<Layer<'static, Host, f32>, A, W, false>,
{
    let (a, mut d) = (a.into(), d);
    PACKED.plan(on, a, b, Layer::new(d.reborrow()), options)?.launch(on, a, b, Layer::new(d))
}

fn check<A: Element, W: Element>(on: &impl Backend, cases: &[(&str, [usize; 3], usize)]) -> Outcome
where
    PACKED: Provides<Layer<'static, Host, f32>, A, W, false>,
{
    let mut random = Random::new(seed());
    for &(config, [m, n, k], group) in cases {
        let (x, (matrix, values)) =
            (random.uniform::<A>(m, k, -1.0..1.0), weight::<A, W>(&mut random, [n, k], group));
        let (a, b) = (on.input_in::<A>(&x, Layout::ALIGNED), PackedWeight::new(on, &[matrix])?);
        let mut d = on.output::<f32>(m, n);
        let options = if config.is_empty() { Options::default() } else { pinned(config) };
        multiply(on, a.matrix(), &b, d.matrix_mut(), &options)?;
        d.expect_near(&format!("{config} at {m}x{n}x{k} by {group}"), &x.product(&values), 2e-4);
    }
    Ok(())
}

fn every_tile_of_four_bits(on: &impl Backend) -> Outcome {
    check::<bf16, W4>(
        on,
        &[
            ("pp16x128", [19, 277, 600], 128),
            ("so16x128", [1, 149, 1400], 32),
            ("so16x64s3", [5, 70, 1100], 64),
            ("so16x64", [16, 200, 520], 512),
            ("pp128x64", [70, 85, 200], 64),
            ("so64x64s2", [40, 85, 300], 96),
            ("pp64x128c1x2", [70, 277, 410], 128),
            ("pp64x64c2x1", [130, 70, 200], 32),
            ("pp128x128", [165, 149, 280], 280),
            ("", [3, 5, 7], 32),
        ],
    )
}

fn every_pair_of_types(on: &impl Backend) -> Outcome {
    check::<bf16, W8>(on, &[("so16x64", [9, 85, 300], 64), ("pp128x128", [70, 130, 270], 128)])?;
    check::<f16, W4>(on, &[("pp16x128", [9, 85, 300], 128), ("pp64x192", [20, 213, 270], 32)])?;
    check::<f16, W8>(on, &[("so16x128s2", [9, 85, 300], 300), ("pp64x256", [20, 277, 140], 64)])
}

fn order_and_last_group(on: &impl Backend) -> Outcome {
    // Signed weights of -8 and 7 in turn, under an A that is 1 at even columns.
    let codes = Vec::from_iter((0..128).map(|k| k % 2 * 15));
    let signed = QuantizedMatrix::<W4>::from_codes([1, 128], 128, &codes, &[1.0f32], None)?;
    let ragged = QuantizedMatrix::<W4>::from_codes([1, 192], 128, &[9; 192], &[1.0f32, 8.0], None)?;
    let evens = Matrix::from_fn(1, 128, |_, k| f64::from(k % 2 == 0));
    for (x, matrix, sum) in [(evens, signed, -512.0), (Matrix::filled(1, 192, 1.0), ragged, 640.0)]
    {
        let (a, b, mut d) =
            (on.input::<bf16>(&x), PackedWeight::new(on, &[matrix])?, on.output(1, 1));
        multiply(on, a.matrix(), &b, d.matrix_mut(), &Options::default())?;
        d.expect_all("d", sum);
    }
    Ok(())
}

fn gates_in_every_order(on: &impl Backend) -> Outcome {
    let (mut random, [m, k]) = (Random::new(seed()), [18, 288]);
    for (order, pairs, config) in [
        (GateOrder::GateFirst, 72, "so16x64"),
        (GateOrder::UpFirst, 37, "pp64x128"),
        (GateOrder::Alternating, 70, "pp64x128"),
    ] {
        let x = random.uniform::<bf16>(m, k, -1.0..1.0);
        let (matrix, values) = weight::<bf16, W4>(&mut random, [2 * pairs, k], 128);
        let (a, b) = (on.input::<bf16>(&x), PackedWeight::new(on, &[matrix])?);
        let mut d = on.output::<f32>(m, pairs);
        let gated = |d| GatedAct::new(d, functor::Relu, order);
        let plan = PACKED.plan(on, a.matrix(), &b, gated(d.matrix_mut()), &pinned(config))?;
        plan.launch(on, a.matrix(), &b, GatedAct::new(d.matrix_mut(), functor::Relu, order))?;
        let z = x.product(&values);
        let expected = Matrix::from_fn(m, pairs, |row, col| {
            let [gate, up] = match order {
                GateOrder::GateFirst => [col, pairs + col],
                GateOrder::UpFirst => [pairs + col, col],
                _ => [2 * col, 2 * col + 1],
            };
            z.row(row)[gate].max(0.0) * z.row(row)[up]
        });
        d.expect_near(config, &expected, 2e-3);
    }
    Ok(())
}

fn experts_with_gathered_rows(on: &impl Backend) -> Outcome {
    let (mut random, [tokens, n, k], ends) = (Random::new(seed()), [23, 70, 328], [20, 20, 21, 90]);
    let x = random.uniform::<bf16>(tokens, k, -1.0..1.0);
    let (matrices, values): (Vec<_>, Vec<_>) =
        ends.iter().map(|_| weight::<bf16, W4>(&mut random, [n, k], 64)).unzip();
    let rows = random.integers(1, 90, 0..=tokens as i32 - 1);
    let products = Vec::from_iter(values.iter().map(|values| x.product(values)));
    let expected = Matrix::from_fn(90, n, |row, col| {
        let expert = ends.partition_point(|&end| end <= row as i32);
        products[expert].row(rows.values[row] as usize)[col]
    });
    let (b, rows, ends) =
        (PackedWeight::new(on, &matrices)?, on.input::<i32>(&rows), on.upload(&ends)?);
    for (config, layout) in [("so16x128", Layout::ALIGNED), ("pp64x64", Layout::TRANSPOSED)] {
        let (a, mut d) = (on.input_in::<bf16>(&x, layout), on.output::<f32>(90, n));
        let a = a.matrix().gather_rows(rows.vector()).row_groups(ends.vector());
        multiply(on, a, &b, d.matrix_mut(), &pinned(config))?;
        d.expect_near(config, &expected, 2e-4);
    }
    Ok(())
}

fn columns_in_activation_order(on: &impl Backend) -> Outcome {
    let (mut random, [m, n, k]) = (Random::new(seed()), [5, 9, 100]);
    let (x, codes) = (random.integers(m, k, -3..=3), random.integers(n, k, 0..=15));
    let g_idx = Vec::from_iter((0..k).map(|col| (col * 37 % k / 32) as i32));
    let scales = Vec::from_iter((0..4 * n).map(|at| (1 << (at % 5)) as f32));
    let bytes = Vec::from_iter(codes.values.iter().map(|&code| code as u8));
    let matrix = QuantizedMatrix::<W4>::from_codes([n, k], 32, &bytes, &scales, None)?;
    let b = PackedWeight::new(on, &[matrix.g_idx(&g_idx)?])?;
    let (a, mut d) = (on.input::<bf16>(&x), on.output::<f32>(m, n));
    multiply(on, a.matrix(), &b, d.matrix_mut(), &Options::default())?;
    let scale = |row, col: usize| f64::from(scales[4 * row + g_idx[col] as usize]);
    d.expect("d", &x.product(&codes.map_indexed(|row, col, code| (code - 8.0) * scale(row, col))));
    Ok(())
}

fn refusals(on: &impl Backend) -> Outcome {
    let (matrix, _) = weight::<bf16, W4>(&mut Random::new(seed()), [8, 64], 32);
    let (b, ends) = (PackedWeight::new(on, &[matrix])?, on.upload(&[64])?);
    let (a, mut d) = (on.input::<bf16>(&Matrix::filled(2, 64, 1.0)), on.output::<f32>(2, 8));
    let mut run = |a: Input<_, _>| PACKED.run(on, a, &b, Layer::new(d.matrix_mut()));
    assert_refused(run(a.matrix().submatrix(0..2, 0..63).into()), "K = 63");
    assert_refused(run(a.matrix().depth_groups(ends.vector())), "their own K");
    let bare = on.zeros::<W4>(64)?;
    let outcome = PACKED.run(on, a.matrix(), bare.matrix(8, 8), Layer::new(d.matrix_mut()));
    assert_refused(outcome, "without their scales");
    assert!(d.read("d").values.iter().all(|x| x.is_nan()));
    Ok(())
}

on_every_backend!(
    every_tile_of_four_bits,
    every_pair_of_types,
    order_and_last_group,
    gates_in_every_order,
    experts_with_gathered_rows,
    columns_in_activation_order,
    refusals,
);
