//! A call of any instance, made up from its description. Its products and sums are exact.

use crate::support::{Matrix, Random, decode, encode, round, seed};
use evt::__private::{
    Argument, Description, FieldType, Kind, OperandInfo, Pairing, RawInput, RawView, ReduceMode,
    Request, Rule, TypeSet,
};
use evt::element::DType;
use evt::prelude::*;

/// The columns of a top-k's lists.
const TOP: u32 = 4;
const DIAGONAL_BLOCKS: usize = 2;

/// Evaluates `$body` with `$T` as the type that `$dtype` names.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!(@ $dtype, $T, $body, F32 f32, Tf32 tf32, Bf16 bf16, F16 f16, E4m3 e4m3,
            E5m2 e5m2, I8 i8, U8 u8, I32 i32, Bits Bits, S4x2 S4x2)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($name:ident $ty:ty),*) => {
        match $dtype {
            $(DType::$name => { type $T = $ty; $body })*
            other => panic!("no operand of {other} is made up"),
        }
    };
}

/// A packed matrix whose type is known only at run time.
struct Array<On: Backend> {
    words: Buffer<u64, On::Space>,
    dtype: DType,
    shape: [usize; 2],
}

impl<On: Backend> Array<On> {
    fn new(on: &On, dtype: DType, values: &Matrix) -> Self {
        let words = with_type!(dtype, T => {
            bytemuck::pod_collect_to_vec(&Vec::from_iter(values.values.iter().map(|&x| encode::<T>(x))))
        });
        Self { words: on.upload(&words).unwrap(), dtype, shape: [values.rows, values.cols] }
    }

    fn view(&mut self) -> RawView<'_> {
        let (memory, [rows, cols]) = (self.words.vector_mut().into_raw().memory, self.shape);
        RawView::new(memory, self.dtype, rows, cols)
    }

    fn read(&self, on: &On) -> Matrix {
        let (words, [rows, cols]) = (on.download(&self.words).unwrap(), self.shape);
        let values = with_type!(self.dtype, T => {
            bytemuck::cast_slice::<_, T>(&words)[..rows * cols].iter().map(|&x| decode(x)).collect()
        });
        Matrix { rows, cols, values }
    }
}

/// The sizes of a call, and whether it has the matrices that its epilogue may read or do without.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub shape: [usize; 3],
    pub reads_optional: bool,
}

enum Value<On: Backend> {
    Host(Argument<'static>),
    Array(Array<On>),
}

pub struct Call<'a, On: Backend> {
    on: &'a On,
    description: &'static Description,
    /// A and B, each with its block scales.
    inputs: [(Array<On>, Option<Array<On>>); 2],
    values: Vec<Value<On>>,
}

/// What a call wrote to one operand.
pub struct Output {
    name: &'static str,
    dtype: DType,
    bytes: Vec<u64>,
    values: Matrix,
}

impl<'a, On: Backend> Call<'a, On> {
    /// Every back end gets the same values.
    pub fn new(on: &'a On, description: &'static Description, problem: Problem) -> Self {
        let (mut random, [m, n, k]) = (Random::new(seed()), problem.shape);
        // Its columns are its table's.
        let (a, b) = description.inputs;
        let inputs = [(a, m), (b, n)].map(|(dtype, rows)| {
            let scales = description.block_scaled.then(|| random.scales(rows, k.div_ceil(128)));
            let values = elements(&mut random, dtype, rows, k);
            (Array::new(on, dtype, &values), scales.map(|x| Array::new(on, DType::F32, &x)))
        });
        let values = (description.operands.iter())
            .map(|operand| value(on, &mut random, description, operand, problem))
            .collect();
        Self { on, description, inputs, values }
    }

