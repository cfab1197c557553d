//! Compiles the tests' kernels for the GPU.

fn main() {
    evt_build::compile("kernels.rs");
}
