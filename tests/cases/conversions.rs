//! Loads and stores of every element type. The fp8 formats are checked against their definition,
//! code by code, so all the back ends agree bit for bit.

use crate::support::{Layout, Matrix, Outcome, Place, on_every_backend};
use crate::{Product, each_schedule, run_with};
use evt::prelude::*;
use evt_test_kernels::{LAYER, Layer, Loads, NODES, Stores};

/// An 8-bit float, from its definition.
struct Format {
    mantissa_bits: u8,
    /// The code of the largest finite value.
    largest: u8,
    has_infinity: bool,
}

const E4M3: Format = Format { mantissa_bits: 3, largest: 0x7e, has_infinity: false };
const E5M2: Format = Format { mantissa_bits: 2, largest: 0x7b, has_infinity: true };

impl Format {
    fn value(&self, code: u8) -> f64 {
        let (magnitude, sign) = (code & 0x7f, if code < 0x80 { 1.0 } else { -1.0 });
        if magnitude > self.largest {
            let is_infinite = self.has_infinity && magnitude == self.largest + 1;
            return if is_infinite { sign * f64::INFINITY } else { f64::NAN };
        }
        let (steps, bias) = (1 << self.mantissa_bits, (1 << (6 - self.mantissa_bits)) - 1);
        let (exponent, fraction) =
            (magnitude / steps, f64::from(magnitude % steps) / f64::from(steps));
        let significand = if exponent == 0 { fraction } else { 1.0 + fraction };
        sign * significand * 2f64.powi(i32::from(exponent.max(1)) - bias)
    }

    /// The nearest finite value's code, or the even one of two, by search.
    fn code(&self, value: f32) -> u8 {
        if value.is_nan() {
            return 0x7f;
        }
        let wanted = f64::from(value.abs()).min(self.value(self.largest));
        let rank = |code: &u8| ((self.value(*code) - wanted).abs(), code % 2);
        let nearest = (0..=self.largest).min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap());
        nearest.unwrap() | u8::from(value.is_sign_negative()) << 7
    }

    /// Each value, each point halfway to the next, and the f32s on both sides of those.
    fn boundaries(&self) -> impl Iterator<Item = f32> {
        let top = self.value(self.largest);
        let beyond = 2.0 * top - self.value(self.largest - 1);
        (0..=self.largest)
            .map(move |code| (self.value(code), self.value(code + 1).min(beyond)))
            .flat_map(|(value, next)| [value as f32, f64::midpoint(value, next) as f32])
            .flat_map(|point| [point.next_down(), point, point.next_up()])
    }
}

/// Through TMA, and without it.
const LAYOUTS: [Layout; 2] = [Layout::ALIGNED, Layout { offset: 1, ..Layout::PACKED }];

fn every_fp8_code_loads_as_its_value(on: &impl Backend) -> Outcome {
    let nothing = on.zeros::<bf16>(0)?;
    let nothing = nothing.matrix(16, 0);
    macro_rules! check {
        ($type:ident, $format:ident) => {
            let codes = on.upload(&(0..=255).map($type::from_bits).collect::<Vec<_>>())?;
            let mut found = on.output::<f32>(16, 16);
            let stores = Stores::new().x(codes.matrix(16, 16)).out_f32(found.matrix_mut());
            NODES.run(on, nothing, nothing, stores)?;
            for (code, found) in (0..=255).zip(found.elements("values")) {
                let expected = $format.value(code) as f32;
                let same = found.to_bits() == expected.to_bits();
                assert!(same || (found.is_nan() && expected.is_nan()), "{code:#x} gave {found}");
            }
        };
    }
    check!(e4m3, E4M3);
    check!(e5m2, E5M2);
    Ok(())
}

fn every_fp8_boundary_rounds_to_nearest_even(on: &impl Backend) -> Outcome {
    let extremes = [f32::MIN_POSITIVE, 1e9, f32::MAX, f32::INFINITY, f32::NAN];
    let magnitudes = E4M3.boundaries().chain(E5M2.boundaries()).chain(extremes);
    let values: Vec<f32> = magnitudes.flat_map(|value| [value, -value]).collect();
    let (m, n) = (2, values.len() / 2);
    let (x, nothing) = (on.upload(&values)?, on.zeros::<bf16>(0)?);
    for layout in LAYOUTS {
        let (mut fine, mut wide) = (on.output_in(m, n, layout), on.output_in(m, n, layout));
        let stores = Stores::new().x(x.matrix(m, n)).out_e4m3(fine.matrix_mut());
        NODES.run(
            on,
            nothing.matrix(m, 0),
            nothing.matrix(n, 0),
            stores.out_e5m2(wide.matrix_mut()),
        )?;
        let codes = std::iter::zip(fine.elements("e4m3"), wide.elements("e5m2"));
        for (&value, (fine, wide)) in values.iter().zip(codes) {
            let expected = [E4M3.code(value), E5M2.code(value)];
            assert_eq!([fine.to_bits(), wide.to_bits()], expected, "{value:e} as e4m3 and e5m2");
        }
    }
    Ok(())
}

