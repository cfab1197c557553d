//! Each tile of each mainloop, in each schedule, with each cluster, and with K split, spread or streamed.

use crate::support::{Case, Layout, Outcome, on_every_backend, seed};
use crate::{
    BF16, BLOCK_SCALED, CUT_BF16, CUT_E4M3, DEEP_8, DEEP_16, E4M3, MIXED_FP8, Setup, fast,
};
use evt::prelude::*;
use evt::simulator::Simulator;

fn setups(tile: [u32; 2]) -> impl Iterator<Item = Setup> {
    let (ping_pong, cooperative) = (Setup::ping_pong(tile), Setup::cooperative(tile));
    let mut all = vec![ping_pong.stream_k(), cooperative.cluster([2, 1]).stream_k()];
    all.extend([ping_pong.spread_k(3), cooperative.cluster([1, 2]).spread_k(2)]);
    for base in [ping_pong, cooperative] {
        all.extend([[1, 1], [2, 1], [1, 2], [2, 2], [4, 1]].map(|shape| base.cluster(shape)));
        // A block receives every part of its tile in shared memory, which limits the ways.
        let ways = [3, 2].into_iter().find(|ways| ways * tile[0] * tile[1] <= 2 * 128 * 128);
        all.extend(ways.map(|ways| base.split_k(ways)));
    }
    all.into_iter()
}

/// Those that a tile has only in a kernel of its own.
fn lean_setups(tile: [u32; 2]) -> impl Iterator<Item = Setup> {
    let bases = [Setup::ping_pong([16, tile[1]]), Setup::solo([16, tile[1]])];
    let all = bases.into_iter().flat_map(|base| [base, base.split_k(2)]);
    let solo = Setup::solo(tile);
    let all = all.chain([solo, solo.cluster([2, 1]), solo.stream_k(), solo.spread_k(3)]);
    all.filter(move |_| matches!(tile, [64, 64 | 128]))
}

fn all_setups(tile: [u32; 2]) -> impl Iterator<Item = Setup> {
    setups(tile).chain(lean_setups(tile))
}

/// Declares a test for each tile: `name = [rows, cols] on LINE`.
macro_rules! tiles {
    ($module:ident, $setups:ident, $case:expr, $($name:ident = $tile:tt on $line:ident),* $(,)?) => {
        mod $module {
            use super::*;
            $(fn $name(on: &impl Backend) -> Outcome {
                $setups($tile).map($case).try_for_each(|case| $line.check(on, &case).map(drop))
            })*
            on_every_backend!($($name),*);
        }
    };
}

tiles!(
    sixteen_bit,
    all_setups,
    |setup| setup.case(DEEP_16),
    tile_64x64 = [64, 64] on BF16,
    tile_64x128 = [64, 128] on BF16,
    tile_64x96 = [64, 96] on BF16,
    tile_64x256 = [64, 256] on BF16,
    tile_128x64 = [128, 64] on BF16,
    tile_128x128 = [128, 128] on BF16,
    tile_128x160 = [128, 160] on BF16,
    tile_128x192 = [128, 192] on BF16,
);

tiles!(
    fp8_fast,
    all_setups,
    |setup| fast(setup.case(DEEP_8)),
    tile_64x64 = [64, 64] on E4M3,
    tile_64x128 = [64, 128] on MIXED_FP8,
    tile_64x96 = [64, 96] on MIXED_FP8,
    tile_64x256 = [64, 256] on E4M3,
    tile_128x64 = [128, 64] on MIXED_FP8,
    tile_128x128 = [128, 128] on E4M3,
    tile_128x192 = [128, 192] on E4M3,
);

tiles!(
    fp8_promoted,
    all_setups,
    |setup| setup.case(DEEP_8),
    tile_64x64 = [64, 64] on E4M3,
    tile_64x128 = [64, 128] on MIXED_FP8,
    tile_64x256 = [64, 256] on E4M3,
    tile_128x64 = [128, 64] on MIXED_FP8,
    tile_128x128 = [128, 128] on E4M3,
);

/// Each tile meets both shapes of B's scales and both of their major orders, in both schedules.
fn with_scales(setup: Setup) -> Case {
    let scales = if setup.cluster[1] == 2 { Layout::TRANSPOSED } else { Layout::PACKED };
    let scale_each_col = setup.cluster[0] == 2 || setup.tile[0] == 16 && setup.split_k > 1;
    Case { scales, scale_each_col, ..setup.case(DEEP_8) }
}

