//! The cost model of a packed B, whose mainloop is bound by widening codes as often as by anything else.
//!
//! The constants are fitted to an H200's times of every configuration on six weights, at 1 to 4,096 rows.

use super::Work;

/// The cycles of each step along K: in any tile, and for each column, each of its bits, and each result.
const STEP: f64 = 1.15;
const COLUMN: f64 = 0.0121;
const BIT: f64 = 0.00585;
const RESULT: f64 = 0.000264;
/// What a block adds to another's time on the same multiprocessor, as a share of its own.
const BESIDE: f64 = 0.58;
/// Bytes a cycle.
const MEMORY_RATE: f64 = 2000.0;
const SPLIT_PER_WAY: f64 = 560.0;
const SPLIT_PER_RESULT: f64 = 0.45;
const CLUSTER_START: f64 = 620.0;

impl Work {
    /// Without the last epilogue.
    pub(super) fn packed_cycles(&self) -> f64 {
        let (depth, k_block) = (self.depth_bytes / 2.0, f64::from(self.k_block.depth));
        let (bits, [rows, cols]) = (8.0 * f64::from(self.k_block.b_bytes) / k_block, self.tile);
        let steps = (depth / k_block / self.ways).ceil() * k_block;
        let alone = steps * (STEP + cols * (COLUMN + BIT * bits + RESULT * rows));
        let each_sm = (self.tiles * self.blocks_per_sm / self.resident).ceil();
        let waves = (each_sm / self.blocks_per_sm).ceil();
        let computing = alone * (waves + BESIDE * (each_sm - waves));
        let reading = self.groups * self.cols * depth * bits / 8.0 / MEMORY_RATE;
        let sum = SPLIT_PER_WAY * self.ways + SPLIT_PER_RESULT * self.loaded()[0] * cols;
        (computing.powi(3) + reading.powi(3)).cbrt()
            + f64::from(self.ways > 1.0) * waves * sum
            + f64::from(self.shares_loads()) * CLUSTER_START
    }
}
