//! The matrices A and B, with what may accompany them.

use crate::convolution::{Convolution, RawConvolution};
use evt_core::__private::RawView;
use evt_core::view::{MatRef, Patches, VecRef};
use evt_kernels::spec::Grouping;
use std::marker::PhantomData;

/// A or B of a product `A Bᵀ`: a [`MatRef`], perhaps refined by the methods of [`InputExt`].
///
/// A is M x K and B is N x K. Either may have any strides, and be batched.
#[derive(Debug)]
pub struct Input<'a, T, S, const BLOCK_SCALED: bool = false> {
    pub(crate) raw: RawInput<'a>,
    types: PhantomData<fn() -> (T, S)>,
}

impl<T, S, const BLOCK_SCALED: bool> Clone for Input<'_, T, S, BLOCK_SCALED> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S, const BLOCK_SCALED: bool> Copy for Input<'_, T, S, BLOCK_SCALED> {}

impl<'a, T, S> From<MatRef<'a, T, S>> for Input<'a, T, S> {
    fn from(matrix: MatRef<'a, T, S>) -> Self {
        Self::from_raw(RawInput::new(matrix.into_raw()))
    }
}

/// Adds block scales to an input, gathers the rows of A, divides A into groups, or takes an image's patches.
///
/// Counts and sizes are read where the kernel runs, so a captured graph follows them. A GPU clamps
/// sizes that do not fit the matrices; the CPU refuses them.
pub trait InputExt<'a, T, S, const BLOCK_SCALED: bool>:
    Into<Input<'a, T, S, BLOCK_SCALED>>
{
    /// Gives an fp8 input one scale for each 128 of K. Both inputs have scales, or neither.
    ///
    /// `scales` has `K.div_ceil(128)` columns and any strides. It has a row for each of the
    /// input's rows or, on B only, for each 128 of them.
    fn block_scaled(self, scales: MatRef<'a, f32, S>) -> Input<'a, T, S, true> {
        let mut raw = self.into().raw;
        raw.refuse_repeat(raw.scales.is_some());
        raw.scales = Some(scales.into_raw());
        Input { raw, types: PhantomData }
    }

    /// Makes row `m` of the product that of A's row `rows[m]`, so that M is the length of `rows`. A number
    /// that is no row of A stands for a row of zeros.
    ///
    /// A is one matrix, and its block scales are gathered with it. Groups of rows and the epilogue's
    /// operands follow the product's rows.
    fn gather_rows(self, rows: VecRef<'a, i32, S>) -> Input<'a, T, S, BLOCK_SCALED> {
        let mut input = self.into();
        input.raw.refuse_repeat(input.raw.gathered.is_some());
        input.raw.gathered = Some(rows.into_raw());
        input
    }

    /// Computes only the first `count` rows of each group; `count` has one value, or one for each
    /// group. Other rows of the matrix outputs are left alone and reach no reduction; a per-row
    /// reduction gives them its identity.
    fn valid_rows(self, count: VecRef<'a, i32, S>) -> Input<'a, T, S, BLOCK_SCALED> {
        let mut input = self.into();
        input.raw.refuse_repeat(input.raw.valid_rows.is_some());
        input.raw.valid_rows = Some(count.into_raw());
        input
    }

    /// Divides the rows into groups, as a mixture of experts does: group `g` ends before row
    /// `ends[g]`, and the next begins there. Rows after the last group count as not
    /// [valid](Self::valid_rows).
    ///
    /// B, per-column operands and scalars may be batched, with one for each group. Whatever is
    /// indexed by row is not.
    fn row_groups(self, ends: VecRef<'a, i32, S>) -> Input<'a, T, S, BLOCK_SCALED> {
        self.into().grouped(Grouping::Rows, ends.into_raw())
    }

    /// Divides K into groups in the same way, as a weight gradient does. A and B are not batched,
    /// and the matrix outputs are. Block scales ignore the groups: one that ends within a block shares
    /// its scales with the next.
    fn depth_groups(self, ends: VecRef<'a, i32, S>) -> Input<'a, T, S, BLOCK_SCALED> {
        self.into().grouped(Grouping::Depth, ends.into_raw())
    }

    /// Gives each batch its own M, N and K: a row of the packed matrix `shapes`. The shapes of the
    /// views are then upper bounds.
    fn group_shapes(self, shapes: MatRef<'a, i32, S>) -> Input<'a, T, S, BLOCK_SCALED> {
        self.into().grouped(Grouping::Shapes, shapes.into_raw())
    }

    /// The patches of a batch of images, of which the matrix has a row for each pixel and a column for each
    /// channel. [`Convolution`] says which products take them. They go with none of the other methods.
    fn patches<const RANK: usize>(
        self,
        convolution: Convolution<RANK>,
    ) -> Input<'a, Patches<T>, S, BLOCK_SCALED> {
        Input::from_raw(RawInput { convolution: Some(convolution.0), ..self.into().raw })
    }
}

impl<'a, T, S> InputExt<'a, T, S, false> for MatRef<'a, T, S> {}

impl<'a, T, S, const BLOCK_SCALED: bool> InputExt<'a, T, S, BLOCK_SCALED>
    for Input<'a, T, S, BLOCK_SCALED>
{
}

impl<'a, T, S, const BLOCK_SCALED: bool> Input<'a, T, S, BLOCK_SCALED> {
    pub(crate) fn from_raw(raw: RawInput<'a>) -> Self {
        Self { raw, types: PhantomData }
    }

    fn grouped(mut self, grouping: Grouping, sizes: RawView<'a>) -> Self {
        self.raw.refuse_repeat(self.raw.groups.is_some());
        self.raw.groups = Some((grouping, sizes));
        self
    }
}

/// An [`Input`] with its types erased. Nothing here has been checked.
#[derive(Clone, Copy, Debug)]
pub struct RawInput<'a> {
    /// The elements.
    pub matrix: RawView<'a>,
    /// See [`InputExt::block_scaled`]. A packed B has its scale words here.
    pub scales: Option<RawView<'a>>,
    /// See [`InputExt::valid_rows`].
    pub valid_rows: Option<RawView<'a>>,
    /// The groups' ends or shapes.
    pub groups: Option<(Grouping, RawView<'a>)>,
    /// See [`InputExt::gather_rows`].
    pub gathered: Option<RawView<'a>>,
    /// For each column of a packed B, the column of A that it multiplies.
    pub order: Option<RawView<'a>>,
    /// A packed B's K, which its words show only to within a unit.
    pub depth: Option<usize>,
    /// See [`InputExt::patches`].
    pub convolution: Option<RawConvolution>,
}

impl<'a> RawInput<'a> {
    /// A plain matrix.
    pub fn new(matrix: RawView<'a>) -> Self {
        Self {
            matrix,
            scales: None,
            valid_rows: None,
            groups: None,
            gathered: None,
            order: None,
            depth: None,
            convolution: None,
        }
    }

    fn refuse_repeat(&mut self, repeated: bool) {
        if repeated {
            self.matrix.fault =
                Some("it was given scales, rows to gather, valid rows or groups twice");
        }
    }
}
