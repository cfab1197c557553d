//! K spread through the workspace.

use crate::support::{Case, Groups, Layout, Outcome, Place, Random, on_every_backend, seed};
use crate::{BF16, DEEP_16, Setup};
use evt::Config;
use evt::prelude::*;
use evt_test_kernels::{EVERY_TILE, Layer};

/// Several threads share each sum from 9 ways on, and with 21 some blocks have no k-block.
fn many_ways(on: &impl Backend) -> Outcome {
    for ways in [9, 21] {
        let options = Options::default().config(Config::ping_pong(64, 64).spread_k(ways));
        BF16.check(on, &Case { options, ..Case::new(37, 70, 19 * 64 + 8) })?;
    }
    Ok(())
}

fn groups_and_slow_routes(on: &impl Backend) -> Outcome {
    let case = |groups| Case { groups, ..Setup::ping_pong([64, 64]).spread_k(3).case(DEEP_16) };
    BF16.check(on, &Case { pointers: true, ..case(Groups::Batches(2)) })?;
    let (a, b) = (Layout::TRANSPOSED, Layout::TRANSPOSED);
    BF16.check(on, &Case { a, b, d: Layout::PACKED, ..case(Groups::Depth(vec![70, 0, 200])) })?;
    BF16.check(on, &Case { b: Layout { gap: 1, ..Layout::PACKED }, ..case(Groups::Batches(1)) })?;
    BF16.check(on, &Case { shape: [40, 40, 0], ..case(Groups::Batches(1)) })?;
    BF16.check(on, &Case { shape: [0, 40, 72], ..case(Groups::Batches(1)) }).map(drop)
}

/// Sums that are rounded, and an amax that only the last launch may touch.
fn every_launch_has_the_same_bits(on: &impl Backend) -> Outcome {
    let (mut random, [m, n, k]) = (Random::new(seed()), [60, 70, 1500]);
    let [a, b] = [m, n].map(|rows| random.uniform::<e4m3>(rows, k, -1.0..1.0));
    let (product, a, b) = (a.product(&b), on.input::<e4m3>(&a), on.input::<e4m3>(&b));
    let options = Options::default().config(Config::ping_pong(64, 64).spread_k(11));
    let compute = || {
        let (a, b) = (a.matrix(), b.matrix());
        let (mut d, mut amax) = (on.output::<f32>(m, n), on.output::<f32>(1, 1));
        let layer = Layer::new(d.matrix_mut()).amax(amax.vector_mut());
        let plan = EVERY_TILE.plan(on, a, b, layer, &options)?;
        plan.launch(on, a, b, Layer::new(d.matrix_mut()).amax(amax.vector_mut()))?;
        let d = d.read("d");
        amax.expect_all("amax", d.values.iter().fold(0.0, |peak, x| x.abs().max(peak)));
        Ok::<_, evt::Error>(d)
    };
    let first = compute()?;
    first.assert_within("d", &product, &|_| 0.5);
    compute()?.assert_within("again", &first, &|_| 0.0);
    Ok(())
}

on_every_backend!(many_ways, groups_and_slow_routes, every_launch_has_the_same_bits);
