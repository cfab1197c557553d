//! The cost model: roughly how many cycles of an H100 a configuration takes.
//!
//! Only the order of the candidates matters. The constants are fitted to the order in which they
//! finish on some 400 problems, as `cargo bench -- --sweep` measures it, so they are weights and not
//! properties of the hardware.

use super::candidates::{Candidate, Planner};
use evt_core::__private::Kind;
use evt_kernels::spec::sm90::{K_BLOCK_BYTES, Team};
use evt_kernels::spec::{Grouping, Origin};

/// What a call comes to in one configuration. Sizes are those of the mean group.
struct Work<'a> {
    planner: &'a Planner<'a>,
    candidate: &'a Candidate,
    groups: f64,
    /// Whether only the device knows each group's rows.
    is_uneven: bool,
    rows: f64,
    /// Of B, so both gates and ups.
    cols: f64,
    depth_bytes: f64,
    tile: [f64; 2],
    /// The part of a tile that lies inside the matrix.
    loaded: [f64; 2],
    cluster: [f64; 2],
    /// The blocks' tiles down one group, and in all.
    tiles_down: f64,
    tiles: f64,
    /// The blocks that have a tile.
    busy: f64,
}

pub(super) fn cycles(planner: &Planner, candidate: &Candidate) -> f64 {
    let work = Work::new(planner, candidate);
    let [along_m, along_n] = work.cluster;
    let shares_nothing =
        along_m > 1.0 && work.rows <= work.tile[0] || along_n > 1.0 && work.cols <= work.tile[1];
    // The longer of computing and reading never quite hides the shorter.
    let total = work.computing().hypot(work.reading()) + work.last_epilogue() + work.overheads();
    if shares_nothing { 1.5 * total } else { total }
}

impl<'a> Work<'a> {
    fn new(planner: &'a Planner<'a>, candidate: &'a Candidate) -> Self {
        let (Candidate { config, variant, blocks, .. }, problem) =
            (candidate, &planner.call.problem);
        let (tile, cluster) = (config.tile.map(f64::from), config.cluster.map(f64::from));
        let groups = f64::from(problem.groups.max(1));
        let share = |grouping| if problem.grouping == grouping { groups } else { 1.0 };
        let rows = f64::from(problem.rows) / share(Grouping::Rows);
        let narrow_cols = variant.narrow_cols(&planner.description.needs);
        let cols = f64::from(problem.cols) * tile[1] / narrow_cols as f64;
        let depth = f64::from(problem.depth) / share(Grouping::Depth);

        let is_uneven = problem.grouping == Grouping::Rows;
        let covering =
            |len: f64, axis: usize| (len / tile[axis] / cluster[axis]).ceil() * cluster[axis];
        // An uneven group leaves half of a cluster's tile empty, on average.
        let tiles_down = match is_uneven {
            true => (rows / tile[0] + cluster[0] / 2.0).max(cluster[0]),
            false => covering(rows, 0),
        };
        let tiles = groups * tiles_down * covering(cols, 1) * f64::from(config.split_k);
        Self {
            planner,
            candidate,
            groups,
            is_uneven,
            rows,
            cols,
            depth_bytes: depth * problem.a.dtype.bytes() as f64,
            tile,
            loaded: [tile[0].min(rows), tile[1].min(cols)],
            cluster,
            tiles_down,
            tiles,
            busy: tiles.min(f64::from(*blocks)).max(1.0),
        }
    }

    fn is(&self, team: Team) -> bool {
        self.candidate.config.team == team
    }

    fn shares_loads(&self) -> bool {
        self.candidate.config.cluster != [1, 1]
    }

    fn results(&self) -> f64 {
        self.tile[0] * self.tile[1]
    }

