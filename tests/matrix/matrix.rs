//! Matrices of f64: inputs, references, and their comparison.

use evt_core::element::{DType, Element};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::ops::{Index, IndexMut, Range, RangeInclusive};

/// A row-major matrix, indexed as `matrix[[row, col]]`. A vector is one row, and the members of a
/// batch lie one below another.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub cols: usize,
    pub values: Vec<f64>,
}

impl Matrix {
    pub fn from_fn(rows: usize, cols: usize, mut f: impl FnMut(usize, usize) -> f64) -> Self {
        Self { rows, cols, values: (0..rows * cols).map(|at| f(at / cols, at % cols)).collect() }
    }

    pub fn filled(rows: usize, cols: usize, value: f64) -> Self {
        Self { rows, cols, values: vec![value; rows * cols] }
    }

    pub fn vector(values: impl IntoIterator<Item = f64>) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        Self { rows: 1, cols: values.len(), values }
    }

    pub fn scalar(value: f64) -> Self {
        Self::filled(1, 1, value)
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.cols..][..self.cols]
    }

    pub fn map(&self, f: impl Fn(f64) -> f64) -> Self {
        Self { values: self.values.iter().map(|&value| f(value)).collect(), ..*self }
    }

    /// `f(row, col, value)` of each element.
    pub fn map_indexed(&self, f: impl Fn(usize, usize, f64) -> f64) -> Self {
        Self::from_fn(self.rows, self.cols, |row, col| f(row, col, self[[row, col]]))
    }

    pub fn part(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        Self::from_fn(rows.len(), cols.len(), |row, col| self[[rows.start + row, cols.start + col]])
    }

    pub fn transposed(&self) -> Self {
        Self::from_fn(self.cols, self.rows, |row, col| self[[col, row]])
    }

    /// `self bᵀ`.
    pub fn product(&self, b: &Self) -> Self {
        assert_eq!(self.cols, b.cols);
        Self::from_fn(self.rows, b.rows, |row, col| dot(self.row(row), b.row(col)))
    }

    /// The vector of `f(row)`.
    pub fn fold_rows(&self, f: impl Fn(&[f64]) -> f64) -> Self {
        Self::vector((0..self.rows).map(|row| f(self.row(row))))
    }

    /// The vector of `f(column)`.
    pub fn fold_cols(&self, f: impl Fn(&[f64]) -> f64) -> Self {
        self.transposed().fold_rows(f)
    }

    /// The greatest magnitude, as a 1 x 1 matrix.
    pub fn amax(&self) -> Self {
        Self::scalar(self.values.iter().fold(0.0, |amax, value| value.abs().max(amax)))
    }

    /// Panics unless each element is within `tolerance(expected element)` of `expected`'s. NaN
    /// matches only NaN, and an infinity only itself.
    #[track_caller]
    pub fn assert_within(&self, what: &str, expected: &Self, tolerance: &dyn Fn(f64) -> f64) {
        assert_eq!((self.rows, self.cols), (expected.rows, expected.cols), "{what}: the shape");
        let matches = |found: f64, wanted: f64| {
            found == wanted
                || (found.is_nan() && wanted.is_nan())
                || (wanted.is_finite() && (found - wanted).abs() <= tolerance(wanted))
        };
        let wrong: Vec<_> = (0..self.values.len())
            .filter(|&at| !matches(self.values[at], expected.values[at]))
            .map(|at| [at / self.cols, at % self.cols])
            .collect();
        if wrong.is_empty() {
            return;
        }
        let [rows, cols] = [0, 1].map(|axis| {
            let indices = wrong.iter().map(|at| at[axis]);
            indices.clone().min().unwrap_or(0)..=indices.max().unwrap_or(0)
        });
        let first: Vec<_> = (wrong.iter().take(8))
            .map(|&at| format!("  {at:?}: expected {}, found {}", expected[at], self[at]))
            .collect();
        panic!(
            "{what}: {} of {} x {} elements are wrong, in rows {rows:?} and columns {cols:?}\n{}",
            wrong.len(),
            self.rows,
            self.cols,
            first.join("\n")
        );
    }
}

/// In four sums at once, which the compiler may not do by itself.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<4>(), b.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        let [s0, s1, s2, s3] = sums;
        sums = [s0 + a[0] * b[0], s1 + a[1] * b[1], s2 + a[2] * b[2], s3 + a[3] * b[3]];
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

impl Index<[usize; 2]> for Matrix {
    type Output = f64;

    fn index(&self, [row, col]: [usize; 2]) -> &f64 {
        &self.row(row)[col]
    }
}

impl IndexMut<[usize; 2]> for Matrix {
    fn index_mut(&mut self, [row, col]: [usize; 2]) -> &mut f64 {
        &mut self.values[row * self.cols..][..self.cols][col]
    }
}

/// `value` as a `T`. For `Bits`, `S4x2` and `U4x2` it is the whole byte.
pub fn encode<T: Element>(value: f64) -> T {
    match T::DTYPE {
        DType::Bits | DType::S4x2 | DType::U4x2 | DType::I32 | DType::I64 | DType::U64 => {
            let whole = value.round_ties_even();
            let whole = if T::DTYPE == DType::I32 { (whole as i32).into() } else { whole as i64 };
            bytemuck::pod_read_unaligned(&whole.to_le_bytes()[..size_of::<T>()])
        }
        _ => T::from_f32(value as f32),
    }
}

pub fn decode<T: Element>(element: T) -> f64 {
    let bytes = bytemuck::bytes_of(&element);
    match T::DTYPE {
        DType::Bits | DType::S4x2 | DType::U4x2 => bytes[0].into(),
        DType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
        DType::I64 | DType::U64 => bytemuck::pod_read_unaligned::<i64>(bytes) as f64,
        _ => element.to_f32().into(),
    }
}

/// What a `T` holds once `value` is stored in it.
pub fn round<T: Element>(value: f64) -> f64 {
    decode(encode::<T>(value))
}

/// Seeded inputs.
pub struct Random(StdRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// Small integers make every product and sum exact, in any order.
    pub fn integers(&mut self, rows: usize, cols: usize, range: RangeInclusive<i32>) -> Matrix {
        Matrix::from_fn(rows, cols, |_, _| self.0.random_range(range.clone()).into())
    }

    /// 0.5, 1 or 2: factors that keep results exact.
    pub fn scales(&mut self, rows: usize, cols: usize) -> Matrix {
        self.integers(rows, cols, -1..=1).map(f64::exp2)
    }

    /// Values from `range` that a `T` holds exactly.
    pub fn uniform<T: Element>(&mut self, rows: usize, cols: usize, range: Range<f64>) -> Matrix {
        Matrix::from_fn(rows, cols, |_, _| round::<T>(self.0.random_range(range.clone())))
    }
}
