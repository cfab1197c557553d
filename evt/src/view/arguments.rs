//! Arguments that offer a choice.

use super::raw::{Argument, IntoArgument, RawView, ReduceMode};
use super::{MatMut, MatRef, VecMut, VecRef};
use crate::element::{AnyFloat, AnyInt};
use core::marker::PhantomData;

/// A number from the host, or a [`VecRef`]; `.into()` makes it from either.
///
/// A CUDA graph keeps the host number that it was captured with, and reads a vector anew on every
/// replay.
#[derive(Debug)]
pub struct Broadcast<'a, T, S>(Argument<'a>, PhantomData<fn() -> (T, S)>);

impl<T, S> Clone for Broadcast<'_, T, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S> Copy for Broadcast<'_, T, S> {}

impl<'a, T, U, S> From<VecRef<'a, U, S>> for Broadcast<'a, T, S>
where
    VecRef<'a, U, S>: Into<VecRef<'a, T, S>>,
{
    fn from(vector: VecRef<'a, U, S>) -> Self {
        Self(Argument::Read(vector.raw), PhantomData)
    }
}

macro_rules! host_numbers {
    ($($number:ty => $($stored:ty),*: $bits:expr;)*) => {$($(
        impl<S> From<$number> for Broadcast<'_, $stored, S> {
            fn from(number: $number) -> Self {
                Self(Argument::Number($bits(number).into()), PhantomData)
            }
        }
    )*)*};
}

host_numbers! {
    f32 => f32, AnyFloat: f32::to_bits;
    i32 => i32, AnyInt: i32::cast_unsigned;
    u64 => u64: u64::to_le;
}

impl<'a, T, S> IntoArgument<'a> for Broadcast<'a, T, S> {
    fn into_argument(self) -> Argument<'a> {
        self.0
    }
}

/// The source matrix C; `.into()` makes it from a [`MatRef`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Source<'a, T, S> {
    /// A matrix of its own.
    Matrix(MatRef<'a, T, S>),
    /// What the epilogue's first matrix output holds before the launch. To update several
    /// matrices, declare each as an [`InOut`](crate::operand::InOut).
    InPlace,
}

impl<'a, T, U, S> From<MatRef<'a, U, S>> for Source<'a, T, S>
where
    MatRef<'a, U, S>: Into<MatRef<'a, T, S>>,
{
    fn from(matrix: MatRef<'a, U, S>) -> Self {
        Self::Matrix(matrix.into())
    }
}

impl<'a, T, S> IntoArgument<'a> for Source<'a, T, S> {
    fn into_argument(self) -> Argument<'a> {
        match self {
            Self::Matrix(matrix) => matrix.into_argument(),
            Self::InPlace => Argument::InPlace,
        }
    }
}

/// Where a reduction goes, and how; `.into()` makes the usual one from a [`VecMut`].
///
/// The usual reduction overwrites its output, and gives the same bits on every launch of a plan.
/// A batched output gets one result for each group; otherwise all the groups are folded together.
/// The other forms need a fold that is [`RESUMABLE`](crate::fold::Fold::RESUMABLE).
#[derive(Debug)]
pub struct Reduced<'a, T, S> {
    view: RawView<'a>,
    mode: ReduceMode,
    accumulate: bool,
    types: PhantomData<fn() -> (T, S)>,
}

impl<'a, T, S> Reduced<'a, T, S> {
    fn new(view: RawView<'a>, mode: ReduceMode) -> Self {
        Self { view, mode, accumulate: false, types: PhantomData }
    }

    /// Joins the tiles' results with atomics, in no fixed order and with no workspace. The output
    /// must be of 32-bit elements.
    pub fn atomic(out: impl Into<VecMut<'a, T, S>>) -> Self {
        Self::new(out.into().raw, ReduceMode::Atomic)
    }

    /// Leaves the tiles' results unjoined, one in each row of `out`, for the caller to fold.
    ///
    /// `out` is packed, row-major and of 32-bit elements. It needs a row for every 64 of the
    /// columns (for a `PerRowOut`) or rows (for a `PerColOut`) that are folded; rows that the plan
    /// does not use get the fold's identity.
    pub fn partials(out: impl Into<MatMut<'a, T, S>>) -> Self {
        Self::new(out.into().raw, ReduceMode::Partials)
    }

    /// Folds in what the output already holds, in place of overwriting it.
    #[must_use]
    pub fn accumulating(self) -> Self {
        Self { accumulate: true, ..self }
    }
}

impl<'a, T, U, S> From<VecMut<'a, U, S>> for Reduced<'a, T, S>
where
    VecMut<'a, U, S>: Into<VecMut<'a, T, S>>,
{
    fn from(out: VecMut<'a, U, S>) -> Self {
        Self::new(out.raw, ReduceMode::Deterministic)
    }
}

impl<'a, T, S> IntoArgument<'a> for Reduced<'a, T, S> {
    fn into_argument(self) -> Argument<'a> {
        Argument::Reduce { view: self.view, mode: self.mode, accumulate: self.accumulate }
    }
}
