//! Element types, operands, nodes and prebuilt fusions of evt.
//!
//! This crate is compiled for the host and for the GPU from one source. Depend on `evt-gemm`,
//! which re-exports it.
#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch))]

// The macros name their items through `evt`, which is the facade in a user's crate.
extern crate self as evt;
#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

mod audit;
pub mod element;
pub mod fold;
pub mod functor;
pub mod fusions;
mod key;
pub mod math;
pub mod node;
pub mod operand;
mod remedies;
mod routine;
mod sealed;
mod stated;
mod target;
pub mod view;
mod walk;

pub use evt_macros::{Parameter, epilogue};

/// What a file of epilogues needs.
pub mod prelude {
    pub use crate::element::{
        AnyFloat, AnyInt, Bits, Element, S4x2, U4x2, W4, W8, bf16, e4m3, e5m2, f16, tf32,
    };
    pub use crate::fold::{
        AbsMax, ArgMax, ArgMin, Fold, FoldState, LogSumExp, Max, Min, Sum, SumOfSquares,
    };
    pub use crate::functor::{Activation, Functor};
    #[cfg(target_arch = "nvptx64")]
    pub use crate::math::FloatMath as _;
    pub use crate::node::*;
    pub use crate::operand::*;
    pub use crate::view::Patches;
    pub use crate::{Parameter, epilogue, functor, math};
}

/// What the macros and the back ends use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::audit::{Audit, Refusal};
    pub use crate::element::codec::*;
    pub use crate::node::backend::*;
    pub use crate::operand::signature::*;
    pub use crate::remedies::*;
    pub use crate::routine::*;
    pub use crate::stated::{Stated, StatedElement};
    pub use crate::target::*;
    pub use crate::view::image::InputType;
    pub use crate::view::raw::*;
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::walk::*;
    pub use bytemuck::{Pod, Zeroable};
}
