//! Awkward inputs, wrong inputs and each core node, on every back end.
//!
//! The product is `A Bᵀ`. Unless a test says otherwise its inputs are ones or small integers, so
//! its results are exact.

mod closures;
mod conversions;
mod edges;
mod exact;
mod extremes;
mod gates;
mod graphs;
mod groups;
mod large;
mod launches;
mod layouts;
mod masks;
mod nibbles;
mod nodes;
mod numerics;
mod properties;
mod reductions;
mod refusals;
mod spans;
mod stacking;
#[path = "../support/mod.rs"]
mod support;
mod traced;
mod unwritten;
mod updates;

use evt::Config;
use evt::prelude::*;
use evt_test_kernels::LAYER;
use support::{Layout, Line, Matrix, Place, Placed, Random, seed};

const BF16: Line<LAYER, bf16, bf16, f32> = Line::of(LAYER);
const F16: Line<LAYER, f16, f16, f16> = Line::of(LAYER);
const TF32: Line<LAYER, tf32, tf32, f32> = Line::of(LAYER);
const INT8: Line<LAYER, u8, i8, f32> = Line::of(LAYER);
const MIXED_FP8: Line<LAYER, e4m3, e5m2, e4m3> = Line::of(LAYER);
const BLOCK_SCALED: Line<LAYER, e4m3, e4m3, f32, true> = Line::of(LAYER);

/// Whether the back end plans as a GPU does, so that its plans name routes and refuse tiles.
fn has_kernels<On: Backend>(_: &On) -> bool {
    std::any::type_name::<On>() != std::any::type_name::<Cpu>()
}

/// A packed matrix of one value.
fn filled<T: Element, On: Backend>(
    on: &On,
    rows: usize,
    cols: usize,
    value: f64,
) -> Placed<'_, T, On> {
    on.input(&Matrix::filled(rows, cols, value))
}

/// The default options, and each way of running a kernel whose tile is 64 x `cols`.
fn each_schedule(cols: u32) -> [Options; 7] {
    let (ping_pong, cooperative) = (Config::ping_pong(64, cols), Config::cooperative(128, cols));
    let pinned = |config| Options::default().config(config).max_sms(2);
    let split = |config: Config| Options::default().config(config.split_k(2));
    let (usual, swapped) = (Options::default(), Config::solo(16, cols));
    [
        usual,
        pinned(ping_pong),
        pinned(cooperative),
        split(ping_pong),
        Options::default().config(cooperative.spread_k(2)),
        pinned(swapped),
        split(swapped),
    ]
}

/// Plans with these options, and launches.
macro_rules! run_with {
    ($options:expr, $family:ident, $on:expr, $a:expr, $b:expr, $arguments:expr) => {{
        let plan = $family.plan($on, $a, $b, $arguments, $options)?;
        // Shown only if the test fails.
        println!("{plan}");
        plan.launch($on, $a, $b, $arguments)?;
    }};
}
use run_with;

/// Random bf16 inputs and their product.
struct Product<'b, On: Backend> {
    a: Placed<'b, bf16, On>,
    b: Placed<'b, bf16, On>,
    acc: Matrix,
    random: Random,
}

impl<'b, On: Backend> Product<'b, On> {
    /// Two steps, so that it can be split.
    const K: usize = 72;

    fn new(on: &'b On, m: usize, n: usize) -> Self {
        Self::batched(on, 1, m, n, Layout::ALIGNED)
    }

    /// `count` of A, which share one B.
    fn batched(on: &'b On, count: usize, m: usize, n: usize, b_layout: Layout) -> Self {
        let mut random = Random::new(seed());
        let [a, b] = [count * m, n].map(|rows| random.integers(rows, Self::K, -2..=2));
        Self {
            a: on.input_in(&a, Layout::ALIGNED.batched(count)),
            b: on.input_in(&b, b_layout),
            acc: a.product(&b),
            random,
        }
    }
}

fn sum(values: &[f64]) -> f64 {
    values.iter().sum()
}

fn max(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

fn min(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::INFINITY, f64::min)
}
