//! RMSNorm, RoPE and the epilogues that draw random numbers.

use crate::support::{Layout, Matrix, Place};
use crate::trial::*;
use evt::Prebuilt;
use evt::functor::{Dropout, Identity, InverseRms, Silu};
use evt::fusions::*;
use evt::prelude::*;
use itertools::iproduct;

trials!(
    residual_and_rms_norm,
    rope,
    rope_reads_a_table_at_any_address,
    bad_head_sizes,
    dropout,
    stochastic_rounding
);

fn residual_and_rms_norm(t: &Trial<impl Backend>) {
    let ([a, b], gamma) = (t.inputs::<bf16>(t.n), t.scales(1, t.n));
    let (mut y, mut weighted) = (t.random::<bf16>(t.m, t.n), t.output::<bf16>(t.m, t.n));
    let mut sums = t.output::<f32>(1, t.m);
    let (stream, next) = (y.matrix_mut(), weighted.matrix_mut());
    let arguments =
        ResidualSumSquares::new(stream, Source::InPlace, gamma.vector(), next, sums.vector_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.alpha(0.5).bias(1.0)).unwrap();
    let sum = |m, n| 0.5 * dot(&a, &b, m, n) + 1.0 + y.at(m, n);
    let squares: Vec<f64> = (0..t.m).map(|m| (0..t.n).map(|n| sum(m, n).powi(2)).sum()).collect();
    y.check(sum);
    weighted.check(|m, n| sum(m, n) * gamma[n]);
    sums.check(|_, m| squares[m]);

    let (weighted, w) = (weighted.refreshed(), t.random::<bf16>(40, t.n));
    let norm = InverseRms { width: t.n as u32, epsilon: 0.25 };
    let z = |m, n| dot(&weighted, &w, m, n) / (squares[m] / t.n as f64 + 0.25).sqrt() - 2.0;
    let mut d = t.output::<bf16>(t.m, 40);
    let arguments = RmsScaled::new(d.matrix_mut(), sums.vector(), norm);
    Prebuilt.run(t.on, weighted.matrix(), w.matrix(), arguments.bias(-2.0)).unwrap();
    d.check(z);

    let (mut d, order) = (t.output::<bf16>(t.m, 20), GateOrder::GateFirst);
    let arguments = RmsScaledGatedAct::new(d.matrix_mut(), Silu, order, sums.vector(), norm);
    Prebuilt.run(t.on, weighted.matrix(), w.matrix(), arguments.bias(-2.0)).unwrap();
    d.check(|m, n| silu(z(m, n)) * z(m, 20 + n));
}

fn rope<On: Backend>(t: &Trial<On>) {
    /// The table has this many positions, and some rows ask for one more.
    const POSITIONS: usize = 50;
    let ([a, b], bias) = (t.inputs::<bf16>(256 + t.n), t.random::<f32>(1, 256 + t.n));
    let positions = t.data::<i64>(1, t.m, |_, m| (m * 7 % (POSITIONS + 1)) as f64);
    let z = |m, n| dot(&a, &b, m, n) + bias[n];
    macro_rules! check {
        ($head:literal, $layout:ident $(, $size:literal)?) => {
            let angle =
                |position: f64, j: usize| position * 1e4f64.powf(-2.0 * j as f64 / $head as f64);
            let table = t.data::<f32>(POSITIONS, $head, |position, col| {
                let angle = angle(position as f64, col % ($head / 2));
                if col < $head / 2 { angle.cos() } else { angle.sin() }
            });
            let (rotary, mut d) =
                (Rotary::<$head>::$layout(128..384), t.output::<bf16>(t.m, 256 + t.n));
            let arguments =
                RotaryEmbedding::new(d.matrix_mut(), rotary, table.matrix(), positions.vector());
            let arguments = arguments.bias(bias.vector())$(.head_size($size))?;
            Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
            d.check(|m, n| {
                if !(128..384).contains(&n) $(|| n % $size >= $head)? {
                    return z(m, n);
                }
                let (apart, j) =
                    if rotary.adjacent { (1, n % $head / 2) } else { ($head / 2, n % ($head / 2)) };
                let position =
                    if positions[m] < POSITIONS as f64 { positions[m] } else { f64::NAN };
                let partner = if n & apart == 0 { -z(m, n + apart) } else { z(m, n - apart) };
                z(m, n) * angle(position, j).cos() + partner * angle(position, j).sin()
            });
        };
    }
    check!(128, split_halves);
    check!(64, split_halves);
    check!(64, adjacent_pairs);
    check!(64, split_halves, 128);
    check!(64, adjacent_pairs, 128);
}

fn rope_reads_a_table_at_any_address<On: Backend>(t: &Trial<On>) {
    let ([a, b], table) = (t.inputs::<bf16>(128), t.random::<f32>(t.m, 64));
    let positions = t.data::<i32>(1, t.m, |_, m| m as f64);
    let values = Matrix::from_fn(t.m, 64, |row, col| table.at(row, col));
    for layout in [Layout { offset: 1, ..Layout::PACKED }, Layout { padding: 1, ..Layout::PACKED }]
    {
        let (placed, mut d) = (t.on.input_in::<f32>(&values, layout), t.output::<bf16>(t.m, 128));
        let rotary = Rotary::<64>::split_halves(0..128);
        let arguments =
            RotaryEmbedding::new(d.matrix_mut(), rotary, placed.matrix(), positions.vector());
        Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
        d.check(|m, n| {
            let partner = dot(&a, &b, m, n ^ 32) * if n & 32 == 0 { -1.0 } else { 1.0 };
            dot(&a, &b, m, n) * table.at(m, n % 32) + partner * table.at(m, 32 + n % 32)
        });
    }
}

