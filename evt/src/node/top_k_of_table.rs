//! The softmax of the greatest values in rows that are too long for registers.
//!
//! A row is cut into groups of columns, and only the best of each is kept. Taking the best of all
//! then reads one group again, so the whole row is read just once.
#![allow(clippy::needless_range_loop, reason = "an iterator would unroll too late")]

use super::backend::require_needs;
use super::{Fragment, Full, Node, Profile, Site};
use crate::key::Key;
use crate::operand::{PerRowListOut, Table};
use crate::{audit, math};

const COLS: usize = 512;
const MOST: usize = 16;
/// Of one group. It is the node's span, so that the fragments of a row share each group's reads.
const GROUP_COLS: usize = 32;
const GROUPS: usize = COLS / GROUP_COLS;
/// The groups whose first reads are in flight together.
const GROUPS_AT_ONCE: usize = 4;

/// Lists the columns and the softmax of the `top` greatest of the first `experts` values in each row
/// of a table. The problem has that table's rows, and one column.
#[derive(Debug)]
pub(crate) struct TopKOfTable {
    logits: Table<f32, COLS>,
    experts: u32,
    top: u32,
    indices: PerRowListOut<i32, MOST>,
    weights: PerRowListOut<f32, MOST>,
}

/// The search along one row.
#[derive(Clone, Copy)]
struct Search {
    row: i32,
    /// The rank of the best that is left in each group. A fragment keeps those of the groups whose
    /// numbers are its columns.
    heads: [u64; GROUPS],
    greatest: Key,
    sum: f32,
    /// Latest first: shifting them along needs no index that is known only at run time.
    weights: [f32; MOST],
}

impl Search {
    const NEW: Self =
        Self { row: 0, heads: [0; _], greatest: Key::MISSING, sum: 0.0, weights: [0.0; _] };

    /// Makes the best of the fragments' offers the head of `group`.
    #[inline(always)]
    fn set_head<const N: usize>(&mut self, site: &impl Site<N>, group: u32, offer: u64) {
        let head = site.across_row(offer, u64::max);
        for i in 0..site.run(GROUPS) {
            let is_kept_here = site.col(TopKOfTable::PROFILE, i) == group;
            self.heads[i] = if is_kept_here { head } else { self.heads[i] };
        }
    }

    /// Adds the best of the heads to the softmax, and returns its rank.
    #[inline(always)]
    fn take<const N: usize>(&mut self, site: &impl Site<N>) -> u64 {
        let mut offer = 0;
        for i in 0..site.run(GROUPS) {
            offer = offer.max(self.heads[i]);
        }
        let winner = site.across_row(offer, u64::max);
        let (key, _) = Key::and_place(winner);
        self.greatest = Key(self.greatest.0.max(key.0));
        for at in (1..MOST).rev() {
            self.weights[at] = self.weights[at - 1];
        }
        self.weights[0] = key.weight(self.greatest);
        self.sum += self.weights[0];
        winner
    }
}

/// How many columns element `i` lies after the fragment's first.
#[inline(always)]
fn offset<const N: usize>(site: &impl Site<N>, i: usize) -> i32 {
    let col = |i| site.col(TopKOfTable::PROFILE, i);
    col(i).wrapping_sub(col(0)).cast_signed()
}

/// In the order of [`Key`], but in fewer instructions than it takes to make one.
#[inline(always)]
fn is_at_least(a: f32, b: f32) -> bool {
    (a >= b) | a.is_nan()
}

impl TopKOfTable {
    #[inline(always)]
    pub fn new(
        logits: Table<f32, COLS>,
        experts: u32,
        top: u32,
        indices: PerRowListOut<i32, MOST>,
        weights: PerRowListOut<f32, MOST>,
    ) -> Self {
        audit::record(|audit| {
            audit.row_tables |= 1 << logits.index;
            let cols = audit.cols;
            let mut require = |name, expected, most: usize, found: u32| {
                let holds = (1..=most).contains(&(found as usize));
                audit.require(holds, name, expected, most as u64, found.into());
            };
            require("experts", "from 1 to the width of `logits`", COLS, experts);
            require("top", "from 1 to the longest list", MOST, top);
            require("b", "the one row of a product that is not used", 1, cols);
        });
        Self { logits, experts, top, indices, weights }
    }

