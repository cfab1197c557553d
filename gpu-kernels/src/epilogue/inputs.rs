//! Matrix inputs, which reach a warp through its own ring of buffers, a chunk to each.

use super::boxes::{Box, Piece};
use super::{Corner, Work};
use super::{direct, pixels, units};
use crate::block::{Barrier, Config, Context, await_copies};
use crate::isa;
use crate::spec::launch::{MAX_DEPTH, SLAB_ROWS};
use evt_core::__private::{Operand, Signature, TypeSet, decode_pair};
use evt_core::element::{DType, Element, bf16, e4m3, e5m2, f16};
use evt_core::node::Fragment;

#[derive(Default)]
pub struct Inputs {
    /// How many chunks the warp has taken since the launch began.
    taken: u32,
}

#[inline(always)]
fn is_active(cx: &Context, work: &Work) -> bool {
    cx.shape.boxed_inputs & work.present != 0
}

/// Calls `each` for the boxes of a chunk whose operands go by TMA or in units, or for those that do not.
#[inline(always)]
fn for_each_piece<C: Config>(
    cx: &Context,
    work: &Work,
    corner: Corner,
    buffer: u32,
    by_tma: bool,
    mut each: impl FnMut(Piece),
) {
    for at in 0..const { C::SHAPE.boxed_inputs.count_ones() as usize } {
        let operand = const { &C::SHAPE.input_list }[at];
        let placed = &cx.operands[operand];
        let dtype = C::Epilogue::OPERANDS[operand].ty.types.narrow(placed.slot.view.dtype);
        let first = Box::new(cx, buffer + placed.placement.shared, dtype.bytes() as u32);
        let wanted = work.has(operand) & (work.has_map(operand) == by_tma);
        if !wanted {
            continue;
        }
        let cols = cx.shape.parts(operand) * cx.shape.chunk_cols;
        let (mut col, mut to) = (0, first);
        while col < cols {
            let corner = Corner { col: corner.col + col % cx.shape.chunk_cols, ..corner };
            each(Piece { operand, part: col / cx.shape.chunk_cols, corner, shared: to });
            (col, to) = (col + to.cols, to.after(1));
        }
    }
}

impl Inputs {
    /// The buffer and the barrier of the chunk that is `ahead` after the next to be taken.
    #[inline(always)]
    fn place(&self, cx: &Context, work: &Work, ahead: u32) -> (u32, u32) {
        let depth = cx.schedule.input_depth;
        let index = self.taken.wrapping_add(ahead) & (depth - 1);
        let buffer = cx.shared(cx.schedule.inputs)
            + (work.position.warp * depth + index) * cx.schedule.input_bytes;
        (buffer, Barrier::Input.at(cx, work.position.warp * MAX_DEPTH + index))
    }

    /// Requests chunk `number` of the work, which is `ahead` after the next to be taken.
    #[inline]
    unsafe fn request<C: Config>(&self, cx: &Context, work: &Work, number: u32, ahead: u32) {
        let mut slab = u32::from(number >= work.cover.chunks);
        for later in 2..C::SHAPE.slabs() as u32 {
            slab += u32::from(number >= later * work.cover.chunks);
        }
        let corner = work.corner(cx, slab, number - slab * work.cover.chunks);
        let (buffer, barrier) = self.place(cx, work, ahead);
        if const { C::SHAPE.is_multistage() } {
            return for_each_piece::<C>(cx, work, corner, buffer, true, |piece| {
                units::load(cx, work, piece)
            });
        }
        let mut bytes = 0;
        for_each_piece::<C>(cx, work, corner, buffer, true, |piece| {
            let ((map, at), to) = (piece.in_map(cx, work), piece.shared);
            if isa::elect_one() {
                isa::tma_load(to.address, map, at, barrier, cx.schedule.input_eviction.0);
            }
            bytes += SLAB_ROWS * to.line_bytes();
        });
        if isa::elect_one() {
            isa::mbarrier_arrive_expecting(barrier, bytes);
        }
    }

