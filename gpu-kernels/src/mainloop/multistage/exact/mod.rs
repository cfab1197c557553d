//! K-blocks of `f32` inputs, on the CUDA cores.
//!
//! A thread has the rows and columns that the tensor cores would give it. Each sum is one chain of fused
//! multiply-adds in the order of K, whatever the tile and the layouts.

mod direct;
mod turned;
mod vector;

use crate::block::Accumulators;
use crate::load::{Copier, Panel, Staging};
use crate::spec::launch::K_BLOCK_BYTES;
use vector::Vector;

/// The elements of a line, and the lines of a transposed box.
const LINE: u32 = K_BLOCK_BYTES / 4;

/// The offset in a stage of the first value along K of a row of a panel's first part.
#[inline(always)]
fn start_of_row(panel: &Panel, row: u32) -> u32 {
    match panel.transposed {
        true => row / LINE * LINE * K_BLOCK_BYTES + row % LINE * 4,
        false => panel.place(row, 0),
    }
}

/// `left` is the rows and columns from the warp's first to the edge.
#[inline]
pub unsafe fn run<L: Staging>(
    copier: &mut Copier<L>,
    k_blocks: u32,
    left: [u32; 2],
    results: &mut Accumulators,
) {
    let (shape, is_inside) = (L::shape(copier.cx), (left[0] > 0) & (left[1] > 0));
    if shape.variant.is_large() {
        return copier.for_each_k_block(k_blocks, |copier| {
            turned::turn(copier);
            if is_inside {
                turned::k_block(copier, results);
            }
        });
    }
    let mut vector = Vector::gather(shape, left, results);
    copier.for_each_k_block(k_blocks, |copier| match () {
        () if !is_inside => {}
        () if vector.is_needed() => vector.k_block(copier),
        () => direct::k_block(copier, left, results),
    });
    vector.scatter(shape, results);
}
