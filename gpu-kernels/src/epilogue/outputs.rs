//! Matrix outputs, which all leave a warp through its one ring of boxes.

use super::boxes::{Box, ByTma, Piece, Route};
use super::direct::Direct;
use super::pixels::ByPixel;
use super::units::InUnits;
use super::{Corner, Work};
use crate::block::{Config, Context};
use crate::isa;
use crate::spec::launch::box_cols;
use evt_core::__private::{Operand, encode, encode_pair};
use evt_core::element::{Element, Number};
use evt_core::node::Fragment;

#[derive(Default)]
pub struct Outputs {
    /// How many boxes the warp has filled since the launch began.
    filled: u32,
}

impl Outputs {
    #[inline]
    pub unsafe fn store<C: Config, O: Operand, T: Element, V: Number, const N: usize>(
        &mut self,
        cx: &Context,
        work: &Work,
        operand: usize,
        corner: Corner,
        values: &Fragment<V, N>,
    ) {
        let bytes = size_of::<T>() as u32;
        let (per_box, narrow) =
            (const { box_len::<C, T>() }, const { C::SHAPE.chunk_cols as usize / 4 });
        for at in 0..const { C::SHAPE.operand_len(&O::TYPE) / box_len::<C, T>() } {
            let first = at * per_box;
            let corner = Corner { col: corner.col + 4 * (first % narrow) as u32, ..corner };
            if first.is_multiple_of(narrow) || corner.col < work.tile.cols {
                let to = Box::new(cx, self.acquire(cx, work), bytes);
                fill::<C, T, V, N>(to, values, first);
                send::<C>(
                    cx,
                    work,
                    Piece { operand, part: (first / narrow) as u32, corner, shared: to },
                );
            }
        }
    }

    /// The address of the next box, once TMA has read what it held.
    #[inline(always)]
    unsafe fn acquire(&mut self, cx: &Context, work: &Work) -> u32 {
        let (warp, depth) = (work.position.warp, work.output_depth);
        if cx.shape.is_multistage() {
            // The warp reads its one box itself.
            isa::sync_warp();
            return cx.shared(cx.schedule.outputs) + warp * cx.shape.output_box_bytes;
        }
        if depth == 1 {
            isa::tma_store_wait::<0>();
        }
        isa::tma_store_wait::<1>();
        isa::sync_warp();
        let index = warp * depth + (self.filled & (depth - 1));
        self.filled = self.filled.wrapping_add(1);
        cx.shared(cx.schedule.outputs) + index * cx.shape.output_box_bytes
    }
}

/// How many elements of each row of a fragment one box holds.
const fn box_len<C: Config, T>() -> usize {
    box_cols(C::SHAPE.chunk_cols as usize, size_of::<T>()) / 4
}

/// Rounds a box's worth of elements, from `first` on, into it.
#[inline(always)]
unsafe fn fill<C: Config, T: Element, V: Number, const N: usize>(
    to: Box,
    values: &Fragment<V, N>,
    first: usize,
) {
    for sixteen in 0..const { box_len::<C, T>() / 4 } {
        let mut matrices = [0; 4];
        for at in 0..4 {
            let (r, eight) = (at % 2, 2 * sixteen + at / 2);
            let pair = [values[r][first + 2 * eight], values[r][first + 2 * eight + 1]];
            match const { size_of::<T>() } {
                1 => isa::store_shared(to.pair(r, eight), encode_pair(T::DTYPE, pair) as u16),
                2 if const { C::SHAPE.is_multistage() } => {
                    isa::store_shared(to.pair(r, eight), encode_pair(T::DTYPE, pair))
                }
                2 => matrices[at] = encode_pair(T::DTYPE, pair),
                _ => isa::store_shared(
                    to.pair(r, eight),
                    encode(T::DTYPE, pair[0]) | encode(T::DTYPE, pair[1]) << 32,
                ),
            }
        }
        if const { size_of::<T>() == 2 && !C::SHAPE.is_multistage() } {
            isa::store_matrices(to.matrices(sixteen), matrices);
        }
    }
}

#[inline]
unsafe fn send<C: Config>(cx: &Context, work: &Work, piece: Piece) {
    let in_units =
        work.has_map(piece.operand) & (work.cover.tma_sizes & piece.shared.element_bytes != 0);
    let has_tma = const { !C::SHAPE.is_multistage() };
    if has_tma {
        isa::fence_async_proxy();
    }
    isa::sync_warp();
    match (in_units, has_tma) {
        (true, true) => ByTma::store(cx, work, piece),
        (true, false) => InUnits::store(cx, work, piece),
        (false, _) if const { C::SHAPE.convolves() } => ByPixel::store(cx, work, piece),
        (false, _) => {
            core::hint::cold_path();
            Direct::store(cx, work, piece);
        }
    }
    // Every box is one bulk group, even an empty one, so that counting groups counts boxes.
    if has_tma {
        isa::tma_store_commit();
    }
}
