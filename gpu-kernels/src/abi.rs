//! The plain data that crosses from the host to a kernel.
//!
//! Every epilogue uses this one layout, with a [`Slot`] for each operand, so the host code that
//! fills it in is not generic. [`Problem`] and [`Slot`] say what to compute, and the CPU back end
//! reads them too; [`Schedule`] and [`Placement`] say how, and come from the planner.
//!
//! Columns are *narrow* ones throughout: in a gated tree, pairs of a gate and an up.

use crate::layout::{CONSUMER_WARPS, PRODUCER_WARPS};
use evt_core::__private::{MAX_FIELDS, MAX_OPERANDS, ReduceMode};
use evt_core::element::DType;
use evt_core::operand::GateOrder;

/// The elements of K that one block scale covers.
pub const SCALE_DEPTH: u32 = 128;

/// A batch of matrices in global memory. A vector runs along the columns, even a per-row one.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// Of the first element or, if `indirect`, of an array of each group's address.
    pub address: u64,
    /// In bytes, between groups, rows and columns; 0 where they share one value. The rows of A
    /// and B run along M and N, and their columns along K.
    pub strides: [u64; 3],
    /// If `indirect`, the address of each group's leading dimension in elements, or 0 for none.
    pub leading: u64,
    /// A table's rows, the columns of a list or of per-block values, or the rows of raw partials.
    pub extent: u32,
    pub dtype: DType,
    pub indirect: bool,
    /// Whether `leading` replaces the column stride and not the row stride.
    pub column_major: bool,
}

impl View {
    pub const NONE: Self = Self {
        address: 0,
        strides: [0; 3],
        leading: 0,
        extent: 0,
        dtype: DType::F32,
        indirect: false,
        column_major: false,
    };

    /// Group `group`'s matrix. `read` loads a `u64`.
    #[inline(always)]
    pub fn of_group(&self, group: u32, read: impl Fn(u64) -> u64) -> Matrix {
        let [group_stride, mut row_stride, mut col_stride] = self.strides;
        if !self.indirect {
            let address = self.address + u64::from(group) * group_stride;
            return Matrix { address, row_stride, col_stride };
        }
        let entry = u64::from(group) * 8;
        if self.leading != 0 {
            let stride = read(self.leading + entry).wrapping_mul(self.dtype.bytes() as u64);
            if self.column_major { col_stride = stride } else { row_stride = stride }
        }
        Matrix { address: read(self.address + entry), row_stride, col_stride }
    }
}

/// One matrix of a [`View`], with strides in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub address: u64,
    pub row_stride: u64,
    pub col_stride: u64,
}

impl Matrix {
    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    /// The gates (part 0) or the ups (part 1) among `pairs` pairs of columns.
    #[inline(always)]
    pub fn part(self, order: GateOrder, part: usize, pairs: u32) -> Self {
        let address = self.at(0, order.column(part, 0, pairs));
        let col_stride = self.col_stride << u32::from(order == GateOrder::Alternating);
        Self { address, col_stride, ..self }
    }

    /// An element's address.
    #[inline(always)]
    pub fn at(&self, row: u32, col: u32) -> u64 {
        let offset = u64::from(row).wrapping_mul(self.row_stride);
        self.address.wrapping_add(offset).wrapping_add(u64::from(col).wrapping_mul(self.col_stride))
    }
}

/// How a problem divides into groups. All but the first read [`Problem::sizes`] on the device.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grouping {
    /// Every group is M x N x K.
    Batches,
    /// `sizes` holds an `i32` for each group: the row at which it ends and the next begins.
    Rows,
    /// The same along K.
    Depth,
    /// `sizes` holds three `i32` for each group: its M, N and K, at most the problem's.
    Shapes,
}

