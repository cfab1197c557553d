//! What the warps of a block share: constants, parameters, rings and tiles.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod config;
mod context;
pub mod pipeline;
mod tile;

pub use config::{Compiled, Config, Shape};
pub use context::{Context, lane, map_group};
pub use tile::{Tile, per_col_offset};

/// A thread's results, of which a variant uses the first `Shape::accumulators`. Integer results
/// are held as their bits.
pub type Accumulators = [f32; 192];
