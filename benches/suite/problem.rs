//! A recipe at one shape, with its operands on the device.

use anyhow::Result;

use crate::cases::{Fusion, Recipe, Scales};
use crate::element::Element;
use crate::memory::{Allocator, Input, Memory, Output, POSITIONS};
use crate::shapes::Shape;

/// The side of a block of [`Scales::Block`].
pub const SCALE_BLOCK: usize = 128;

/// The columns of a head, for [`Fusion::Rope`].
pub const HEAD: usize = 128;

/// For [`Fusion::RmsScaled`], whose sums are taken to be of one square each.
pub const EPSILON: f32 = 1e-6;

/// Roughly what an H100 sustains. These size the rounds; no figure is derived from them.
const BF16_FLOPS_PER_SECOND: f64 = 700e12;
const BYTES_PER_SECOND: f64 = 2.8e12;
const LAUNCH_SECONDS: f64 = 3e-6;

/// Bounds the rotation for shapes so small that launching is all they cost.
const MAX_COPIES: usize = 256;

/// The operands of one call. Those that the recipe does not use are `None`.
pub struct Operands<'a> {
    /// `[m, k]`
    pub a: Input<'a>,
    /// `[n, k]`
    pub b: Input<'a>,
    /// f32: one value, `[m]`, or for blocks `[k / 128, m]`.
    pub scale_a: Option<Input<'a>>,
    /// f32: one value, `[n]`, or for blocks `[n / 128, k / 128]` with rows
    /// [`Problem::scale_b_stride`] apart.
    pub scale_b: Option<Input<'a>>,
    /// `[m, n]` of bf16: an addend, or the saved input of an activation.
    pub c: Option<Input<'a>>,
    /// `[n]` of bf16
    pub bias: Option<Input<'a>>,
    /// One f32
    pub scale_d: Option<Input<'a>>,
    /// One f32
    pub scale_aux: Option<Input<'a>>,
    /// `[n]` of bf16
    pub gamma: Option<Input<'a>>,
    /// `[m]` of f32
    pub sum_squares: Option<Input<'a>>,
    /// `[m]` of i32: each row's position, or its class.
    pub indices: Option<Input<'a>>,
    /// `[POSITIONS, HEAD]` of f32. Any numbers serve as well as cosines and sines.
    pub cos_sin: Option<Input<'a>>,
    /// `[m, Problem::output_cols]`
    pub d: Output<'a>,
    /// `[m, n]`
    pub aux: Option<Output<'a>>,
    /// Two f32: the amax of D, then that of Aux.
    pub amax: Option<Output<'a>>,
    /// `[n]`
    pub dbias: Option<Output<'a>>,
    /// `[m]` of f32: each row's sum of squares, or its log-sum-exp.
    pub row_fold: Option<Output<'a>>,
    /// `[m]` of f32
    pub target_logit: Option<Output<'a>>,
    /// `[n / 2 / 128, m]` of f32
    pub block_scales: Option<Output<'a>>,
    /// `[m, n]` of bf16, where a peer keeps the product until it is gated.
    pub product: Option<Output<'a>>,
}

impl<'a> Operands<'a> {
    /// What a peer's GEMM writes.
    pub fn gemm_output(&self) -> Output<'a> {
        self.product.unwrap_or(self.d)
    }
}

pub struct Problem<'a> {
    pub recipe: Recipe,
    pub shape: Shape,
    pub alpha: f32,
    pub beta: f32,
    /// Calls rotate through these. A memory-bound shape has enough to flush the L2 cache twice
    /// over, and any other has one.
    pub copies: Vec<Operands<'a>>,
}

impl<'a> Problem<'a> {
    /// All problems share `memory`, so one's outputs last only until another runs.
    pub fn new(l2_bytes: usize, memory: &'a Memory, recipe: Recipe, shape: Shape) -> Result<Self> {
        let (alpha, beta) = match recipe.fusion {
            Fusion::LinearCombination => (0.75, 0.5),
            Fusion::ResidualSumSquares => (1.0, 1.0),
            _ => (1.0, 0.0),
        };
        let mut problem = Self { recipe, shape, alpha, beta, copies: Vec::new() };

        let memory_bound = 2.0 * problem.reading_seconds() > problem.multiplying_seconds();
        let copies = if memory_bound { 2 * l2_bytes / problem.input_bytes() + 1 } else { 1 };
        let mut allocator = memory.allocator();
        problem.copies.push(problem.operands(&mut allocator)?);
        for _ in 1..copies.min(MAX_COPIES) {
            // Copies that fill a pool, as RoPE's tables can, flush the cache too.
            let Ok(copy) = problem.operands(&mut allocator) else { break };
            problem.copies.push(copy);
        }
        Ok(problem)
    }

    /// Of A and of B, in elements: between rows, and along K.
    pub fn input_strides(&self) -> [[usize; 2]; 2] {
        let (Shape { m, n, k }, transposed) = (self.shape, self.recipe.transposed());
        [0, 1].map(|side| if transposed[side] { [1, [m, n][side]] } else { [k, 1] })
    }

