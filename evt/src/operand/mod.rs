//! The types that an [`epilogue`](crate::epilogue) function's parameters may have.
//!
//! An operand is a handle. The function builds a tree from handles, and the caller passes the
//! matching [views](crate::view) in the struct that the attribute derives.
//!
//! | operand | the caller passes | shape |
//! |---|---|---|
//! | [`AccFetch`](crate::node::AccFetch) | nothing | |
//! | [`Scalar`], [`Seed`] | a number or a [`VecRef`](crate::view::VecRef) | 1, or one for each group |
//! | [`PerRow`], [`PerCol`] | the same | M or N; 1 to broadcast |
//! | [`In`] | a [`MatRef`](crate::view::MatRef) | M x N |
//! | [`Src`] | that, or [`Source::InPlace`](crate::view::Source::InPlace) | M x N |
//! | [`Table`] | a `MatRef` | any number of rows |
//! | [`Out`] | a [`MatMut`](crate::view::MatMut) | M x N |
//! | [`InOut`] | a `MatMut`, which is read too | M x N |
//! | [`PerBlockOut`], [`PerRowListOut`] | a `MatMut` | M rows |
//! | [`ScalarOut`], [`PerRowOut`], [`PerColOut`] | a [`VecMut`](crate::view::VecMut) or a [`Reduced`](crate::view::Reduced) | 1, M or N |
//! | [`Gate`] | a [`GateOrder`] | |
//! | [`DiagonalBlocks`] | their number | |
//! | any [`Parameter`] | itself | |
//! | `Option` of any of these | an `Option` | |

mod layouts;
mod outputs;
mod parameter;
pub(crate) mod signature;
mod tables;

pub use layouts::{DiagonalBlocks, Gate, GateOrder};
pub use outputs::{InOut, Out, PerColOut, PerRowOut, ReductionTarget, ScalarOut};
pub use parameter::Parameter;
pub use tables::{PerBlockOut, PerRowListOut, Seed, Table};

use crate::element::AnyFloat;
use crate::node::{AuxLoad, ColBroadcast, Full, RowBroadcast, ScalarBroadcast, SrcFetch};

/// One value, from the host or from memory.
pub type Scalar<T = f32> = ScalarBroadcast<T>;
/// One value for each row: M of them.
pub type PerRow<T = AnyFloat> = ColBroadcast<T>;
/// One value for each column: N of them.
pub type PerCol<T = AnyFloat, W = Full> = RowBroadcast<T, W>;
/// A matrix that is read.
pub type In<T = AnyFloat, W = Full> = AuxLoad<T, W>;
/// The source matrix C, which may be the first [`Out`] itself.
pub type Src<T = AnyFloat> = SrcFetch<T>;
