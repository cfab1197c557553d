//! Inputs that keep their values as f64, and outputs that are compared element by element.

use crate::support::{Matrix, Place, Placed, Random, round};
use evt::prelude::*;
use std::cell::RefCell;
use std::ops::{Deref, DerefMut, Index};

/// For the approximate functions and the order of sums, relative to `1 + |result|`.
const ERROR: f64 = 3e-4;

/// One run of a test: a back end and the product's shape.
pub struct Trial<'a, On> {
    pub on: &'a On,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    random: RefCell<Random>,
}

/// A matrix or a vector on the back end, with the values that it was given.
pub struct Data<'a, T, On: Backend> {
    placed: Placed<'a, T, On>,
    values: Matrix,
}

impl<T: Element, On: Backend> Data<'_, T, On> {
    pub fn at(&self, row: usize, col: usize) -> f64 {
        self.values[[row, col]]
    }

    /// The same, with the values that it holds now.
    #[track_caller]
    pub fn refreshed(self) -> Self {
        Self { values: self.read("an output"), ..self }
    }

    /// Checks that each element is `expected(row, col)`, rounded to its type.
    #[track_caller]
    pub fn check(&self, expected: impl Fn(usize, usize) -> f64) {
        let expected = Matrix::from_fn(self.values.rows, self.values.cols, expected);
        self.expect_near("an output", &expected, ERROR);
    }
}

impl<On: Backend> Data<'_, Bits, On> {
    pub fn bit(&self, row: usize, col: usize) -> bool {
        self.at(row, col / 8) as u8 >> (col % 8) & 1 == 1
    }
}

impl<'a, T, On: Backend> Deref for Data<'a, T, On> {
    type Target = Placed<'a, T, On>;

    fn deref(&self) -> &Self::Target {
        &self.placed
    }
}

impl<T, On: Backend> DerefMut for Data<'_, T, On> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.placed
    }
}

impl<T, On: Backend> Index<usize> for Data<'_, T, On> {
    type Output = f64;

    fn index(&self, at: usize) -> &f64 {
        &self.values.values[at]
    }
}

/// Row `m` of `a` times row `n` of `b`.
pub fn dot<A, B, On: Backend>(a: &Data<A, On>, b: &Data<B, On>, m: usize, n: usize) -> f64 {
    evt_test_matrix::dot(a.values.row(m), b.values.row(n))
}

impl<'a, On: Backend> Trial<'a, On> {
    pub fn new(on: &'a On, m: usize, n: usize) -> Self {
        Self { on, m, n, k: 48, random: RefCell::new(Random::new(crate::support::seed())) }
    }

    /// Runs `body` on rows that are aligned to 16 bytes and on rows that are not, and on fewer
    /// than a slab with several steps of K. No shape is whole tiles.
    pub fn each(on: &'a On, body: impl Fn(&Self)) {
        for (m, n, k) in [(136, 144, 48), (67, 141, 48), (12, 144, 304)] {
            body(&Self { k, ..Self::new(on, m, n) });
        }
    }

    fn place<T: Element>(&self, values: &Matrix) -> Data<'a, T, On> {
        Data { placed: self.on.input(values), values: values.map(round::<T>) }
    }

    pub fn data<T: Element>(
        &self,
        rows: usize,
        cols: usize,
        value: impl Fn(usize, usize) -> f64,
    ) -> Data<'a, T, On> {
        self.place(&Matrix::from_fn(rows, cols, value))
    }

    /// Quarters from -1 to 1, or small integers: every back end multiplies and sums them exactly.
    pub fn random<T: Element>(&self, rows: usize, cols: usize) -> Data<'a, T, On> {
        let unit = if T::DTYPE.is_integer() { 5.0 } else { 0.25 };
        self.place(&self.random.borrow_mut().integers(rows, cols, -4..=4).map(|x| unit * x))
    }

    /// Factors from 1/2 to 3/2.
    pub fn scales(&self, rows: usize, cols: usize) -> Data<'a, f32, On> {
        self.place(&self.random.borrow_mut().uniform::<f32>(rows, cols, 0.5..1.5))
    }

    /// A and B for a result of `n` columns.
    pub fn inputs<T: Element>(&self, n: usize) -> [Data<'a, T, On>; 2] {
        [self.random(self.m, self.k), self.random(n, self.k)]
    }

    pub fn output<T: Element>(&self, rows: usize, cols: usize) -> Data<'a, T, On> {
        Data { placed: self.on.output(rows, cols), values: Matrix::filled(rows, cols, f64::NAN) }
    }

    /// A one-bit output of the result's shape.
    pub fn mask(&self) -> Data<'a, Bits, On> {
        self.output(self.m, self.n.div_ceil(8))
    }
}

pub fn relu(x: f64) -> f64 {
    x.max(0.0)
}

pub fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

pub fn gelu(x: f64) -> f64 {
    x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
}

/// The derivative of a smooth function.
pub fn slope(f: fn(f64) -> f64, x: f64) -> f64 {
    (f(x + 1e-6) - f(x - 1e-6)) / 2e-6
}

pub fn amax(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).fold(0.0, f64::max)
}