    pub fn with_request<R>(&mut self, then: impl FnOnce(Request<'_>) -> R) -> R {
        let [a, b] = self.inputs.each_mut().map(|(matrix, scales)| {
            let mut input = RawInput::new(matrix.view());
            input.scales = scales.as_mut().map(Array::view);
            input
        });
        let operands = self.description.operands.iter().zip(&mut self.values);
        let arguments = Vec::from_iter(operands.map(|(operand, value)| match value {
            Value::Host(argument) => *argument,
            Value::Array(array) => match (operand.ty.kind, array.view()) {
                (kind, view) if kind.is_reduction() => {
                    Argument::Reduce { view, mode: ReduceMode::Deterministic, accumulate: false }
                }
                (kind, view) if kind.is_output() => Argument::Write(view),
                (_, view) => Argument::Read(view),
            },
        }));
        then(Request { a: &a, b: &b, arguments: &arguments })
    }

    fn outputs(&mut self) -> impl Iterator<Item = (&'static str, &mut Array<On>)> {
        let operands = self.description.operands.iter().zip(&mut self.values);
        operands.filter_map(|(operand, value)| match value {
            Value::Array(array) if operand.ty.kind.is_output() => Some((operand.name, array)),
            _ => None,
        })
    }

    /// Sets every bit of the outputs, so that what a launch leaves out shows.
    pub fn poison(&mut self) {
        let on = self.on;
        for (_, Array { words, .. }) in self.outputs() {
            on.copy_into(words, &vec![u64::MAX; words.len()]).unwrap();
        }
    }

    pub fn read(&mut self) -> Vec<Output> {
        let on = self.on;
        let read = |(name, array): (_, &mut Array<On>)| {
            let bytes = on.download(&array.words).unwrap();
            Output { name, dtype: array.dtype, bytes, values: array.read(on) }
        };
        self.outputs().map(read).collect()
    }

    /// Panics unless each element is `expected`'s, but for the approximate functions and the order
    /// of sums. An output that passes replaces its bytes, as most configurations give the same.
    pub fn check(&mut self, what: &str, expected: &mut [Output]) {
        let on = self.on;
        for ((_, array), expected) in self.outputs().zip(expected) {
            let Output { name, dtype, bytes, values } = expected;
            let found = on.download(&array.words).unwrap();
            if found == *bytes {
                continue;
            }
            assert!(values.values.iter().all(|x| x.is_finite()), "{what}: the CPU's `{name}`");
            let is_exact = dtype.is_integer() || *dtype == DType::Bits;
            let slack = if is_exact { 0.0 } else { 5e-4 * values.amax().values[0] };
            let tolerance = |wanted: f64| {
                let step = with_type!(*dtype, T => spacing::<T>(wanted.abs() + slack));
                if is_exact { 0.0 } else { slack + step }
            };
            array.read(on).assert_within(&format!("{what}: `{name}`"), values, &tolerance);
            *bytes = found;
        }
    }
}

/// The distance between `T`'s numbers near `magnitude`, or at most twice that.
fn spacing<T: Element>(magnitude: f64) -> f64 {
    let base = round::<T>(0.75 * magnitude);
    let steps = (0..30).rev().map(|bits| magnitude * 0.5f64.powi(bits));
    steps.into_iter().find(|step| round::<T>(base + step) != base).map_or(0.0, |step| 4.0 * step)
}

/// Quarters from -1 to 1, or small integers.
fn elements(random: &mut Random, dtype: DType, rows: usize, cols: usize) -> Matrix {
    match dtype {
        DType::Bits | DType::S4x2 => random.integers(rows, cols, 0..=255),
        DType::U8 => random.integers(rows, cols, 0..=1),
        DType::I8 => random.integers(rows, cols, -2..=2),
        _ => random.integers(rows, cols, -4..=4).map(|x| x / 4.0),
    }
}

fn is_given(operands: &[OperandInfo], operand: &OperandInfo, problem: Problem) -> bool {
    let is_allowed = operand.rules.iter().all(|rule| match *rule {
        Rule::OnlyIf(holds, _) => holds,
        // Such rules may be mutual, so this looks no further than the other's kind.
        Rule::Needs(other) | Rule::NeedsUnlessZero(other) => {
            let other = OperandInfo { rules: &[], ..operands[other] };
            is_given(operands, &other, problem)
        }
        _ => true,
    });
    let ty = &operand.ty;
    is_allowed && (problem.reads_optional || !ty.optional || !ty.kind.is_tile_input())
}

fn value<On: Backend>(
    on: &On,
    random: &mut Random,
    description: &Description,
    operand: &OperandInfo,
    problem: Problem,
) -> Value<On> {
    let (Description { operands, needs, .. }, ty) = (description, &operand.ty);
    let dtype = match ty.types {
        TypeSet::One(dtype) => dtype,
        TypeSet::Floats if ty.kind.is_tile_input() => DType::Bf16,
        TypeSet::Floats => DType::F32,
        TypeSet::Integers => DType::I32,
    };
    let has_blocks = operands.iter().any(|other| other.ty.kind == Kind::DiagonalBlocks);
    let [m, n, _] = problem.shape;
    let narrow = n / if needs.pairing == Pairing::Gated { 2 } else { 1 };
    let cols =
        narrow * needs.pairing.parts(ty.width) / if has_blocks { DIAGONAL_BLOCKS } else { 1 };
    let [rows, cols] = match ty.kind {
        _ if !is_given(operands, operand, problem) => return Value::Host(Argument::Absent),
        _ if dtype == DType::U64 => return Value::Host(Argument::Number(7)),
        Kind::Gate => return Value::Host(Argument::Gate(GateOrder::GateFirst)),
        Kind::DiagonalBlocks => return Value::Host(Argument::Count(DIAGONAL_BLOCKS)),
        Kind::Parameter => return Value::Host(parameter(operand)),
        Kind::Scalar | Kind::ScalarOut => [1, 1],
        Kind::PerRow | Kind::PerRowOut => [1, m],
        Kind::PerCol | Kind::PerColOut => [1, cols],
        Kind::Table if needs.whole_row => [m, ty.columns],
        Kind::Table => [3, ty.columns],
        Kind::PerBlockOut => [m, cols.div_ceil(ty.columns)],
        Kind::PerRowListOut => [m, TOP as usize],
        _ => [m, if dtype == DType::Bits { cols / 8 } else { cols }],
    };
    let values = match ty.kind {
        kind if kind.is_output() => Matrix::filled(rows, cols, 0.0),
        Kind::In | Kind::Src | Kind::Table => elements(random, dtype, rows, cols),
        _ => random.scales(rows, cols),
    };
    Value::Array(Array::new(on, dtype, &values))
}

fn parameter(operand: &OperandInfo) -> Argument<'static> {
    let mut words = [0; _];
    for (word, field) in words.iter_mut().zip(operand.parameter.unwrap().fields) {
        *word = match field {
            (_, FieldType::F32) => 0.25f32.to_bits(),
            (_, FieldType::Bool) | ("start", _) => 0,
            _ if operand.name == "top" => TOP,
            _ => 128,
        };
    }
    Argument::Words(words)
}
