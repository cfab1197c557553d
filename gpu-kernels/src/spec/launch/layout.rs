//! The sizes of what a block keeps in shared memory. The planner lays them out for each launch,
//! so an input or a reduction that is absent costs nothing.

use super::{MAX_VARIANTS, Team, Variant};
use evt_core::__private::{Kind, Needs, OperandInfo, OperandType, TypeSet};
use evt_core::element::DType;

pub const PRODUCER_WARPS: u32 = 4;
/// At most.
pub const CONSUMER_WARPS: u32 = 8;
pub const THREADS: u32 = 32 * (PRODUCER_WARPS + CONSUMER_WARPS);
/// Of the service kernel.
pub const SERVICE_THREADS: u32 = 256;
/// Room for the largest state of a fold from each of them.
pub const SERVICE_SHARED_BYTES: u32 = 16 * SERVICE_THREADS;
/// The partial results that a thread loads at once.
pub const PARTIALS_IN_FLIGHT: u32 = 8;
/// The rows of a slab: what one warp holds of each 64 rows of accumulators.
pub const SLAB_ROWS: u32 = 16;
/// All that a block may have.
pub const SHARED_BYTES: u32 = 227 * 1024;
/// All that each of two blocks on one multiprocessor may have.
pub const SOLO_SHARED_BYTES: u32 = 113 * 1024;
/// A k-block, which fills one stage: this much of each row of A and B.
pub const K_BLOCK_BYTES: u32 = 128;
pub const MAX_STAGES: u32 = 16;
/// The most that a multistage block has. `await_copies` can leave no more than two pending.
pub const MAX_COPY_STAGES: u32 = 4;
pub const MAX_RECORDS: u32 = 3;
/// The deepest that a warp's ring of input buffers goes.
pub const MAX_DEPTH: u32 = 4;
/// Of the start of a tile's record, ahead of its scalars and vectors.
pub const RECORD_HEADER_BYTES: u32 = 64;
/// Two for each stage, three for each record, and one for each input buffer.
pub const BARRIER_BYTES: u32 = 8 * (2 * MAX_STAGES + 3 * MAX_RECORDS + CONSUMER_WARPS * MAX_DEPTH);
/// The maps of A, of B and of B's ups come first, and then that of the last, short box of A or of a filter.
pub const EDGE_MAP: usize = 3;
pub const INPUT_MAPS: usize = 4;
pub const MAX_MAPS: usize = 17;

/// The words that are zero between launches: those through which blocks join their totals, and
/// then `STREAMING_WORDS` for each block that streams K.
pub const COUNTER_BYTES: u32 = 16 * 1024;
pub const TOTALS_WORDS: u32 = 3;
pub const STREAMING_WORDS: u32 = CONSUMER_WARPS + 1;
pub const MAX_STREAMING_BLOCKS: u32 = (COUNTER_BYTES / 4 - TOTALS_WORDS) / STREAMING_WORDS;

/// The threads among which ptxas divides a multiprocessor's registers: a block's, or those of all
/// the solo blocks that share it.
pub const fn thread_bound(variant: &Variant) -> u32 {
    match () {
        () if variant.is_multistage() => variant.multistage_blocks() * variant.multistage_threads(),
        () if variant.can_swap() => variant.solo_blocks() * Team::Solo.threads(),
        () => THREADS,
    }
}

/// All the shared memory that each of those solo blocks may have.
pub const fn solo_shared_bytes(variant: &Variant) -> u32 {
    (SHARED_BYTES + 1024) / variant.solo_blocks() - 1024
}

/// The rows for which a tile has per-row values and scales. Their loaders work in runs of 64.
#[inline(always)]
pub const fn padded_rows(tile_rows: u32) -> u32 {
    if tile_rows < 64 { 64 } else { tile_rows }
}

/// What a warpgroup passes its swapped results through: a slab of them, or else 64 x 64 at a time.
#[inline(always)]
pub const fn swap_bytes(variant: &Variant) -> u32 {
    if variant.packed_rows >= 64 { 4 * 64 * 64 } else { 4 * SLAB_ROWS * variant.cols as u32 }
}

