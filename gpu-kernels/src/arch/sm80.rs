//! The multistage kernel, for every GPU since Ampere. Its blocks are persistent, and its warps all do the same.
//!
//! For each tile they fill a ring of stages with `cp.async`, multiply with `mma.sync` or on the CUDA cores,
//! and visit the tree, whose buffers take the stages' place. Up to three blocks share a multiprocessor, so
//! that one's epilogue hides behind another's mainloop.

use crate::block::{Accumulators, Config, Context, Tile, lane, meet_block};
use crate::epilogue::Epilogue;
use crate::isa;
use crate::load::operands;
use crate::mainloop::{amend, clear_missing_cols, clear_missing_rows, multistage};
use crate::schedule::spread_k::SpreadK;
use crate::schedule::stream_k::{self, StreamK};
use crate::schedule::{KSplit, Scheduler, WarpPosition};
use crate::source::patches::list_rows;

/// The body of one thread.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
pub unsafe fn gemm<C: Config>(cx: &Context) {
    let warp = isa::uniform(isa::thread_index() / 32);
    isa::wait_for_previous_kernel();
    if warp == 0 {
        if lane() == 0 {
            Scheduler::new(cx).park(cx.shared(cx.schedule.barriers));
        }
        isa::sync_warp();
        stream_k::announce(cx);
    }
    let mut epilogue = Epilogue::<C>::new(cx, warp);
    loop {
        meet_block(cx);
        if warp == 0 {
            pick_tile(cx);
        }
        meet_block(cx);
        let record = Tile::record_of_squad(cx, warp / C::SHAPE.variant.warps_down());
        let tile = Tile::read(record);
        if tile.is_end() {
            break;
        }
        let position = WarpPosition::new(cx, warp, &tile);
        if position.slab_row() == 0 {
            // Addresses that derive from this are not worked out before the loop, to hold registers.
            let record = Tile::record_of_squad(cx, position.squad());
            if cx.has_phases() {
                list_rows(cx, record, &tile);
            }
            operands::load_scalars::<C>(cx, record, tile.group);
            operands::load_vectors::<C>(cx, record, &tile);
            isa::sync_warp();
        }
        let mut results: Accumulators = [0.0; _];
        StreamK::resume::<C>(cx, &tile, position, &mut results);
        SpreadK::resume::<C>(cx, &tile, position, &mut results);
        multistage::multiply::<C>(cx, warp, &mut results);

        // Reading the tile again spares its registers during the mainloop.
        let tile = Tile::read(record);
        let position = WarpPosition::new(cx, warp, &tile);
        amend::<C>(cx, record, &tile, position, &mut results);
        if StreamK::passes_on(cx, &tile) {
            StreamK::pass_on::<C>(cx, &tile, position, &results);
        } else if SpreadK::passes_on(cx, &tile) {
            SpreadK::pass_on::<C>(cx, &tile, position, &results);
        } else {
            epilogue.fetch(position, record, &tile);
            clear_missing_cols::<C>(&tile, &mut results);
            clear_missing_rows::<C>(&tile, position, &mut results);
            epilogue.run(position, record, &tile, &results, || true);
        }
        // Lanes that ptxas takes for apart here would cost it the uniform registers of the whole loop.
        isa::sync_warp();
    }
    epilogue.finish(warp);
}

/// Starts each squad's record with its share of the block's next tile, or with the mark that ends the work.
#[cfg_attr(target_arch = "nvptx64", inline(always))]
unsafe fn pick_tile(cx: &Context) {
    let home = cx.shared(cx.schedule.barriers);
    let mut scheduler = Scheduler::parked(home);
    hand_out(cx, &Tile { k_blocks: Tile::END, ..Tile::default() });
    scheduler.with_next(cx, |tile| hand_out(cx, &tile));
    isa::sync_warp();
    if lane() == 0 {
        scheduler.park(home);
    }
    isa::sync_warp();
}

#[cfg_attr(target_arch = "nvptx64", inline(always))]
unsafe fn hand_out(cx: &Context, tile: &Tile) {
    if lane() < cx.shape.variant.abreast() {
        let share = Tile { col: tile.col + lane() * cx.tile_cols(), ..*tile };
        share.write(Tile::record_of_squad(cx, lane()));
    }
    isa::sync_warp();
}
