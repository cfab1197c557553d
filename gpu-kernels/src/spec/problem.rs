//! What A and B are, and how they divide into groups.

use evt_core::element::DType;
use evt_core::operand::GateOrder;
use evt_core::view::ImageLayout;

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
    /// The rows of a table, of a gathered matrix or of raw partials, or the columns of a list or of
    /// per-block values, or an image's planes.
    pub extent: u32,
    pub dtype: DType,
    pub indirect: bool,
    /// Whether `leading` replaces the column stride and not the row stride.
    pub column_major: bool,
    /// In any but the usual one, the strides are those within a plane, and [`View::image`] finds an element.
    pub layout: ImageLayout,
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
        layout: ImageLayout::Nhwc,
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
    /// A packed B's column `k` takes its scale from column `k >> group_shift`.
    pub group_shift: u8,
    pub sizes: u64,
    /// The address of an `i32` count, past which each group's rows are left alone, or 0 for none.
    pub valid_rows: u64,
    /// In bytes, between the groups' counts.
    pub valid_rows_stride: u64,
    pub a: View,
    pub b: View,
    /// `f32`, with a column for each [`SCALE_DEPTH`] of K, in a block-scaled kernel. A packed B has
    /// [scale words](super::packed).
    pub scale_a: View,
    pub scale_b: View,
    /// The address of an `i32` for each row of the product, or 0 for none. It names a row of A and of its
    /// scales, which have `a.extent`. Any other number names a row of zeros.
    pub a_rows: u64,
    /// The same for each column, of which A has `depth`.
    pub a_cols: u64,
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
    /// Whether the host knows every group's sizes.
    #[inline(always)]
    pub fn is_known(&self) -> bool {
        self.grouping == Grouping::Batches && self.valid_rows == 0
    }

    /// The rows of each matrix of A, as it lies in memory.
    #[inline(always)]
    pub fn rows_of_a(&self) -> u32 {
        if self.a_rows == 0 { self.rows } else { self.a.extent }
    }

    /// A group that covers all of M, N and K.
    #[inline(always)]
    pub fn whole(&self) -> Group {
        Group { first_row: 0, end_row: self.rows, cols: self.cols, first_k: 0, end_k: self.depth }
    }

    /// For a routine that works on squares of [`SCALE_DEPTH`]: the matrix and the corner of one.
    #[inline(always)]
    pub fn square(&self, number: u32) -> (u32, [u32; 2]) {
        let count = |len: u32| len.div_ceil(SCALE_DEPTH).max(1);
        let (down, across) = (number / count(self.cols), number % count(self.cols));
        (down / count(self.rows), [down % count(self.rows) * SCALE_DEPTH, across * SCALE_DEPTH])
    }

    /// Entry `at` of the sizes, brought within `0..=most`.
    #[inline(always)]
    pub fn size(&self, at: u32, most: u32, read: impl Fn(u64) -> i32) -> u32 {
        (read(self.sizes + u64::from(at) * 4).max(0) as u32).min(most)
    }

    /// Group `index`. `read` loads an `i32`; whatever it gives, the group lies inside the problem.
    #[inline(always)]
    pub fn group(&self, index: u32, read: impl Fn(u64) -> i32) -> Group {
        let size = |at: u32, most: u32| self.size(at, most, &read);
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
