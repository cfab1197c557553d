//! Hopper's kernel: persistent and warp-specialised.
//!
//! | warps | job |
//! |---|---|
//! | 0 | fills the stages by TMA |
//! | 1 | picks tiles, and starts a *record* for each |
//! | 2 | asks L2 for the first k-blocks, and adds each tile's scalars, vectors and covers to its record |
//! | 3 | loads scales, gathered rows, and what TMA cannot reach, or lists a phase's rows |
//! | 4 to 11 | one or two warpgroups multiply the stages, and then visit the tree |

use crate::block::{
    Accumulators, Barrier, Config, Context, Cursor, Shape, Tile, WARPGROUP_TURN_BARRIER,
    await_barriers, init_barriers,
};
use crate::epilogue::{Cover, Epilogue, totals};
use crate::isa;
use crate::load::{Loader, PlainLoader, TmaLoader, head_start, operands};
use crate::mainloop::{
    Mainloop, Plain, Promoted, Stages, Swapped, Widened, amend, clear_missing_cols,
    clear_missing_rows,
};
use crate::schedule::split_k::SplitK;
use crate::schedule::spread_k::SpreadK;
use crate::schedule::stream_k::StreamK;
use crate::schedule::{KSplit, Scheduler, WarpPosition, split_k, stream_k};
use crate::source::Source;
use crate::source::patches::list_rows;
use crate::spec::launch::{PRODUCER_WARPS, Variant};

/// How the threads' registers are shared out. A producer's and two consumers' add up to no more than
/// 3 * 168, or 3 * 128 in a kernel that may run as solo blocks.
enum Registers {
    /// 40 and 168.
    Solo,
    /// 40 and 120, where three solo blocks have 2 * 80 each. Such a kernel has no other schedule.
    Third,
    /// 56 and 224. The producers only just fit in 40, and spill once the tree divides.
    Spare,
    /// 40 and 232, for tall, promoted or packed tiles, and for trees that pair or fold columns.
    Tight,
}

impl Registers {
    const fn of(shape: &Shape) -> Self {
        let is_hungry = shape.paired | shape.per_col_outputs != 0;
        match shape.variant {
            variant if variant.solo_blocks() == 3 => Self::Third,
            variant if variant.can_swap() => Self::Solo,
            Variant { rows: 64, promoted: false, packed_rows: 0, .. } if !is_hungry => Self::Spare,
            _ => Self::Tight,
        }
    }
}

/// The body of one thread.
#[inline]
pub unsafe fn gemm<C: Config, S: Source>(cx: &Context) {
    let warp = isa::uniform(isa::thread_index() / 32);
    if !cx.schedule.yields_late {
        isa::let_next_kernel_start();
    }

    if warp < PRODUCER_WARPS {
        match const { Registers::of(&C::SHAPE) } {
            Registers::Spare => isa::release_registers::<56>(),
            Registers::Solo | Registers::Third | Registers::Tight => isa::release_registers::<40>(),
        }
        match warp {
            0 => TmaLoader::run::<S>(cx),
            1 => pick_tiles(cx),
            2 => load_operands::<C, S>(cx),
            _ if cx.has_phases() => list_true_rows(cx),
            _ => PlainLoader::run::<S>(cx),
        }
        isa::sync_warp();
        split_k::stand_by(cx);
    } else {
        head_start(cx, warp - PRODUCER_WARPS);
        let loaders = 1 + u32::from(PlainLoader::is_active(cx));
        let arrivals = TmaLoader::arrivals(cx) + PlainLoader::arrivals(cx);
        init_barriers(cx, warp - PRODUCER_WARPS, loaders, arrivals);
        await_barriers(cx);
        match const { Registers::of(&C::SHAPE) } {
            Registers::Solo => isa::acquire_registers::<168>(),
            Registers::Third => isa::acquire_registers::<120>(),
            Registers::Spare => isa::acquire_registers::<224>(),
            Registers::Tight => isa::acquire_registers::<232>(),
        }
        consume::<C>(cx, warp - PRODUCER_WARPS);
    }
}