/// The product to compute. M, N and K are below 2^31.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Problem {
    pub rows: u32,
    pub cols: u32,
    pub depth: u32,
    pub groups: u32,
    pub grouping: Grouping,
    pub gate: GateOrder,
    /// Whether B has two rows for each column.
    pub gated: bool,
    /// B's row `j` takes its block scales from row `j >> scale_b_shift`: 0 or 7.
    pub scale_b_shift: u8,
    pub sizes: u64,
    /// The address of an `i32` count, past which each group's rows are left alone, or 0 for none.
    pub valid_rows: u64,
    /// In bytes, between the groups' counts.
    pub valid_rows_stride: u64,
    pub a: View,
    pub b: View,
    /// `f32`, with a column for each [`SCALE_DEPTH`] of K. Only block-scaled kernels read them.
    pub scale_a: View,
    pub scale_b: View,
}

/// The part of the matrices that one group covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    pub first_row: u32,
    pub end_row: u32,
    pub cols: u32,
    pub first_k: u32,
    pub end_k: u32,
}

impl Problem {
    /// A group that covers all of M, N and K.
    #[inline(always)]
    pub fn whole(&self) -> Group {
        Group { first_row: 0, end_row: self.rows, cols: self.cols, first_k: 0, end_k: self.depth }
    }

    /// Group `index`. `read` loads an `i32`; whatever it gives, the group lies inside the problem.
    #[inline(always)]
    pub fn group(&self, index: u32, read: impl Fn(u64) -> i32) -> Group {
        let size =
            |at: u32, most: u32| (read(self.sizes + u64::from(at) * 4).max(0) as u32).min(most);
        let mut group = self.whole();
        match self.grouping {
            Grouping::Batches => {}
            Grouping::Rows | Grouping::Depth => {
                let by_rows = self.grouping == Grouping::Rows;
                let most = if by_rows { self.rows } else { self.depth };
                let first = if index == 0 { 0 } else { size(index - 1, most) };
                let range = (first, size(index, most).max(first));
                if by_rows {
                    (group.first_row, group.end_row) = range;
                } else {
                    (group.first_k, group.end_k) = range;
                }
            }
            Grouping::Shapes => {
                let shift = u32::from(self.gated);
                group.end_row = size(3 * index, self.rows);
                group.cols = size(3 * index + 1, self.cols << shift) >> shift;
                group.end_k = size(3 * index + 2, self.depth);
            }
        }
        if self.valid_rows != 0 {
            let count = read(self.valid_rows + u64::from(index) * self.valid_rows_stride).max(0);
            group.end_row = group.end_row.min(group.first_row + count as u32);
        }
        group
    }
}

/// Where an operand's value is.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Absent,
    /// In [`Slot::fields`]: a parameter, or a number in the first word (a seed in the first two).
    Host,
    /// In [`Slot::view`].
    Memory,
}

/// One operand's argument.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// A reduction gives one result for each group if the group stride is not 0, and otherwise
    /// folds the groups together.
    pub view: View,
    pub words: [u32; 4],
    pub origin: Origin,
    pub mode: ReduceMode,
    pub accumulate: bool,
}

impl Slot {
    pub const ABSENT: Self = Self {
        view: View::NONE,
        words: [0; 4],
        origin: Origin::Absent,
        mode: ReduceMode::Deterministic,
        accumulate: false,
    };

    /// A value from the host. It needs no view, so its fields after the fourth lie in the view's
    /// addresses and strides.
    pub fn on_host(fields: [u32; MAX_FIELDS]) -> Self {
        let [a, b, c, d, rest @ ..] = fields;
        let [address, strides @ .., leading] = core::array::from_fn::<_, 5, _>(|at| {
            u64::from(rest[2 * at]) | u64::from(rest[2 * at + 1]) << 32
        });
        let view = View { address, strides, leading, ..View::NONE };
        Self { view, words: [a, b, c, d], origin: Origin::Host, ..Self::ABSENT }
    }

