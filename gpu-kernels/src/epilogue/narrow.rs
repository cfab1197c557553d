//! Matrices of less than a byte for each element. They are too small to need boxes, and go straight to and from
//! global memory.

use super::partials::merge_lanes;
use super::{Corner, Work};
use crate::block::{Config, Context, lane};
use crate::isa;
use evt_core::__private::{decode_pair, encode_pair};
use evt_core::element::{DType, Number};
use evt_core::node::Fragment;

/// Reads a one-bit matrix.
#[inline]
pub unsafe fn read_bits<const N: usize>(
    cx: &Context,
    work: &Work,
    operand: usize,
    corner: Corner,
) -> Fragment<u32, N> {
    let matrix = cx.matrix(&cx.operands[operand].slot.view, work.tile.group);
    // The four lanes of a row each fetch one byte of every 32 columns.
    let bytes = Fragment::<u32, N>::from_fn(|r, i| {
        let (row, byte) =
            (corner.row + lane() / 4 + 8 * r as u32, corner.col / 8 + 4 * i as u32 + lane() % 4);
        let wanted = i < cx.shape.chunk_cols as usize / 32
            && row < work.tile.end_row
            && 8 * byte < work.tile.cols;
        if wanted {
            isa::load_global::<u8>(work.at(cx, operand, &matrix, [row, byte])).into()
        } else {
            0
        }
    });
    let runs = Fragment::<u32, N>::from_fn(|r, i| {
        if i >= cx.shape.chunk_cols as usize / 32 {
            return 0;
        }
        merge_lanes::<4, _>(bytes[r][i] << (lane() % 4 * 8), |a, b| a | b) >> (lane() % 4 * 2)
    });
    Fragment::from_fn(|r, i| {
        if runs[r][i / 8] >> (i % 8 / 2 * 8 + i % 2) & 1 == 0 { 0 } else { 1f32.to_bits() }
    })
}

/// Writes a one-bit matrix.
#[inline]
pub unsafe fn store_bits<C: Config, V: Number, const N: usize>(
    cx: &Context,
    work: &Work,
    operand: usize,
    corner: Corner,
    values: &Fragment<V, N>,
) {
    let matrix = cx.matrix(&cx.operands[operand].slot.view, work.tile.group);
    for at in 0..const { C::SHAPE.chunk_cols as usize / 16 } {
        let (r, run) = (at % 2, at / 2);

        let mut bits = 0u32;
        for i in 0..8 {
            bits |= u32::from(values[r][8 * run + i].as_f32() > 0.0) << (i / 2 * 8 + i % 2);
        }
        // The four lanes of a row each write one byte of every 32 columns.
        let bits = merge_lanes::<4, _>(bits << (lane() % 4 * 2), |a, b| a | b) >> (lane() % 4 * 8);
        let (row, col) =
            (corner.row + lane() / 4 + 8 * r as u32, corner.col + 32 * run as u32 + lane() % 4 * 8);
        if row < work.tile.end_row && col < work.tile.cols {
            let inside = (1 << (work.tile.cols - col).min(8)) - 1;
            isa::store_global(work.at(cx, operand, &matrix, [row, col / 8]), (bits & inside) as u8);
        }
    }
}

/// Calls `each` for this thread's pairs that start inside a 4-bit matrix, with their place in the fragment,
/// the address of their byte, and whether they end inside it too.
#[inline(always)]
unsafe fn for_each_byte<C: Config>(
    cx: &Context,
    work: &Work,
    operand: usize,
    corner: Corner,
    mut each: impl FnMut([usize; 2], u64, bool),
) {
    let matrix = cx.matrix(&cx.operands[operand].slot.view, work.tile.group);
    for at in 0..const { C::SHAPE.chunk_cols as usize / 4 } {
        let (r, eight) = (at % 2, at / 2);
        let (row, col) = (
            corner.row + lane() / 4 + 8 * r as u32,
            corner.col + 8 * eight as u32 + lane() % 4 * 2,
        );
        if row < work.tile.end_row && col < work.tile.cols {
            each(
                [r, 2 * eight],
                work.at(cx, operand, &matrix, [row, col / 2]),
                col + 1 < work.tile.cols,
            );
        }
    }
}

#[inline]
pub unsafe fn read_nibbles<C: Config, const N: usize>(
    cx: &Context,
    work: &Work,
    operand: usize,
    corner: Corner,
    dtype: DType,
) -> Fragment<u32, N> {
    let mut words = Fragment::splat(0);
    for_each_byte::<C>(cx, work, operand, corner, |[r, i], address, _| {
        [words[r][i], words[r][i + 1]] = decode_pair(dtype, isa::load_global::<u8>(address).into());
    });
    words
}

#[inline]
pub unsafe fn store_nibbles<C: Config, V: Number, const N: usize>(
    cx: &Context,
    work: &Work,
    operand: usize,
    corner: Corner,
    dtype: DType,
    values: &Fragment<V, N>,
) {
    for_each_byte::<C>(cx, work, operand, corner, |[r, i], address, has_second| {
        let pair = [values[r][i], if has_second { values[r][i + 1] } else { V::ZERO }];
        isa::store_global(address, encode_pair(dtype, pair) as u8);
    });
}
