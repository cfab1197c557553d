//! Inputs of `f32`, which the CUDA cores multiply.

use crate::has_kernels;
use crate::support::{
    Case, Groups, Layout, Line, Matrix, Outcome, Place, Random, on_every_backend, seed,
};
use evt::Config;
use evt::fusions::GatedAct;
use evt::operand::GateOrder;
use evt::prelude::*;
use evt_test_kernels::{Layer, NO_WGMMA};

const EXACT: Line<NO_WGMMA, f32, f32, f32> = Line::of(NO_WGMMA);
const LAYOUTS: [Layout; 2] = [Layout::ALIGNED, Layout::TRANSPOSED];

fn pinned(config: Config) -> Options {
    Options::default().config(config)
}

fn every_tile_and_layout(on: &impl Backend) -> Outcome {
    let tiles = [[128, 256], [128, 128], [64, 128], [64, 64], [16, 128]];
    for ([rows, cols], a, b) in itertools::iproduct!(tiles, [0, 1], [0, 1]) {
        // Past the first tile there are eight rows or fewer, and eight columns or fewer.
        let shape = Case::new(rows as usize + 4, cols as usize + 8, 40);
        let options = pinned(Config::multistage(rows, cols));
        match EXACT.check(on, &Case { a: LAYOUTS[a], b: LAYOUTS[b], options, ..shape }) {
            Err(evt::Error::CannotPlan(reason)) => {
                assert!(
                    rows == 16 && a == 1 || cols == 256 && reason.contains("shared memory"),
                    "{reason}"
                )
            }
            plan => assert!(!plan?.contains("repacked")),
        }
    }
    Ok(())
}

fn groups_and_divided_k(on: &impl Backend) -> Outcome {
    let (tile, base) = (Config::multistage(64, 64), Case::new(70, 75, 135));
    for case in [
        Case { options: pinned(tile.spread_k(4)), ..base.clone() },
        Case { options: pinned(tile.stream_k(true)).max_sms(3), ..base.clone() },
        Case { groups: Groups::Rows(vec![1, 0, 66]), a: Layout::PACKED, ..base.clone() },
        Case { groups: Groups::Depth(vec![33, 0, 100]), b: Layout::TRANSPOSED, ..base },
    ] {
        EXACT.check(on, &case)?;
    }
    Ok(())
}

fn batches_of_vectors(on: &impl Backend) -> Outcome {
    for ([m, n], layout) in itertools::iproduct!([[1, 200], [200, 1]], LAYOUTS) {
        let [a, b] = [m, n].map(|rows| if rows == 1 { Layout::ALIGNED } else { layout });
        EXACT.check(on, &Case { groups: Groups::Batches(3), a, b, ..Case::new(m, n, 100) })?;
    }
    Ok(())
}

/// Their sums change lanes, also those that another block began.
fn vectors_at_the_edge_of_every_small_tile(on: &impl Backend) -> Outcome {
    for ([rows, cols], b) in itertools::iproduct!([[64, 128], [64, 64], [16, 128]], LAYOUTS) {
        let tile = Config::multistage(rows, cols);
        let base = Case { b, ..Case::new(rows as usize + 1, cols as usize + 1, 100) };
        for options in [pinned(tile.stream_k(true)).max_sms(3), pinned(tile.spread_k(2))] {
            EXACT.check(on, &Case { options, ..base.clone() })?;
        }
    }
    Ok(())
}

/// Each way to multiply sums K in its order.
fn no_tile_or_layout_changes_a_bit(on: &impl Backend) -> Outcome {
    let (mut random, (m, n, k)) = (Random::new(seed()), (65, 129, 72));
    let [a, b] = [m, n].map(|rows| random.uniform::<f32>(rows, k, -1.0..1.0));
    let (expected, mut first) = (a.product(&b), None);
    for ([rows, cols], layout) in itertools::iproduct!([[128, 128], [64, 128], [64, 64]], LAYOUTS) {
        let (a, b) = (on.input_in::<f32>(&a, layout), on.input_in::<f32>(&b, layout));
        let (mut d, options) = (on.output::<f32>(m, n), pinned(Config::multistage(rows, cols)));
        let plan =
            NO_WGMMA.plan(on, a.matrix(), b.matrix(), Layer::new(d.matrix_mut()), &options)?;
        plan.launch(on, a.matrix(), b.matrix(), Layer::new(d.matrix_mut()))?;
        match &first {
            Some(first) if has_kernels(on) => d.expect("d", first),
            _ => first = Some(d.read("d")),
        }
        d.expect_near("d", &expected, 1e-4);
    }
    Ok(())
}

/// tf32 would be wrong by a thousand times as much.
fn every_bit_counts(on: &impl Backend) -> Outcome {
    let (mut random, (m, n, k)) = (Random::new(seed()), (20, 70, 96));
    let [a, b] = [m, n].map(|rows| {
        random.integers(rows, k, -(1 << 23)..=1 << 23).map(|x| x / 8e6).map(|x| x as f32 as f64)
    });
    let (expected, bound) = (a.product(&b), a.map(f64::abs).product(&b.map(f64::abs)));
    let (a, b, mut d) = (on.input::<f32>(&a), on.input::<f32>(&b), on.output::<f32>(m, n));
    let plan = NO_WGMMA.plan(
        on,
        a.matrix(),
        b.matrix(),
        Layer::new(d.matrix_mut()),
        &Options::default(),
    )?;
    assert_eq!(plan.to_string().contains("multistage"), has_kernels(on));
    plan.launch(on, a.matrix(), b.matrix(), Layer::new(d.matrix_mut()))?;
    let found = d.read("d");
    for at in itertools::iproduct!(0..m, 0..n).map(<[usize; 2]>::from) {
        assert!(
            (found[at] - expected[at]).abs() < 4e-7 * bound[at],
            "{at:?}: {} for {}",
            found[at],
            expected[at]
        );
    }
    Ok(())
}

fn gates(on: &impl Backend) -> Outcome {
    let (mut random, k) = (Random::new(seed()), 40);
    for (m, pairs, rows) in [(19, 72, 128), (19, 72, 64), (1, 72, 64), (19, 1, 64)] {
        let [a, b] = [m, 2 * pairs].map(|rows| random.integers(rows, k, -2..=2));
        let acc = a.product(&b);
        let gated = |row, col| acc[[row, col]].max(0.0) * acc[[row, pairs + col]];
        let options = pinned(Config::multistage(rows, 128));
        for layout in LAYOUTS {
            let (a, b, mut d) =
                (on.input::<f32>(&a), on.input_in::<f32>(&b, layout), on.output::<f32>(m, pairs));
            let arguments = GatedAct::new(d.matrix_mut(), functor::Relu, GateOrder::GateFirst);
            let plan = NO_WGMMA.plan(on, a.matrix(), b.matrix(), arguments, &options)?;
            let arguments = GatedAct::new(d.matrix_mut(), functor::Relu, GateOrder::GateFirst);
            plan.launch(on, a.matrix(), b.matrix(), arguments)?;
            d.expect("d", &Matrix::from_fn(m, pairs, gated));
        }
    }
    Ok(())
}

on_every_backend!(
    every_tile_and_layout,
    groups_and_divided_k,
    batches_of_vectors,
    vectors_at_the_edge_of_every_small_tile,
    no_tile_or_layout_changes_a_bit,
    every_bit_counts,
    gates
);
