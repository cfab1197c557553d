//! The loop over K that accumulates in the tensor cores.
//!
//! A warp reads each slice while it multiplies the one before, also across the meeting between two
//! k-blocks, so the tensor cores have work while the block meets.

use super::operands::{Reader, SIXTEENS, SLABS, SLICES, accumulate};
use crate::block::{Accumulators, Context};
use crate::isa;
use crate::load::{Copier, Staging};

/// A warp's fragments of 32 bytes of K.
#[derive(Clone, Copy)]
struct Slice {
    a: [[u32; 4]; SLABS],
    b: [[u32; 4]; SIXTEENS],
}

impl Slice {
    #[inline]
    unsafe fn read<L: Staging>(
        copier: &Copier<L>,
        (a, b): &(Reader<L, 0>, Reader<L, 1>),
        index: usize,
    ) -> Self {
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

    #[inline]
    unsafe fn multiply<L: Staging>(&self, cx: &Context, results: &mut Accumulators) {
        let shape = L::shape(cx);
        for eight in 0..shape.variant.cols / 8 {
            let words = self.b[eight / 2];
            let b = [words[eight % 2 * 2], words[eight % 2 * 2 + 1]];
            for turn in 0..shape.slabs() {
                // To and fro, so that each instruction shares an operand with the one before.
                let slab = if eight % 2 == 0 { turn } else { shape.slabs() - 1 - turn };
                accumulate::<L>(cx, results, [slab, eight], self.a[slab], b);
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
        Slice::read(copier, &readers, index % SLICES).multiply::<L>(cx, results);
    }
}

/// The k-blocks must be [smooth](Copier::smooth_k_blocks). A share of one's copies goes with each slice.
#[inline]
pub unsafe fn run<L: Staging>(
    copier: &mut Copier<L>,
    mut k_blocks: u32,
    results: &mut Accumulators,
) {
    let (cx, position) = (copier.cx, copier.position);
    let readers = (Reader::new(cx, position), Reader::new(cx, position));
    let mut first = Slice::read(copier, &readers, 0);
    loop {
        let second = Slice::read(copier, &readers, 1);
        copier.copy::<1, 4>();
        first.multiply::<L>(cx, results);

        let third = Slice::read(copier, &readers, 2);
        copier.copy::<2, 4>();
        second.multiply::<L>(cx, results);

        let fourth = Slice::read(copier, &readers, 3);
        copier.copy::<3, 4>();
        third.multiply::<L>(cx, results);

        k_blocks -= 1;
        if k_blocks == 0 {
            return fourth.multiply::<L>(cx, results);
        }
        copier.turn_smoothly();
        first = Slice::read(copier, &readers, 0);
        copier.copy::<0, 4>();
        fourth.multiply::<L>(cx, results);
    }
}
