//! Matrices in a back end's memory, laid out in any way and ringed by guards.

use super::{Matrix, decode, encode, round};
use evt::element::DType;
use evt::prelude::*;

/// Before and after the elements. It keeps the allocation's alignment.
const GUARD_BYTES: usize = 256;
/// NaN in every float type, so that whatever reads it shows. Integers read as -1 or 255.
const POISON: u8 = 0xff;
/// Around outputs, where a stray NaN must show too.
const GUARD: u8 = 0xa5;

/// Where a matrix's elements lie in its buffer. By default it is one packed, row-major matrix.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub column_major: bool,
    /// Pads each row (or column) to a multiple of 16 bytes, which is what TMA needs.
    pub aligned: bool,
    /// Further unused elements after each row (or column).
    pub padding: usize,
    /// Unused elements after each element.
    pub gap: usize,
    /// Elements between an aligned address and the first one.
    pub offset: usize,
    /// Divides the rows among this many matrices.
    pub batches: Option<usize>,
}

impl Layout {
    pub const PACKED: Self =
        Self { column_major: false, aligned: false, padding: 0, gap: 0, offset: 0, batches: None };
    pub const ALIGNED: Self = Self { aligned: true, ..Self::PACKED };
    pub const TRANSPOSED: Self = Self { column_major: true, ..Self::ALIGNED };

    pub fn batched(self, count: usize) -> Self {
        Self { batches: Some(count), ..self }
    }

    fn of(self, rows: usize, cols: usize, element_bytes: usize) -> Geometry {
        let count = self.batches.unwrap_or(1);
        let rows = rows.checked_div(count).unwrap_or(0);
        let (lines, len) = if self.column_major { (cols, rows) } else { (rows, cols) };
        let (inner, unit) = (1 + self.gap, if self.aligned { 16 / element_bytes } else { 1 });
        let outer = (len * inner).next_multiple_of(unit) + self.padding;
        let [row_stride, col_stride] =
            if self.column_major { [inner, outer] } else { [outer, inner] };
        let guard = GUARD_BYTES / element_bytes;
        Geometry {
            shape: [count, rows, cols],
            strides: [lines * outer, row_stride, col_stride],
            first: guard + self.offset,
            len: 2 * guard + self.offset + count * lines * outer,
        }
    }
}

#[derive(Clone, Copy)]
struct Geometry {
    shape: [usize; 3],
    strides: [usize; 3],
    first: usize,
    len: usize,
}

impl Geometry {
    /// Each element's index in the buffer, row by row.
    fn positions(&self) -> Vec<usize> {
        let ([count, rows, cols], strides) = (self.shape, self.strides);
        let mut positions = Vec::with_capacity(count * rows * cols);
        for row in 0..count * rows {
            let first = self.first + row / rows * strides[0] + row % rows * strides[1];
            positions.extend((0..cols).map(|col| first + col * strides[2]));
        }
        positions
    }
}

/// Makes [`Placed`] matrices on any back end.
pub trait Place: Backend + Sized {
    /// `values` as `T`, packed, with NaN all around.
    fn input<T: Element>(&self, values: &Matrix) -> Placed<'_, T, Self> {
        self.input_in(values, Layout::PACKED)
    }

    fn input_in<T: Element>(&self, values: &Matrix, layout: Layout) -> Placed<'_, T, Self> {
        let geometry = layout.of(values.rows, values.cols, size_of::<T>());
        Placed::new(self, geometry, POISON, &|at| encode(values.values[at]))
    }

    /// A packed matrix full of NaN (every bit set), with guards all around.
    fn output<T: Element>(&self, rows: usize, cols: usize) -> Placed<'_, T, Self> {
        self.output_in(rows, cols, Layout::PACKED)
    }

    fn output_in<T: Element>(
        &self,
        rows: usize,
        cols: usize,
        layout: Layout,
    ) -> Placed<'_, T, Self> {
        Placed::new(self, layout.of(rows, cols, size_of::<T>()), GUARD, &|_| repeated(POISON))
    }
}

impl<On: Backend> Place for On {}

fn repeated<T: Element>(byte: u8) -> T {
    bytemuck::pod_read_unaligned(&[byte; 8][..size_of::<T>()])
}

/// A matrix or a vector on a back end. Reading it back checks that nothing around it has changed.
pub struct Placed<'b, T, On: Backend> {
    on: &'b On,
    buffer: Buffer<T, On::Space>,
    geometry: Geometry,
    surround: u8,
}

