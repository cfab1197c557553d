//! The loop over K that accumulates in the tensor cores.
//!
//! A warp reads each slice while it multiplies the one before, also across the meeting between two
//! k-blocks, so the tensor cores have work while the block meets.

use super::operands::{Reader, SIXTEENS, SLABS, SLICES, accumulate};
use crate::block::Accumulators;
use crate::isa;
use crate::load::{Copier, Staging};

type Readers<'a, L> = (Reader<'a, L, 0>, Reader<'a, L, 1>);

/// A warp's fragments of 32 bytes of K.
struct Slice {
    a: [[u32; 4]; SLABS],
    b: [[u32; 4]; SIXTEENS],
}

impl Slice {
    #[inline]
    unsafe fn read<L: Staging>(copier: &Copier<L>, (a, b): &Readers<L>, index: usize) -> Self {
        let (shape, stage) = (L::shape(copier.cx), copier.address());
        let mut slice = Self { a: [[0; 4]; _], b: [[0; 4]; _] };
        for slab in 0..shape.slabs() {
            slice.a[slab] = a.read(stage, slab, index);
        }
        for sixteen in 0..shape.variant.cols / 16 {
            slice.b[sixteen] = b.read(stage, sixteen, index);
        }
        slice
    }

    /// Adds its product, and becomes the `next` slice of the stage. Each fragment of B takes the registers
    /// of the one just used.
    #[inline]
    unsafe fn multiply<L: Staging>(
        &mut self,
        copier: &Copier<L>,
        readers: &Readers<L>,
        next: Option<usize>,
        results: &mut Accumulators,
    ) {
        let (shape, stage, a) = (L::shape(copier.cx), copier.address(), self.a);
        if let Some(index) = next {
            for slab in 0..shape.slabs() {
                self.a[slab] = readers.0.read(stage, slab, index);
            }
        }
        for sixteen in 0..shape.variant.cols / 16 {
            for turn in 0..2 * shape.slabs() {
                // To and fro, so that each instruction shares an operand with the one before.
                let half = turn / shape.slabs();
                let slab = if half == 0 { turn } else { 2 * shape.slabs() - 1 - turn };
                let b = [self.b[sixteen][2 * half], self.b[sixteen][2 * half + 1]];
                accumulate::<L>(copier.cx, results, [slab, 2 * sixteen + half], a[slab], b);
            }
            if let Some(index) = next {
                self.b[sixteen] = readers.1.read(stage, sixteen, index);
            }
        }
    }
}

/// One k-block by itself, in few registers.
#[inline]
pub unsafe fn k_block<L: Staging>(copier: &Copier<L>, results: &mut Accumulators) {
    let (cx, position) = (copier.cx, copier.position);
    let readers = (Reader::new(cx, position), Reader::new(cx, position));
    for index in 0..isa::opaque(SLICES as u32) as usize {
        Slice::read(copier, &readers, index % SLICES).multiply(copier, &readers, None, results);
    }
}

/// The k-blocks must be [smooth](Copier::smooth_k_blocks), and at least one. It reads a slice past the last,
/// since a way out before that would cost registers and a branch.
#[inline]
pub unsafe fn run<L: Staging>(
    copier: &mut Copier<L>,
    mut k_blocks: u32,
    results: &mut Accumulators,
) {
    let (cx, position) = (copier.cx, copier.position);
    let readers = (Reader::new(cx, position), Reader::new(cx, position));
    let mut slice = Slice::read(copier, &readers, 0);
    loop {
        copier.aim_smoothly();
        copier.copy::<0, 3>();
        slice.multiply(copier, &readers, Some(1), results);
        copier.copy::<1, 3>();
        slice.multiply(copier, &readers, Some(2), results);
        copier.copy::<2, 3>();
        slice.multiply(copier, &readers, Some(3), results);
        copier.turn();
        slice.multiply(copier, &readers, Some(0), results);
        k_blocks -= 1;
        if k_blocks == 0 {
            return;
        }
    }
}
