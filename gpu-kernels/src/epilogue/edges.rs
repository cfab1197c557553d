//! Copies a chunk's last row and column into the places past them.

use super::{Corner, Work};
use crate::block::{Config, lane};
use crate::isa;
use evt_core::node::Fragment;

/// The chunk must have an element inside the matrix, and the whole warp must call this.
#[inline]
pub unsafe fn repeat<C: Config, const N: usize>(
    work: &Work,
    corner: Corner,
    parts: usize,
    mut words: Fragment<u32, N>,
) -> Fragment<u32, N> {
    let narrow = C::SHAPE.pairing.narrow_len(N);
    if !work.cover.whole_rows {
        let last = work.tile.end_row - 1 - corner.row;
        let holder = last % 8 * 4 + lane() % 4;
        for i in 0..N {
            if i < narrow * parts {
                let offer = if last < 8 { words[0][i] } else { words[1][i] };
                let edge = isa::shuffle_from(offer, holder);
                words[0][i] = if lane() / 4 > last { edge } else { words[0][i] };
                words[1][i] = if lane() / 4 + 8 > last { edge } else { words[1][i] };
            }
        }
    }
    if !work.cover.whole_cols {
        let last = work.tile.cols - 1 - corner.col;
        let holder = lane() / 4 * 4 + last % 8 / 2;
        let col = |i: usize| lane() % 4 * 2 + (i / 2 * 8 + i % 2) as u32;
        for at in 0..2 * parts {
            let (r, first) = (at % 2, at / 2 * narrow);
            let mut offer = 0;
            for i in 0..narrow {
                offer |= if col(i) == last { words[r][first + i] } else { 0 };
            }
            let edge = isa::shuffle_from(offer, holder);
            for i in 0..narrow {
                words[r][first + i] = if col(i) > last { edge } else { words[r][first + i] };
            }
        }
    }
    words
}
