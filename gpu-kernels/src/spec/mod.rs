//! The plain data that crosses from the host to a kernel.
//!
//! Every epilogue uses one layout, with a [`Slot`] for each operand, so the host code that fills it
//! in is not generic. [`Problem`] and [`Slot`] say what to compute, on any back end. [`launch`]
//! says how a GPU does it. Columns are *narrow* ones: in a gated tree, pairs of a gate and an up.

mod convolution;
mod divisor;
mod image;
pub mod launch;
pub mod packed;
mod problem;
mod slot;

pub use convolution::*;
pub use divisor::Divisor;
pub use image::*;
pub use problem::*;
pub use slot::*;
