//! What the nodes see of the GPU.

use super::outputs::Outputs;
use super::partials::merge_lanes;
use super::{Cells, Corner, Work, edges, inputs, narrow, reductions};
use crate::block::{Config, Context, lane};
use crate::isa;
use crate::isa::elements::{load_global, store_global};
use crate::spec::View;
use crate::spec::launch::is_boxed;
use core::marker::PhantomData;
use evt_core::__private::{
    Backend, Bindings, Kind, MAX_FIELDS, MAX_OPERANDS, Needs, Operand, Permit, Scope, Signature,
    decode, encode,
};
use evt_core::element::{DType, Element, Number, Stored};
use evt_core::fold::Fold;
use evt_core::node::Fragment;
use evt_core::operand::GateOrder;

/// One thread's fragment of one chunk.
///
/// Only the epilogue driver makes one, so its methods run under the kernel's contract. That, and
/// [`Self::checked`], is what every `unsafe` block here relies on.
pub struct Visit<'a, C, const N: usize> {
    pub(super) cx: &'a Context<'a>,
    pub(super) work: &'a Work,
    pub(super) corner: Corner,

    pub(super) results: Fragment<u32, N>,
    /// The address of the chunk's input buffer.
    pub(super) inputs: u32,
    pub(super) outputs: &'a mut Outputs,
    pub(super) cells: &'a mut Cells,
    pub(super) scalars: &'a [u32; MAX_OPERANDS],
    pub(super) scope: Scope<N>,
    pub(super) config: PhantomData<C>,
}

impl<C: Config, const N: usize> Visit<'_, C, N> {
    /// The operand's offset in shared memory, once it is certain that the handle is this
    /// epilogue's. The check folds away.
    #[inline(always)]
    fn checked<O: Operand>(&self, index: usize) -> u32 {
        let declared = &C::Epilogue::OPERANDS[index].ty;
        assert!(declared.admits(&O::TYPE), "an operand of another epilogue");
        self.cx.operands[index].placement.shared
    }

    /// The address of a table's row, and whether there is one. Reading the first in place of none needs
    /// no branch, so a node's reads overlap.
    #[inline(always)]
    fn table_row<O: Operand>(&self, index: usize, row: i32) -> (u64, bool) {
        self.checked::<O>(index);
        let (view, row) = (&self.cx.operands[index].slot.view, row.cast_unsigned());
        // SAFETY: see the type. The host has checked that a table is not empty, is in no pointer array,
        // and has adjacent columns.
        let table =
            unsafe { self.cx.matrix(&View { indirect: false, ..*view }, self.work.tile.group) };
        (table.at(if row < view.extent { row } else { 0 }, 0), row < view.extent)
    }

    /// The fragment's row `r`, as its group counts them.
    #[inline(always)]
    fn own_row(&self, r: usize) -> u32 {
        self.corner.row + lane() / 4 + 8 * r as u32
    }

    /// Whether the fragment's row `r` lies inside the matrix.
    #[inline(always)]
    pub(super) fn has_row(&self, r: usize) -> bool {
        self.own_row(r) < self.work.tile.end_row
    }
}

impl<C: Config, const N: usize> Bindings for Visit<'_, C, N> {
    #[inline(always)]
    fn is_present(&self, index: usize) -> bool {
        self.work.has(index)
    }

    #[inline(always)]
    fn words(&self, index: usize) -> [u32; MAX_FIELDS] {
        self.cx.operands[index].slot.fields()
    }
}

