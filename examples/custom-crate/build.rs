fn main() {
    evt_build::compile("src/kernels.rs");
    evt_build::compile("src/optimizer_kernel.rs");
}
