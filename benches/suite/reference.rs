//! Single elements of a problem's results, in f64, each with the error that a right kernel may have.

use std::f64::consts::FRAC_2_PI;

use crate::cases::{Fusion, Mainloop, Scales};
use crate::memory::Input;
use crate::problem::{EPSILON, HEAD, Problem, SCALE_BLOCK};

/// The error allowed in a sum, relative to its own size plus the norm of its terms. Leaving out one
/// block of 128 from the longest K of the suite costs 0.09 of that norm.
const SUM_ERROR: f64 = 0.008;
const FAST_SUM_ERROR: f64 = 0.04;
/// The error allowed for the hardware's tanh and for subnormal outputs, relative to `1 + |z|`.
const EPILOGUE_ERROR: f64 = 0.002;
/// A bound on the slope of every epilogue, by which an error in the sum can grow.
const MAX_SLOPE: f64 = 1.2;

/// A result before it is scaled and rounded for storing.
#[derive(Clone, Copy)]
pub struct Expected {
    pub value: f64,
    pub tolerance: f64,
}

impl Expected {
    fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, tolerance: self.tolerance * factor.abs() }
    }
}

/// The two matrix outputs.
#[derive(Clone, Copy)]
pub enum Matrix {
    D,
    Aux,
}

/// An element of `matrix`, for the first copy of the operands.
pub fn element(problem: &Problem, matrix: Matrix, row: usize, col: usize) -> Expected {
    let (operands, z) = (&problem.copies[0], linear(problem, row, col));
    let at = |input: Option<Input>, index| input.expect("the recipe has it").at(index);
    match (matrix, problem.recipe.fusion) {
        (Matrix::D, Fusion::BiasGelu | Fusion::Flagship) => Expected { value: gelu(z.value), ..z },
        (Matrix::Aux, Fusion::ResidualSumSquares) => z.times(at(operands.gamma, col)),
        (_, Fusion::DGeluDBias(_)) => {
            let saved = at(operands.c, row * problem.shape.n + col);
            Expected { value: z.value * slope(gelu, saved), ..z }
        }
        (_, Fusion::SwiGlu | Fusion::SwiGluQuantised) => {
            let up = linear(problem, row, problem.output_cols() + col);
            let silu = z.value / (1.0 + f64::exp(-z.value));
            let tolerance =
                z.tolerance * (up.value.abs() + up.tolerance) + up.times(silu).tolerance;
            Expected { value: silu * up.value, tolerance }
        }
        (_, Fusion::RmsScaled) => {
            z.times(f64::powf(at(operands.sum_squares, row) + f64::from(EPSILON), -0.5))
        }
        (_, Fusion::Rope) if col / HEAD < problem.shape.n / HEAD => {
            let angle = at(operands.indices, row) as usize * HEAD + col % (HEAD / 2);
            let (cos, sin) = (at(operands.cos_sin, angle), at(operands.cos_sin, angle + HEAD / 2));
            let sign = if col % HEAD < HEAD / 2 { -1.0 } else { 1.0 };
            let (x, y) = (z.times(cos), linear(problem, row, col ^ (HEAD / 2)).times(sign * sin));
            Expected { value: x.value + y.value, tolerance: x.tolerance + y.tolerance }
        }
        _ => z,
    }
}

/// The sum of a column of D.
pub fn column_sum(problem: &Problem, col: usize) -> Expected {
    sum((0..problem.shape.m).map(|row| element(problem, Matrix::D, row, col)))
}

/// A row's log-sum-exp for cross-entropy, and otherwise its sum of squares.
pub fn row_fold(problem: &Problem, row: usize) -> Expected {
    let elements = (0..problem.shape.n).map(|col| linear(problem, row, col));
    if problem.recipe.fusion != Fusion::CrossEntropy {
        return sum(elements.map(|z| Expected { tolerance: 2.0 * z.tolerance, ..z }.times(z.value)));
    }
    let total = sum(elements.map(|z| Expected { value: 1.0, ..z }.times(z.value.exp())));
    Expected { value: total.value.ln(), tolerance: total.tolerance / total.value + EPILOGUE_ERROR }
}

/// The element of a row's class, or -∞ if no column has that index.
pub fn target_logit(problem: &Problem, row: usize) -> Expected {
    let class = problem.copies[0].indices.map(|classes| classes.at(row) as usize);
    let missing = Expected { value: f64::NEG_INFINITY, tolerance: 0.0 };
    class.filter(|&col| col < problem.shape.n).map_or(missing, |col| linear(problem, row, col))
}

/// The errors of the terms are independent, so their squares add.
fn sum(terms: impl Iterator<Item = Expected>) -> Expected {
    let (value, squares) =
        terms.fold((0.0, 0.0), |(sum, squares), x| (sum + x.value, squares + x.tolerance.powi(2)));
    Expected { value, tolerance: f64::sqrt(squares) }
}

/// `alpha * acc + beta * C + bias`, with room for the error of an activation.
fn linear(problem: &Problem, row: usize, col: usize) -> Expected {
    let operands = &problem.copies[0];
    let acc = product(problem, row, col);
    let c = operands.c.map_or(0.0, |c| c.at(row * problem.shape.n + col));
    let bias = operands.bias.map_or(0.0, |bias| bias.at(col));
    let value = f64::from(problem.alpha) * acc.value + f64::from(problem.beta) * c + bias;
    Expected { value, tolerance: MAX_SLOPE * acc.tolerance + EPILOGUE_ERROR * (1.0 + value.abs()) }
}

/// A row of A times a row of B, with their scales.
fn product(problem: &Problem, row: usize, col: usize) -> Expected {
    let (operands, k) = (&problem.copies[0], problem.shape.k);
    let [[row_stride, along_a], [col_stride, along_b]] = problem.input_strides();
    let a = operands.a.values_from(row * row_stride, along_a);
    let b = operands.b.values_from(col * col_stride, along_b);
    let mut terms = a.zip(b).map(|(a, b)| a * b).take(k);
    let (mut value, mut squares) = (0.0, 0.0);
    for block in 0..k.div_ceil(SCALE_BLOCK) {
        let scale = scale(problem, row, col, block);
        for term in terms.by_ref().take(SCALE_BLOCK) {
            value += scale * term;
            squares += (scale * term).powi(2);
        }
    }
    let fast = matches!(problem.recipe.mainloop, Mainloop::Fast(_));
    let error = if fast { FAST_SUM_ERROR } else { SUM_ERROR };
    Expected { value, tolerance: error * (f64::abs(value) + f64::sqrt(squares)) }
}

/// The factor on the products in one block of K.
fn scale(problem: &Problem, row: usize, col: usize, block: usize) -> f64 {
    let (of_a, of_b) = match problem.recipe.scales() {
        None | Some(Scales::Tensor) => (0, 0),
        Some(Scales::Row) => (row, col),
        Some(Scales::Block) => {
            (block * problem.shape.m + row, col / SCALE_BLOCK * problem.scale_b_stride() + block)
        }
    };
    let at = |scales: Option<Input>, index| scales.map_or(1.0, |scales| scales.at(index));
    at(problem.copies[0].scale_a, of_a) * at(problem.copies[0].scale_b, of_b)
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

/// By central difference, so that the check shares no derivation with what it checks.
fn slope(function: fn(f64) -> f64, x: f64) -> f64 {
    const STEP: f64 = 1e-5;
    (function(x + STEP) - function(x - STEP)) / (2.0 * STEP)
}
