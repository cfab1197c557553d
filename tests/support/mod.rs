//! What the test programs share: one body for every back end, guarded buffers, and f64 references.
#![allow(dead_code, unused_imports, unused_macros, reason = "each program uses a part")]

mod backends;
mod case;
mod gpu;
mod placed;

pub(crate) use backends::*;
pub use case::{Case, Groups, Line, SourceAt, is_multistage};
pub use evt_test_matrix::{Matrix, Random, decode, encode, round};
pub use gpu::gpu;
pub(crate) use gpu::gpu_test;
pub use placed::{Layout, Place, Placed};
