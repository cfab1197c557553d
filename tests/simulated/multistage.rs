//! The multistage kernel, as each kind of card runs it. Every other test runs on it under `EVT_CARD`.

use crate::support::{
    Case, Groups, Layout, Line, Outcome, SourceAt, is_multistage, on_backends, simulator,
};
use crate::{BF16, BLOCK_SCALED, DEEP_8, DEEP_16, E4M3, MIXED_FP8};
use evt::prelude::*;
use evt::simulator::{Fault, Problem};
use evt::{Card, Config, Error};
use evt_test_kernels::LAYER;

const TILES: [[u32; 2]; 4] = [[128, 256], [128, 128], [64, 128], [64, 64]];

/// A ragged problem, in which each block has several tiles unless they divide K.
fn case(card: Card, config: Config, [rows, cols]: [u32; 2], k: usize) -> Case {
    let options = Options::default().card(card.sms(1)).config(config);
    Case { options, ..Case::new(rows as usize + 37, cols as usize + 21, k) }
}

fn plain(card: Card, tile: [u32; 2], k: usize) -> Case {
    case(card, Config::multistage(tile[0], tile[1]), tile, k)
}

/// Its plan, unless the tile is the widest and the back end may be a card with too little shared memory.
fn check(on: &impl Backend, tile: [u32; 2], case: &Case) -> Result<Option<String>, Error> {
    match BF16.check(on, case) {
        Err(Error::CannotPlan(reason))
            if tile == TILES[0] && reason.contains("shared memory") && is_multistage(on) =>
        {
            Ok(None)
        }
        plan => plan.map(Some),
    }
}

/// Between them they have three stages and four.
fn every_tile(on: &impl Backend) -> Outcome {
    for (card, tile) in itertools::iproduct!([Card::SM_80, Card::SM_86], TILES) {
        let case = Case { c: SourceAt::Apart(Layout::ALIGNED), ..plain(card, tile, DEEP_16) };
        match check(on, tile, &case) {
            // Two stages of the widest leave no room for so many operands.
            Err(Error::CannotPlan(reason)) if (card, tile) == (Card::SM_86, TILES[0]) => {
                assert!(reason.contains("shared memory"), "{reason}")
            }
            plan => assert!(plan?.is_none_or(|plan| plan.contains("sm_80 code"))),
        }
    }
    Ok(())
}

fn major_orders(on: &impl Backend) -> Outcome {
    let (along, down) = (Layout::ALIGNED, Layout::TRANSPOSED);
    for (tile, (a, b)) in itertools::iproduct!(TILES, [(along, down), (down, along), (down, down)])
    {
        // The second has rows that end within 16 bytes.
        let whole = Case {
            shape: [tile[0] as usize + 40, tile[1] as usize + 24, 136],
            ..plain(Card::SM_80, tile, 0)
        };
        for case in [whole, plain(Card::SM_80, tile, 72)].into_iter().take(if tile == TILES[0] {
            1
        } else {
            2
        }) {
            let plan = check(on, tile, &Case { a, b, ..case })?.unwrap_or_default();
            assert!(!plan.contains("repacked"), "{plan}");
        }
    }
    Ok(())
}

fn fp8_widened_and_not(on: &impl Backend) -> Outcome {
    for (card, code) in [(Card::SM_86, "sm_80 code"), (Card::SM_89, "sm_89 code")] {
        let plan = E4M3.check(on, &plain(card, [128, 128], DEEP_8))?;
        // A back end that is an earlier card keeps its own instructions.
        assert!((plan.contains(code) || is_multistage(on)) && plan.contains("promoted"), "{plan}");
        MIXED_FP8.check(on, &plain(card, [64, 128], DEEP_8))?;
        for (scale_each_col, tile) in [(false, [128, 128]), (true, [64, 64])] {
            BLOCK_SCALED.check(on, &Case { scale_each_col, ..plain(card, tile, DEEP_8) })?;
        }
    }
    Ok(())
}