/// What a stage holds of each row.
#[derive(Clone, Copy, Debug)]
pub struct KBlock {
    /// In elements of K.
    pub depth: u32,
    /// A's part is this many boxes of [`K_BLOCK_BYTES`], one after the other.
    pub a_boxes: u32,
    pub b_bytes: u32,
}

impl KBlock {
    pub const fn of(variant: &Variant, (a, b): (DType, DType)) -> Self {
        let (line, bits) = (K_BLOCK_BYTES / a.bytes() as u32, b.code_bits());
        if bits == 0 {
            return Self { depth: line, a_boxes: 1, b_bytes: K_BLOCK_BYTES };
        }
        if variant.is_multistage() {
            let depth = 4 * K_BLOCK_BYTES / bits;
            return Self { depth, a_boxes: depth / line, b_bytes: K_BLOCK_BYTES / 2 };
        }
        // A whole line of 4-bit codes comes with so much of a taller A that too few stages would fit.
        let is_short = variant.packed_rows == SLAB_ROWS as usize;
        let depth = if is_short { 8 * K_BLOCK_BYTES / bits } else { 2 * line };
        Self { depth, a_boxes: depth / line, b_bytes: depth * bits / 8 }
    }

    pub const fn stage_bytes(&self, rows: u32, cols: u32) -> u32 {
        rows * self.a_boxes * K_BLOCK_BYTES + cols * self.b_bytes
    }

    /// The groups of a packed B that it reaches.
    #[inline(always)]
    pub const fn groups(&self, group_shift: u8) -> u32 {
        let whole = self.depth >> group_shift;
        if whole == 0 { 1 } else { whole }
    }
}

/// The elements of a row that a routine's thread moves at once.
pub const UNIT: u32 = 8;
/// How many of them it holds while it measures a row.
pub const HELD_UNITS: u32 = 4;

/// That a router chooses among, and that it chooses.
pub const MOST_EXPERTS: u32 = 512;
pub const MOST_CHOSEN: u32 = 32;

/// How many threads of a routine's block share a row. It depends on nothing else, so that a row's sum
/// has the same bits in any call.
#[inline(always)]
pub const fn row_threads(cols: u32) -> u32 {
    match cols.div_ceil(HELD_UNITS * UNIT) {
        ..=32 => 32,
        33..=64 => 64,
        65..=128 => 128,
        _ => SERVICE_THREADS,
    }
}

/// Whether the operand passes through shared memory in boxes, and so may have tensor maps.
#[inline(always)]
pub const fn is_boxed(ty: &OperandType) -> bool {
    let is_matrix = ty.kind.is_tile_input() || ty.kind.is_tile_output();
    is_matrix && !matches!(ty.types, TypeSet::One(dtype) if dtype.columns() > 1)
}

/// The index of the first map of operand `index`, which has one for each part.
pub const fn first_map(operands: &[OperandInfo], needs: &Needs, index: usize) -> usize {
    let (mut maps, mut at) = (INPUT_MAPS, 0);
    while at < index {
        if is_boxed(&operands[at].ty) {
            maps += needs.pairing.parts(operands[at].ty.width);
        }
        at += 1;
    }
    maps
}

/// The columns of one box: a slab's rows of at most 128 bytes, within one chunk.
#[inline(always)]
pub const fn box_cols(chunk_cols: usize, element_bytes: usize) -> usize {
    if element_bytes == 4 || !chunk_cols.is_multiple_of(64) { 32 } else { 64 }
}

/// The size of each buffer in a warp's ring of outputs.
pub const fn output_box_bytes(operands: &[OperandInfo], chunk_cols: usize) -> u32 {
    let (mut most, mut at) = (0, 0);
    while at < operands.len() {
        let ty = &operands[at].ty;
        if let (Kind::Out | Kind::InOut, true, TypeSet::One(dtype)) =
            (ty.kind, is_boxed(ty), ty.types)
        {
            let bytes = SLAB_ROWS * (box_cols(chunk_cols, dtype.bytes()) * dtype.bytes()) as u32;
            most = if bytes > most { bytes } else { most };
        }
        at += 1;
    }
    most
}

/// What one operand takes, when it is present.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// In each tile record.
    pub record: u32,
    /// In each input buffer of each warp.
    pub input: u32,
    /// Once for the block.
    pub block: u32,
}

