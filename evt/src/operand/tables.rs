//! Operands that nodes read and write by index, and not element for element.

use super::signature::{Kind, OperandType, handle};
use crate::element::{Element, Number, Value};
use crate::fold::Sum;
use crate::node::backend::PERMIT;
use crate::node::{Full, Profile, Site, Width};

handle! {
    /// A 64-bit seed, from the host or from memory.
    Seed[] = OperandType::new::<u64, Full>(Kind::Scalar);
    /// A row-major matrix of `COLS` columns that a node reads wherever it likes.
    Table[T: Element; COLS] = OperandType::new::<T, Full>(Kind::Table).with_columns(COLS);
    /// One `f32` for each block of `COLS` columns in each row of a matrix of width `W`.
    PerBlockOut[W: Width; COLS] unique Sum =
        OperandType::new::<f32, W>(Kind::PerBlockOut).with_columns(COLS);
    /// Up to `LEN` values for each row.
    PerRowListOut[T: Element; LEN] unique Sum =
        OperandType::new::<T, Full>(Kind::PerRowListOut).with_columns(LEN);
}

impl Seed {
    /// The seed.
    #[inline(always)]
    pub fn read<const N: usize>(&self, site: &impl Site<N>) -> u64 {
        site.scalar::<Self>(PERMIT, self.index)
    }
}

impl<T: Element, const COLS: usize> Table<T, COLS> {
    /// The element at `row` and `col`, or `None` outside the table.
    #[inline(always)]
    pub fn read<const N: usize>(
        &self,
        site: &impl Site<N>,
        row: i32,
        col: u32,
    ) -> Option<T::Value> {
        site.lookup::<Self, T>(PERMIT, self.index, row, col).map(Value::from_word)
    }

    /// A row's words under a run of `COLS` columns, as `Backend::lookup_row` gives them.
    #[inline(always)]
    pub(crate) fn read_row<const N: usize>(
        &self,
        site: &impl Site<N>,
        row: i32,
    ) -> ([u32; N], bool) {
        site.lookup_row::<Self, T>(PERMIT, self.index, row)
    }
}

impl<W: Width, const COLS: usize> PerBlockOut<W, COLS> {
    /// What a node that writes this operand must join into its own profile.
    pub const PROFILE: Profile = Profile::of::<W>().spanning(COLS).writing();

    /// Writes the two rows' values for the block that holds element `i`. All the fragments that
    /// share the rows must pass the same values, as [`Site::across_row`] gives.
    #[inline(always)]
    pub fn write<const N: usize>(&self, site: &mut impl Site<N>, i: usize, values: [f32; 2]) {
        let block = site.col(Self::PROFILE, i) / COLS as u32;
        site.store_item::<Self, f32, _>(PERMIT, self.index, block, values);
    }
}

impl<T: Element, const LEN: usize> PerRowListOut<T, LEN> {
    /// Writes item `at` of the two rows' lists, if they are that long. The node must ask for
    /// [`Profile::whole_rows`], and all the fragments that share the rows must pass the same values.
    #[inline(always)]
    pub fn write<const N: usize, V: Number>(
        &self,
        site: &mut impl Site<N>,
        at: u32,
        values: [V; 2],
    ) {
        site.store_item::<Self, T, V>(PERMIT, self.index, at, values);
    }
}
