//! How stages and records are filled.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

pub mod operands;
pub mod plain;
pub mod tma;
