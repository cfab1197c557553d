//! Tensor maps, and what keeps a matrix from having one.

use evt_core::element::DType;
use evt_core::operand::GateOrder;
use evt_kernels::isa::TensorMapSpec;
use evt_kernels::spec::{Matrix, View};

/// Why TMA cannot move a matrix.
pub(super) type Obstacle = &'static str;

/// A batch of matrices as TMA sees it: the columns are the axis that must be contiguous.
#[derive(Clone, Copy)]
pub(super) struct Tensor {
    matrix: Matrix,
    dtype: DType,
    group_stride: u64,
    /// Groups, rows and columns.
    shape: [u32; 3],
}

impl Tensor {
    pub fn new(view: &View, groups: u32, rows: u32, cols: u32) -> Self {
        let [group_stride, row_stride, col_stride] = view.strides;
        let matrix = Matrix { address: view.address, row_stride, col_stride };
        let groups = if group_stride == 0 { 1 } else { groups };
        Self { matrix, dtype: view.dtype, group_stride, shape: [groups, rows, cols] }
    }

    pub fn transposed(self) -> Self {
        let [groups, rows, cols] = self.shape;
        Self { matrix: self.matrix.transposed(), shape: [groups, cols, rows], ..self }
    }

    /// Each part of a tensor whose columns are narrow ones.
    pub fn parts(self, parts: usize, order: GateOrder) -> impl Iterator<Item = Self> {
        (0..parts).map(move |part| match parts {
            1 => self,
            _ => Self { matrix: self.matrix.part(order, part, self.shape[2]), ..self },
        })
    }

    pub fn check(&self) -> Result<(), Obstacle> {
        let Matrix { address, row_stride, col_stride } = self.matrix;
        let [_, rows, cols] = self.shape;
        if cols > 1 && col_stride != self.dtype.bytes() as u64 {
            Err("the elements of its rows are not adjacent")
        } else if !address.is_multiple_of(16) {
            Err("its address is not a multiple of 16 bytes")
        } else if rows > 1 && (row_stride == 0 || !row_stride.is_multiple_of(16)) {
            Err("its row stride is not a positive multiple of 16 bytes")
        } else if !self.group_stride.is_multiple_of(16) {
            Err("its batch stride is not a multiple of 16 bytes")
        } else if row_stride.max(self.group_stride) >> 40 != 0 {
            Err("a stride is 2^40 bytes or more")
        } else {
            Ok(())
        }
    }

    /// The map of a tensor that passed [`check`](Self::check), for boxes of these columns and rows.
    pub fn map(&self, box_extents: [u32; 2], is_input: bool) -> TensorMapSpec {
        let [groups, rows, cols] = self.shape.map(u64::from);
        let element_bytes = self.dtype.bytes() as u32;
        // An axis of one element has no stride of its own, but the encoder wants a plausible one.
        let row_stride = if rows > 1 {
            self.matrix.row_stride
        } else {
            (cols * u64::from(element_bytes)).next_multiple_of(16)
        };
        let group_stride = if groups > 1 {
            self.group_stride
        } else {
            row_stride.saturating_mul(rows).min(1 << 39)
        };
        TensorMapSpec {
            address: self.matrix.address,
            element_bytes,
            rounds_to_tf32: is_input && self.dtype == DType::Tf32,
            extents: [cols, rows, groups],
            stride_bytes: [row_stride, group_stride],
            box_extents,
            axes: None,
        }
    }
}
