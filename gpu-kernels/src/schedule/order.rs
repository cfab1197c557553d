//! Which tiles a block computes.
//!
//! The tiles of all groups, each as large as a cluster's, are numbered in one sequence that the
//! clusters take in turn, but for any that are streamed. The assignment is fixed, so that reductions
//! are deterministic.

use super::stream_k::Share;
use crate::block::{Context, Tile, lane, start_of_k_block};
use crate::isa;
use crate::spec::Group;

pub struct Scheduler {
    /// The number of this cluster's next tile.
    next: u32,
    /// A group that is not after that tile's, and the number of its first tile.
    group: u32,
    group_start: u32,
    streamed: Share,
}

#[inline(always)]
fn log2(power_of_two: u32) -> u32 {
    (power_of_two - 1).count_ones()
}

/// The quotient and the remainder, by a divisor that the host does not know. Most are of a smaller
/// number, or by a power of two, and so need no true division.
#[inline(always)]
fn divide(number: u32, divisor: u32) -> (u32, u32) {
    let quotient = if (number < divisor) | (divisor & (divisor - 1) == 0) {
        if number < divisor { 0 } else { number >> log2(divisor) }
    } else {
        core::hint::cold_path();
        number / isa::opaque(divisor).max(1)
    };
    (quotient, number - quotient * divisor)
}

/// A tile's row and column in its group's grid: down the columns of a band, and back along the next.
/// `within` is its number in the band, and `by_height` divides by a band's height.
#[inline(always)]
fn place(
    cx: &Context,
    [rows, cols]: [u32; 2],
    (band, within): (u32, u32),
    by_height: impl Fn(u32, u32) -> (u32, u32),
) -> [u32; 2] {
    let full = cx.schedule.order.band.value;
    let (along, down) = by_height(within, (rows - band * full).min(full));
    [band * full + down, if band.is_multiple_of(2) { along } else { cols - 1 - along }]
}

/// The group of the tile with this number, and its place there, if every group has all of M and N.
#[inline(always)]
fn place_in_batches(cx: &Context, number: u32) -> (u32, [u32; 2]) {
    let order = &cx.schedule.order;
    let (group, number) = order.per_group.divide(number);
    let by_height = |within, height| {
        let (full, last) = (order.band.divide(within), order.last_band.divide(within));
        if height == order.band.value { full } else { last }
    };
    (group, place(cx, order.grid, order.per_band.divide(number), by_height))
}

/// This block's share of a cluster's tile, less its stage. `streamed` is the first of its k-blocks
/// and their number, if it has only some for that reason, and otherwise zeros.
#[inline(always)]
fn block_tile(
    cx: &Context,
    (index, group): (u32, &Group),
    [row, col]: [u32; 2],
    streamed: (u32, u32),
) -> Tile {
    let ([along_m, along_n], [place_m, place_n]) = (cx.schedule.cluster, cx.multicast_place());
    let is_empty = cx.shape.block_scaled && group.first_k == group.end_k;
    let start = if is_empty { group.end_k } else { start_of_k_block(cx, group.first_k) };
    let k_blocks = (group.end_k - start).div_ceil(cx.shape.k_block_depth());
    let (first_k_block, k_blocks) =
        if streamed.1 != 0 { streamed } else { share_of_k_blocks(cx, k_blocks) };
    let row = group.first_row + (row * along_m + place_m) * cx.schedule.tile_rows;
    let first_k = start + first_k_block * cx.shape.k_block_depth();
    Tile {
        group: index,
        row,
        col: (col * along_n + place_n) * cx.tile_cols(),
        first_row: group.first_row,
        end_row: group.end_row.min(row + cx.schedule.tile_rows),
        cols: group.cols,
        first_k: if cx.shape.block_scaled { first_k.max(group.first_k) } else { first_k },
        end_k: group.end_k,
        k_blocks,
        ..Tile::default()
    }
}

/// The block's first tile, if [`Order::foreseen`](crate::spec::launch::Order::foreseen). The loader works it out while
/// the barriers are made, and starts its record.
#[inline(always)]
pub fn foreseen_tile(cx: &Context) -> Tile {
    let (_, number) = cx.schedule.order.per_part.divide(isa::cluster_index());
    let (group, place) = place_in_batches(cx, number);
    block_tile(cx, (group, &cx.batch(group)), place, (0, 0))
}

/// How many clusters' tiles cover a group, along M and along N.
#[inline(always)]
fn grid(cx: &Context, group: &Group) -> [u32; 2] {
    let shifted_up = |count: u32, unit: u32| (count + unit - 1) >> log2(unit);
    let [along_m, along_n] = cx.schedule.cluster;
    [
        shifted_up(group.end_row - group.first_row, cx.schedule.tile_rows * along_m),
        shifted_up(cx.tiles_in(group.cols + cx.tile_cols() - 1), along_n),
    ]
}

