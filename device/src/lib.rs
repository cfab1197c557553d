//! The host side of evt: checks, planning, launch and the CPU back end.
//!
//! Depend on `evt-gemm`, which re-exports it. A call flows one way: views, check, plan, parameter
//! block, launch. Below the typed API nothing is generic over the epilogue but its tree walk.

mod backend;
mod buffer;
mod call;
mod card;
mod check;
mod config;
mod convolution;
mod cpu;
mod error;
mod gpu;
mod handle;
mod host;
mod input;
mod kernel;
mod options;
mod plan;
mod reorder;
#[cfg(feature = "simulator")]
pub mod simulator;
#[cfg(feature = "tuning")]
mod tuning;
mod weights;

pub use backend::Backend;
pub use buffer::Buffer;
pub use card::Card;
pub use config::Config;
pub use convolution::Convolution;
pub use error::Error;
pub use gpu::{CudaViews, Gpu, Graph, Stream};
pub use host::Cpu;
pub use input::{Input, InputExt};
pub use kernel::{Kernel, Plan};
pub use options::Options;
pub use reorder::reorder_filter;
#[cfg(feature = "tuning")]
pub use tuning::Tuner;
pub use weights::{CheckpointLayout, PackedWeight, QuantizedMatrix};

/// What it takes to run kernels.
pub mod prelude {
    #[cfg(feature = "simulator")]
    pub use crate::simulator::Simulator;
    // `Error` is left out, as every crate has its own.
    pub use crate::{
        Backend, Buffer, Convolution, Cpu, CudaViews, Gpu, InputExt, Kernel, Options, Plan, Stream,
    };
}

/// What bindings to other languages use. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::check::Request;
    pub use crate::convolution::{RawAxis, RawConvolution};
    pub use crate::handle::{Handle, Supplier};
    pub use crate::input::RawInput;
    pub use crate::plan::{Machine, Weights, Work};
    pub use evt_kernels::spec::{Grouping, PatchesIn};
}