impl<C: Config, const N: usize> Backend<N> for Visit<'_, C, N> {
    const NEEDS: Needs = C::Epilogue::NEEDS;
    const ROW_SHARERS: usize = 4;

    #[inline(always)]
    fn group_index(&self) -> u32 {
        if const { C::SHAPE.convolves() } { 0 } else { self.work.tile.group }
    }

    #[inline(always)]
    fn row_index(&self, r: usize) -> u32 {
        // A node may ask for any `r`.
        let r = if const { C::SHAPE.convolves() } { r.min(1) } else { r };
        // SAFETY: see the type; the row is one of the tile's.
        unsafe { self.work.tile.true_row(self.cx, self.work.record, self.own_row(r)) }
    }

    #[inline(always)]
    fn may_have_second_row(&self) -> bool {
        self.corner.row + 8 < self.work.tile.end_row
    }

    #[inline(always)]
    fn narrow_col(&self, i: usize) -> u32 {
        // The mask changes nothing, but lets the compiler work out a column's low bits.
        let mask = const { u32::MAX << C::SHAPE.chunk_cols.trailing_zeros() };
        (self.corner.col & mask) + lane() % 4 * 2 + (i / 2 * 8 + i % 2) as u32
    }

    #[inline(always)]
    fn narrow_cols(&self) -> u32 {
        self.work.tile.cols
    }

    #[inline(always)]
    fn gate_order(&self) -> GateOrder {
        self.cx.problem.gate
    }

    #[inline(always)]
    fn merge_across_row<T: bytemuck::Pod>(
        &self,
        _: Permit,
        value: T,
        merge: impl Fn(T, T) -> T,
    ) -> T {
        // SAFETY: see the type.
        unsafe { merge_lanes::<4, T>(value, merge) }
    }

    #[inline(always)]
    fn scope(&mut self, _: Permit) -> &mut Scope<N> {
        &mut self.scope
    }

    #[inline(always)]
    fn repeat_edges(&self, _: Permit, parts: usize, words: Fragment<u32, N>) -> Fragment<u32, N> {
        // SAFETY: see the type.
        unsafe { edges::repeat::<C, N>(self.work, self.corner, parts, words) }
    }

    #[inline(always)]
    fn accumulator<V: Number>(&self, _: Permit) -> Fragment<u32, N> {
        let converts = const { C::SHAPE.inputs.0.is_integer() && !V::IS_INTEGER };
        self.results.map(|word| if converts { (word.cast_signed() as f32).to_bits() } else { word })
    }

    #[inline(always)]
    fn scalar<O: Operand>(&self, _: Permit, index: usize) -> u64 {
        let address = self.work.record + self.checked::<O>(index);
        let is_seed = const { O::TYPE.types.contains(DType::U64) };
        // SAFETY: see the type.
        if is_seed { unsafe { isa::load_shared(address) } } else { self.scalars[index].into() }
    }

    #[inline(always)]
    fn per_row<O: Operand>(&self, _: Permit, index: usize) -> [u32; 2] {
        let first = self.work.record
            + self.checked::<O>(index)
            + 4 * (self.own_row(0) - self.work.tile.row);
        // SAFETY: see the type.
        unsafe { [isa::load_shared(first), isa::load_shared(first + 4 * 8)] }
    }

    #[inline]
    fn per_col<O: Operand>(&self, _: Permit, index: usize) -> [u32; N] {
        let first = self.work.record
            + self.checked::<O>(index)
            + 4 * (self.corner.col - self.work.tile.col);
        // Or LLVM would work out each load's address apart.
        let mine = isa::opaque(first + 16 * (lane() % 4));
        let narrow = Self::PAIRING.narrow_len(N);
        let mut words = [0; N];
        for four in 0..const { C::SHAPE.operand_len(&O::TYPE) / 4 } {
            let col =
                (4 * four / narrow) as u32 * C::SHAPE.tile_cols + (4 * four % narrow) as u32 * 4;
            // SAFETY: see the type.
            let loaded: [u32; 4] = unsafe { isa::load_shared(mine + 4 * col) };
            words[4 * four..][..4].copy_from_slice(&loaded);
        }
        words
    }

    #[inline(always)]
    fn load<O: Operand, T: Stored>(&self, _: Permit, index: usize) -> Fragment<u32, N> {
        let (cx, address) = (self.cx, self.inputs + self.checked::<O>(index));
        let dtype = cx.operands[index].slot.view.dtype;
        // SAFETY: see the type.
        unsafe {
            if const { is_boxed(&O::TYPE) } {
                inputs::read::<C, O, N>(cx, address, dtype)
            } else if const { O::TYPE.types.contains(DType::Bits) } {
                narrow::read_bits(cx, self.work, index, self.corner)
            } else {
                let dtype = O::TYPE.types.narrow(dtype);
                narrow::read_nibbles::<C, N>(cx, self.work, index, self.corner, dtype)
            }
        }
    }

    #[inline(always)]
    fn lookup<O: Operand, T: Element>(
        &self,
        _: Permit,
        index: usize,
        row: i32,
        col: u32,
    ) -> Option<u32> {
        let ((start, has_row), has_col) =
            (self.table_row::<O>(index, row), (col as usize) < O::TYPE.columns);
        let (col, bytes) = (if has_col { col } else { 0 }, size_of::<T>() as u32);
        // SAFETY: see the type; the element is inside the table.
        let bits = unsafe { load_global(start + u64::from(col) * u64::from(bytes), bytes) };
        (has_row & has_col).then_some(decode(T::DTYPE, bits))
    }

    #[inline(always)]
    fn lookup_row<O: Operand, T: Element>(
        &self,
        _: Permit,
        index: usize,
        row: i32,
    ) -> ([u32; N], bool) {
        let ((start, has_row), bytes) = (self.table_row::<O>(index, row), size_of::<T>() as u32);
        let view = &self.cx.operands[index].slot.view;
        let first = start + u64::from(lane() % 4 * 2 * bytes);
        let at = |i: usize| first + (i / 2 * 8 + i % 2) as u64 * u64::from(bytes);
        let mut bits = [0; N];
        if (view.address | view.strides[0] | view.strides[1]).is_multiple_of(2 * u64::from(bytes)) {
            for pair in 0..const { O::TYPE.columns / 8 } {
                // SAFETY: see the type; both elements are inside the table, and aligned as one.
                let both = unsafe { load_global(at(2 * pair), 2 * bytes) };
                bits[2 * pair] = both & ((1 << (8 * bytes)) - 1);
                bits[2 * pair + 1] = both >> (8 * bytes);
            }
        } else {
            core::hint::cold_path();
            for i in 0..const { O::TYPE.columns / 8 * 2 } {
                // SAFETY: see the type; the element is inside the table.
                bits[i] = unsafe { load_global(at(i), bytes) };
            }
        }
        let mut words = [0; N];
        for i in 0..N {
            words[i] = decode(T::DTYPE, bits[i]);
        }
        (words, has_row)
    }

    #[inline(always)]
    fn store<O: Operand, T: Element, V: Number>(
        &mut self,
        _: Permit,
        index: usize,
        values: &Fragment<V, N>,
    ) {
        self.checked::<O>(index);
        // SAFETY: see the type.
        unsafe {
            if const { matches!(T::DTYPE, DType::Bits) } {
                narrow::store_bits::<C, V, N>(self.cx, self.work, index, self.corner, values);
            } else if const { T::DTYPE.columns() > 1 } {
                narrow::store_nibbles::<C, V, N>(
                    self.cx,
                    self.work,
                    index,
                    self.corner,
                    T::DTYPE,
                    values,
                );
            } else {
                self.outputs.store::<C, O, T, V, N>(self.cx, self.work, index, self.corner, values);
            }
        }
    }

    #[inline]
    fn store_item<O: Operand, T: Element, V: Number>(
        &mut self,
        _: Permit,
        index: usize,
        col: u32,
        values: [V; 2],
    ) {
        self.checked::<O>(index);
        let view = &self.cx.operands[index].slot.view;
        let in_group = O::TYPE.kind != Kind::PerBlockOut
            || col < self.narrow_cols().div_ceil(O::TYPE.columns.max(1) as u32);
        // Of the four lanes that hold the values, one writes each row's.
        let r = lane() as usize % 4;
        if r < 2 && self.has_row(r) && col < view.extent && in_group {
            let value = if r == 0 { values[0] } else { values[1] };
            // SAFETY: see the type; the element is inside the operand.
            unsafe {
                let address = self.cx.matrix(view, self.work.tile.group).at(self.row_index(r), col);
                store_global(address, size_of::<T>() as u32, encode(T::DTYPE, value));
            }
        }
    }

    #[inline(always)]
    fn reduce<O: Operand>(
        &mut self,
        _: Permit,
        index: usize,
        parts: usize,
        values: &Fragment<<O::Fold as Fold>::Input, N>,
    ) {
        let shared = self.checked::<O>(index);
        if const { matches!(O::TYPE.kind, Kind::PerColOut) } {
            // SAFETY: see the type.
            unsafe { reductions::fold_columns::<C, O, N>(self, shared, values) };
        } else {
            reductions::fold_rows::<C, O, N>(self, index, parts, values);
        }
    }
}