    /// The greatest rank in this fragment's share of a group, of those that are less than `taken`.
    #[inline(always)]
    fn best_of<const N: usize>(
        &self,
        site: &impl Site<N>,
        row: i32,
        group: u32,
        taken: Option<u64>,
    ) -> u64 {
        let words = self.logits.read_block::<GROUP_COLS, N>(site, row, group);
        // Columns count from the fragment's first in the group, so that each element's is a constant.
        let first = group * GROUP_COLS as u32 + site.col(Self::PROFILE, 0);
        let from_first = |col: u32| col.wrapping_sub(first).cast_signed();
        let taken = taken.map(Key::and_place).map(|(key, col)| (key.value(), from_first(col)));
        let (mut best, mut place) = (f32::NEG_INFINITY, -1);
        // Backwards, so that the first of equal values stays.
        for back in 0..site.run(GROUP_COLS) {
            let i = site.run(GROUP_COLS) - 1 - back;
            let (value, at) = (f32::from_bits(words[i]), offset(site, i));
            let is_left = taken.is_none_or(|(taken, taken_at)| {
                !is_at_least(value, taken) | (at > taken_at) & is_at_least(taken, value)
            });
            let wins = is_left & (at < from_first(self.experts)) & is_at_least(value, best);
            (best, place) = if wins { (value, at) } else { (best, place) };
        }
        // A mask makes it missing if none is left. A branch would hold up the next group's reads.
        let key = Key(Key::of(best).0 & !(place >> 31).cast_unsigned());
        key.rank(first.wrapping_add_signed(place))
    }

    /// Writes the lists of the fragment's first `ROWS` rows. Their steps alternate, so that each row's
    /// work fills the other's waits.
    #[inline(always)]
    fn search<const ROWS: usize, const N: usize>(&self, site: &mut impl Site<N>) {
        let mut rows = [Search::NEW; ROWS];
        for r in 0..ROWS {
            rows[r].row = site.row(r).cast_signed();
        }
        for turn in 0..self.experts.div_ceil((GROUPS_AT_ONCE * GROUP_COLS) as u32) {
            let group = |at: usize| turn * GROUPS_AT_ONCE as u32 + at as u32;
            let mut offers = [[0; GROUPS_AT_ONCE]; ROWS];
            for at in 0..ROWS * GROUPS_AT_ONCE {
                let (r, at) = (at % ROWS, at / ROWS);
                offers[r][at] = self.best_of(site, rows[r].row, group(at), None);
            }
            for at in 0..ROWS * GROUPS_AT_ONCE {
                let (r, at) = (at % ROWS, at / ROWS);
                rows[r].set_head(site, group(at), offers[r][at]);
            }
        }

        for place in 0..self.top {
            let (mut winners, mut cols) = ([0; ROWS], [0; ROWS]);
            for r in 0..ROWS {
                winners[r] = rows[r].take(site);
            }
            for r in 0..ROWS {
                let (key, col) = Key::and_place(winners[r]);
                cols[r] = if key == Key::MISSING { -1 } else { col.cast_signed() };
                let group = col / GROUP_COLS as u32 % GROUPS as u32;
                let offer = self.best_of(site, rows[r].row, group, Some(winners[r]));
                // A missing key's value is NaN, below which the whole group would be left again.
                rows[r].set_head(site, group, offer.min(winners[r]));
            }
            self.indices.write(site, place, [cols[0], cols[ROWS - 1]]);
        }

        let inverses = [math::recip(rows[0].sum), math::recip(rows[ROWS - 1].sum)];
        for age in 0..MOST {
            if let Some(place) = self.top.checked_sub(age as u32 + 1) {
                let weight = |r: usize| rows[r % ROWS].weights[age] * inverses[r];
                self.weights.write(site, place, [weight(0), weight(1)]);
            }
        }
    }
}

impl Node for TopKOfTable {
    type Value = ();
    const PROFILE: Profile = Profile::of::<Full>().whole_rows(GROUP_COLS).writing().costing(200);
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<(), N> {
        require_needs(self, site);
        // With the few rows of decoding, one warp's instructions are all of the launch's time.
        if site.may_have_second_row() {
            self.search::<2, N>(site);
        } else {
            self.search::<1, N>(site);
        }
        Fragment::splat(())
    }
}
