//! How a kernel overlaps with its neighbours in a stream, and what it leaves in L2.

use super::candidates::{Candidate, Planner};
use super::routes::{Route, rows_per_group};
use super::workspace::input_shape;
use crate::Config;
use crate::call::Call;
use evt_core::__private::Kind;
use evt_kernels::spec::launch::{Early, Eviction, HeadStart, K_BLOCK_BYTES, PlainLoads};
use evt_kernels::spec::{Grouping, Origin, Problem, Slot};

/// With up to this many rows, a product is bound by reading B.
const FEW_ROWS: u32 = 256;
/// What L2 can keep of one matrix: each of its halves holds a copy of what its own side reads.
const KEPT_BYTES: f64 = 25e6;
/// It asks for this share of B ahead of its start, as far as L2 keeps it. More holds up the
/// loads that it, or the kernel before it, is waiting for.
const EARLY_SHARE: f64 = 0.225;
/// A quarter of B, up to this, is asked for before anything else. Measured; twice as much loses.
const MOST_HEAD_START_BYTES: u64 = 6_400_000;
/// What a product with more rows asks for. Measured; three times as much gains nothing.
const USUAL_EARLY_BYTES: f64 = 2e6;
/// The rows of A in a band of tiles. Measured; taller bands help no shape.
const BAND_ROWS: u32 = 1024;
/// A block's results times its k-blocks, in a launch of some 80 µs, which hardly notices a late start.
const LONG_WORK: f64 = 4e6;

/// But for the first, the fields of the same names in a `Schedule` and its feeds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Overlap {
    /// Whether the launch may start while the kernel before it runs.
    pub starts_early: bool,
    pub band: u32,
    pub head_start: HeadStart,
    pub early: [Early; 2],
    pub yields_late: bool,
    pub eviction: [Eviction; 2],
    pub input_eviction: Eviction,
    pub output_eviction: Eviction,
}

impl Overlap {
    pub fn new(planner: &Planner, chosen: &Candidate) -> Self {
        let (problem, routes) = (&planner.call.problem, &planner.routes);
        let Candidate { config, blocks, .. } = chosen;
        let [all_down, across] = chosen.grid(problem).map(|tiles| tiles.max(1));
        if config.is_multistage {
            // A wave reads least where it is square.
            let square = (chosen.resident * config.tile[1] / config.tile[0]).isqrt().max(1);
            return Self { band: config.band.unwrap_or(square).min(all_down), ..Self::default() };
        }
        let (rows, (groups, cols)) = (rows_per_group(problem), input_shape(problem, 1));
        let height = config.tile[0] * config.cluster[0];
        let b_bytes = f64::from(groups) * f64::from(cols) * row_bytes_of_b(problem) as f64;
        let band = config.band.unwrap_or_else(|| band(config, b_bytes / f64::from(groups.max(1))));
        let band = band.min(all_down);

        // The first wave's clusters that start on the same rows of A, and of B.
        let clusters = blocks / config.cluster_size() / config.spread_k;
        let down = band.max(clusters / across).min(rows.div_ceil(height)).max(1);
        let sharers = [across.min(clusters / down).max(1), down];
        let lines = |side: usize| {
            let own = config.tile[side].min([rows, cols][side]) / config.cluster[1 - side];
            f64::from(*blocks) * f64::from(own.max(1)) / f64::from(sharers[side])
        };
        let line_bytes = [K_BLOCK_BYTES, chosen.k_block.b_bytes].map(f64::from);
        let k_blocks_in =
            |bytes: f64| (bytes / (lines(0) * line_bytes[0] + lines(1) * line_bytes[1])) as u32;
        let k_blocks = match routes.plain_loads.leave_b() {
            true if rows <= FEW_ROWS => k_blocks_in((EARLY_SHARE * b_bytes).min(KEPT_BYTES)),
            true => k_blocks_in(USUAL_EARLY_BYTES).max(2),
            false => 0,
        };
        let mut early = sharers.map(|sharers| Early { k_blocks, takers: 1 << sharers.ilog2() });
        if routes.plain_loads == PlainLoads::Gathered || chosen.variant.is_packed() {
            // A has no map, or a k-block of it is several boxes.
            early[0].k_blocks = 0;
        }
        let is_shared = groups < problem.groups && problem.grouping != Grouping::Depth;
        // Only on an idle card do neighbouring blocks get neighbouring multiprocessors. With no cluster
        // to share their B, a launch can take a third longer if they do not.
        let results = f64::from(problem.rows) * f64::from(cols);
        let batches = if problem.grouping == Grouping::Batches { problem.groups } else { 1 };
        let depth_bytes = f64::from(problem.depth) * problem.a.dtype.bytes() as f64;
        let work = f64::from(batches) * results * depth_bytes / f64::from(K_BLOCK_BYTES);
        let needs_neighbours = config.cluster_size() * config.spread_k == 1 && down > 1;
        let usual = Self {
            starts_early: !needs_neighbours || work < LONG_WORK * f64::from(*blocks),
            band,
            input_eviction: eviction_of(planner, Kind::is_tile_input),
            output_eviction: eviction_of(planner, Kind::is_tile_output),
            ..Self::default()
        };
        // The rest takes A and B for matrices.
        if planner.lowering.is_some() {
            return usual;
        }
        Self {
            head_start: head_start(planner, config),
            early,
            yields_late: rows <= FEW_ROWS,
            // Where each byte of B is loaded once, it should not displace A.
            eviction: [Eviction::UNCHANGED, Eviction::first_if(rows <= height && !is_shared)],
            ..usual
        }
    }
}

