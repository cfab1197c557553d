//! The cost model: roughly how many cycles of a Hopper a configuration takes.

use super::{Weights, Work};
use evt_kernels::spec::PatchesIn;
use evt_kernels::spec::launch::{K_BLOCK_BYTES, Team};

const LINE: f64 = K_BLOCK_BYTES as f64;
/// What the plain loader takes to ask for a gathered row.
const GATHERED_ROW: f64 = 8.3;
/// How much longer the tensor cores take beside its copies: in a cooperative tile, and in any other.
const GATHERING_SLOWS: [f64; 2] = [1.07, 1.35];
/// How much longer a cluster down a convolution's pixels takes than its loads account for: of two, and of four.
const PATCHES_SLOW_CLUSTERS: [f64; 2] = [1.1, 1.03];

impl Work {
    /// The estimate. Only its order among a call's candidates matters.
    pub fn cycles(&self, w: &Weights) -> f64 {
        if self.config.is_multistage {
            return self.multistage_cycles();
        }
        if self.may_wait {
            return f64::INFINITY;
        }
        let [along_m, along_n] = self.cluster;
        let shares_nothing = along_m > 1.0 && self.rows <= self.tile[0]
            || along_n > 1.0 && self.cols <= self.tile[1];
        // The longer of computing and reading never quite hides the shorter.
        let total = match self.variant.is_packed() {
            true => self.packed_cycles() + self.epilogue(w),
            false => {
                self.computing(w).hypot(self.reading(w)) + self.last_epilogue(w) + self.overheads(w)
            }
        };
        let total = match (self.patches, self.config.cluster[0]) {
            (PatchesIn::A, down @ 2..) => total * PATCHES_SLOW_CLUSTERS[usize::from(down > 2)],
            _ => total,
        };
        if shares_nothing { 1.5 * total } else { total }
    }

    /// Until the last epilogue starts, if memory were no limit.
    fn computing(&self, w: &Weights) -> f64 {
        let k_blocks = (self.depth_bytes / LINE / self.ways).ceil();
        let (mainloop, epilogue) =
            (k_blocks * self.k_block(w) + w.mainloop_start, self.epilogue(w));
        let (each, last_saves) = match self.is(Team::Cooperative) {
            true => (mainloop + epilogue, epilogue),
            false => (mainloop.max(f64::midpoint(mainloop, w.alone * epilogue)), 0.0),
        };
        // A block with a part of K has no next tile to overlap with.
        let each = if self.tiles > self.resident && self.config.spread_k > 1 {
            mainloop + epilogue + w.spread_sum
        } else {
            each
        };
        let record = w.record + w.record_vector * self.operands.vectors;
        // Tiles after the first come no faster than the producers make their records.
        let slowest = each + (record - each).max(0.0) * (1.0 - 1.0 / self.whole_waves());
        let cycles = self.waves(w) * slowest - last_saves;
        if self.is_uneven && self.shares_loads() { cycles * 1.068 } else { cycles }
    }

    fn even_waves(&self) -> f64 {
        (self.tiles / self.busy).max(1.0)
    }

    fn whole_waves(&self) -> f64 {
        let even = self.even_waves();
        if self.is_uneven && even > 1.0 { even + 0.5 } else { even.ceil() }
    }

    /// Those that the launch pays for.
    fn waves(&self, w: &Weights) -> f64 {
        let (even, whole) = (self.even_waves(), self.whole_waves());
        if self.config.stream_k {
            return even * (1.0 + w.stream_drift);
        }
        whole - w.idling_returns.min(1.0) * (whole - even) * (1.0 - 1.0 / whole)
    }

    /// One stage of one tile.
    fn k_block(&self, w: &Weights) -> f64 {
        let mut multiply = self.results() / w.multiply_rate;
        if self.variant.promoted && !self.is(Team::Cooperative) && !self.config.is_swapped() {
            multiply += (self.results() / 8192.0).ceil() * w.promotion;
        }
        if self.variant.promoted && self.variant.cols > 128 {
            multiply += w.wide_promotion;
        }
        if self.is_gathered {
            multiply *= GATHERING_SLOWS[usize::from(!self.is(Team::Cooperative))];
        }
        let from_l2 = LINE * self.lines_read(w.weight_of_b, w.straddling) * self.busy / w.l2_rate;
        let cols = if self.transposed[1] { 64.0 * self.boxes(1) } else { self.tile[1] };
        let fill = LINE * (self.loaded()[0] + cols) / w.stage_rate;
        let issue = w.shortest_k_block + w.transposed_box * (self.boxes(0) + self.boxes(1));
        let shortest = issue.max(w.shortest_phase / self.stages).max(self.requesting(w));
        multiply.max(from_l2).max(fill).max(shortest) + w.l2_shows * from_l2 + w.fill_shows * fill
    }

    /// Those of a tile of A or B that are transposed.
    fn boxes(&self, side: usize) -> f64 {
        f64::from(self.transposed[side]) * (self.tile[side] / 64.0).ceil()
    }

