//! The prebuilt kernels of evt. Depend on `evt-gemm`, which re-exports them.

mod kernels;

pub use kernels::Prebuilt;
#[cfg(feature = "convolution")]
pub use kernels::PrebuiltConvolutions;
#[cfg(feature = "routines")]
pub use kernels::Routines;
