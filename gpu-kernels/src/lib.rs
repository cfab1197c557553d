//! The Hopper GEMM kernel of evt, generic over its epilogue.
//!
//! Depend on `evt-gemm`. When the builder compiles a file of kernels for the GPU, this crate stands
//! in for it under the name `evt`.
#![cfg_attr(not(feature = "simulator"), no_std)]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, link_llvm_intrinsics))]
#![cfg_attr(target_arch = "nvptx64", allow(internal_features))]
#![allow(missing_docs, reason = "what is not re-exported is public only for the host crate")]

pub mod abi;
pub mod entry;
pub mod instance;
#[cfg(any(target_arch = "nvptx64", feature = "simulator"))]
mod kernel;
pub mod layout;
mod origin;
pub mod sm90;
pub mod variant;

pub use evt_core::{
    Parameter, element, epilogue, fold, functor, fusions, math, node, operand, prelude, view,
};
pub use evt_macros::kernels;

/// What the macros use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::instance::*;
    pub use crate::origin::code_from;
    pub use crate::{entry_point, origin_here};
    pub use evt_core::__private::*;
}
