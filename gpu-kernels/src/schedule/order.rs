//! Which tiles a block computes.
//!
//! The tiles of all groups, each as large as a cluster's, are numbered in one sequence that the
//! clusters take in turn, but for any that are streamed. The assignment is fixed, so that reductions
//! are deterministic.

use super::spread_k;
use super::stream_k::Share;
use crate::block::{Context, Tile, lane};
use crate::isa::sm90;
use crate::spec::sm90::SpreadPhase;
use crate::spec::{Group, Grouping};

pub struct Scheduler {
    /// The number of this cluster's next tile.
    next: u32,
    /// A group that is not after that tile's, and the number of its first tile.
    group: u32,
    group_start: u32,
    streamed: Share,
}

/// Whether the groups' sizes are in global memory.
#[inline(always)]
pub fn reads_sizes(cx: &Context) -> bool {
    cx.problem.grouping != Grouping::Batches || cx.problem.valid_rows != 0
}

#[inline(always)]
fn log2(power_of_two: u32) -> u32 {
    (power_of_two - 1).count_ones()
}

/// A true division takes a warp some 250 cycles, and a launch's first load waits for several. Most
/// of those are of a smaller number, or by a power of two.
#[inline(always)]
fn quotient(number: u32, divisor: u32) -> u32 {
    if (number < divisor) | (divisor & (divisor - 1) == 0) {
        return if number < divisor { 0 } else { number >> log2(divisor) };
    }
    core::hint::cold_path();
    number / sm90::opaque(divisor).max(1)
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
        let cluster = sm90::cluster_index();
        let next = cluster - spread_part(cx) * cx.schedule.spread.tiles;
        Self { next, group: 0, group_start: 0, streamed: Share::of(cx, cluster) }
    }

    /// The block's next tile, less its stage.
    #[inline]
    pub unsafe fn next(&mut self, cx: &Context) -> Option<Tile> {
        let mut streamed_k_blocks = None;
        let (group, [rows, cols]) = if reads_sizes(cx) && cx.problem.groups > 0 {
            let group = self.search_groups(cx);
            (group, grid(cx, &group))
        } else {
            // Only sizes that the host knows are streamed.
            if Share::covers(cx, self.next) {
                let (number, k_blocks) = self.streamed.take(cx)?;
                (self.next, streamed_k_blocks) = (number, Some(k_blocks));
            }
            let whole = cx.problem.whole();
            let [rows, cols] = grid(cx, &whole);
            self.group = quotient(self.next, (rows * cols).max(1));
            self.group_start = self.group * rows * cols;
            (whole, [rows, cols])
        };
        let number = self.next.wrapping_sub(self.group_start);
        if (self.group >= cx.problem.groups) | (number >= rows * cols) {
            return None;
        }
        // A cluster that splits K has one tile, even if overlapping groups make more than the grid holds.
        self.next = if cx.split_k() > 1 { u32::MAX } else { self.next + sm90::cluster_count() };

        // Down the columns of a band of rows, and back along the next band.
        let band = quotient(number, cx.schedule.band * cols);
        let height = (rows - band * cx.schedule.band).min(cx.schedule.band);
        let within = number - band * cx.schedule.band * cols;
        let along = quotient(within, height);
        let row = band * cx.schedule.band + within - along * height;
        let col = if band.is_multiple_of(2) { along } else { cols - 1 - along };

        let ([along_m, along_n], [place_m, place_n]) = (cx.schedule.cluster, cx.multicast_place());
        let k_blocks = (group.end_k - group.first_k).div_ceil(cx.shape.k_block_depth());
        let (first_k_block, k_blocks) =
            streamed_k_blocks.unwrap_or_else(|| share_of_k_blocks(cx, k_blocks));
        let row = group.first_row + (row * along_m + place_m) * cx.schedule.tile_rows;
        Some(Tile {
            group: self.group,
            row,
            col: (col * along_n + place_n) * cx.tile_cols(),
            first_row: group.first_row,
            end_row: group.end_row.min(row + cx.schedule.tile_rows),
            cols: group.cols,
            first_k: group.first_k + first_k_block * cx.shape.k_block_depth(),
            end_k: group.end_k,
            k_blocks,
            ..Tile::default()
        })
    }

    /// Moves to the group that holds the next tile, if any does, looking at 32 groups at a time.
    #[inline]
    unsafe fn search_groups(&mut self, cx: &Context) -> Group {
        loop {
            let mine = self.group + lane();
            let group = cx.group(mine.min(cx.problem.groups.saturating_sub(1)));
            let group =
                Group { cols: if mine < cx.problem.groups { group.cols } else { 0 }, ..group };
            sm90::sync_warp();
            let [rows, cols] = grid(cx, &group);
            let mut end = rows * cols;
            for level in 0..5 {
                let before = sm90::shuffle_from(end, lane().wrapping_sub(1 << level) % 32);
                end = if lane() >= 1 << level { end.saturating_add(before) } else { end };
            }
            let end = end.saturating_add(self.group_start);
            let passed = sm90::warp_sum(u32::from(end <= self.next));
            if passed > 0 {
                self.group_start = sm90::shuffle_from(end, passed - 1);
                self.group += passed;
            }
            if passed < 32 || self.group >= cx.problem.groups {
                let found = |word| sm90::shuffle_from(word, passed % 32);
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

/// Which part of a spread K this cluster takes, or 0.
#[inline(always)]
fn spread_part(cx: &Context) -> u32 {
    if !spread_k::is_in(cx, SpreadPhase::Deposit, 0) {
        return 0;
    }
    core::hint::cold_path();
    sm90::cluster_index() / sm90::opaque(cx.schedule.spread.tiles).max(1)
}

/// The first of the k-blocks that this block takes when K is split or spread, and their number.
#[inline(always)]
fn share_of_k_blocks(cx: &Context, k_blocks: u32) -> (u32, u32) {
    let (ways, rank) = match cx.split_k() {
        2.. => (cx.split_k(), sm90::cluster_rank()),
        _ if cx.schedule.spread.ways > 1 => (cx.schedule.spread.ways, spread_part(cx)),
        _ => return (0, k_blocks),
    };
    let each = quotient(k_blocks, ways);
    let longer = k_blocks - each * ways;
    (each * rank + rank.min(longer), each + u32::from(rank < longer))
}
