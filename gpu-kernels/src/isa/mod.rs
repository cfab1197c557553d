//! Instructions, by GPU generation.

pub(crate) mod elements;
pub mod sm90;
