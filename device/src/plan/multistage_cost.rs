//! The cost model of the multistage kernel, in cycles of one multiprocessor.

use super::Work;
use evt_core::element::DType;
use evt_kernels::spec::launch::K_BLOCK_BYTES;

/// What a multiprocessor does in a cycle. These come from data sheets, and are fitted to no card.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rates {
    /// Multiply-adds, counting each byte of an input as one.
    multiplied: f64,
    /// Bytes from L2, and its share of those from memory.
    cached: f64,
    uncached: f64,
}

impl Rates {
    pub fn of(capability: u32, input: DType) -> Self {
        let (halves, cores, cached, uncached) = match capability {
            80 => (1024.0, 64.0, 32.0, 11.0),
            ..89 => (256.0, 128.0, 20.0, 6.0),
            89 | 120.. => (256.0, 128.0, 20.0, 4.0),
            _ => (1250.0, 128.0, 32.0, 13.0),
        };
        let widens = input.is_fp8() && !matches!(capability, 89 | 120..);
        let multiplied = match input {
            DType::F32 => 0.8 * 4.0 * cores,
            _ if widens => 0.7 * halves,
            _ => 2.0 * halves,
        };
        Self { multiplied, cached, uncached }
    }
}

/// A tile's start, which waits for its first k-block.
const START: f64 = 2000.0;
/// The round trip of a k-block's copies, which the stages share.
const LATENCY: f64 = 1100.0;
/// How much of its work a block of four warps adds if it has a multiprocessor to itself.
const ALONE: f64 = 0.2;
/// The two launches after a spread K, and each byte that passes between them or between blocks that stream.
const SPREAD: f64 = 9000.0;
const CARRIED_BYTE: f64 = 0.08;
/// Streamed tiles are out of step, and share less of A and B in L2.
const STREAM_DRIFT: f64 = 1.03;

impl Work {
    pub(super) fn multistage_cycles(&self) -> f64 {
        let (rates, [rows, cols]) = (self.rates, self.tile);
        let sms = (self.resident / self.blocks_per_sm).max(1.0);
        let depth_bytes = f64::from(self.k_block.a_boxes * K_BLOCK_BYTES);
        let k_blocks = (self.depth_bytes / depth_bytes / self.ways).ceil();
        let even = self.tiles / sms;
        let per_sm = if self.config.stream_k { even * STREAM_DRIFT } else { even.ceil().max(1.0) };
        let together = per_sm.min(self.blocks_per_sm);

        let warps = f64::from(self.variant.warps_down() * self.variant.abreast());
        let bytes_of =
            |[rows, cols]: [f64; 2]| rows * depth_bytes + cols * f64::from(self.k_block.b_bytes);
        let of_warp = [rows / f64::from(self.variant.warps_down()), self.variant.cols as f64];
        let shared = (warps * bytes_of(of_warp) + bytes_of(self.tile)) / 128.0;
        // The CUDA cores skip what lies past a vector.
        let thin =
            |side: f64, len: f64| if self.is_exact && len <= 8.0 { side.min(16.0) } else { side };
        let multiply =
            thin(rows, self.rows) * thin(cols, self.cols) * depth_bytes / rates.multiplied;
        let widen = if self.variant.is_packed() {
            warps * of_warp[1] * f64::from(self.k_block.depth) / 50.0
        } else {
            0.0
        };
        let from_l2 = bytes_of(self.loaded()) / rates.cached;
        let busy = (multiply + widen).max(shared).max(from_l2) + 0.1 * (shared + from_l2);
        let busy = if warps * together < 8.0 { busy * (1.0 + ALONE) } else { busy };
        let k_block = busy.max(LATENCY / (self.stages - 1.0) / together);

        let operands = &self.operands;
        let visit =
            self.results() * (6.0 + operands.instructions + 4.0 * operands.matrix_inputs) / 128.0;
        let computing = per_sm * (k_blocks * k_block + (START + visit) / together);
        let all_bytes =
            self.groups * bytes_of([self.rows, self.cols]) * self.depth_bytes / depth_bytes;
        let reading = all_bytes / (rates.uncached * sms).min(2.0 * rates.uncached * self.busy);
        let carried = 4.0 * self.results() * together * CARRIED_BYTE;
        (computing.powi(3) + reading.powi(3)).cbrt()
            + if self.ways > 1.0 {
                SPREAD + carried
            } else {
                f64::from(self.config.stream_k) * carried
            }
    }
}
