//! A and B as matrices in memory. Batches, groups and pointer arrays differ only at run time.

use super::Source;
use crate::block::{Context, Tile};
use crate::spec::launch::Feed;
use crate::spec::{Matrix, View};

pub struct Matrices;

impl Source for Matrices {
    #[inline(always)]
    fn origins(cx: &Context, tile: &Tile) -> [[u32; 2]; 2] {
        let group = |feed: Feed| if feed.is_batched { tile.group } else { 0 };
        [[tile.row, group(cx.schedule.a)], [tile.col, group(cx.schedule.b)]]
    }

    #[inline(always)]
    unsafe fn matrix(cx: &Context, view: &View, tile: &Tile) -> Matrix {
        cx.matrix(view, tile.group)
    }
}
