//! The warpgroups that multiply, and then hand each tile to the epilogue.
//!
//! In ping-pong they take whole tiles in turn, and one's epilogue hides behind the other's
//! mainloop. When they cooperate, each takes half the rows of a tile twice as tall. A solo block
//! has only the first.

mod mainloop;
mod promoted;
mod swapped;

use super::config::Config;
use super::context::{Context, lane};
use super::epilogue::Epilogue;
use super::pipeline::{Barrier, Cursor, WARPGROUP_TURN_BARRIER};
use super::split_k::{self, Split};
use super::stream_k;
use super::tile::Tile;
use crate::layout::SLAB_ROWS;
use crate::sm90;
use mainloop::Mainloop;

/// A thread's results, of which a variant uses the first `Shape::accumulators`. Integer results
/// are held as their bits.
pub type Accumulators = [f32; 192];

/// A consumer warp's place in a tile.
#[derive(Clone, Copy)]
pub struct Seat {
    /// Among the consumer warps.
    pub warp: u32,
    /// The tile's row at which the warpgroup's rows start.
    pub first_row: u32,
    pub split: Split,
}

impl Seat {
    #[inline(always)]
    fn new(cx: &Context, warp: u32, tile: &Tile) -> Self {
        let warp = warp + tile.zero();
        let first_row = if cx.is_ping_pong() { 0 } else { warp / 4 * cx.shape.variant.rows as u32 };
        Self { warp, first_row, split: Split::new(cx, warp) }
    }

    /// The tile's row at which the warp's first slab starts.
    #[inline(always)]
    pub fn slab_row(&self) -> u32 {
        self.first_row + self.warp % 4 * SLAB_ROWS
    }
}

/// Rows past the end hold whatever their stages did. A tree visits those that share a slab with the
/// last row, and a user's closure might panic on them.
#[inline(always)]
fn clear_missing_rows<C: Config>(tile: &Tile, seat: Seat, results: &mut Accumulators) {
    let rows = tile.end_row.saturating_sub(tile.row);
    if !rows.is_multiple_of(SLAB_ROWS) {
        core::hint::cold_path();
        let first = seat.slab_row() + lane() / 4;
        for at in 0..const { C::SHAPE.accumulators() } {
            let down = at / (C::SHAPE.variant.cols / 2) * 64 + at / 2 % 2 * 8;
            results[at] = if first + (down as u32) < rows { results[at] } else { 0.0 };
        }
    }
}

/// `warp` counts the consumer warps.
#[inline]
pub unsafe fn run<C: Config>(cx: &Context, warp: u32) {
    let (ping_pong, warpgroup) = (cx.is_ping_pong(), warp / 4);

    let await_turn = || {
        if ping_pong {
            sm90::named_barrier_sync(WARPGROUP_TURN_BARRIER + warpgroup, 256);
        }
    };
    let pass_turn = || {
        if ping_pong {
            sm90::named_barrier_arrive(WARPGROUP_TURN_BARRIER + (warpgroup ^ 1), 256);
        }
    };
    let mut cursor = Cursor::default();
    if ping_pong && warpgroup == 1 {
        cursor.advance(cx.schedule.record_count);
        pass_turn();
    }
    let mut epilogue = Epilogue::<C>::new(cx, warp);
    let mut idle = true;
    sm90::wait_for_previous_kernel();

    loop {
        let (record, tile) = Tile::await_next(cx, cursor);
        let seat = Seat::new(cx, warp, &tile);
        if tile.is_end() {
            await_turn();
            if tile.steps == Tile::END_FOR_ONE {
                pass_turn();
            }
            break;
        }
        if seat.split.is_mine() && !stream_k::hands_on(cx, &tile) {
            epilogue.prefetch(seat, cursor, &tile);
        }
        let mut results: Accumulators = [0.0; _];
        if stream_k::takes_over(cx, &tile) {
            stream_k::take_over::<C>(cx, &tile, seat, &mut results);
        }
        await_turn();

        let mut walk = Mainloop::new(cx, &tile, seat);
        let is_outside = tile.row + seat.first_row >= tile.end_row || tile.col >= tile.cols;
        if !C::SHAPE.variant.promoted && is_outside {
            walk.pass_over();
        }
        if const { C::SHAPE.variant.can_swap() } && cx.is_swapped() {
            swapped::run::<C>(walk, seat, &mut results, pass_turn);
        } else {
            walk.run::<C>(&mut results, pass_turn);
        }
        // Reading the tile again spares its registers during the mainloop.
        let tile = Tile::read(record);
        let seat = Seat::new(cx, warp, &tile);
        clear_missing_rows::<C>(&tile, seat, &mut results);
        if cx.split_k() + tile.zero() > 1 && !C::SHAPE.variant.is_crowded() {
            seat.split.send::<C>(cx, tile.row + seat.slab_row() < tile.end_row, &results);
        }
        cursor.wait_written(cx, Barrier::Loaded);
        if stream_k::hands_on(cx, &tile) {
            stream_k::hand_on::<C>(cx, &tile, seat, &results);
        } else if seat.split.is_mine() {
            epilogue.run(seat, record, &tile, &results);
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
