//! How a kernel overlaps with its neighbours in a stream, and what it leaves in L2.

use super::candidates::Candidate;
use super::routes::{Routes, rows_per_group};
use super::workspace::input_shape;
use evt_kernels::spec::sm90::{Early, K_BLOCK_BYTES, PlainLoads};
use evt_kernels::spec::{Grouping, Problem};

/// With up to this many rows, a product is bound by reading B.
const FEW_ROWS: u32 = 256;
/// It asks for this share of B ahead of its start, as far as half of L2 holds it. More holds up the
/// loads that it, or the kernel before it, is waiting for.
const EARLY_SHARE: f64 = 0.225;
const MOST_EARLY_BYTES: f64 = 25e6;
/// What a product with more rows asks for. Measured; three times as much gains nothing.
const USUAL_EARLY_BYTES: f64 = 2e6;
/// The rows of A in a band of tiles. Measured; taller bands help no shape.
const BAND_ROWS: u32 = 1024;

/// The fields of the same names in a `Schedule` and its feeds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overlap {
    pub band: u32,
    pub early: [Early; 2],
    pub yields_late: bool,
    pub reads_b_once: bool,
}

impl Overlap {
    pub fn new(problem: &Problem, routes: &Routes, chosen: &Candidate) -> Self {
        let Candidate { config, blocks, cut, .. } = chosen;
        let (rows, (groups, cols)) = (rows_per_group(problem), input_shape(problem, 1));
        let height = config.tile[0] * config.cluster[0];
        let band =
            config.band.unwrap_or(BAND_ROWS / height).min(problem.rows.div_ceil(height).max(1));

        // The first wave's clusters that start on the same rows of A, and of B.
        let clusters = blocks / config.cluster_size() / config.spread_k;
        let across = problem.cols.div_ceil(cut.tile[1] * config.cluster[1]).max(1);
        let down = band.max(clusters / across).min(rows.div_ceil(height)).max(1);
        let sharers = [across.min(clusters / down).max(1), down];
        let lines = |side: usize| {
            let own = config.tile[side].min([rows, cols][side]) / config.cluster[1 - side];
            f64::from(*blocks) * f64::from(own.max(1)) / f64::from(sharers[side])
        };
        let b_bytes = f64::from(groups)
            * f64::from(cols)
            * f64::from(problem.depth)
            * problem.b.dtype.bytes() as f64;
        let k_blocks_in =
            |bytes: f64| (bytes / f64::from(K_BLOCK_BYTES) / (lines(0) + lines(1))) as u32;
        let k_blocks = match routes.plain_loads {
            PlainLoads::Never if rows <= FEW_ROWS => {
                k_blocks_in((EARLY_SHARE * b_bytes).min(MOST_EARLY_BYTES))
            }
            PlainLoads::Never => k_blocks_in(USUAL_EARLY_BYTES).max(2),
            _ => 0,
        };
        let early = sharers.map(|sharers| Early { k_blocks, takers: 1 << sharers.ilog2() });
        let is_shared = groups < problem.groups && problem.grouping != Grouping::Depth;
        Self {
            band,
            early,
            yields_late: rows <= FEW_ROWS,
            reads_b_once: rows <= height && !is_shared,
        }
    }
}
