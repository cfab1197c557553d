//! What a call comes to in one configuration: the facts that the cost model weighs.

use super::MOST_GPCS;
use super::candidates::{Candidate, Planner};
use super::convolution::Lowering;
use super::multistage_cost::Rates;
use super::operands::{CACHE_LINE, Operands, SECTOR, straddling};
use crate::Config;
use evt_core::element::DType;
use evt_kernels::spec::launch::{KBlock, Team, Variant};
use evt_kernels::spec::{Grouping, PatchesIn};

/// A candidate's work. Sizes are those of the mean group.
#[derive(Clone, Debug)]
pub struct Work {
    /// The candidate.
    pub config: Config,
    pub(super) variant: Variant,
    pub(super) stages: f64,
    pub(super) groups: f64,
    /// Whether only the device knows each group's rows.
    pub(super) is_uneven: bool,
    pub(super) rows: f64,
    /// Of B, so both gates and ups.
    pub(super) cols: f64,
    pub(super) depth_bytes: f64,
    pub(super) tile: [f64; 2],
    pub(super) cluster: [f64; 2],
    /// The parts of each tile's K.
    pub(super) ways: f64,
    /// The blocks' tiles down one group, and in all, counting each part of K.
    pub(super) tiles_down: f64,
    pub(super) tiles: f64,
    /// The blocks that have a tile.
    pub(super) busy: f64,
    /// The blocks that can run at once, in all and on one multiprocessor.
    pub(super) resident: f64,
    pub(super) blocks_per_sm: f64,
    /// The share of the card that the launch takes.
    pub(super) fullness: f64,
    /// Whether a second such launch could start beside it.
    pub(super) leaves_room: bool,
    pub(super) transposed: [bool; 2],
    pub(super) is_gathered: bool,
    pub(super) patches: PatchesIn,
    /// How often the product has each byte of A and of B. Patches overlap.
    pub(super) reuse: [f64; 2],
    pub(super) k_block: KBlock,
    /// The share of A's and of B's rows that start within a cache line, and within one of its sectors.
    pub(super) off_line: [f64; 2],
    pub(super) off_sector: [f64; 2],
    pub(super) operands: Operands,
    /// Whether it might wait for the work that `max_sms` leaves room for: the free multiprocessors
    /// may be spread evenly, and a cluster lies within a GPC.
    pub(super) may_wait: bool,
    pub(super) rates: Rates,
    /// Whether the CUDA cores multiply.
    pub(super) is_exact: bool,
}

impl Work {
    pub(super) fn new(planner: &Planner, candidate: &Candidate) -> Self {
        let (Candidate { config, variant, blocks, memory, .. }, problem) =
            (candidate, &planner.call.problem);
        let (tile, cluster) = (config.tile.map(f64::from), config.cluster.map(f64::from));
        let groups = f64::from(problem.groups.max(1));
        let share = |grouping| if problem.grouping == grouping { groups } else { 1.0 };
        // Masked groups are taken to be half full.
        let is_masked = problem.valid_rows != 0;
        let rows =
            f64::from(problem.rows) / share(Grouping::Rows) / f64::from(1 + u8::from(is_masked));
        let cols = f64::from(problem.cols << u32::from(problem.gated));
        let depth = f64::from(problem.depth) / share(Grouping::Depth);

        let is_uneven = problem.grouping == Grouping::Rows || is_masked;
        let covering =
            |len: f64, axis: usize| (len / tile[axis] / cluster[axis]).ceil() * cluster[axis];
        // An uneven group leaves half of a cluster's tile empty, on average.
        let tiles_down = match is_uneven {
            true => (rows / tile[0] + cluster[0] / 2.0).max(cluster[0]),
            false => covering(rows, 0),
        };
        let ways = f64::from(config.split_k * config.spread_k);
        let tiles = groups * tiles_down * covering(cols, 1) * ways;
        let routes = planner.routes.inputs;
        let inputs_off = |unit| {
            [0, 1].map(|side| match routes[side].is_repacked() {
                true => 0.0,
                false => straddling([&problem.a, &problem.b][side], unit),
            })
        };
        Self {
            config: *config,
            variant: *variant,
            stages: memory.schedule.stages.into(),
            groups,
            is_uneven,
            rows,
            cols,
            depth_bytes: depth * problem.a.dtype.bytes() as f64,
            tile,
            cluster,
            ways,
            tiles_down,
            tiles,
            busy: tiles.min(f64::from(*blocks)).min(candidate.resident.into()).max(1.0),
            resident: candidate.resident.into(),
            blocks_per_sm: candidate.resident.div_ceil(planner.sms).into(),
            fullness: f64::from(*blocks) / f64::from(planner.machine.sms),
            leaves_room: 2 * blocks <= candidate.resident,
            transposed: routes.map(|route| route.is_transposed()),
            patches: planner.description.patches,
            reuse: planner.lowering.map_or([1.0; 2], Lowering::reuse),
            is_gathered: problem.a_rows != 0,
            k_block: candidate.k_block,
            off_line: inputs_off(CACHE_LINE),
            off_sector: inputs_off(SECTOR),
            operands: planner.operands,
            rates: Rates::of(planner.machine.capability, problem.a.dtype),
            is_exact: problem.a.dtype == DType::F32,
            may_wait: planner.sms < planner.machine.sms
                && config.cluster_size() > planner.sms.div_ceil(MOST_GPCS),
        }
    }

    pub(super) fn is(&self, team: Team) -> bool {
        self.config.team == team
    }

    pub(super) fn shares_loads(&self) -> bool {
        self.config.cluster != [1, 1]
    }

    /// Whether the tile's width makes the epilogue take 32 columns at a time, or a span of 96.
    pub(super) fn has_narrow_chunks(&self) -> bool {
        !self.variant.cols.is_power_of_two()
    }

    pub(super) fn results(&self) -> f64 {
        self.tile[0] * self.tile[1]
    }

    /// The part of a tile that lies inside the matrix.
    pub(super) fn loaded(&self) -> [f64; 2] {
        [self.tile[0].min(self.rows), self.tile[1].min(self.cols)]
    }
}