tiles!(
    block_scaled,
    all_setups,
    with_scales,
    tile_64x64 = [64, 64] on BLOCK_SCALED,
    tile_64x128 = [64, 128] on BLOCK_SCALED,
    tile_64x256 = [64, 256] on BLOCK_SCALED,
    tile_128x64 = [128, 64] on BLOCK_SCALED,
    tile_128x128 = [128, 128] on BLOCK_SCALED,
);

tiles!(
    cuts,
    setups,
    |setup| setup.case(DEEP_16),
    tile_64x64 = [64, 64] on CUT_BF16,
    tile_64x96 = [64, 96] on CUT_BF16,
    tile_64x128 = [64, 128] on CUT_BF16,
    tile_64x160 = [64, 160] on CUT_BF16,
    tile_64x192 = [64, 192] on CUT_BF16,
    tile_64x224 = [64, 224] on CUT_BF16,
);

tiles!(
    fp8_cuts,
    setups,
    |setup| fast(setup.case(DEEP_8)),
    tile_64x64 = [64, 64] on CUT_E4M3,
    tile_64x128 = [64, 128] on CUT_E4M3,
);

/// Reads A and B in these major orders, with no copy, in every tile that can.
fn major_orders(on: &impl Backend, a: Layout, b: Layout) -> Outcome {
    let both =
        |tile| [Setup::ping_pong(tile).cluster([1, 2]), Setup::cooperative(tile).cluster([2, 1])];
    let case = |setup: Setup| Case { a, b, ..setup.case(DEEP_16) };
    let whole = [[64, 64], [64, 96], [64, 128], [64, 256], [128, 64], [128, 128]].map(both);
    let wide = [[128, 160], [128, 192]].map(both);
    let whole = whole.into_iter().chain(wide).flatten().chain(setups([64, 64]));
    let cut = [64, 96, 128, 160, 192, 224].into_iter().flat_map(|cols| both([64, cols]));
    let plans = whole.map(|setup| BF16.check(on, &case(setup)));
    for plan in plans.chain(cut.map(|setup| CUT_BF16.check(on, &case(setup)))) {
        let plan = plan?;
        assert!(!plan.contains("repacked"), "{plan}");
    }
    Ok(())
}

fn transposed_a(on: &impl Backend) -> Outcome {
    major_orders(on, Layout::TRANSPOSED, Layout::ALIGNED)
}

fn transposed_b(on: &impl Backend) -> Outcome {
    major_orders(on, Layout::ALIGNED, Layout::TRANSPOSED)
}

fn both_transposed(on: &impl Backend) -> Outcome {
    major_orders(on, Layout::TRANSPOSED, Layout::TRANSPOSED)
}

fn four_blocks_along_n(on: &impl Backend) -> Outcome {
    for setup in [Setup::ping_pong([64, 64]), Setup::cooperative([64, 128])] {
        BF16.check(on, &setup.cluster([1, 4]).case(DEEP_16))?;
    }
    Ok(())
}

/// The last band is shorter than the others, or the only one is taller than the problem.
fn bands(on: &impl Backend) -> Outcome {
    for (band, cluster) in itertools::iproduct!([1, 2, 3, 16], [[1, 1], [2, 1]]) {
        let config = Setup::ping_pong([64, 64]).cluster(cluster).config().band(band);
        let options = Options::default().config(config).max_sms(4);
        BF16.check(on, &Case { options, ..Case::new(600, 150, 40) })?;
    }
    Ok(())
}

/// With five steps of K, the widest splits leave some blocks with none.
fn every_split(on: &impl Backend) -> Outcome {
    for ways in 2..=8 {
        BF16.check(on, &Setup::ping_pong([64, 64]).split_k(ways).case(DEEP_16))?;
        E4M3.check(on, &Setup::cooperative([64, 64]).split_k(ways).case(DEEP_8))?;
        E4M3.check(on, &Setup::solo([16, 64]).split_k(ways).case(DEEP_8))?;
    }
    Ok(())
}

on_every_backend!(
    transposed_a,
    transposed_b,
    both_transposed,
    four_blocks_along_n,
    bands,
    every_split
);

#[test]
fn results_do_not_depend_on_the_order_of_threads() -> Outcome {
    for (setup, round) in itertools::iproduct!(all_setups([64, 64]), 1..=4) {
        let on = Simulator::new(seed().wrapping_add(round)).sms(6);
        BLOCK_SCALED.check(&on, &setup.case(DEEP_8))?;
    }
    Ok(())
}