/// A view starts at its buffer, so this takes a wider one and cuts the front off.
macro_rules! matrix_view {
    ($placed:ident.$matrix:ident) => {{
        let Geometry { shape: [count, rows, cols], strides, first, .. } = $placed.geometry;
        let view = $placed.buffer.$matrix(rows, first + cols);
        let view = view.submatrix(0..rows, first..first + cols);
        view.with_strides(strides[1], strides[2]).batched(count, strides[0])
    }};
}

macro_rules! vector_view {
    ($placed:ident.$vector:ident) => {{
        let Geometry { shape: [_, rows, cols], strides, first, len } = $placed.geometry;
        let view = $placed.buffer.$vector().slice(first..len);
        view.strided(cols, strides[2]).batched(rows, strides[1])
    }};
}

impl<'b, T: Element, On: Backend> Placed<'b, T, On> {
    fn new(on: &'b On, geometry: Geometry, surround: u8, element: &dyn Fn(usize) -> T) -> Self {
        let buffer = on.zeros(geometry.len).expect("allocating");
        let mut placed = Self { on, buffer, geometry, surround };
        placed.fill(element);
        placed
    }

    fn fill(&mut self, element: &dyn Fn(usize) -> T) {
        let mut all = vec![repeated(self.surround); self.geometry.len];
        for (at, position) in self.geometry.positions().into_iter().enumerate() {
            all[position] = element(at);
        }
        self.on.copy_into(&mut self.buffer, &all).expect("uploading");
    }

    /// Replaces the elements, at the same address.
    pub fn write(&mut self, values: &Matrix) {
        self.fill(&|at| encode(values.values[at]));
    }

    pub fn matrix(&self) -> MatRef<'_, T, On::Space> {
        matrix_view!(self.matrix)
    }

    pub fn matrix_mut(&mut self) -> MatMut<'_, T, On::Space> {
        matrix_view!(self.matrix_mut)
    }

    /// Its one row, or else a batch of its rows.
    pub fn vector(&self) -> VecRef<'_, T, On::Space> {
        vector_view!(self.vector)
    }

    pub fn vector_mut(&mut self) -> VecMut<'_, T, On::Space> {
        vector_view!(self.vector_mut)
    }

    /// The address of each matrix of the batch.
    pub fn addresses(&self) -> Vec<u64> {
        let Geometry { shape, strides, first, .. } = self.geometry;
        let offset = |batch| ((first + batch * strides[0]) * size_of::<T>()) as u64;
        (0..shape[0]).map(|batch| self.buffer.address() + offset(batch)).collect()
    }

    /// The distances between rows and between columns, in elements.
    pub fn strides(&self) -> [usize; 2] {
        [self.geometry.strides[1], self.geometry.strides[2]]
    }

    /// The elements, row by row.
    #[track_caller]
    pub fn elements(&self, what: &str) -> Vec<T> {
        let mut all = self.on.download(&self.buffer).expect(what);
        let take = |position| std::mem::replace(&mut all[position], repeated(self.surround));
        let elements = self.geometry.positions().into_iter().map(take).collect();
        let bytes: &[u8] = bytemuck::cast_slice(&all);
        if let Some(stray) = bytes.iter().position(|&byte| byte != self.surround) {
            let Geometry { shape, strides, first, .. } = self.geometry;
            let at = (stray / size_of::<T>()).cast_signed() - first.cast_signed();
            panic!("{what}: element {at} was written, outside {shape:?} with strides {strides:?}");
        }
        elements
    }

    #[track_caller]
    pub fn read(&self, what: &str) -> Matrix {
        let [count, rows, cols] = self.geometry.shape;
        let values = self.elements(what).into_iter().map(decode).collect();
        Matrix { rows: count * rows, cols, values }
    }

    /// Panics unless it holds exactly `expected`, rounded to `T`.
    #[track_caller]
    pub fn expect(&self, what: &str, expected: &Matrix) {
        self.read(what).assert_within(what, &expected.map(round::<T>), &|_| 0.0);
    }

    /// Panics unless every element is `value`, rounded to `T`.
    #[track_caller]
    pub fn expect_all(&self, what: &str, value: f64) {
        let [count, rows, cols] = self.geometry.shape;
        self.expect(what, &Matrix::filled(count * rows, cols, value));
    }

    /// Panics unless each element is what a value within `error * (1 + |expected|)` of `expected`'s
    /// could round to.
    #[track_caller]
    pub fn expect_near(&self, what: &str, expected: &Matrix, error: f64) {
        let tolerance = |wanted: f64| {
            let slack = error * (1.0 + wanted.abs());
            let ends = [wanted - slack, wanted + slack].map(round::<T>);
            (ends[0] - wanted).abs().max((ends[1] - wanted).abs())
        };
        assert_ne!(T::DTYPE, DType::Bits, "bits are exact");
        self.read(what).assert_within(what, expected, &tolerance);
    }
}