/// Runs ahead of all the other warps.
#[inline]
unsafe fn pick_tiles(cx: &Context) {
    await_barriers(cx);
    if !cx.problem.is_known() {
        isa::wait_for_previous_kernel();
    }
    let mut scheduler = Scheduler::new(cx);
    let (mut cursor, mut stages_taken) = (Cursor::default(), 0);
    let mut describe = |tile: &Tile, is_described: bool| {
        if !is_described {
            cursor.wait_read(cx, Barrier::Free);
            tile.describe(cx, cursor);
        }
        cursor.advance(cx.schedule.record_count);
    };

    // Hiding this keeps the optimiser from compiling the scheduler twice.
    let mut is_first = isa::opaque(1);
    while let Some(tile) = scheduler.next(cx) {
        let stage = Cursor::after(stages_taken, cx.schedule.stages);
        describe(&Tile { stage, ..tile }, (is_first != 0) & cx.schedule.order.foreseen);
        if is_first != 0 {
            stream_k::announce(cx);
        }
        is_first = isa::opaque(0);
        stages_taken = (stages_taken + tile.k_blocks) % (2 * cx.schedule.stages).max(1);
    }
    if cx.is_ping_pong() {
        describe(&Tile { k_blocks: Tile::END_FOR_ONE, ..Tile::default() }, false);
    }
    describe(&Tile { k_blocks: Tile::END, ..Tile::default() }, false);
}

#[inline]
unsafe fn load_operands<C: Config, S: Source>(cx: &Context) {
    await_barriers(cx);
    let (_, first) = Tile::await_next(cx, Cursor::default());
    if const { !C::SHAPE.has_patches() } && !first.is_end() {
        TmaLoader::prefetch::<S>(cx, &first);
    }
    operands::prefetch_maps::<C>(cx);
    isa::wait_for_previous_kernel();
    // Each record keeps its scalars until the group changes; `fresh` of them hold this group's.
    let (mut cursor, mut group, mut fresh, mut present) = (Cursor::default(), 0, 0, 0);
    loop {
        let (record, tile) = Tile::await_next(cx, cursor);
        if tile.is_end() {
            break;
        }
        if tile.group != group {
            (group, fresh) = (tile.group, 0);
        }
        if fresh < cx.schedule.record_count {
            present = operands::load_scalars::<C>(cx, record, group);
            fresh += 1;
        }
        operands::load_vectors::<C>(cx, record, &tile);
        let is_shared = passes_on(cx, &tile) | SplitK::passes_on(cx, &tile);
        Cover::write::<C>(cx, record, &tile, present, is_shared);
        cursor.signal_copies(cx, Barrier::Loaded);
        cursor.signal(cx, Barrier::Loaded);
        cursor.advance(cx.schedule.record_count);
    }
    totals::prepare::<C>(cx);
}

/// The warp that loads operands has no time for this, where a phase has few taps.
#[inline]
unsafe fn list_true_rows(cx: &Context) {
    await_barriers(cx);
    let mut cursor = Cursor::default();
    loop {
        let (record, tile) = Tile::await_next(cx, cursor);
        if tile.is_end() {
            break;
        }
        list_rows(cx, record, &tile);
        cursor.signal(cx, Barrier::Loaded);
        cursor.advance(cx.schedule.record_count);
    }
}