fn bad_head_sizes<On: Backend>(t: &Trial<On>) {
    let ([a, b], table) = (t.inputs::<bf16>(320), t.random::<f32>(1, 64));
    let mut d = t.output::<bf16>(t.m, 320);
    let cases = [
        (0..256, 0, "a positive multiple of the table's width (64)"),
        (0..256, 32, "a positive multiple of the table's width (64)"),
        (0..192, 96, "a positive multiple of the table's width (64)"),
        (64..256, 128, "a divisor of the first rotated column (64)"),
        (0..256, 192, "a divisor of where the rotated columns end (256)"),
        (0..384, 128, "a divisor of where the rotated columns end (320)"),
    ];
    for (columns, size, expected) in cases {
        let rotary = Rotary::<64>::split_halves(columns);
        let arguments = RotaryEmbedding::new(d.matrix_mut(), rotary, table.matrix(), 0);
        let error = Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments.head_size(size));
        let message = format!("`head_size`: expected {expected}, found {size}");
        assert_eq!(error.unwrap_err().to_string(), message);
    }
    d.check(|_, _| f64::NAN);
}

/// The mask of a dropout of 1/4, after a check of the result against it.
fn dropout_mask<On: Backend>(t: &Trial<On>, seed: u64) -> Vec<bool> {
    let ([a, b], residual) = (t.inputs::<bf16>(t.n), t.random::<f32>(t.m, t.n));
    let (mut d, mut mask) = (t.output::<bf16>(t.m, t.n), t.mask());
    let seed = t.on.upload(&[seed]).unwrap();
    let dropout = Dropout { probability: 0.25 };
    let arguments = EltActDropout::new(d.matrix_mut(), Identity, dropout, seed.vector())
        .bias(1.0)
        .residual(residual.matrix())
        .mask(mask.matrix_mut());
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
    let mask = mask.refreshed();
    let dropped = |m, n| if mask.bit(m, n) { (dot(&a, &b, m, n) + 1.0) / 0.75 } else { 0.0 };
    d.check(|m, n| dropped(m, n) + residual.at(m, n));
    iproduct!(0..t.m, 0..t.n).map(|(m, n)| mask.bit(m, n)).collect()
}

/// Checks that the share of true values is within five standard deviations of `chance`.
#[track_caller]
fn check_share(values: impl ExactSizeIterator<Item = bool>, chance: f64) {
    let count = values.len() as f64;
    let share = values.filter(|&value| value).count() as f64 / count;
    let deviation = (chance * (1.0 - chance) / count).sqrt();
    assert!((share - chance).abs() < 5.0 * deviation, "the share is {share}, not {chance}");
}

fn dropout(t: &Trial<impl Backend>) {
    let mask = dropout_mask(t, 7);
    check_share(mask.iter().copied(), 0.75);
    // Independent masks agree with a chance of 0.75² + 0.25².
    let other_seed = dropout_mask(t, 7 + (1 << 40));
    for other in [&other_seed, &mask[1..], &mask[t.n..]] {
        check_share(mask.iter().zip(other).map(|(a, b)| a == b), 0.625);
    }
    // Neither the back end nor the shape changes an element's number.
    let larger = Trial::new(&Cpu, t.m + 3, t.n + 70);
    let reference = dropout_mask(&larger, 7);
    assert!(
        iproduct!(0..t.m, 0..t.n).all(|(m, n)| mask[m * t.n + n] == reference[m * larger.n + n])
    );
}

/// Rounds a value a quarter of the way from 1 to the next bf16, and says where it went up.
fn rounded_up<On: Backend>(t: &Trial<On>) -> Vec<bool> {
    const STEP: f64 = 1.0 / 128.0;
    let [a, b] = [t.m, t.n].map(|rows| t.data::<bf16>(rows, 16, |_, _| 0.25));
    let (c, mut d) = (t.data::<f32>(t.m, t.n, |_, _| STEP), t.output::<bf16>(t.m, t.n));
    let arguments = LinCombStochasticRound::new(d.matrix_mut(), 11).c(c.matrix()).beta(0.25);
    Prebuilt.run(t.on, a.matrix(), b.matrix(), arguments).unwrap();
    let d = d.refreshed();
    assert!((0..t.m * t.n).all(|at| [1.0, 1.0 + STEP].contains(&d[at])));
    (0..t.m * t.n).map(|at| d[at] > 1.0).collect()
}

fn stochastic_rounding(t: &Trial<impl Backend>) {
    let up = rounded_up(t);
    check_share(up.iter().copied(), 0.25);
    assert!(up == rounded_up(&Trial::new(&Cpu, t.m, t.n)), "the CPU rounds otherwise");
}
