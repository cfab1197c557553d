//! The GEMM kernels of evt, generic over their epilogue.
//!
//! Depend on `evt-gemm`. When the builder compiles a file of kernels for the GPU, this crate stands
//! in for it under the name `evt`. `arch/` has each whole kernel, and
//! `docs/architecture.md` has a map of the folders.
//!
//! # Safety
//!
//! The kernel's `unsafe` functions have one contract: they run in a launch whose parameters the
//! planner made from a checked call, in the warps that `arch` gives them, and all lanes of a warp
//! call them together unless they say otherwise.
#![cfg_attr(not(feature = "simulator"), no_std)]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, link_llvm_intrinsics))]
#![cfg_attr(target_arch = "nvptx64", allow(internal_features))]
#![allow(missing_docs, reason = "what is not re-exported is public only for the host crate")]
#![allow(
    clippy::needless_range_loop,
    reason = "an array stays in registers only if its loops unroll early, as those over indices do"
)]
#![allow(unsafe_op_in_unsafe_fn, reason = "one contract, stated above, covers every operation")]

mod arch;
mod block;
pub mod entry;
mod epilogue;
mod helper;
pub mod instance;
pub mod isa;
mod load;
mod mainloop;
pub mod probe;
mod schedule;
mod source;
pub mod spec;

pub use evt_core::{
    Parameter, element, epilogue, fold, functor, fusions, math, node, operand, prelude, view,
};
pub use evt_macros::kernels;

/// What the macros use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::instance::*;
    pub use crate::origin_here;
    pub use evt_core::__private::*;
}
