//! Random shapes, strides, groups and configurations, for each kind of input.

use crate::support::{Case, Groups, Layout, Outcome, SourceAt, on_every_backend, seed};
use crate::{BF16, BLOCK_SCALED, F16, INT8, MIXED_FP8, TF32};
use evt::prelude::*;
use evt::{Config, Error};
use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use proptest::test_runner::{Config as Settings, RngSeed, TestCaseError, TestRunner};

const CASES: u32 = 40;

/// Often at the edge of a tile, a slab or a step of K.
fn size() -> impl Strategy<Value = usize> {
    prop_oneof![
        1 => 0..4usize,
        4 => (select(&[8usize, 16, 64, 128, 256][..]), 0..3usize).prop_map(|(edge, by)| edge + by - 1),
        6 => 4..200usize,
    ]
}

fn layout() -> impl Strategy<Value = Layout> {
    let small = || select(&[0, 0, 0, 1, 3, 8, 16][..]);
    let awkward = (any::<[bool; 2]>(), small(), select(&[0, 0, 0, 1][..]), small()).prop_map(
        |([column_major, aligned], padding, gap, offset)| Layout {
            column_major,
            aligned,
            padding,
            gap,
            offset,
            batches: None,
        },
    );
    prop_oneof![Just(Layout::ALIGNED), awkward]
}

/// The sizes between sorted cuts of `0..=total`.
fn parts(total: usize) -> impl Strategy<Value = Vec<usize>> {
    vec(0..=total, 1..5).prop_map(|mut ends| {
        ends.sort_unstable();
        ends.iter().scan(0, |start, &end| Some(end - std::mem::replace(start, end))).collect()
    })
}

fn groups([m, n, k]: [usize; 3]) -> impl Strategy<Value = Groups> {
    prop_oneof![
        2 => (1..4usize).prop_map(Groups::Batches),
        1 => parts(m).prop_map(Groups::Rows),
        1 => parts(k).prop_map(Groups::Depth),
        1 => vec([0..=m, 0..=n, 0..=k], 1..4).prop_map(Groups::Shapes),
    ]
}

/// A configuration for one of the tiles, or the planner's own choice.
fn config(tiles: &'static [[u32; 2]]) -> impl Strategy<Value = Option<Config>> {
    let together = [[1, 1, 1], [2, 1, 1], [1, 2, 1], [2, 2, 1], [4, 1, 1], [1, 1, 2], [1, 1, 3]];
    let pinned = (select(tiles), 0..6, select(together.to_vec()), 1..4u32).prop_map(
        |([rows, cols], schedule, [along_m, along_n, ways], band)| {
            let base = match (schedule, rows == 64 && cols != 96) {
                (0, true) => return Config::solo(16, cols).split_k(ways).band(band),
                (1, true) => return Config::ping_pong(16, cols).split_k(ways).band(band),
                (..4, _) => Config::ping_pong(rows, cols),
                _ => Config::cooperative(2 * rows, cols),
            };
            base.cluster(along_m, along_n).split_k(ways).band(band)
        },
    );
    proptest::option::weighted(0.7, pinned)
}

fn case(tiles: &'static [[u32; 2]]) -> impl Strategy<Value = Case> {
    let problem = [size(), size(), size()].prop_flat_map(|shape| {
        (Just(shape), groups(shape), proptest::option::weighted(0.25, vec(0..=shape[0], 4)))
    });
    let source = prop_oneof![
        Just(SourceAt::Nowhere),
        Just(SourceAt::InPlace),
        layout().prop_map(SourceAt::Apart)
    ];
    let layouts = [layout(), layout(), layout(), layout()];
    (problem, layouts, source, any::<[bool; 2]>(), config(tiles), 4..8u32).prop_map(
        |((shape, groups, valid_rows), [a, b, d, scales], c, flags, config, sms)| {
            let [pointers, scale_each_col] = flags;
            let (count, can_point) = match &groups {
                Groups::Batches(count) => (*count, *count > 1),
                Groups::Shapes(shapes) => (shapes.len(), true),
                Groups::Rows(sizes) | Groups::Depth(sizes) => (sizes.len(), false),
            };
            let pointers = pointers && can_point;
            // Only TMA shares loads in a cluster.
            let needs_tma = config.is_some() && (pointers || shape.contains(&0));
            let config = config.map(|config| if needs_tma { config.cluster(1, 1) } else { config });
            // Splitting K takes a cluster for every tile.
            let is_split = config.is_some_and(|config| config != config.split_k(1));
            let options =
                if is_split { Options::default() } else { Options::default().max_sms(sms) };
            let options = config.into_iter().fold(options, Options::config);
            let valid_rows = valid_rows.map(|counts| counts[..count].to_vec());
            Case {
                shape,
                groups,
                valid_rows,
                pointers,
                a,
                b,
                c,
                d,
                scales,
                scale_each_col,
                options,
            }
        },
    )
}

fn for_all(cases: impl Strategy<Value = Case>, check: &dyn Fn(&Case) -> Result<String, Error>) {
    let settings = Settings {
        cases: CASES,
        rng_seed: RngSeed::Fixed(seed()),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Settings::default()
    };
    const UNFIT: [&str; 3] = ["too large to sum", "16 rows cannot", "a transposed `b` needs"];
    let outcome = TestRunner::new(settings).run(&cases, |case| match check(&case) {
        // Whether a split fits depends on what the operands leave of shared memory, and whether a
        // tile can be swapped, or 96 wide, on the routes of A and B.
        Err(Error::CannotPlan(reason)) if UNFIT.iter().any(|words| reason.contains(words)) => {
            Err(TestCaseError::reject(reason))
        }
        outcome => Ok(outcome.map(drop)?),
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

macro_rules! properties {
    ($($name:ident: $line:ident, $cases:expr;)*) => {
        $(fn $name(on: &impl Backend) -> Outcome {
            for_all($cases, &|case| $line.check(on, case));
            Ok(())
        })*
        on_every_backend!($($name),*);
    };
}

properties! {
    bf16_inputs: BF16, case(&[[64, 64], [64, 96], [128, 128]]);
    f16_inputs: F16, case(&[[64, 128]]);
    tf32_inputs: TF32, case(&[[64, 64]]);
    int8_inputs: INT8, case(&[[64, 128]]);
    mixed_fp8_inputs: MIXED_FP8, case(&[[64, 64]]);
    block_scaled_inputs: BLOCK_SCALED, case(&[[64, 128]]);
}
