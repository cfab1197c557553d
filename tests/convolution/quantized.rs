//! The prebuilt quantised family against integers, and filters in CUTLASS's order.

use crate::kernels::TESTED;
use crate::problem::{Axis, Pass, Problem, Stored, in_elements, laid_out};
use crate::support::{Matrix, Outcome, Place, Random, on_backends, on_every_backend, seed};
use evt::element::DType;
use evt::functor::{HardSwish, Identity, Relu};
use evt::fusions::{ConvBias, ScaledAcc};
use evt::prelude::*;
use evt::view::Host;
use evt::{PrebuiltConvolutions, Provides, reorder_filter};

// The simulator would take a while to compile each line.
on_backends!(the_family: cpu gpu);
on_every_backend!(two_of_the_family, a_reordered_filter);

/// An activation of a number of 64ths, as a numerator and a denominator.
type Exact = fn(i64) -> (i64, i64);

fn range(dtype: DType) -> std::ops::RangeInclusive<i32> {
    match dtype {
        DType::S4x2 => -8..=7,
        DType::U4x2 => 0..=15,
        _ => -128..=127,
    }
}

/// In 64ths: `acc / 64 + bias / 8 + (z - 3) / 2`.
fn check<D: Element, Act: Activation, A: Element, B: Element>(
    on: &impl Backend,
    (activation, act): (Act, Exact),
    [input, output]: [ImageLayout; 2],
    pass: Pass,
) -> Outcome
where
    PrebuiltConvolutions: Provides<ConvBias<'static, Host, D, Act>, Patches<A>, B, false>,
{
    let zero_point = if A::DTYPE == DType::U4x2 { 7 } else { 0 };
    let problem = Problem {
        zero_point,
        ..Problem::new(2, &[Axis::new(7, 3, 2), Axis::new(5, 3, 1)], 64, 64)
    };
    let (mut values, mut random) = (problem.values(), Random::new(seed()));
    values.x = random.integers(
        values.x.rows,
        64,
        range(if A::DTYPE == DType::I8 { DType::S4x2 } else { A::DTYPE }),
    );
    let (sums, pixels) = (problem.direct(pass, &values), problem.result_pixels(pass));
    let (biases, z) =
        (random.integers(1, 64, -40..=40), random.integers(sums.rows, 64, range(D::DTYPE)));
    let shift = if D::DTYPE == DType::U4x2 { 5 } else { 0 };
    let exact = |row, col| {
        act((sums[[row, col]] + 8.0 * biases.values[col] + 32.0 * (z[[row, col]] - 3.0)) as i64)
    };
    let expected = Matrix::from_fn(sums.rows, 64, |row, col| {
        let (above, below) = exact(row, col);
        if D::DTYPE == DType::F32 {
            return above as f64 / below as f64;
        }
        let (whole, rest) = ((above + shift * below).div_euclid(below), above.rem_euclid(below));
        let rounded = whole + i64::from(2 * rest > below || 2 * rest == below && whole % 2 != 0);
        (rounded as i32).clamp(*range(D::DTYPE).start(), *range(D::DTYPE).end()).into()
    });

    let (image, image_pixels) = match pass {
        Pass::Forward => (&values.x, problem.pixels()),
        _ => (&values.dy, problem.output_pixels()),
    };
    let (x, w) = (
        Stored::<A, _>::new(on, image, input, [image_pixels, 64]),
        Stored::<B, _>::new(on, &values.w, input, [9, 64]),
    );
    let (bias, z) = (on.input::<i32>(&biases), Stored::<D, _>::new(on, &z, output, [pixels, 64]));
    let expected = in_elements::<D>(&laid_out(&expected, output, [pixels, 64]));
    let mut d = on.output::<D>(expected.rows, expected.cols);
    let arguments = ConvBias::new(d.matrix_mut().in_layout(output), activation)
        .alpha(1.0 / 64.0)
        .bias(bias.vector())
        .beta(1.0 / 8.0)
        .z(z.view())
        .gamma(0.5)
        .z_zero_point(3)
        .zero_point(shift as i32);
    PrebuiltConvolutions.run(on, problem.patches(pass, x.view()), w.view(), arguments)?;
    let what = format!("{} to {} from {input:?} to {output:?}", A::DTYPE, D::DTYPE);
    // Hard-swish divides by 6.
    d.expect_near(&what, &expected, if D::DTYPE == DType::F32 { 1e-6 } else { 0.0 });
    Ok(())
}

