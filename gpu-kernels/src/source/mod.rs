//! What A and B are.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

pub mod scales;
