//! How stages and records are filled.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod copier;
mod head_start;
mod im2col;
pub mod operands;
mod panel;
mod patches;
mod plain;
mod ragged;
mod share;
mod tma;

pub use copier::Copier;
pub use head_start::head_start;
pub use panel::{Panel, Staged, Staging};
pub use plain::PlainLoader;
pub use tma::TmaLoader;

use crate::block::Context;
use crate::source::Source;

/// A warp that fills stages. For each tile it reads the record and frees it, and for each k-block
/// it waits for the stage's `Empty` barrier and arrives at its `Full` one.
pub trait Loader {
    /// How often it arrives for each k-block.
    fn arrivals(cx: &Context) -> u32;
    /// The warp's whole life, which includes `await_barriers`.
    unsafe fn run<S: Source>(cx: &Context);
}