impl Footprint {
    pub const fn of(
        ty: &OperandType,
        element_bytes: usize,
        variant: &Variant,
        needs: &Needs,
        tile_rows: u32,
    ) -> Self {
        let parts = needs.pairing.parts(ty.width);
        let cols = (parts * variant.narrow_cols(needs)) as u32;
        let none = Self { record: 0, input: 0, block: 0 };
        match ty.kind {
            Kind::Scalar => Self { record: 8, ..none },
            Kind::PerRow => Self { record: 4 * padded_rows(tile_rows), ..none },
            Kind::PerCol => Self { record: 4 * cols, ..none },
            Kind::In | Kind::Src | Kind::InOut if is_boxed(ty) => {
                let chunk_bytes = (parts * variant.chunk_cols(needs) * element_bytes) as u32;
                // Every box starts where its swizzle pattern does.
                Self { input: (SLAB_ROWS * chunk_bytes).next_multiple_of(1024), ..none }
            }
            Kind::PerColOut => {
                Self { block: CONSUMER_WARPS * cols * ty.state_bytes as u32, ..none }
            }
            Kind::ScalarOut => Self { block: CONSUMER_WARPS * ty.state_bytes as u32, ..none },
            _ => none,
        }
    }
}

/// The size of one stage's block scales: one for each row of A and of B.
pub const fn scale_bytes(variant: &Variant, tile_rows: u32) -> u32 {
    4 * (padded_rows(tile_rows) + variant.cols as u32)
}

/// What a block receives, where its stages were, when `ways` blocks split K. `warps` consumer
/// warps have results; each goes to one block, whole warpgroups together if `by_warpgroup`.
pub const fn split_bytes(accumulators: u32, warps: u32, ways: u32, by_warpgroup: bool) -> u32 {
    let owned = if by_warpgroup && warps > 1 { 4 } else { warps.div_ceil(ways) };
    owned * ways * 128 * accumulators
}

/// Fails to compile unless some variant fits, at its leanest, with every operand at its largest.
pub(crate) const fn check_resources(
    variants: &[Option<Variant>; MAX_VARIANTS],
    inputs: (DType, DType),
    block_scaled: bool,
    operands: &[OperandInfo],
    needs: &Needs,
) {
    let maps = first_map(operands, needs, operands.len());
    assert!(maps <= MAX_MAPS, "an epilogue has at most 13 matrix operands; gated ones count twice");
    let (mut fits, mut at) = (false, 0);
    while at < MAX_VARIANTS {
        if let Some(variant) = &variants[at] {
            fits |= leanest_bytes(variant, inputs, block_scaled, operands, needs) <= SHARED_BYTES;
        }
        at += 1;
    }
    assert!(
        fits,
        "the epilogue needs more than a block's 227 KiB of shared memory; \
         use fewer or narrower matrix inputs, or a narrower span"
    );
}

/// Ping-pong with two stages and one of each buffer.
const fn leanest_bytes(
    variant: &Variant,
    inputs: (DType, DType),
    block_scaled: bool,
    operands: &[OperandInfo],
    needs: &Needs,
) -> u32 {
    let rows = variant.rows as u32;
    let loaded = if variant.is_packed() { variant.packed_rows as u32 } else { rows };
    let stage = KBlock::of(variant, inputs).stage_bytes(loaded, variant.cols as u32);
    let mut bytes = 2 * stage + BARRIER_BYTES;
    bytes += if variant.is_packed() { 2 * swap_bytes(variant) } else { 0 };
    bytes += if block_scaled { 2 * scale_bytes(variant, rows) } else { 0 };
    bytes += (CONSUMER_WARPS * output_box_bytes(operands, variant.chunk_cols(needs)))
        .next_multiple_of(1024);
    bytes += MAX_RECORDS * (RECORD_HEADER_BYTES + 16);
    let mut at = 0;
    while at < operands.len() {
        let ty = &operands[at].ty;
        let element_bytes = if let TypeSet::One(dtype) = ty.types { dtype.bytes() } else { 4 };
        let Footprint { record, input, block } =
            Footprint::of(ty, element_bytes, variant, needs, rows);
        bytes += MAX_RECORDS * record + CONSUMER_WARPS * input + block;
        at += 1;
    }
    bytes
}
