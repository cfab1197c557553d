//! Drives the tree over one warp's share of a tile.
//!
//! A warp holds a *slab* of 16 rows from each 64, or in a squad from each 16 or 32, and visits it in *chunks* of columns. It has
//! its own buffers, so warps meet only to finish reductions. The loop over chunks stays rolled
//! for all but the cheapest trees, so that they fit the instruction cache and compile quickly.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod boxes;
mod cover;
mod direct;
mod edges;
mod fragments;
mod inputs;
mod narrow;
mod outputs;
pub mod partials;
mod pixels;
mod reductions;
pub mod site;
pub mod totals;
mod units;
mod work;

pub use cover::Cover;

use crate::block::{Accumulators, Barrier, Config, Context, Cursor, Tile};
use crate::isa;
use crate::schedule::WarpPosition;
use core::marker::PhantomData;
use evt_core::__private::{MAX_OPERANDS, Scope, Signature};
use evt_core::node::Fragment;
use fragments::{fragment, later_fragment, summed};
use inputs::Inputs;
use outputs::Outputs;
use site::Visit;
use work::{Corner, Work};

/// The states of each operand's reduction, for a thread's two rows. Only those in use take
/// registers.
type Cells = [[[u32; 4]; 2]; MAX_OPERANDS];

/// What a warp keeps from tile to tile.
pub struct Epilogue<'a, C> {
    cx: &'a Context<'a>,
    inputs: Inputs,
    outputs: Outputs,
    cells: Cells,
    /// The words of the current tile's scalars.
    scalars: [u32; MAX_OPERANDS],
    config: PhantomData<C>,
}

impl<'a, C: Config> Epilogue<'a, C> {
    /// Whether a copy of the tree for each chunk costs less than a loop. Each copy would also hold the
    /// bookkeeping of any matrix input that must be read.
    const UNROLLS: bool =
        C::Epilogue::NEEDS.cost <= 10 && C::SHAPE.boxed_inputs == C::SHAPE.optional_inputs;

    #[inline(always)]
    pub unsafe fn new(cx: &'a Context<'a>, warp: u32) -> Self {
        let (inputs, outputs) = (Inputs::default(), Outputs::default());
        let cells = reductions::identities::<C>(cx, warp);
        Self { cx, inputs, outputs, cells, scalars: [0; _], config: PhantomData }
    }

    /// Starts loading the tile's matrix inputs, to arrive during its mainloop.
    #[inline(always)]
    pub unsafe fn prefetch(&mut self, position: WarpPosition, cursor: Cursor, tile: &Tile) {
        if C::SHAPE.boxed_inputs & !C::SHAPE.unsupported != 0 && self.cx.schedule.input_depth != 0 {
            cursor.wait_written(self.cx, Barrier::Loaded);
            self.inputs.start::<C>(
                self.cx,
                &Work::new::<C>(self.cx, position, Tile::record(self.cx, cursor), tile),
            );
        }
    }

    /// The same in a multistage block, whose buffers are its stages, and so after its mainloop.
    #[inline(always)]
    pub unsafe fn fetch(&mut self, position: WarpPosition, record: u32, tile: &Tile) {
        if C::SHAPE.boxed_inputs != 0 {
            self.inputs.start::<C>(self.cx, &Work::new::<C>(self.cx, position, record, tile));
        }
    }

    /// Where other blocks share the tile's K, `hand_on` deals with them, and says if there is more to do.
    #[inline(always)]
    pub unsafe fn run(
        &mut self,
        position: WarpPosition,
        record: u32,
        tile: &Tile,
        results: &Accumulators,
        hand_on: impl FnOnce() -> bool,
    ) {
        let work = Work::new::<C>(self.cx, position, record, tile);
        for at in 0..const { C::Epilogue::OPERANDS.len() } {
            if C::SHAPE.scalars >> at & 1 != 0 {
                self.scalars[at] =
                    isa::uniform(isa::load_shared(record + self.cx.operands[at].placement.shared));
            }
        }
        // With one warp to a scheduler, nothing hides the 80 cycles that skipping a slow route takes.
        // So the usual tile has its own copy of the tree, compiled without them. A wide fragment is a
        // tile or half of one, so there is little to loop over or to skip.
        if const { C::SHAPE.fragment_len() <= 16 } && work.cover.is_plain {
            match const { C::SHAPE.fragment_len() } {
                8 => self.visit_plain::<8>(&work, results),
                _ => self.visit_plain::<16>(&work, results),
            }
        } else if work.cover.is_plain || hand_on() {
            match const { C::SHAPE.fragment_len() } {
                8 => self.visit_rolled::<8>(&work, results),
                16 => self.visit_rolled::<16>(&work, results),
                24 => self.visit_unrolled::<24>(&work, results),
                32 => self.visit_unrolled::<32>(&work, results),
                48 => self.visit_unrolled::<48>(&work, results),
                _ => self.visit_unrolled::<64>(&work, results),
            }
        } else {
            return;
        }
        reductions::finish_columns::<C>(self.cx, &work);
    }

