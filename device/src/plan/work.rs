//! What a call comes to in one configuration: the facts that the cost model weighs.

use super::MOST_GPCS;
use super::candidates::{Candidate, Planner};
use crate::Config;
use crate::call::Call;
use evt_core::__private::Kind;
use evt_kernels::instance::Description;
use evt_kernels::spec::sm90::{Team, Variant};
use evt_kernels::spec::{Grouping, Origin, View};

const CACHE_LINE: u64 = 128;
const SECTOR: u64 = 32;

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
    /// The share of the card that the launch takes.
    pub(super) fullness: f64,
    /// Whether a second such launch could start beside it.
    pub(super) leaves_room: bool,
    pub(super) transposed: [bool; 2],
    /// The share of A's and of B's rows that start within a cache line, and within one of its sectors.
    pub(super) off_line: [f64; 2],
    pub(super) off_sector: [f64; 2],
    pub(super) operands: Operands,
    /// Whether it might wait for the work that `max_sms` leaves room for: the free multiprocessors
    /// may be spread evenly, and a cluster lies within a GPC.
    pub(super) may_wait: bool,
}

/// The epilogue's operands that are present, counted by kind, and its arithmetic.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Operands {
    /// Vectors, and outputs that no other lanes share.
    pub light: f64,
    /// The vectors alone.
    pub vectors: f64,
    pub matrix_inputs: f64,
    /// What crosses lanes, and parameters, which are nearly always activations.
    pub heavy: f64,
    /// Of the matrices, as many as have rows that start within a cache line.
    pub straddling: f64,
    /// For each element, if every operand were present.
    pub instructions: f64,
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
        let cols = f64::from(problem.cols) * tile[1] / f64::from(candidate.cut.tile[1]);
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
            busy: tiles.min(f64::from(*blocks)).max(1.0),
            fullness: f64::from(*blocks) / f64::from(planner.machine.sms),
            leaves_room: 2 * blocks <= candidate.resident,
            transposed: routes.map(|route| route.is_transposed()),
            off_line: inputs_off(CACHE_LINE),
            off_sector: inputs_off(SECTOR),
            operands: planner.operands,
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

    /// Whether the tile's width makes the epilogue take 32 columns at a time.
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

impl Operands {
    pub fn new(description: &Description, call: &Call) -> Self {
        let mut counts = Self { instructions: description.needs.cost.into(), ..Self::default() };
        let operands = description.operands.iter().zip(&call.slots);
        for (operand, slot) in operands.filter(|(_, slot)| slot.origin != Origin::Absent) {
            let kind = operand.ty.kind;
            match kind {
                Kind::Scalar | Kind::Gate | Kind::DiagonalBlocks => {}
                Kind::PerRow | Kind::PerCol | Kind::Out | Kind::PerRowOut | Kind::PerBlockOut => {
                    counts.light += 1.0;
                }
                Kind::In | Kind::Src | Kind::InOut | Kind::Table => counts.matrix_inputs += 1.0,
                _ => counts.heavy += 1.0,
            }
            counts.vectors += f64::from(matches!(kind, Kind::PerRow | Kind::PerCol));
            if kind.is_tile_input() || kind.is_tile_output() {
                counts.straddling += straddling(&slot.view, CACHE_LINE);
            }
        }
        counts
    }
}

/// The share of a matrix's rows that start within an aligned run of `bytes`, if the first does not.
fn straddling(view: &View, bytes: u64) -> f64 {
    let stride = view.strides[1].max(view.strides[2]) | bytes;
    1.0 - (1 << stride.trailing_zeros()) as f64 / bytes as f64
}
