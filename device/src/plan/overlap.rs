//! How a kernel overlaps with its neighbours in a stream, and what it leaves in L2.

use super::candidates::Candidate;
use super::routes::{Routes, rows_per_group};
use super::workspace::input_shape;
use evt_kernels::spec::sm90::{K_BLOCK_BYTES, PlainLoads};
use evt_kernels::spec::{Grouping, Problem};

/// With up to this many rows, a product is bound by reading B.
const FEW_ROWS: u32 = 256;
/// It asks for this share of B ahead of its start, as far as half of L2 holds it. More holds up the
/// loads that it, or the kernel before it, is waiting for.
const EARLY_SHARE: f64 = 0.225;
const MOST_EARLY_BYTES: f64 = 25e6;
/// What a product with more rows asks for.
const USUAL_EARLY_K_BLOCKS: u32 = 2;

/// The fields of the same names in a `Schedule`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overlap {
    pub early_k_blocks: u32,
    pub yields_late: bool,
    pub reads_b_once: bool,
}

impl Overlap {
    pub fn new(problem: &Problem, routes: &Routes, chosen: &Candidate) -> Self {
        let Candidate { config, blocks, .. } = chosen;
        let (rows, (groups, cols)) = (rows_per_group(problem), input_shape(problem, 1));
        let lines = f64::from(groups) * f64::from(cols);
        let bytes = lines * f64::from(problem.depth) * problem.b.dtype.bytes() as f64;
        // Blocks that have the same columns and k-blocks ask for the same bytes.
        let ways = config.split_k * config.spread_k;
        let k_block_lines =
            (lines * f64::from(ways)).min(f64::from(*blocks) * f64::from(config.tile[1]));
        let early_lines = (EARLY_SHARE * bytes).min(MOST_EARLY_BYTES) / f64::from(K_BLOCK_BYTES);
        let early_k_blocks = match routes.plain_loads {
            PlainLoads::Never if rows <= FEW_ROWS => (early_lines / k_block_lines.max(1.0)) as u32,
            PlainLoads::Never => USUAL_EARLY_K_BLOCKS,
            _ => 0,
        };
        let height = config.tile[0] * config.cluster[0];
        let is_shared = groups < problem.groups && problem.grouping != Grouping::Depth;
        Self {
            early_k_blocks,
            yields_late: rows <= FEW_ROWS,
            reads_b_once: rows <= height && !is_shared,
        }
    }
}
