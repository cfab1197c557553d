//! A and B as matrices in memory. Batches, groups and pointer arrays differ only at run time.

use super::Source;
use crate::block::{Context, Tile, map_group};
use crate::spec::{Matrix, View};

pub struct Matrices;

impl Source for Matrices {
    #[inline(always)]
    fn origins(cx: &Context, tile: &Tile) -> [[u32; 2]; 2] {
        let group = |view| map_group(view, tile.group);
        [[tile.row, group(&cx.problem.a)], [tile.col, group(&cx.problem.b)]]
    }

    #[inline(always)]
    unsafe fn matrix(cx: &Context, view: &View, tile: &Tile) -> Matrix {
        cx.matrix(view, tile.group)
    }
}