    /// Until the last epilogue starts, if memory were no limit.
    fn computing(&self) -> f64 {
        const MAINLOOP_START: f64 = 996.0;
        /// How much longer an epilogue takes on one warpgroup, beside a mainloop.
        const ALONE: f64 = 1.98;
        const UNEVEN_CLUSTERS: f64 = 1.068;

        let ways = f64::from(self.candidate.config.split_k);
        let k_blocks = (self.depth_bytes / f64::from(K_BLOCK_BYTES) / ways).ceil();
        let (mainloop, epilogue) = (k_blocks * self.k_block() + MAINLOOP_START, self.epilogue());
        let cycles = match self.is(Team::Cooperative) {
            true => self.waves() * (mainloop + epilogue) - epilogue,
            false => self.waves() * mainloop.max(f64::midpoint(mainloop, ALONE * epilogue)),
        };
        if self.is_uneven && self.shares_loads() { cycles * UNEVEN_CLUSTERS } else { cycles }
    }

    fn waves(&self) -> f64 {
        /// Blocks that stream K fall out of step, and so share less in L2.
        const STREAM_DRIFT: f64 = 1.0165;
        /// The card runs at its power limit, so blocks that idle let the others run faster.
        const IDLING_RETURNS: f64 = 0.168;

        let even = (self.tiles / self.busy).max(1.0);
        if self.candidate.config.stream_k {
            return even * STREAM_DRIFT;
        }
        let whole = if self.is_uneven && even > 1.0 { even + 0.5 } else { even.ceil() };
        whole - IDLING_RETURNS * (whole - even) * (1.0 - 1.0 / whole)
    }

    /// One stage of one tile.
    fn k_block(&self) -> f64 {
        /// Results in a cycle.
        const MULTIPLY_RATE: f64 = 34.1;
        /// With one warpgroup in the mainloop, the tensor cores idle while it promotes 64 x 128 results.
        const PROMOTION: f64 = 149.0;
        const WIDE_PROMOTION: f64 = 31.0;
        /// Bytes in a cycle: from L2 to all multiprocessors, and into one.
        const L2_RATE: f64 = 13900.0;
        const STAGE_RATE: f64 = 73.3;
        /// B is the operand that tends to come from memory, so sharing it gains more than sharing A.
        const WEIGHT_OF_B: f64 = 2.41;
        /// At the power limit, even traffic that is hidden slows the card.
        const L2_SHOWS: f64 = 0.127;
        const FILL_SHOWS: f64 = 0.168;
        const SHORTEST_K_BLOCK: f64 = 230.0;
        const SHORTEST_PHASE: f64 = 2170.0;

        let Candidate { config, variant, memory, .. } = self.candidate;
        let mut multiply = self.results() / MULTIPLY_RATE;
        if variant.promoted && !self.is(Team::Cooperative) && !config.is_swapped() {
            multiply += (self.results() / 8192.0).ceil() * PROMOTION;
        }
        if variant.promoted && variant.cols > 128 {
            multiply += WIDE_PROMOTION;
        }
        let line = f64::from(K_BLOCK_BYTES);
        let from_l2 = line * self.lines_read(WEIGHT_OF_B) * self.busy / L2_RATE;
        let fill = line * (self.loaded[0] + self.tile[1]) / STAGE_RATE;
        let shortest = SHORTEST_K_BLOCK.max(SHORTEST_PHASE / f64::from(memory.schedule.stages));
        multiply.max(from_l2).max(fill).max(shortest) + L2_SHOWS * from_l2 + FILL_SHOWS * fill
    }

    /// A block's share of the rows of A and B that its cluster loads.
    fn lines_read(&self, weight_of_b: f64) -> f64 {
        self.loaded[0] / self.cluster[1] + weight_of_b * self.loaded[1] / self.cluster[0]
    }