    /// What TMA takes to ask for a k-block's rows, or L2 to answer, if that is longer.
    fn requesting(&self, w: &Weights) -> f64 {
        let asking = |side: usize| {
            self.requests(side)
                * (w.row
                    + w.row_off_line * self.off_line[side]
                    + w.row_off_sector * self.off_sector[side])
        };
        let past_edge = (-self.cols).rem_euclid(self.tile[1] * self.cluster[1]).min(self.tile[1]);
        let past_edge = if self.patches == PatchesIn::Neither { past_edge } else { 0.0 };
        let zeroing = w.row_of_zeros * past_edge / self.cluster[0] / self.whole_waves();
        // A narrow input lies in few of L2's slices, where all the blocks queue for it.
        let queueing = |side: usize| {
            let lines = self.groups * self.ways * [self.rows, self.cols][side];
            w.same_line * self.busy * self.requests(side) / lines.max(1.0)
        };
        let all = (asking(0) + asking(1) + zeroing) * (1.0 + w.solo_sharing * self.crowding());
        let gathering = f64::from(self.is_gathered) * GATHERED_ROW * self.loaded()[0];
        all.max(queueing(0)).max(queueing(1)).max(gathering)
    }

    /// A block's share of the rows of A, or of B, that its cluster loads.
    fn own_rows(&self, side: usize) -> f64 {
        self.loaded()[side] / self.cluster[1 - side]
    }

    /// The lines that it asks for. A transposed box has 64, however few of its rows there are.
    fn requests(&self, side: usize) -> f64 {
        let boxes = (self.loaded()[side] / 64.0).ceil();
        if self.transposed[side] {
            64.0 * boxes / self.cluster[1 - side]
        } else {
            self.own_rows(side)
        }
    }

    /// The rows of both, weighted.
    fn lines_read(&self, weight_of_b: f64, straddling: f64) -> f64 {
        let [a, b] =
            [0, 1].map(|side| self.own_rows(side) * (1.0 + straddling * self.off_line[side]));
        a + weight_of_b * b
    }

    /// How likely two blocks are to double up on a multiprocessor.
    fn crowding(&self) -> f64 {
        f64::from(self.is(Team::Solo) && self.config.split_k > 1) * self.fullness
    }

    /// Bringing A and B from memory.
    fn reading(&self, w: &Weights) -> f64 {
        let reread = w.reread + f64::from(self.cluster[1] > 1.0) * w.reread_in_rows;
        let other_readers = (self.tiles_down / self.cluster[0] - 1.0).clamp(0.0, 1.0);
        let [rows, cols] = [self.rows / self.reuse[0], self.cols / self.reuse[1]];
        let mut lines = self.groups * (rows + cols * (1.0 + other_readers * reread));
        if self.config.stream_k {
            let uncached = 1.0 - w.cached_bytes / ((rows + cols) * self.depth_bytes);
            let streamed = self.busy + self.tiles % self.busy;
            lines += w.stream_misses * uncached.max(0.0) * streamed * self.lines_read(1.0, 0.0);
        }
        lines * self.depth_bytes / w.memory_rate.min(self.busy * w.memory_rate_per_sm)
            * (1.0 + w.solo_crowding * self.crowding().powi(4))
    }

    /// Of one tile, when both warpgroups work on it.
    fn epilogue(&self, w: &Weights) -> f64 {
        let operands = &self.operands;
        let of_128x128 = w.visit
            + w.light_operand * operands.light
            + w.matrix_input * operands.matrix_inputs
            + w.heavy_operand * operands.heavy
            + w.straddling_matrix * operands.straddling
            + w.instruction * operands.instructions;
        let slowness = match () {
            () if self.variant.is_wide() => w.wide_epilogue,
            () if self.has_narrow_chunks() => w.narrow_epilogue,
            // One warp takes as long over its slab as four do over theirs.
            () if self.config.is_swapped() => 4.0 * w.swapped_epilogue,
            () => 1.0,
        };
        of_128x128 * self.results() / (128.0 * 128.0) * slowness
    }

    /// Nothing hides it, and unless two cooperate, one warpgroup does it all.
    fn last_epilogue(&self, w: &Weights) -> f64 {
        self.epilogue(w) * if self.is(Team::Cooperative) { 1.0 } else { w.last_alone }
    }

    /// What a launch pays once.
    fn overheads(&self, w: &Weights) -> f64 {
        let (config, is_solo) = (&self.config, self.is(Team::Solo));
        let successor = f64::from(!is_solo && !self.leaves_room) * w.late_successor;
        if config.split_k > 1 {
            let sum = w.split_sum
                + w.split_sum_per_way * self.ways
                + w.split_sum_per_result * self.loaded()[0] * self.tile[1];
            return successor + sum - f64::from(is_solo) * w.solo_split_gain;
        }
        let carry = f64::from(self.is(Team::Cooperative)) * w.carry_per_result * self.results();
        let spread = w.spread_sum + w.spread_sum_per_result * self.results() * self.fullness;
        successor
            + f64::from(self.shares_loads()) * w.cluster_start
            + f64::from(config.stream_k) * (w.stream_start + carry)
            + f64::from(config.spread_k > 1) * spread
            + f64::from(is_solo) * w.solo_loss
    }
}