    /// The inverse of [`on_host`](Self::on_host).
    #[inline(always)]
    pub fn fields(&self) -> [u32; MAX_FIELDS] {
        let View { address, strides: [x, y, z], leading, .. } = self.view;
        let (pairs, mut fields) = ([address, x, y, z, leading], [0; _]);
        fields[..4].copy_from_slice(&self.words);
        for at in 0..2 * pairs.len() {
            fields[4 + at] = (pairs[at / 2] >> (at % 2 * 32)) as u32;
        }
        fields
    }
}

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
}

/// How A or B reaches shared memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Feed {
    /// The rows in one box of the tensor map.
    pub box_rows: u32,
    /// Whether rows, and not K, are contiguous in shared memory.
    pub transposed: bool,
}

/// Which steps of K a producer warp loads with ordinary instructions, where TMA cannot.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gather {
    #[default]
    Never,
    /// Those that reach past the end of their group, or do not start on 16 bytes.
    RaggedSteps,
    Always,
}

/// How a block's consumer warpgroups share its tiles.
#[repr(u8)]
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

/// Stream-K: the steps of the last tiles, laid end to end and dealt out evenly to the clusters.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Streamed {
    /// The address of a tile of `f32` for each block.
    pub carries: u64,
    /// The number of the first of those tiles.
    pub first_tile: u32,
    /// The steps of each cluster: at least a tile's, or 0 if nothing is streamed.
    pub share: u32,
    /// How many clusters take one step more.
    pub longer: u32,
}

/// How the work is divided, and where things lie in shared memory, as offsets in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Schedule {
    pub team: Team,
    pub gather: Gather,
    pub totals: Totals,
    /// Whether the next kernel starts only once a block has asked for its last step, so that its
    /// early steps keep memory busy between the two without delaying these.
    pub yields_late: bool,
    /// Whether each byte of B is loaded once, so that it should not displace anything from L2.
    pub reads_b_once: bool,
    /// Whether loads stop at A's last row, and leave the rest of a tile as it was. TMA is slow
    /// to fill rows with zeros.
    pub trims_a: bool,
    /// The operands that were given, with a bit for each.
    pub present: u32,
    /// The matrix operands that have tensor maps, with a bit for each. The warps copy the others.
    pub mapped: u32,
    /// The blocks of a cluster along M and along N. They share B and A by multicast.
    pub cluster: [u32; 2],
    /// The blocks of a cluster that split K. If above 1, `cluster` is `[1, 1]` and no cluster has
    /// more than one tile.
    pub split_k: u32,
    /// How many steps of B to bring into L2 while the kernel before this one finishes.
    pub early_steps: u32,
    /// Tiles are visited in bands of this many clusters' rows, so that operands stay in L2.
    pub band: u32,
    /// The rows of a block's tile. If they are one slab, A and B are swapped.
    pub tile_rows: u32,
    pub a: Feed,
    pub b: Feed,
    /// A stage, from offset 0, holds A and then B.
    pub stages: u32,
    pub stage_bytes: u32,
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
    /// The ring of tile records.
    pub records: u32,
    pub record_count: u32,
    pub record_bytes: u32,
    pub barriers: u32,
    /// The address of the words that are zero between launches.
    pub counter: u64,
    pub streamed: Streamed,
}

/// What the service kernel does, before or after the product.
#[repr(u8)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Task {
    /// Copies `problem.a`, of `rows` x `depth` for each group, to `problem.b`, whose rows are
    /// contiguous and aligned to 16 bytes.
    #[default]
    Repack,
    /// Gives atomic outputs and raw partials the fold's identity.
    Prepare,
    /// Folds partial results into the outputs.
    Finish,
}

/// A kernel's second parameter; the first is its tensor maps. A kernel declares as many operands
/// as it has, and so reads a prefix of the host's block.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Params<const OPERANDS: usize = MAX_OPERANDS> {
    pub problem: Problem,
    pub schedule: Schedule,
    pub task: Task,
    /// The rows and columns of one warpgroup's results, for the service kernel.
    pub warpgroup_tile: [u32; 2],
    pub operands: [Placed; OPERANDS],
}

/// An operand's argument and its resources.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub slot: Slot,
    pub placement: Placement,
}
