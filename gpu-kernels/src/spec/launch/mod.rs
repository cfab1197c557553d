//! How a GPU computes a problem: what is compiled in, and what the planner chooses at launch.

mod layout;
mod multistage;
mod order;
mod sweep;
mod variant;

pub use layout::*;
pub use multistage::MAX_MULTISTAGE;
pub use order::Order;
pub use sweep::*;
pub use variant::{Cut, MAX_CUTS, MAX_VARIANTS, Squads, Variant};

use super::{Problem, Slot};
use evt_core::__private::MAX_OPERANDS;
use evt_core::element::DType;

/// An instance's entry points are Hopper's variants, the service kernel, and the multistage variants.
pub const SERVICE_ENTRY: usize = MAX_VARIANTS;
pub const FIRST_MULTISTAGE: usize = SERVICE_ENTRY + 1;
pub const ENTRIES: usize = FIRST_MULTISTAGE + MAX_MULTISTAGE;

/// The resources that the planner gave an operand.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// The address of a reduction's partial results, in rows of one for each output.
    pub partials: u64,
    /// How many of those rows each group has.
    pub partial_rows: u32,
    /// An offset in bytes: of a scalar or a vector in a tile's record, of a matrix input in a
    /// warp's input buffer, or of a per-column reduction in the block's shared memory.
    pub shared: u32,
    /// The service kernel's threads that share each output: so many divide the groups, and so many
    /// each group's partial results. Both are powers of two.
    pub strands: [u32; 2],
}

/// How L2 treats what a copy touches. These are the words that `createpolicy` gives on a Hopper, where
/// ptxas would spend a dozen instructions on them at each copy.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Eviction(pub u64);

impl Eviction {
    /// It leaves the priority as it is: `evict_normal` makes loads that hit up to 1.5 times slower.
    pub const UNCHANGED: Self = Self(0x10f0 << 48);
    pub const FIRST: Self = Self(0x12f0 << 48);

    pub const fn first_if(is_used_once: bool) -> Self {
        if is_used_once { Self::FIRST } else { Self::UNCHANGED }
    }
}

impl Default for Eviction {
    fn default() -> Self {
        Self::UNCHANGED
    }
}

/// How A or B reaches shared memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Feed {
    /// The rows in one box of the tensor map.
    pub box_rows: u32,
    /// Whether rows, and not K, are contiguous in shared memory.
    pub transposed: bool,
    /// Whether each group has its own matrix.
    pub is_batched: bool,
    pub eviction: Eviction,
    pub early: Early,
}

/// What a block brings into L2 of its first tile's A or B, while the kernel before this one finishes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Early {
    /// It stops before this one.
    pub k_blocks: u32,
    /// So many clusters start on the same rows, and take the k-blocks in turn. A power of two.
    pub takers: u32,
}

/// The start of each row of B, which the blocks bring into L2 between them before they know their tiles.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct HeadStart {
    /// In bytes, between the rows.
    pub stride: u64,
    /// The cache lines in all, and the logarithm of those in a row.
    pub lines: u32,
    pub shift: u32,
}

/// Which k-blocks the plain loader fills, where TMA cannot.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlainLoads {
    #[default]
    Never,
    /// Those that reach past the end of their group, or do not start on 16 bytes.
    Ragged,
    Always,
    /// A's part of each, whose rows are gathered. B's comes by TMA.
    Gathered,
}

impl PlainLoads {
    /// Whether TMA fills B's part of every k-block.
    #[inline(always)]
    pub const fn leave_b(self) -> bool {
        matches!(self, Self::Never | Self::Gathered)
    }
}

/// How a block's consumer warpgroups share its tiles.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Team {
    /// Two take tiles in turn.
    #[default]
    PingPong,
    /// Two split each tile by rows.
    Cooperative,
    /// There is only one, and the block leaves half of its multiprocessor to another.
    Solo,
}

impl Team {
    /// The consumer warps of a block.
    #[inline(always)]
    pub const fn warps(self) -> u32 {
        if matches!(self, Self::Solo) { CONSUMER_WARPS / 2 } else { CONSUMER_WARPS }
    }

    /// Of a block, the producers included.
    pub const fn threads(self) -> u32 {
        32 * (PRODUCER_WARPS + self.warps())
    }

    /// The consumer warps that work on one tile.
    #[inline(always)]
    pub const fn warps_per_tile(self) -> u32 {
        if matches!(self, Self::Cooperative) { CONSUMER_WARPS } else { CONSUMER_WARPS / 2 }
    }
}

/// How the blocks join the scalar reductions that fold all groups together.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Totals {
    /// There is no such output.
    #[default]
    None,
    /// The last block to end folds every block's result, in a fixed order.
    InOrder,
    /// Every output is an `f32` amax, which each block raises with one atomic.
    Atomic,
}

/// Stream-K: the k-blocks of the last tiles, laid end to end and dealt out evenly to the clusters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Streamed {
    /// The number of the first of those tiles.
    pub first_tile: u32,
    /// The k-blocks of each cluster: at least a tile's, or 0 if nothing is streamed.
    pub share: u32,
    /// How many clusters take one k-block more.
    pub longer: u32,
}