const IDENTITY: (Identity, Exact) = (Identity, |x| (x, 64));
const RELU: (Relu, Exact) = (Relu, |x| (x.max(0), 64));
const HARD_SWISH: (HardSwish, Exact) =
    (HardSwish, |x| (x * (x + 3 * 64).clamp(0, 6 * 64), 6 * 64 * 64));

fn the_family(on: &impl Backend) -> Outcome {
    use ImageLayout::{Nchw, Nchw4, Nchw32, Nchw64, Nhwc};
    macro_rules! lines {
        ($($d:ty, $a:ty, $b:ty: $($layouts:expr),*;)*) => {$(
            for layouts in [$($layouts),*] {
                check::<$d, _, $a, $b>(on, IDENTITY, layouts, Pass::Forward)?;
                check::<$d, _, $a, $b>(on, RELU, layouts, Pass::Forward)?;
                check::<$d, _, $a, $b>(on, HARD_SWISH, layouts, Pass::Forward)?;
            }
        )*};
    }
    lines! {
        i8, i8, i8: [Nhwc, Nhwc], [Nchw4, Nchw4], [Nchw4, Nchw32], [Nchw32, Nchw4], [Nchw32, Nchw32];
        f32, i8, i8: [Nchw4, Nchw];
        S4x2, i8, i8: [Nchw4, Nhwc];
        U4x2, i8, i8: [Nchw4, Nhwc];
        S4x2, S4x2, S4x2: [Nchw64, Nchw64], [Nhwc, Nchw32];
        U4x2, U4x2, S4x2: [Nchw64, Nchw64], [Nhwc, Nhwc];
    }
    Ok(())
}

fn two_of_the_family(on: &impl Backend) -> Outcome {
    check::<i8, _, i8, i8>(
        on,
        IDENTITY,
        [ImageLayout::Nchw4, ImageLayout::Nchw32],
        Pass::DataGradient,
    )?;
    check::<U4x2, _, U4x2, S4x2>(
        on,
        RELU,
        [ImageLayout::Nchw64, ImageLayout::Nchw32],
        Pass::Forward,
    )
}

#[test]
fn a_filter_is_reordered_as_in_cutlass() -> Outcome {
    // Where each of a run's output channels comes from, by CUTLASS's definition.
    let of_32 = [0, 1, 8, 9, 16, 17, 24, 25, 2, 3, 10, 11, 18, 19, 26, 27];
    let of_64 = [0, 1, 16, 17, 32, 33, 48, 49, 2, 3, 18, 19, 34, 35, 50, 51];
    for (ways, first) in [(32, of_32), (64, of_64)] {
        let (rows, taps, channels) = (2 * ways, 3, 2 * ways);
        let filter = Vec::from_iter(0..(rows * taps * channels) as i32);
        let reordered = reorder_filter(MatRef::new(&filter, rows, taps * channels), taps, ways)?;
        for (at, &found) in reordered.iter().enumerate() {
            let (within, place, line) = (at % ways, at / ways % rows, at / ways / rows);
            let row = place / ways * ways + first[place % 16] + place % ways / 16 * 4;
            let channel = line / taps * ways + within;
            assert_eq!(
                found as usize,
                (row * taps + line % taps) * channels + channel,
                "element {at} of {ways} ways"
            );
        }
    }
    Ok(())
}

fn a_reordered_filter(on: &impl Backend) -> Outcome {
    let problem = Problem::new(1, &[Axis::new(5, 2, 1); 2], 128, 64);
    let mut values = problem.values();
    (values.x, values.dy) = (values.x.map(f64::abs), values.dy.map(f64::abs));
    macro_rules! both_passes {
        ($a:ty, $b:ty, $ways:expr, $layout:expr) => {
            let w = Cpu.input::<$b>(&in_elements::<$b>(&values.w));
            let (rows, cols) = (w.matrix().rows(), w.matrix().cols());
            let w = on.upload(&reorder_filter(w.matrix(), 4, $ways)?)?;
            for (pass, image) in [(Pass::Forward, &values.x), (Pass::DataGradient, &values.dy)] {
                let (x, expected) =
                    (on.input::<$a>(&in_elements::<$a>(image)), problem.direct(pass, &values));
                let (mut d, w) = (
                    on.output::<f32>(expected.rows, expected.cols),
                    w.matrix(rows, cols).in_layout($layout),
                );
                TESTED.run(
                    on,
                    problem.patches(pass, x.matrix()),
                    w,
                    ScaledAcc::new(d.matrix_mut()),
                )?;
                d.expect("d", &expected);
            }
        };
    }
    both_passes!(i8, i8, 32, ImageLayout::Reordered32);
    both_passes!(U4x2, S4x2, 64, ImageLayout::Reordered64);
    Ok(())
}