impl Scheduler {
    #[inline(always)]
    pub fn new(cx: &Context) -> Self {
        let cluster = isa::cluster_index();
        let (_, next) = cx.schedule.order.per_part.divide(cluster);
        Self { next, group: 0, group_start: 0, streamed: Share::of(cx, cluster) }
    }

    /// Keeps it in 20 bytes of shared memory, where it holds no registers. By one lane.
    #[inline(always)]
    pub unsafe fn park(&self, address: u32) {
        isa::store_shared(address, [self.next, self.group, self.group_start, self.streamed.first]);
        isa::store_shared(address + 16, self.streamed.end);
    }

    #[inline(always)]
    pub unsafe fn parked(address: u32) -> Self {
        let word = |at: u32| isa::uniform(isa::load_shared(address + 4 * at));
        let streamed = Share { first: word(3), end: word(4) };
        Self { next: word(0), group: word(1), group_start: word(2), streamed }
    }

    /// The block's next tile, less its stage.
    #[inline]
    pub unsafe fn next(&mut self, cx: &Context) -> Option<Tile> {
        self.with_next(cx, |tile| tile)
    }

    /// Gives that tile to `take`. The words of a tile that may be `None` have no value on some paths, and
    /// ptxas would keep registers for them from one tile to the next.
    #[inline]
    pub unsafe fn with_next<R>(&mut self, cx: &Context, take: impl FnOnce(Tile) -> R) -> Option<R> {
        let (order, mut streamed) = (&cx.schedule.order, (0, 0));
        let (group, place) =
            if !cx.shape.has_patches() && !cx.problem.is_known() & (cx.problem.groups > 0) {
                core::hint::cold_path();
                let group = self.search_groups(cx);
                let (number, [rows, cols]) =
                    (self.next.wrapping_sub(self.group_start), grid(cx, &group));
                if (self.group >= cx.problem.groups) | (number >= rows * cols) {
                    return None;
                }
                (group, place(cx, [rows, cols], divide(number, order.band.value * cols), divide))
            } else {
                // Only sizes that the host knows are streamed.
                if Share::covers(cx, self.next) {
                    core::hint::cold_path();
                    (self.next, streamed) = self.streamed.take(cx)?;
                }
                if self.next >= order.tiles {
                    return None;
                }
                let place;
                (self.group, place) = place_in_batches(cx, self.next);
                (cx.batch(self.group), place)
            };
        // A cluster that splits K has one tile, even if overlapping groups make more than the grid holds.
        self.next = if cx.split_k() > 1 { u32::MAX } else { self.next + isa::cluster_count() };
        Some(take(block_tile(cx, (self.group, &group), place, streamed)))
    }

    /// Moves to the group that holds the next tile, if any does, looking at 32 groups at a time.
    #[inline]
    unsafe fn search_groups(&mut self, cx: &Context) -> Group {
        loop {
            let mine = self.group + lane();
            let group = cx.group(mine.min(cx.problem.groups.saturating_sub(1)));
            let group =
                Group { cols: if mine < cx.problem.groups { group.cols } else { 0 }, ..group };
            isa::sync_warp();
            let [rows, cols] = grid(cx, &group);
            let mut end = rows * cols;
            for level in 0..5 {
                let before = isa::shuffle_from(end, lane().wrapping_sub(1 << level) % 32);
                end = if lane() >= 1 << level { end.saturating_add(before) } else { end };
            }
            let end = end.saturating_add(self.group_start);
            let passed = isa::warp_sum(u32::from(end <= self.next));
            if passed > 0 {
                self.group_start = isa::shuffle_from(end, passed - 1);
                self.group += passed;
            }
            if passed < 32 || self.group >= cx.problem.groups {
                let found = |word| isa::shuffle_from(word, passed % 32);
                return Group {
                    first_row: found(group.first_row),
                    end_row: found(group.end_row),
                    cols: found(group.cols),
                    first_k: found(group.first_k),
                    end_k: found(group.end_k),
                };
            }
        }
    }
}

/// The first of the k-blocks that this block takes, which are all unless K is split or spread, and
/// their number.
#[inline(always)]
fn share_of_k_blocks(cx: &Context, k_blocks: u32) -> (u32, u32) {
    let (spread_part, _) = cx.schedule.order.per_part.divide(isa::cluster_index());
    let part = if cx.split_k() > 1 { isa::cluster_rank() } else { spread_part };
    let (each, longer) = cx.schedule.order.ways.divide(k_blocks);
    (each * part + part.min(longer), each + u32::from(part < longer))
}
