//! One unit of a block's work, as it lies at the start of a record.

use super::pipeline::{Barrier, Cursor};
use super::{Context, lane};
use crate::isa;
use crate::spec::SCALE_DEPTH;
use crate::spec::launch::{PlainLoads, RECORD_HEADER_BYTES};

/// A tile of one group's output and a range of K. In a cluster it may lie wholly past the edge.
#[derive(Clone, Copy, Default)]
pub struct Tile {
    pub group: u32,
    pub row: u32,
    pub col: u32,
    /// The group's first row, the row at which it or the tile ends, and its columns.
    pub first_row: u32,
    pub end_row: u32,
    pub cols: u32,
    /// With block scales it may lie within the first k-block: see [`Self::start_of_k_blocks`].
    pub first_k: u32,
    /// Where the group's K ends. The tile's k-blocks may end sooner.
    pub end_k: u32,
    /// Or one of the two marks that end the work.
    pub k_blocks: u32,
    /// The stage of the first k-block.
    pub stage: Cursor,
}

impl Tile {
    /// In ping-pong, each warpgroup gets a mark; this is the first.
    pub const END_FOR_ONE: u32 = u32::MAX - 1;
    pub const END: u32 = u32::MAX;
    /// The rest of the header: the operands that are present and read, with a bit for each, and then
    /// 16 bits for each consumer warp that say what it has to do.
    pub const PRESENT_OFFSET: u32 = 44;
    pub const COVERS_OFFSET: u32 = 48;

    #[inline(always)]
    pub fn is_end(&self) -> bool {
        self.k_blocks >= Self::END_FOR_ONE
    }

    /// The K at which the tile's k-blocks start. Each has one column of block scales, even where a
    /// group cuts it.
    #[inline(always)]
    pub fn start_of_k_blocks(&self, cx: &Context) -> u32 {
        start_of_k_block(cx, self.first_k)
    }

    /// The K at which they end.
    #[inline(always)]
    pub fn end_of_k_blocks(&self, cx: &Context) -> u32 {
        self.start_of_k_blocks(cx) + self.k_blocks * cx.shape.k_block_depth()
    }

    /// Zero, which the compilers cannot know. ptxas works a value out again at each use if it can, even
    /// by slow reads in a hot loop, or once before the first tile, whatever registers that holds. What
    /// has this added is worked out where it is written.
    #[inline(always)]
    pub fn zero(&self) -> u32 {
        self.stage.phase / 2
    }

    /// [`lane`], for code that loads. A multistage warp also multiplies, so it has no registers for addresses
    /// that outlast a tile.
    #[inline(always)]
    pub fn lane(&self, cx: &Context) -> u32 {
        (lane() + if cx.shape.is_multistage() { self.zero() } else { 0 }) % 32
    }

    /// The row of the whole product that one of its rows is. Its `record` must be loaded.
    #[inline(always)]
    pub unsafe fn true_row(&self, cx: &Context, record: u32, row: u32) -> u32 {
        match cx.has_phases() {
            true => isa::load_shared(record + RECORD_HEADER_BYTES + 4 * (row - self.row)),
            false => row,
        }
    }

    /// The address of the record at `cursor`.
    #[inline(always)]
    pub fn record(cx: &Context, cursor: Cursor) -> u32 {
        cx.shared(cx.schedule.records) + cursor.index * cx.schedule.record_bytes
    }

    /// Starts the record at `cursor`, which must be free.
    #[inline(always)]
    pub unsafe fn describe(&self, cx: &Context, cursor: Cursor) {
        let record = Self::record(cx, cursor);
        if isa::elect_one() {
            self.write(record);
            isa::mbarrier_arrive(Barrier::Described.at(cx, cursor.index));
        }
        isa::sync_warp();
    }

    /// By one lane.
    #[inline(always)]
    pub unsafe fn write(&self, record: u32) {
        isa::store_shared(record, [self.group, self.row, self.col, self.first_row]);
        isa::store_shared(record + 16, [self.end_row, self.cols, self.first_k, self.end_k]);
        let pair = u64::from(self.stage.index) << 32 | u64::from(self.k_blocks);
        isa::store_shared(record + 32, pair);
        isa::store_shared(record + 40, self.stage.phase);
    }

    /// The address of the record of a multistage block's squad. The first one's tile starts the block's.
    #[inline(always)]
    pub fn record_of_squad(cx: &Context, squad: u32) -> u32 {
        Self::record(cx, Cursor { index: squad, phase: 0 })
    }

    /// Waits for the record at `cursor`, and returns its address and its tile, which may be an end
    /// mark. An `Option` would leave registers undefined, and ptxas keeps those alive from the start.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
    pub unsafe fn await_next(cx: &Context, cursor: Cursor) -> (u32, Self) {
        cursor.wait_written(cx, Barrier::Described);
        let record = Self::record(cx, cursor);
        (record, Self::read(record))
    }

    /// The shuffles show ptxas that all lanes agree. It then keeps the warp's branches converged, and
    /// its descriptors in uniform registers.
    #[inline(always)]
    pub unsafe fn read(record: u32) -> Self {
        let pass = |word| isa::uniform(word);
        let (place, extent): ([u32; 4], [u32; 4]) =
            (isa::load_shared(record), isa::load_shared(record + 16));
        let (pair, phase): (u64, u32) =
            (isa::load_shared(record + 32), isa::load_shared(record + 40));
        Self {
            group: pass(place[0]),
            row: pass(place[1]),
            col: pass(place[2]),
            first_row: pass(place[3]),
            end_row: pass(extent[0]),
            cols: pass(extent[1]),
            first_k: pass(extent[2]),
            end_k: pass(extent[3]),
            k_blocks: pass(pair as u32),
            stage: Cursor { index: pass((pair >> 32) as u32), phase: pass(phase) },
        }
    }

    /// Whether the plain loader fills the k-block that starts at `k`, in place of TMA.
    #[inline(always)]
    pub fn loads_plainly(&self, cx: &Context, k: u32) -> bool {
        match cx.schedule.plain_loads {
            PlainLoads::Never | PlainLoads::Gathered => false,
            PlainLoads::Always => true,
            PlainLoads::Ragged => {
                let along_k = !(cx.schedule.a.transposed && cx.schedule.b.transposed);
                let unaligned = along_k && !(k % 16 * cx.shape.input_bytes()).is_multiple_of(16);
                // Past the matrix TMA gives zeros, but past a group it gives the next group.
                unaligned
                    || (cx.shape.block_scaled && k < self.first_k)
                    || (k + cx.shape.k_block_depth() > self.end_k && self.end_k < cx.problem.depth)
            }
        }
    }
}

/// Where the first k-block of a range that starts at `k` does.
#[inline(always)]
pub fn start_of_k_block(cx: &Context, k: u32) -> u32 {
    if cx.shape.block_scaled { k - k % SCALE_DEPTH } else { k }
}

/// Where column `col` of a tile lies among its per-column values, in bytes. Each thread's four
/// values of every 16 columns are together, so that one load fetches them.
#[inline(always)]
pub fn per_col_offset(col: u32) -> u32 {
    4 * (col & !15 | (col & 6) << 1 | (col & 8) >> 2 | col & 1)
}
