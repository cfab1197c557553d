//! Compiles three files of kernels, and leaves a fourth out.

fn main() {
    evt_build::compile("src/compiled/kernels.rs");
    evt_build::compile("src/compiled/divergent.rs");
    evt_build::compile("src/second/kernels.rs");
    println!("cargo::rustc-check-cfg=cfg(some_kernels)");
    if std::env::var_os("EVT_KERNELS").is_some() {
        println!("cargo::rustc-cfg=some_kernels");
    }
}
