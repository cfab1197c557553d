//! The instruction layer: one small function for each instruction that the kernels use.
//!
//! `ptx` is the real thing and the only home of `asm!` in this crate. `simulator` offers the same
//! functions on a CPU. Nothing above this layer knows which it runs on.
//!
//! Shared addresses are `u32` and global addresses `u64`; the kernel touches memory through these
//! functions alone.
//!
//! # Safety
//!
//! Every `unsafe` function here has the contract of the PTX instruction that it names: addresses
//! are in bounds and aligned to the access, accesses do not race, and all threads that a
//! collective instruction spans execute it together.

pub(crate) mod elements;
mod types;
pub use types::*;

#[cfg(target_arch = "nvptx64")]
mod ptx;
#[cfg(target_arch = "nvptx64")]
pub(crate) use ptx::*;

#[cfg(all(feature = "simulator", not(target_arch = "nvptx64")))]
pub mod simulator;
#[cfg(all(feature = "simulator", not(target_arch = "nvptx64")))]
pub(crate) use simulator::instructions::*;