/// In ping-pong the warpgroups take whole tiles in turn, and one's epilogue hides behind the other's
/// mainloop. When they cooperate, each takes half the rows of a tile twice as tall. A solo block has
/// only the first. `warp` counts the consumer warps.
// LLVM would optimise most of the kernel once more by itself, to the same code.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
unsafe fn consume<C: Config>(cx: &Context, warp: u32) {
    let (ping_pong, warpgroup) = (cx.is_ping_pong(), warp / 4);

    let await_turn = || {
        if ping_pong {
            isa::named_barrier_sync(WARPGROUP_TURN_BARRIER + warpgroup, 256);
        }
    };
    let pass_turn = || {
        if ping_pong {
            isa::named_barrier_arrive(WARPGROUP_TURN_BARRIER + (warpgroup ^ 1), 256);
        }
    };
    let mut cursor = Cursor::default();
    if ping_pong && warpgroup == 1 {
        cursor.advance(cx.schedule.record_count);
        pass_turn();
    }
    let mut epilogue = Epilogue::<C>::new(cx, warp);
    let mut idle = true;
    isa::wait_for_previous_kernel();

    loop {
        let (record, tile) = Tile::await_next(cx, cursor);
        let position = WarpPosition::new(cx, warp, &tile);
        if tile.is_end() {
            await_turn();
            if tile.k_blocks == Tile::END_FOR_ONE {
                pass_turn();
            }
            break;
        }
        if position.split.is_mine() && !passes_on(cx, &tile) {
            epilogue.prefetch(position, cursor, &tile);
        }
        let mut results: Accumulators = [0.0; _];
        if const { !C::SHAPE.variant.is_packed() } {
            StreamK::resume::<C>(cx, &tile, position, &mut results);
            SpreadK::resume::<C>(cx, &tile, position, &mut results);
        }
        await_turn();

        let mut stages = Stages::new(cx, &tile, position);
        let is_outside = tile.row + position.first_row >= tile.end_row || tile.col >= tile.cols;
        if is_outside {
            stages.pass_over();
        }
        if const { C::SHAPE.variant.is_packed() } {
            Widened::run::<C>(stages, &mut results, pass_turn);
        } else if const { C::SHAPE.variant.can_swap() } && cx.is_swapped() {
            Swapped::run::<C>(stages, &mut results, pass_turn);
        } else if const { C::SHAPE.variant.promoted } {
            Promoted::run::<C>(stages, &mut results, pass_turn);
        } else {
            Plain::run::<C>(stages, &mut results, pass_turn);
        }
        cursor.wait_written(cx, Barrier::Loaded);
        // Reading the tile again spares its registers during the mainloop.
        let tile = Tile::read(record);
        let position = WarpPosition::new(cx, warp, &tile);
        amend::<C>(cx, record, &tile, position, &mut results);
        if const { C::SHAPE.has_patches() } {
            clear_missing_cols::<C>(&tile, &mut results);
        }
        clear_missing_rows::<C>(&tile, position, &mut results);
        epilogue
            .run(position, record, &tile, &results, || hand_on::<C>(cx, &tile, position, &results));

        if const { C::SHAPE.variant.is_wide() } {
            // Or its barriers' address would hold a register through the tile.
            cursor.index += tile.zero();
        }
        cursor.signal(cx, Barrier::Free);
        cursor.advance(cx.schedule.record_count);
        if ping_pong {
            cursor.advance(cx.schedule.record_count);
        }
        idle = false;
    }
    if idle {
        split_k::stand_by(cx);
    }
    epilogue.finish(warp);
}

/// Whether all the tile's results go to another block through the workspace.
#[inline(always)]
fn passes_on(cx: &Context, tile: &Tile) -> bool {
    StreamK::passes_on(cx, tile) | SpreadK::passes_on(cx, tile)
}

/// Sends a warp's results wherever the division of K asks, and returns whether it runs their epilogue.
#[inline(always)]
unsafe fn hand_on<C: Config>(
    cx: &Context,
    tile: &Tile,
    position: WarpPosition,
    results: &Accumulators,
) -> bool {
    if SplitK::passes_on(cx, tile) {
        SplitK::pass_on::<C>(cx, tile, position, results);
        position.split.is_mine()
    } else if StreamK::passes_on(cx, tile) {
        StreamK::pass_on::<C>(cx, tile, position, results);
        false
    } else if SpreadK::passes_on(cx, tile) {
        SpreadK::pass_on::<C>(cx, tile, position, results);
        false
    } else {
        true
    }
}
