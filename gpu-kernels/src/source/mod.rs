//! What A and B are.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

pub mod gathered;
pub mod group_scales;
mod matrices;
pub mod patches;
pub mod scales;

pub use matrices::Matrices;

use crate::block::{Context, Tile};
use crate::spec::{Matrix, View};

/// Tells the loaders where a tile's rows of A and of B lie.
pub trait Source {
    /// For TMA: of A and of B, the tile's first row and its third coordinate in the tensor map.
    fn origins(cx: &Context, tile: &Tile) -> [[u32; 2]; 2];
    /// For plain loads: the matrix that holds the tile's rows of `view`, which is A or B.
    unsafe fn matrix(cx: &Context, view: &View, tile: &Tile) -> Matrix;
}
