//! The cost model of the multistage kernel, in cycles of one multiprocessor.
//!
//! Its constants are fitted to sweeps on an H200. The rates of other cards come from data sheets.

use super::Work;
use evt_core::element::DType;
use evt_kernels::spec::launch::K_BLOCK_BYTES;

/// What a multiprocessor does in a cycle.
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
            _ => (1280.0, 128.0, 46.0, 19.0),
        };
        let widens = input.is_fp8() && !matches!(capability, 89 | 120..);
        let multiplied = match input {
            DType::F32 => 4.0 * cores,
            _ if widens => 0.7 * halves,
            _ => 2.0 * halves,
        };
        Self { multiplied, cached, uncached }
    }
}

/// A tile's start, which waits for its first k-block.
const START: f64 = 2400.0;
/// What each result's visit waits, in instructions. Another block can use that time.
const VISIT: f64 = 16.0;
/// The round trip of a k-block's copies, which the stages share.
const LATENCY: f64 = 1100.0;
/// The share of a k-block's loads and reads that its products do not hide.
const EXPOSED: f64 = 0.13;
/// How much of its work a block of four warps adds if it has a multiprocessor to itself.
const ALONE: f64 = 0.35;
/// The part of a tile by which blocks that take several end apart.
const TAIL: f64 = 0.3;
/// The two launches after a spread K, and each byte that passes between them or between blocks that stream.
const SPREAD: f64 = 6200.0;
const CARRIED_BYTE: f64 = 0.125;
/// With `f32` inputs: transposing a large tile's k-block, and the share of the cores that a small one uses.
const TURN: f64 = 760.0;
const DIRECT: f64 = 0.53;

impl Work {
    pub(super) fn multistage_cycles(&self) -> f64 {
        let sms = (self.resident / self.blocks_per_sm).max(1.0);
        let even = self.tiles / sms;
        let per_sm = match even.ceil().max(1.0) {
            _ if self.config.stream_k => even,
            whole if whole > self.blocks_per_sm => whole + TAIL,
            whole => whole,
        };
        let together = per_sm.min(self.blocks_per_sm);

        let k_blocks = self.depth_bytes / f64::from(self.k_block.a_boxes * K_BLOCK_BYTES);
        let mainloop = (k_blocks / self.ways).ceil() * self.multistage_k_block(together);
        let waits = START + self.results() * (VISIT + 4.0 * self.operands.matrix_inputs) / 128.0;
        let visit = self.results() * self.operands.instructions / 128.0;
        let computing = per_sm * (mainloop + visit + waits / together);

        let all_bytes = self.groups * self.k_block_bytes([self.rows, self.cols]) * k_blocks;
        let reading = all_bytes / self.rates.uncached / sms.min(2.0 * self.busy);
        let carried = 4.0 * self.results() * together * CARRIED_BYTE;
        (computing.powi(3) + reading.powi(3)).cbrt()
            + if self.ways > 1.0 {
                SPREAD + carried
            } else {
                f64::from(self.config.stream_k) * carried
            }
    }

    /// Of so many rows of A and of B.
    fn k_block_bytes(&self, [of_a, of_b]: [f64; 2]) -> f64 {
        of_a * f64::from(self.k_block.a_boxes * K_BLOCK_BYTES)
            + of_b * f64::from(self.k_block.b_bytes)
    }

    /// One block's share of a multiprocessor that has so many `together`.
    fn multistage_k_block(&self, together: f64) -> f64 {
        let (variant, [rows, cols]) = (&self.variant, self.tile);
        let warps = f64::from(variant.warps_down() * variant.abreast());
        let crowding = if warps * together < 8.0 { 1.0 + ALONE } else { 1.0 };
        let per_result = self.k_block_bytes([1.0, 0.0]) / self.rates.multiplied;
        if self.is_exact && variant.is_large() {
            return self.results() * per_result * crowding + TURN / together;
        }
        let of_warp = [rows / f64::from(variant.warps_down()), variant.cols as f64];
        let shared = (warps * self.k_block_bytes(of_warp) + self.k_block_bytes(self.tile)) / 128.0;
        let from_l2 = self.k_block_bytes(self.loaded()) / self.rates.cached;
        // The CUDA cores skip most of what lies past a thin matrix.
        let thin = |side: f64, len: f64| match len {
            ..=1.0 => 4.0,
            ..=8.0 => 16.0,
            _ => side,
        };
        let multiply = match () {
            () if self.is_exact => {
                thin(rows, self.rows) * thin(cols, self.cols) * per_result / DIRECT
            }
            () if variant.is_packed() => {
                self.results() * per_result
                    + warps * of_warp[1] * f64::from(self.k_block.depth) / 50.0
            }
            () => self.results() * per_result,
        };
        let busy = multiply.max(shared).max(from_l2) + EXPOSED * (shared + from_l2);
        (busy * crowding).max(LATENCY / (self.stages - 1.0) / together)
    }
}