fn other_inputs(on: &impl Backend) -> Outcome {
    Line::<_, f16, f16, f16>::of(LAYER).check(on, &plain(Card::SM_120, [64, 128], 200))?;
    Line::<_, tf32, tf32, f32>::of(LAYER).check(on, &plain(Card::SM_100, [64, 64], 100))?;
    Line::<_, u8, i8, f32>::of(LAYER).check(on, &plain(Card::SM_80, [64, 128], 400)).map(drop)
}

fn divided_k(on: &impl Backend) -> Outcome {
    for tile in [[128, 256], [64, 64]] {
        let whole = Config::multistage(tile[0], tile[1]);
        check(on, tile, &case(Card::SM_80, whole.spread_k(3), tile, DEEP_16))?;
        let streamed = case(Card::SM_80, whole.stream_k(true), tile, DEEP_16);
        let options = streamed.options.card(Card::SM_80).max_sms(3);
        check(on, tile, &Case { options, ..streamed })?;
    }
    Ok(())
}

fn groups_and_slow_routes(on: &impl Backend) -> Outcome {
    let base = |k| plain(Card::SM_86, [64, 128], k);
    let shapes = Groups::Shapes(vec![[101, 149, 72], [3, 70, 9]]);
    for case in [
        Case { a: Layout::PACKED, d: Layout::PACKED, ..base(101) },
        Case { groups: Groups::Rows(vec![70, 0, 3, 20]), ..base(72) },
        Case { groups: Groups::Depth(vec![70, 0, 130]), ..base(DEEP_16) },
        Case { groups: Groups::Batches(2), valid_rows: Some(vec![5, 70]), ..base(72) },
        Case { groups: shapes, pointers: true, ..base(72) },
        base(0),
    ] {
        BF16.check(on, &case)?;
    }
    let groups = Groups::Depth(vec![70, 0, 300]);
    BLOCK_SCALED.check(on, &Case { groups, ..base(DEEP_8) }).map(drop)
}

fn hoppers_configurations_have_stand_ins(on: &impl Backend) -> Outcome {
    for (pinned, expected) in [
        (Config::ping_pong(128, 128).cluster(2, 1), "multistage 128x128,"),
        (Config::solo(16, 64).split_k(2), "multistage 64x64, K spread 2 ways,"),
    ] {
        let plan = BF16.check(on, &case(Card::SM_89, pinned, [16, 64], 136))?;
        assert!(
            plan.starts_with(expected) && plan.contains(&format!("stands for {pinned:#}")),
            "{plan}"
        );
    }
    Ok(())
}

fn what_cannot_be_is_refused(on: &impl Backend) -> Outcome {
    let refusal = |case: Case| BF16.check(on, &case).unwrap_err().to_string();
    let split = Config::multistage(64, 64).split_k(2);
    assert!(refusal(case(Card::SM_80, split, [64, 64], 8)).contains("spread but not split"));
    assert!(refusal(plain(Card::SM_80, [64, 96], 8)).contains("not compiled for this tile"));
    let options = Options::default().card(Card::SM_80.sms(0));
    assert!(refusal(Case { options, ..Case::new(1, 1, 1) }).starts_with("`card`"));
    for name in ["sm_75", "sm_80:0", "sm_80:", "A100"] {
        assert!(name.parse::<Card>().unwrap_err().to_string().contains(name));
    }
    Ok(())
}

macro_rules! with_kernels {
    ($($name:ident)*) => { $(on_backends!($name: simulator gpu);)* };
}

with_kernels! {
    every_tile major_orders fp8_widened_and_not other_inputs divided_k groups_and_slow_routes
    hoppers_configurations_have_stand_ins what_cannot_be_is_refused
}

#[test]
fn a_wait_that_is_one_group_short_is_caught() {
    // With its three stages, every wait is as short as it may be.
    let case = plain(Card::SM_80, TILES[0], DEEP_16);
    match check(&simulator().fault(Fault::ShortCopyWait), TILES[0], &case) {
        Err(Error::Simulator(report)) => assert_eq!(report.problem, Problem::Race),
        outcome => assert!(matches!(outcome, Ok(None)), "{outcome:?}"),
    }
}