/// Each row's bytes, with a bit set where the value is above zero.
fn packed_bits(values: &Matrix) -> Matrix {
    Matrix::from_fn(values.rows, values.cols.div_ceil(8), |row, byte| {
        let bits = values.row(row)[8 * byte..].iter().take(8).zip(0..);
        bits.map(|(&value, bit)| f64::from(u8::from(value > 0.0) << bit)).sum()
    })
}

/// Each schedule and a tile of narrow chunks through TMA, and then each way around it.
fn variations() -> impl Iterator<Item = (Options, Layout)> {
    let slow = [LAYOUTS[1], Layout::TRANSPOSED].map(|layout| (Options::default(), layout));
    let narrow = Options::default().config(evt::Config::ping_pong(64, 96));
    each_schedule(64)
        .into_iter()
        .chain([narrow])
        .map(|options| (options, Layout::ALIGNED))
        .chain(slow)
}

fn every_type_is_stored(on: &impl Backend) -> Outcome {
    let (m, n) = (150, 139);
    let Product { a, b, acc, mut random } = Product::new(on, m, n);
    // Halves make ties for the integers, and the range passes that of i8, u8 and e4m3.
    let x = random.integers(m, n, -1200..=1200).map(|value| value / 2.0);
    let expected = x.map_indexed(|m, n, x| x - acc[[m, n]]);
    for (options, layout) in variations() {
        let x = on.input_in::<f32>(&x, layout);
        let mut bits = on.output_in(m, n.div_ceil(8), layout);
        macro_rules! check {
            ($($out:ident)*) => {
                $(let mut $out = on.output_in(m, n, layout);)*
                run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
                    Stores::new().x(x.matrix()).out_bits(bits.matrix_mut())$(.$out($out.matrix_mut()))*
                });
                $($out.expect(stringify!($out), &expected);)*
            };
        }
        check!(out_f32 out_bf16 out_f16 out_e4m3 out_e5m2 out_i8 out_u8 out_i32);
        bits.expect("out_bits", &packed_bits(&expected));
    }
    Ok(())
}

fn every_type_is_loaded(on: &impl Backend) -> Outcome {
    let (m, n) = (150, 139);
    let Product { a, b, acc, mut random } = Product::new(on, m, n);
    let ranges = [-99_999..=99_999, -256..=256, -2048..=2048, -16..=16, -8..=8, -128..=127];
    let ranges = ranges.into_iter().chain([0..=255, -999_999..=999_999, 0..=1]);
    let terms: Vec<_> = ranges.map(|range| random.integers(m, n, range)).collect();
    let expected =
        acc.map_indexed(|m, n, acc| acc + terms.iter().map(|term| term[[m, n]]).sum::<f64>());
    for (options, layout) in variations() {
        let (bits, mut d) = (on.input_in(&packed_bits(&terms[8]), layout), on.output(m, n));
        macro_rules! check {
            ($($term:ident $index:literal)*) => {
                $(let $term = on.input_in(&terms[$index], layout);)*
                run_with!(&options, NODES, on, a.matrix(), b.matrix(), {
                    Loads::new(d.matrix_mut(), $($term.matrix(),)* bits.matrix())
                });
            };
        }
        check!(in_f32 0 in_bf16 1 in_f16 2 in_e4m3 3 in_e5m2 4 in_i8 5 in_u8 6 in_i32 7);
        d.expect("d", &expected);
    }
    Ok(())
}

/// C and the vectors take their type at run time.
fn operands_may_be_of_any_float_type(on: &impl Backend) -> Outcome {
    let (m, n) = (70, 83);
    let Product { a, b, acc, mut random } = Product::new(on, m, n);
    let [c, scale, bias] = [[m, n], [1, m], [1, n]].map(|[m, n]| random.integers(m, n, -8..=8));
    let expected = acc.map_indexed(|m, n, acc| scale[[0, m]] * acc + bias[[0, n]] + c[[m, n]]);
    macro_rules! check {
        ($($type:ty)*) => {$(
            for layout in [Layout::ALIGNED, Layout { gap: 2, offset: 1, ..Layout::PACKED }] {
                let [c, scale, bias] = [&c, &scale, &bias].map(|x| on.input_in::<$type>(x, layout));
                let mut d = on.output::<f32>(m, n);
                let layer = Layer::new(d.matrix_mut()).c(c.matrix()).beta(1.0);
                let layer = layer.row_scale(scale.vector()).bias(bias.vector());
                LAYER.run(on, a.matrix(), b.matrix(), layer)?;
                d.expect(stringify!($type), &expected);
            }
        )*};
    }
    check!(f32 bf16 f16 e4m3 e5m2);
    Ok(())
}

on_every_backend!(
    every_fp8_code_loads_as_its_value,
    every_fp8_boundary_rounds_to_nearest_even,
    every_type_is_stored,
    every_type_is_loaded,
    operands_may_be_of_any_float_type,
);