/// Which of the product's two launches this is, if K is spread.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SpreadPhase {
    #[default]
    None,
    Deposit,
    Collect,
}

/// K spread over clusters that are numbered by their part of it, and then by their tile.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub phase: SpreadPhase,
    pub ways: u32,
    /// The size of the accumulators of one part's clusters.
    pub part_bytes: u32,
    /// The service kernel's threads that share each sum: a power of two.
    pub strands: u32,
}

/// How the work is divided, and where things lie in shared memory, as offsets in bytes.
///
/// A warp waits some 85 cycles for each 64 bytes of the parameters that it is the first to read. So
/// the fields are in the order in which a launch needs them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    pub team: Team,
    pub plain_loads: PlainLoads,
    pub totals: Totals,
    /// Whether the next kernel starts only once a block has asked for its last k-block, so that its
    /// early k-blocks keep memory busy between the two without delaying these.
    pub yields_late: bool,
    /// Whether loads stop at A's last row, and leave the rest of a tile as it was. TMA is slow
    /// to fill rows with zeros.
    pub trims_a: bool,
    pub task: Task,
    /// The blocks of a cluster along M and along N. They share B and A by multicast. A multistage
    /// block has no cluster, and its squads take their tiles as such blocks would.
    pub cluster: [u32; 2],
    /// The blocks of a cluster that split K. If above 1, `cluster` is `[1, 1]` and no cluster has
    /// more than one tile.
    pub split_k: u32,
    /// The rows of a block's tile. If they are one slab, A and B are swapped.
    pub tile_rows: u32,
    /// A stage, from offset 0, holds A and then B.
    pub stages: u32,
    pub stage_bytes: u32,
    /// The ring of tile records.
    pub records: u32,
    pub record_count: u32,
    pub record_bytes: u32,
    /// A multistage block has none, and keeps its scheduler there.
    pub barriers: u32,
    /// The operands that were given, with a bit for each.
    pub present: u32,
    /// The matrix operands that move in units of 16 bytes, by a tensor map if there are any, with a bit for each.
    pub mapped: u32,
    pub head_start: HeadStart,
    pub order: Order,
    pub cut: Cut,
    pub streamed: Streamed,
    pub a: Feed,
    pub b: Feed,
    pub spread: Spread,
    /// Of the epilogue's matrices.
    pub input_eviction: Eviction,
    pub output_eviction: Eviction,
    /// The operands of which each group has its own.
    pub batched: u32,
    /// Each stage's block scales.
    pub scales: u32,
    /// Each consumer warp has `output_depth` boxes for stores, 1 or 2.
    pub outputs: u32,
    pub output_depth: u32,
    /// Each consumer warp has `input_depth` buffers of `input_bytes` for matrix inputs, a power
    /// of two up to 4, or none.
    pub inputs: u32,
    pub input_depth: u32,
    pub input_bytes: u32,
    /// Each warpgroup's buffer for swapped results.
    pub swaps: u32,
    /// The plain loader's list of a tile's rows of A, if they are gathered, or a multistage block's of its patches.
    pub gathered: u32,
    /// The address of the words that are zero between launches.
    pub counter: u64,
    /// The address of a tile of accumulators for each block, if K is streamed or spread.
    pub carries: u64,
}

/// What the service kernel does, before, amid or after the product.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Task {
    /// Copies `problem.a`, of `rows` x `depth` for each group, to `problem.b`, whose rows are
    /// contiguous and aligned to 16 bytes. It takes the columns that `problem.a_cols` names.
    #[default]
    Repack,
    /// Gives atomic outputs and raw partials the fold's identity.
    Prepare,
    /// Adds up the parts of a spread K.
    Sum,
    /// Folds partial results into the outputs.
    Finish,
    /// Copies the patches that [`Sweep::given`] describes to `problem.b`, with a group's taps together.
    Unfold,
    /// Copies the given filter to `problem.b`, with each tap's values where the tiles' windows have their channels.
    PackFilter,
    /// Works out [`Sweep::excess`].
    SumFilter,
}

/// A kernel's second parameter; the first is its tensor maps. A kernel declares as many operands
/// as it has, and so reads a prefix of the host's block.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params<const OPERANDS: usize = MAX_OPERANDS> {
    pub problem: Problem,
    pub schedule: Schedule,
    pub operands: [Placed; OPERANDS],
}

// So that the schedule starts one of the constant cache's lines.
const _: () = assert!(core::mem::offset_of!(Params, schedule).is_multiple_of(64));

/// An operand's argument and its resources.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub slot: Slot,
    pub placement: Placement,
}

/// Whether a mainloop reads a dense input of this type where it lies, if it is transposed.
#[inline(always)]
pub const fn is_read_transposed(dtype: DType) -> bool {
    dtype.bytes() == 2 || matches!(dtype, DType::F32)
}
