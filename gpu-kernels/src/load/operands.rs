//! Puts a tile's scalars and vectors in its record, as 32-bit words.
//!
//! Types, strides, edges and the choice of host or device are all settled here, off the
//! consumers' path.

use crate::block::{Config, Context, Tile, for_each_operand, per_col_offset};
use crate::isa;
use crate::isa::elements::load_global;
use crate::spec::Origin;
use crate::spec::launch::Placed;
use evt_core::__private::{Kind, OperandType, Signature, TypeSet, decode, decode_pair};
use evt_core::element::DType;

/// Otherwise the first store of a launch, which may also be its last, would wait for its map.
#[inline(always)]
pub unsafe fn prefetch_maps<C: Config>(cx: &Context) {
    for index in 0..const { C::Epilogue::OPERANDS.len() } {
        if (C::SHAPE.boxed & cx.schedule.mapped) >> index & 1 != 0 && isa::elect_one() {
            for part in 0..cx.shape.parts(index) as usize {
                isa::prefetch_tensor_map(cx.map(cx.shape.first_map[index] + part));
            }
        }
    }
}

#[inline(always)]
pub unsafe fn load_vectors<C: Config>(cx: &Context, record: u32, tile: &Tile) {
    for_each_operand!(C, [cx: &Context<'_>, record: u32, tile: &Tile], PerRow | PerCol, |O, AT| {
        for part in 0..(cx.schedule.present >> AT & 1) * cx.shape.parts(AT) {
            load_vector(cx, record, tile, AT, O::TYPE.types, part);
        }
    });
}

/// Also writes and returns the set of operands that are present and read.
#[inline]
pub unsafe fn load_scalars<C: Config>(cx: &Context, record: u32, group: u32) -> u32 {
    // The operands that are absent or zero throughout.
    let zeros = &mut !cx.schedule.present;
    for_each_operand!(C, [cx: &Context<'_>, record: u32, group: u32, zeros: &mut u32],
        Scalar | PerRow | PerCol, |O, AT| load_scalar(cx, record, group, AT, &O::TYPE, zeros));
    let mut present = cx.schedule.present;
    for index in 0..const { C::Epilogue::OPERANDS.len() } {
        let switch = cx.shape.unread_if_zero[index];
        present &= !(switch.map_or(0, |other| *zeros >> other & 1) << index);
    }
    if isa::elect_one() {
        isa::store_shared(record + Tile::PRESENT_OFFSET, present);
    }
    present
}

/// A vector matters here only if it is one value throughout, and its zero leaves another unread.
#[inline(always)]
unsafe fn load_scalar(
    cx: &Context,
    record: u32,
    group: u32,
    index: usize,
    ty: &OperandType,
    zeros: &mut u32,
) {
    let (Placed { slot, placement }, is_scalar) = (&cx.operands[index], ty.kind == Kind::Scalar);
    let is_switch = cx.shape.switches >> index & 1 != 0;
    if slot.origin == Origin::Absent || !(is_scalar || is_switch && slot.view.strides[2] == 0) {
        return;
    }
    let mut value = u64::from(slot.words[1]) << 32 | u64::from(slot.words[0]);
    if slot.origin == Origin::Memory {
        let dtype = ty.types.narrow(slot.view.dtype);
        let bits = load_global(cx.matrix(&slot.view, group).address, dtype.bytes() as u32);
        value = if dtype == DType::U64 { bits } else { decode(dtype, bits).into() };
    }
    if is_scalar && isa::elect_one() {
        isa::store_shared(record + placement.shared, value);
    }
    *zeros |= u32::from(value as u32 & !(1 << 31) == 0) << index;
}

/// Puts the tile's share of one part of a vector in the record.
#[inline]
unsafe fn load_vector(
    cx: &Context,
    record: u32,
    tile: &Tile,
    index: usize,
    types: TypeSet,
    part: u32,
) {
    let Placed { slot, placement } = &cx.operands[index];
    let lane = tile.lane(cx);
    let per_row = cx.shape.per_row >> index & 1 != 0;
    let (first, end, count) = if per_row {
        (tile.row, tile.end_row, cx.padded_rows())
    } else {
        (tile.col, tile.cols, cx.tile_cols())
    };
    let to = record + placement.shared + 4 * part * count;
    let place = |at: u32| to + if per_row { 4 * at } else { per_col_offset(at) };
    let dtype = types.narrow(slot.view.dtype);
    let valid =
        if slot.origin == Origin::Memory { end.saturating_sub(first).min(count) } else { 0 };
    let vector = cx.part(cx.matrix(&slot.view, tile.group), cx.shape.parts(index), part, tile.cols);
    let is_scattered = per_row && cx.has_phases();
    let is_packed =
        !is_scattered && vector.col_stride == 2 && vector.at(0, first).is_multiple_of(16);

    // This warp must keep up with the fastest tile, so the usual types wait for memory once at
    // most. Lanes past the edge repeat the last value, which keeps the warp together.
    if dtype == DType::Bf16 && valid == count && is_packed {
        let at = (8 * lane).min(count - 8);
        let pairs: [u32; 4] = isa::load_global(vector.at(0, first) + u64::from(2 * at));
        if 8 * lane < count {
            for pair in 0..4 {
                let [low, high] = decode_pair(DType::Bf16, pairs[pair]);
                isa::store_shared(
                    place(at + 2 * pair as u32),
                    u64::from(high) << 32 | u64::from(low),
                );
            }
        }
        return;
    }
    for turn in 0..isa::opaque(count / 32) {
        let at = first + (32 * turn + lane).min(valid.saturating_sub(1));
        let from =
            vector.at(0, if is_scattered { cx.sweep().phase(tile.group).true_row(at) } else { at });
        let to = place(lane) + 128 * turn;
        match dtype.bytes() as u32 {
            _ if valid == 0 => isa::store_shared(to, slot.words[0]),
            4 => isa::copy_async::<4>(to, from, 4),
            bytes => isa::store_shared(to, decode(dtype, load_global(from, bytes))),
        }
    }
}
