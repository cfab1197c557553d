//! Every schedule and configuration of the kernel, on ragged problems with several tiles for each
//! block. Each test also runs on the CPU, which vouches for its reference, and on a GPU.
//!
//! The tests in `families` cover each kind of kernel in a few launches, for `compute-sanitizer`.

mod configurations;
mod families;
mod faults;
mod multistage;
mod spread_k;
mod stream_k;
#[path = "../support/mod.rs"]
mod support;

use evt::Config;
use evt::prelude::*;
use evt_test_kernels::{CUT, EVERY_TILE};
use support::{Case, Line};

const BF16: Line<EVERY_TILE, bf16, bf16, bf16> = Line::of(EVERY_TILE);
const E4M3: Line<EVERY_TILE, e4m3, e4m3, f32> = Line::of(EVERY_TILE);
const MIXED_FP8: Line<EVERY_TILE, e5m2, e4m3, f16> = Line::of(EVERY_TILE);
const BLOCK_SCALED: Line<EVERY_TILE, e4m3, e4m3, bf16, true> = Line::of(EVERY_TILE);
const CUT_BF16: Line<CUT, bf16, bf16, bf16> = Line::of(CUT);
const CUT_E4M3: Line<CUT, e4m3, e4m3, f32> = Line::of(CUT);

/// K for 16-bit and 8-bit inputs: five steps, the last one partial, so that four tiles go round
/// the longest ring of stages.
const DEEP_16: usize = 4 * 64 + 24;
const DEEP_8: usize = 4 * 128 + 48;

/// A configuration, in terms that a problem can be cut to.
#[derive(Clone, Copy)]
struct Setup {
    schedule: fn(u32, u32) -> Config,
    /// Of a block.
    tile: [u32; 2],
    /// Whether a warpgroup has the widest tile, which leaves no registers for C.
    is_crowded: bool,
    cluster: [u32; 2],
    split_k: u32,
    spread_k: u32,
    stream_k: bool,
}

/// Each schedule takes the tile of one warpgroup.
impl Setup {
    const fn ping_pong(tile: [u32; 2]) -> Self {
        let (schedule, is_crowded) = (Config::ping_pong, matches!(tile, [128, 160 | 192]));
        Self {
            schedule,
            tile,
            is_crowded,
            cluster: [1, 1],
            split_k: 1,
            spread_k: 1,
            stream_k: false,
        }
    }

    const fn cooperative(tile: [u32; 2]) -> Self {
        let (schedule, of_block) = (Config::cooperative, [2 * tile[0], tile[1]]);
        Self { schedule, tile: of_block, ..Self::ping_pong(tile) }
    }

    const fn solo(tile: [u32; 2]) -> Self {
        Self { schedule: Config::solo, ..Self::ping_pong(tile) }
    }

    const fn cluster(self, cluster: [u32; 2]) -> Self {
        Self { cluster, ..self }
    }

    const fn split_k(self, split_k: u32) -> Self {
        Self { split_k, ..self }
    }

    const fn spread_k(self, spread_k: u32) -> Self {
        Self { spread_k, ..self }
    }

    const fn stream_k(self) -> Self {
        Self { stream_k: true, ..self }
    }

    fn config(self) -> Config {
        let ([rows, cols], [along_m, along_n]) = (self.tile, self.cluster);
        let base = (self.schedule)(rows, cols).cluster(along_m, along_n);
        base.split_k(self.split_k).spread_k(self.spread_k).stream_k(self.stream_k)
    }

    /// A ragged problem on so few SMs that each block has four or five tiles, unless K is split,
    /// spread or streamed. A cluster's last tile leaves some of its blocks wholly outside the matrix.
    fn case(self, k: usize) -> Case {
        let size = self.cluster[0] * self.cluster[1] * self.split_k;
        let whole = if size * self.spread_k == 1 { 2 } else { 1 };
        let [m, n] = [0, 1].map(|axis| whole * self.tile[axis] * self.cluster[axis]);
        let options = Options::default().config(self.config());
        let options = match self {
            Self { split_k: 2.., .. } | Self { spread_k: 2.., .. } => options,
            // Nine tiles among four blocks, or four among three clusters.
            Self { stream_k: true, .. } => options.max_sms((3 * size).max(4)),
            _ => options.max_sms(size.max(2)),
        };
        let rows = m + 37 % self.tile[0];
        let case = Case { options, ..Case::new(rows as usize, n as usize + 21, k) };
        if self.is_crowded { Case { c: support::SourceAt::Nowhere, ..case } } else { case }
    }
}

fn fast(case: Case) -> Case {
    Case { options: case.options.fast_accumulation(true), ..case }
}
