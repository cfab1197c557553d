//! Inputs and outputs of 4-bit integers.

use crate::support::{Matrix, Outcome, Place, Random, on_every_backend, seed};
use evt::prelude::*;
use evt::view::Host;
use evt::{Card, Config, Provides};
use evt_test_kernels::{NO_WGMMA, Nibbles};

/// Two columns to a byte, the first in the low bits.
fn packed(values: &Matrix) -> Vec<u8> {
    let nibble = |row, col| if col < values.cols { values[[row, col]] as i8 as u8 & 15 } else { 0 };
    let places = itertools::iproduct!(0..values.rows, 0..values.cols.div_ceil(2));
    places.map(|(row, at)| nibble(row, 2 * at) | nibble(row, 2 * at + 1) << 4).collect()
}

fn check<A: Element, B: Element>(
    on: &impl Backend,
    a: &Matrix,
    b: &Matrix,
    options: &Options,
) -> Outcome
where
    NO_WGMMA: Provides<Nibbles<'static, Host>, A, B, false>,
{
    let (m, n, acc) = (a.rows, b.rows, a.product(b));
    let (depth, width) = (a.cols.div_ceil(2), n.div_ceil(2));
    let addend = Random::new(seed()).integers(m, n, -8..=7);
    // The results are then on both sides of each range, and some are ties.
    let scale = 0.5f64.powi(acc.amax()[[0, 0]].max(1.0).log2() as i32 - 4);
    let rounded = |least: f64| {
        let z = |row, col| (scale * acc[[row, col]] + addend[[row, col]]).round_ties_even();
        packed(&Matrix::from_fn(m, n, |row, col| z(row, col).clamp(least, least + 15.0)))
    };

    let (a, b) = (
        on.upload::<A>(bytemuck::cast_slice(&packed(a)))?,
        on.upload::<B>(bytemuck::cast_slice(&packed(b)))?,
    );
    let addend_in = on.upload::<S4x2>(bytemuck::cast_slice(&packed(&addend)))?;
    let mut exact = on.output::<i32>(m, n);
    let (mut signed, mut unsigned) =
        (on.upload(&vec![S4x2(0xff); m * width])?, on.upload(&vec![U4x2(0xff); m * width])?);
    macro_rules! arguments {
        () => {
            Nibbles::new(
                exact.matrix_mut(),
                scale as f32,
                addend_in.matrix(m, width),
                signed.matrix_mut(m, width),
                unsigned.matrix_mut(m, width),
            )
        };
    }
    let (a, b) = (a.matrix(m, depth), b.matrix(n, depth));
    NO_WGMMA.plan(on, a, b, arguments!(), options)?.launch(on, a, b, arguments!())?;
    exact.expect("exact", &acc);
    assert_eq!(bytemuck::cast_slice::<_, u8>(&on.download(&signed)?), rounded(-8.0));
    assert_eq!(bytemuck::cast_slice::<_, u8>(&on.download(&unsigned)?), rounded(0.0));
    Ok(())
}

/// An A100 multiplies them as they are, and a Hopper widens them.
fn each_card() -> [Options; 2] {
    [Options::default().card(Card::SM_80), Options::default()]
}

fn every_sign(on: &impl Backend) -> Outcome {
    let mut random = Random::new(seed());
    for (options, [m, n, k]) in itertools::iproduct!(each_card(), [[70, 67, 608], [1, 2, 7]]) {
        let [signed_a, signed_b] = [m, n].map(|rows| random.integers(rows, k, -8..=7));
        let [unsigned_a, unsigned_b] = [m, n].map(|rows| random.integers(rows, k, 0..=15));
        check::<S4x2, S4x2>(on, &signed_a, &signed_b, &options)?;
        check::<U4x2, S4x2>(on, &unsigned_a, &signed_b, &options)?;
        check::<S4x2, U4x2>(on, &signed_a, &unsigned_b, &options)?;
        check::<U4x2, U4x2>(on, &unsigned_a, &unsigned_b, &options)?;
        let large = options.config(Config::multistage(128, 128).spread_k(2));
        check::<S4x2, S4x2>(on, &signed_a, &signed_b, &large)?;
    }
    Ok(())
}

fn order_and_sign(on: &impl Backend) -> Outcome {
    let at_even = Matrix::from_fn(1, 128, |_, k| [1.0, 0.0][k % 2]);
    let weights = Matrix::from_fn(1, 128, |_, k| [-8.0, 7.0][k % 2]);
    assert_eq!(at_even.product(&weights)[[0, 0]], -512.0);
    each_card().iter().try_for_each(|options| check::<S4x2, S4x2>(on, &at_even, &weights, options))
}

on_every_backend!(every_sign, order_and_sign);
