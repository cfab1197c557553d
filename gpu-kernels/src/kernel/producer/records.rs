//! The warp that runs ahead of the rest, and starts a record for each tile.

use super::scheduler::{Scheduler, reads_sizes};
use super::tma;
use crate::kernel::context::Context;
use crate::kernel::pipeline::{Barrier, Cursor, await_barriers};
use crate::kernel::stream_k;
use crate::kernel::tile::Tile;
use crate::sm90;

#[inline]
pub unsafe fn run(cx: &Context) {
    if reads_sizes(cx) {
        sm90::wait_for_previous_kernel();
    }
    let mut scheduler = Scheduler::new(cx);
    let (mut cursor, mut stage) = (Cursor::default(), Cursor::default());

    // Everything waits for the first tile, so it is found while the barriers are made. Hiding the
    // flag keeps the optimiser from compiling the scheduler twice.
    let mut is_first = 1;
    loop {
        let next = scheduler.next(cx);
        if sm90::opaque(is_first) != 0 {
            await_barriers(cx);
        }
        let Some(tile) = next else { break };
        describe(cx, cursor, &Tile { stage, ..tile });
        if is_first != 0 {
            tma::prefetch_steps(cx, &tile);
            stream_k::announce(cx);
        }
        is_first = 0;
        stage.skip(tile.steps, cx.schedule.stages);
        cursor.advance(cx.schedule.record_count);
    }
    if cx.is_ping_pong() {
        describe(cx, cursor, &Tile { steps: Tile::END_FOR_ONE, ..Tile::default() });
        cursor.advance(cx.schedule.record_count);
    }
    describe(cx, cursor, &Tile { steps: Tile::END, ..Tile::default() });
}

#[inline(always)]
unsafe fn describe(cx: &Context, cursor: Cursor, tile: &Tile) {
    cursor.wait_read(cx, Barrier::Free);
    if sm90::elect_one() {
        tile.write(Tile::record(cx, cursor));
        sm90::mbarrier_arrive(Barrier::Described.at(cx, cursor.index));
    }
    sm90::sync_warp();
}