    /// The width of D.
    pub fn output_cols(&self) -> usize {
        match self.recipe.fusion {
            Fusion::CrossEntropy => 0,
            fusion if fusion.is_gated() => self.shape.n / 2,
            _ => self.shape.n,
        }
    }

    /// The distance between rows of B's block scales, which cuBLASLt wants a multiple of 4.
    pub fn scale_b_stride(&self) -> usize {
        self.shape.k.div_ceil(SCALE_BLOCK).next_multiple_of(4)
    }

    /// About as many calls as take `seconds`, in whole turns of the rotation.
    pub fn calls_in(&self, seconds: f64) -> usize {
        let call = self.reading_seconds().max(self.multiplying_seconds()) + LAUNCH_SECONDS;
        ((seconds / call).round() as usize).max(1).next_multiple_of(self.copies.len())
    }

    fn input_bytes(&self) -> usize {
        (self.shape.m + self.shape.n) * self.shape.k * self.recipe.input().bytes()
    }

    fn reading_seconds(&self) -> f64 {
        self.input_bytes() as f64 / BYTES_PER_SECOND
    }

    fn multiplying_seconds(&self) -> f64 {
        self.shape.flops() / BF16_FLOPS_PER_SECOND * self.recipe.input().bytes() as f64 / 2.0
    }

    fn operands(&self, from: &mut Allocator<'a>) -> Result<Operands<'a>> {
        use Fusion::*;
        let (Shape { m, n, k }, fusion) = (self.shape, self.recipe.fusion);
        let (a, b) = match self.recipe.input() {
            Element::E4m3 => (from.e4m3.take(m * k)?, from.e4m3.take(n * k)?),
            Element::I8 => (from.int8.take(m * k)?, from.int8.take(n * k)?),
            Element::F16 => (from.f16.take(m * k)?, from.f16_weights.take(n * k)?),
            _ => (from.bf16.take(m * k)?, from.bf16_weights.take(n * k)?),
        };
        let scale_lens = self.recipe.scales().map(|scales| match scales {
            Scales::Tensor => (1, 1),
            Scales::Row => (m, n),
            Scales::Block => {
                (k.div_ceil(SCALE_BLOCK) * m, n.div_ceil(SCALE_BLOCK) * self.scale_b_stride())
            }
        });
        let has_c = matches!(fusion, LinearCombination | DGeluDBias(_) | ResidualSumSquares);
        let has_aux = matches!(fusion, Flagship | ResidualSumSquares);
        let has_indices = matches!(fusion, Rope | CrossEntropy);
        let folds_rows = matches!(fusion, ResidualSumSquares | CrossEntropy);
        let blocks = self.output_cols().div_ceil(SCALE_BLOCK);
        let has_bias = matches!(fusion, Bias | BiasGelu | Flagship);
        let output = self.recipe.output();
        let quantises = fusion == Flagship && output == Element::E4m3;
        Ok(Operands {
            a,
            b,
            scale_a: scale_lens.map(|(len, _)| from.input_scales.take(len)).transpose()?,
            scale_b: scale_lens.map(|(_, len)| from.input_scales.take(len)).transpose()?,
            c: has_c.then(|| from.bf16.take(m * n)).transpose()?,
            bias: has_bias.then(|| from.bf16.take(n)).transpose()?,
            scale_d: quantises.then(|| from.output_scales.take(1)).transpose()?,
            scale_aux: quantises.then(|| from.output_scales.take(1)).transpose()?,
            gamma: (fusion == ResidualSumSquares).then(|| from.bf16.take(n)).transpose()?,
            sum_squares: (fusion == RmsScaled).then(|| from.output_scales.take(m)).transpose()?,
            indices: has_indices.then(|| from.indices.take(m)).transpose()?,
            cos_sin: (fusion == Rope)
                .then(|| from.input_scales.take(POSITIONS * HEAD))
                .transpose()?,
            d: from.outputs.take(output, m * self.output_cols())?,
            aux: has_aux.then(|| from.outputs.take(output, m * n)).transpose()?,
            amax: quantises.then(|| from.outputs.take(Element::F32, 2)).transpose()?,
            dbias: match fusion {
                DGeluDBias(element) => Some(from.outputs.take(element, n)?),
                _ => None,
            },
            row_fold: folds_rows.then(|| from.outputs.take(Element::F32, m)).transpose()?,
            target_logit: (fusion == CrossEntropy)
                .then(|| from.outputs.take(Element::F32, m))
                .transpose()?,
            block_scales: (fusion == SwiGluQuantised)
                .then(|| from.outputs.take(Element::F32, blocks * m))
                .transpose()?,
            product: fusion
                .is_gated()
                .then(|| from.outputs.take(Element::Bf16, m * n))
                .transpose()?,
        })
    }
}

/// The address of an operand, or null if it is absent.
pub fn address_or_null(input: Option<Input<'_>>) -> u64 {
    input.map_or(0, |input| input.address)
}