    #[inline(always)]
    unsafe fn visit_plain<const N: usize>(&mut self, work: &Work, results: &Accumulators) {
        if const { Self::UNROLLS || C::SHAPE.slabs() * C::SHAPE.chunks() == 1 } {
            self.visit_unrolled::<N>(&work.as_plain::<C>(), results);
        } else if const { C::SHAPE.optional_outputs != 0 } && work.is_complete::<C>() {
            // With no branch between the outputs, ptxas fills each one's waits with the others' work.
            self.visit_rolled::<N>(&work.as_complete::<C>(), results);
        } else {
            self.visit_rolled::<N>(&work.as_plain::<C>(), results);
        }
    }

    #[inline(always)]
    unsafe fn visit_unrolled<const N: usize>(&mut self, work: &Work, results: &Accumulators) {
        for at in 0..const { C::SHAPE.slabs() * C::SHAPE.chunks() } {
            let (slab, chunk) = ((at / C::SHAPE.chunks()) as u32, (at % C::SHAPE.chunks()) as u32);
            if (slab < work.cover.slabs) & (chunk < work.cover.chunks) {
                self.visit(work, slab, chunk, fragment::<C, N>(results, at, |word| word));
            }
        }
    }

    #[inline]
    unsafe fn visit_rolled<const N: usize>(&mut self, work: &Work, results: &Accumulators) {
        // The first fragment's registers are free once it is visited, so the rest pass through them.
        let (mut slab, mut chunk, mut own) = (0, 0, fragment::<C, N>(results, 0, |word| word));
        if work.cover.slabs == 0 {
            return;
        }
        loop {
            self.visit(work, slab, chunk, own);
            (slab, chunk) =
                if chunk + 1 == work.cover.chunks { (slab + 1, 0) } else { (slab, chunk + 1) };
            if const { C::SHAPE.slabs() * C::SHAPE.chunks() == 1 }
                || slab == isa::opaque(work.cover.slabs)
            {
                break;
            }
            own = later_fragment::<C, N>(results, slab * C::SHAPE.chunks() as u32 + chunk);
        }
    }

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
    unsafe fn visit<const N: usize>(
        &mut self,
        work: &Work,
        slab: u32,
        chunk: u32,
        own: Fragment<u32, N>,
    ) {
        let (cx, corner) = (self.cx, work.corner(self.cx, slab, chunk));
        let results =
            if work.is_split { summed::<C, N>(cx, work.position.split, slab, chunk) } else { own };
        let inputs = self.inputs.acquire::<C>(cx, work, corner);
        C::Epilogue::evaluate(&mut Visit::<C, N> {
            cx,
            work,
            corner,
            results,
            inputs,
            outputs: &mut self.outputs,
            cells: &mut self.cells,
            scalars: &self.scalars,
            scope: Scope::default(),
            config: PhantomData,
        });
        self.inputs.release::<C>(cx, work, slab * work.cover.chunks + chunk);
        if chunk + 1 == work.cover.chunks {
            reductions::finish_slab::<C>(cx, work, corner.row, &mut self.cells);
        }
    }

    /// Ends the warp's part in the launch.
    #[inline(always)]
    pub unsafe fn finish(&mut self, warp: u32) {
        totals::finish::<C>(self.cx, warp, &self.cells);
        if const { !C::SHAPE.is_multistage() } {
            isa::tma_store_wait::<0>();
        }
    }
}
