//! One file for each GPU family, which is that family's whole kernel.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

pub mod sm80;
pub mod sm90;
