//! Fused GEMM epilogues for NVIDIA GPUs since Ampere, composed as Rust types.
//!
//! An [`epilogue`] is a function from named [operands](operand) to a tree of [nodes](node).
//! [`kernels!`] pairs it with input types, and [`Kernel::run`] runs it on any [`Backend`]. The
//! [`fusions`] are ready-made epilogues, and [`Prebuilt`] holds their usual instances. What this
//! documentation shows keeps working in later releases; what it hides is no part of the API.
//!
//! ```
//! use evt::prelude::*;
//!
//! /// `D = relu(A Bᵀ + bias)`, and the sum of all of D.
//! #[epilogue(Layer)]
//! fn layer(acc: AccFetch, d: Out<f32>, bias: PerCol, sum: ScalarOut<Sum>) -> impl Epilogue {
//!     (acc + bias).map(|x: f32| x.max(0.0)).reduce(sum).store(d)
//! }
//! evt::kernels! { LAYER: Layer, inputs = (bf16, bf16) }
//!
//! # fn main() -> Result<(), evt::Error> {
//! let (m, n, k) = (1, 2, 16);
//! let ones = Cpu.upload(&[bf16::ONE; 32])?;
//! let bias = Cpu.upload(&[1.0f32, -20.0])?;
//! let (mut d, mut sum) = (Cpu.zeros(m * n)?, Cpu.zeros::<f32>(1)?);
//! let arguments = Layer::new(d.matrix_mut(m, n), bias.vector(), sum.vector_mut());
//! LAYER.run(&Cpu, ones.matrix(m, k), ones.matrix(n, k), arguments)?;
//! assert_eq!((&d[..], sum[0]), (&[17.0, 0.0][..], 17.0));
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "routines")]
pub mod routines;

pub use cudarc;
pub use evt_catalogue::Prebuilt;
#[cfg(feature = "convolution")]
pub use evt_catalogue::PrebuiltConvolutions;
pub use evt_core::{
    Parameter, element, epilogue, fold, functor, fusions, math, node, operand, view,
};
// A glob, so that `simulator` is here whichever crate turned its feature on.
pub use evt_device::*;
/// The bound for code that is generic over a kernel's types.
///
/// `E` is an epilogue's struct of arguments, with the lifetime `'static` and the memory
/// [`Host`](view::Host) whatever the back end. Only [`kernels!`] implements this trait.
///
/// ```
/// use evt::{Prebuilt, Provides, fusions::ScaledAcc, prelude::*, view::Host};
///
/// fn square<T: Element>(x: T) -> Result<f32, evt::Error>
/// where
///     Prebuilt: Provides<ScaledAcc<'static, Host, T>, T, T, false>,
/// {
///     let (x, mut d) = (Cpu.upload(&[x])?, Cpu.zeros::<T>(1)?);
///     Prebuilt.run(&Cpu, x.matrix(1, 1), x.matrix(1, 1), ScaledAcc::new(d.matrix_mut(1, 1)))?;
///     Ok(d[0].to_f32())
/// }
/// assert_eq!(square(bf16::from_f32(3.0))?, 9.0);
/// # Ok::<(), evt::Error>(())
/// ```
///
pub use evt_kernels::instance::Provides;
pub use evt_kernels::kernels;

/// What it takes to write epilogues and to run them.
pub mod prelude {
    pub use evt_core::prelude::*;
    pub use evt_core::view::{ImageLayout, MatMut, MatRef, Reduced, Source, VecMut, VecRef};
    pub use evt_device::prelude::*;
}

/// What the macros and the bindings to other languages use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use evt_device::__private::*;
    pub use evt_kernels::__private::*;
}

/// The code in the manual, as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../docs/reference.md")]
    struct Reference;
    #[doc = include_str!("../docs/inference.md")]
    struct Inference;
    #[doc = include_str!("../docs/gpus.md")]
    struct Gpus;
    #[doc = include_str!("../docs/convolution.md")]
    struct Convolution;
    #[doc = include_str!("../docs/cutlass.md")]
    struct Cutlass;
    #[doc = include_str!("../docs/tuning.md")]
    struct Tuning;
    #[doc = include_str!("../docs/simulator.md")]
    struct Simulator;
}
