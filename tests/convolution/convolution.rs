//! Convolutions against a direct one in f64, on every back end. The values are small integers, so all is exact.

mod edges;
mod geometries;
mod kernels;
mod problem;
mod quantized;
mod refusals;
mod trees;

#[path = "../support"]
#[allow(dead_code, unused_imports, unused_macros, reason = "each program uses a part")]
mod support {
    mod backends;
    mod gpu;
    mod placed;

    pub(crate) use backends::*;
    pub use evt_test_matrix::{Matrix, Random, decode, encode, round};
    pub use gpu::gpu;
    pub(crate) use gpu::gpu_test;
    pub use placed::{Layout, Place, Placed};
}