    #[inline]
    pub unsafe fn start<C: Config>(&self, cx: &Context, work: &Work) {
        if !is_active(cx, work) {
            return;
        }
        if const { C::SHAPE.is_multistage() } {
            // Every buffer has a group of copies, even an empty one, so that counting groups counts chunks.
            for number in 0..cx.schedule.input_depth {
                if number < work.cover.slabs * work.cover.chunks {
                    self.request::<C>(cx, work, number, number);
                }
                isa::commit_copies();
            }
            return;
        }
        // Asking L2 for the chunks that the ring cannot yet hold only holds up A and B.
        for number in
            0..isa::opaque((work.cover.slabs * work.cover.chunks).min(cx.schedule.input_depth))
        {
            self.request::<C>(cx, work, number, number);
        }
    }

    /// Waits for the chunk at `corner`, and returns its buffer.
    #[inline]
    pub unsafe fn acquire<C: Config>(&self, cx: &Context, work: &Work, corner: Corner) -> u32 {
        if !is_active(cx, work) {
            return 0;
        }
        let (buffer, barrier) = self.place(cx, work, 0);
        for_each_piece::<C>(cx, work, corner, buffer, false, |piece| {
            match const { C::SHAPE.convolves() } {
                true => pixels::load(cx, work, piece),
                false => direct::load(cx, work, piece),
            }
        });
        if const { C::SHAPE.is_multistage() } {
            await_copies(cx.schedule.input_depth - 1);
        } else {
            isa::mbarrier_wait(barrier, u32::from(self.taken & cx.schedule.input_depth != 0));
        }
        isa::sync_warp();
        buffer
    }

    /// Ends the use of chunk `number`, and refills its buffer.
    #[inline]
    pub unsafe fn release<C: Config>(&mut self, cx: &Context, work: &Work, number: u32) {
        if !is_active(cx, work) {
            return;
        }
        self.taken = self.taken.wrapping_add(1);
        let depth = cx.schedule.input_depth;
        isa::sync_warp();
        if number + depth < work.cover.slabs * work.cover.chunks {
            self.request::<C>(cx, work, number + depth, depth - 1);
        }
        if const { C::SHAPE.is_multistage() } {
            isa::commit_copies();
        }
    }
}

/// Reads a fragment from an operand's boxes.
#[inline]
pub unsafe fn read<C: Config, O: Operand, const N: usize>(
    cx: &Context,
    address: u32,
    dtype: DType,
) -> Fragment<u32, N> {
    // Each branch has a constant type, so that a type chosen at run time costs one test a chunk.
    macro_rules! branches {
        ($($element:ty),*) => {$(
            if const { O::TYPE.types.contains(<$element>::DTYPE) } {
                if const { matches!(O::TYPE.types, TypeSet::One(_)) } || dtype == <$element>::DTYPE {
                    return read_as::<C, O, $element, N>(cx, address);
                }
            }
        )*};
    }
    branches!(bf16, f16, e4m3, e5m2, i8, u8);
    read_as::<C, O, f32, N>(cx, address)
}

#[inline]
unsafe fn read_as<C: Config, O: Operand, T: Element, const N: usize>(
    cx: &Context,
    address: u32,
) -> Fragment<u32, N> {
    let dtype = T::DTYPE;
    let first = Box::new(cx, address, dtype.bytes() as u32);
    let per_box = first.cols as usize / 16;
    let mut words = Fragment::splat(0);
    for sixteen in 0..const { C::SHAPE.operand_len(&O::TYPE) / 4 } {
        let (from, within) = (first.after((sixteen / per_box) as u32), sixteen % per_box);
        let matrices =
            if dtype.bytes() == 2 { isa::load_matrices(from.matrices(within)) } else { [0; 4] };
        for at in 0..4 {
            let (r, eight) = (at % 2, at / 2);
            let pair = from.pair(r, 2 * within + eight);
            let i = 4 * sixteen + 2 * eight;
            [words[r][i], words[r][i + 1]] = match const { size_of::<T>() } {
                1 => decode_pair(dtype, isa::load_shared::<u16>(pair).into()),
                2 => decode_pair(dtype, matrices[at]),
                _ => {
                    let both: u64 = isa::load_shared(pair);
                    [both as u32, (both >> 32) as u32]
                }
            };
        }
    }
    words
}