    /// Bringing A and B from memory.
    fn reading(&self) -> f64 {
        /// Bytes in a cycle: to all multiprocessors, and to one.
        const RATE: f64 = 1270.0;
        const RATE_PER_SM: f64 = 48.8;
        /// How much of B is read again when several clusters need it, and how much more if each
        /// spans columns.
        const REREAD: f64 = 0.139;
        const REREAD_IN_ROWS: f64 = 0.185;
        /// Streamed tiles are at different places in K, so they miss in L2 once the inputs outgrow it.
        const CACHED_BYTES: f64 = 13.5e6;
        const STREAM_MISSES: f64 = 0.0687;
        /// Solo blocks that split K can double up on a multiprocessor, the more the fuller the card.
        const SOLO_CROWDING: f64 = 0.141;

        let config = &self.candidate.config;
        let reread = REREAD + f64::from(self.cluster[1] > 1.0) * REREAD_IN_ROWS;
        let other_readers = (self.tiles_down / self.cluster[0] - 1.0).clamp(0.0, 1.0);
        let mut lines = self.groups * (self.rows + self.cols * (1.0 + other_readers * reread));
        if config.stream_k {
            let uncached = 1.0 - CACHED_BYTES / ((self.rows + self.cols) * self.depth_bytes);
            let streamed = self.busy + self.tiles % self.busy;
            lines += STREAM_MISSES * uncached.max(0.0) * streamed * self.lines_read(1.0);
        }
        let crowding =
            f64::from(self.is(Team::Solo) && config.split_k > 1) * self.fullness().powi(4);
        lines * self.depth_bytes / RATE.min(self.busy * RATE_PER_SM)
            * (1.0 + SOLO_CROWDING * crowding)
    }

    fn fullness(&self) -> f64 {
        f64::from(self.candidate.blocks) / f64::from(self.planner.machine.sms)
    }

    /// Of one tile, when both warpgroups work on it.
    fn epilogue(&self) -> f64 {
        /// How much longer it takes in narrow chunks, and after swapped results are transposed.
        const WIDE: f64 = 1.09;
        const SWAPPED: f64 = 1.63;

        let Planner { description, call, .. } = self.planner;
        let operands = description.operands.iter().zip(&call.slots);
        let present = operands.filter(|(_, slot)| slot.origin != Origin::Absent);
        let costs = present.map(|(operand, _)| match operand.ty.kind {
            Kind::Scalar | Kind::Gate | Kind::DiagonalBlocks => 0.0,
            Kind::PerRow | Kind::PerCol | Kind::Out | Kind::PerRowOut | Kind::PerBlockOut => 455.0,
            Kind::In | Kind::Src | Kind::InOut | Kind::Table => 4070.0,
            // What crosses lanes, and parameters, which are nearly always activations.
            _ => 700.0,
        });
        let slowness = match self.candidate.variant.is_wide() {
            true => WIDE,
            // One warp takes as long over its slab as four do over theirs.
            false if self.candidate.config.is_swapped() => 4.0 * SWAPPED,
            false => 1.0,
        };
        (2160.0 + costs.sum::<f64>()) * self.results() / (128.0 * 128.0) * slowness
    }

    /// Nothing hides it, and unless two cooperate, one warpgroup does it all.
    fn last_epilogue(&self) -> f64 {
        self.epilogue() * if self.is(Team::Cooperative) { 1.0 } else { 1.35 }
    }

    /// What a launch pays once.
    fn overheads(&self) -> f64 {
        /// The next kernel sets up beside this one if that leaves it half of the card.
        const LATE_SUCCESSOR: f64 = 1240.0;
        const CLUSTER_START: f64 = 665.0;
        const SPLIT_SUM: f64 = 1770.0;
        const SPLIT_SUM_PER_WAY: f64 = 643.0;
        const SPLIT_SUM_PER_RESULT: f64 = 0.24;
        const STREAM_START: f64 = 5240.0;
        /// Ping-pong hides its carries.
        const CARRY_PER_RESULT: f64 = 0.156;
        const SOLO_LOSS: f64 = 1280.0;
        const SOLO_SPLIT_GAIN: f64 = 1040.0;

        let (config, is_solo) = (&self.candidate.config, self.is(Team::Solo));
        let successor = f64::from(!is_solo && self.fullness() > 0.5) * LATE_SUCCESSOR;
        if config.split_k > 1 {
            let sum = SPLIT_SUM
                + SPLIT_SUM_PER_WAY * f64::from(config.split_k)
                + SPLIT_SUM_PER_RESULT * self.loaded[0] * self.tile[1];
            return successor + sum - f64::from(is_solo) * SOLO_SPLIT_GAIN;
        }
        let carry = f64::from(self.is(Team::Cooperative)) * CARRY_PER_RESULT * self.results();
        successor
            + f64::from(self.shares_loads()) * CLUSTER_START
            + f64::from(config.stream_k) * (STREAM_START + carry)
            + f64::from(is_solo) * SOLO_LOSS
    }
}