fn row_bytes_of_b(Problem { b, depth, .. }: &Problem) -> u64 {
    u64::from(if b.dtype.code_bits() == 0 { *depth } else { b.extent }) * b.dtype.bytes() as u64
}

/// In rows of clusters. One that shares B asks L2 mostly for A, and is served sooner the more others ask
/// for the same rows. So its bands are low, though each reads B again, and lowest if L2 keeps B.
fn band(config: &Config, b_bytes: f64) -> u32 {
    let height = config.tile[0] * config.cluster[0];
    match config.cluster[0] {
        1 => BAND_ROWS / height,
        _ if b_bytes < KEPT_BYTES / 2.0 => 1,
        _ => (BAND_ROWS / 2 / height).max(2),
    }
}

/// For a product of few rows by one B, whose rows are contiguous.
fn head_start(planner: &Planner, config: &Config) -> HeadStart {
    let (problem, routes) = (&planner.call.problem, &planner.routes);
    let (groups, rows) = input_shape(problem, 1);
    let is_simple = matches!(routes.inputs[1], Route::InPlace { transposed: false })
        && routes.plain_loads == PlainLoads::Never
        && problem.is_known();
    if !is_simple || groups != 1 || problem.rows > FEW_ROWS {
        return HeadStart::default();
    }
    let line = u64::from(K_BLOCK_BYTES);
    let (row_bytes, stride) = (row_bytes_of_b(problem), problem.b.strides[1]);
    // Where B has no gaps, each part of K counts as a row.
    let ways = if stride == row_bytes { u64::from(config.split_k * config.spread_k) } else { 1 };
    let starts = u64::from(rows) * ways;
    let each = (MOST_HEAD_START_BYTES / starts.max(1)).min(row_bytes / ways / 4) / line;
    each.checked_ilog2().map_or_else(HeadStart::default, |shift| HeadStart {
        stride: stride / ways,
        lines: (starts << shift) as u32,
        shift,
    })
}

/// If L2 cannot keep the epilogue's matrices of some kind for the next kernel, they would only displace
/// A and B. One that the groups share is read again.
fn eviction_of(planner: &Planner, is_wanted: fn(Kind) -> bool) -> Eviction {
    let (Call { problem, slots, .. }, description) = (planner.call, planner.description);
    let batches = if problem.grouping == Grouping::Rows { 1 } else { problem.groups };
    let elements = f64::from(batches) * f64::from(problem.rows) * f64::from(problem.cols);
    let mut matrices = (description.operands.iter().zip(slots))
        .filter(|(operand, slot)| is_wanted(operand.ty.kind) && slot.origin != Origin::Absent);
    Eviction::first_if(matrices.all(|(operand, Slot { view, .. })| {
        let parts = description.needs.pairing.parts(operand.ty.width);
        let is_shared = batches > 1 && view.strides[0] == 0;
        elements * (parts * view.dtype.bytes()) as f64 > KEPT_BYTES && !is_shared
    }))
}
