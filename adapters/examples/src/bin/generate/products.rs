//! The model's linear layers, each one launch of a prebuilt fusion on candle's tensors.
//!
//! No norm reads the activations. RMSNorm multiplies a column by its weight and a row by one factor,
//! and that factor can wait until after the next product. So the product before a norm applies the
//! weights and sums the squares, and the product after it applies the factor.

use anyhow::{Result, bail};
use candle_core::{DType, Device, Tensor};
use evt::Prebuilt;
use evt::functor::{InverseRms, Silu};
use evt::fusions::{ResidualSumSquares, RmsScaledGatedAct, RotaryEmbedding, ScaledAcc};
use evt::prelude::*;
use evt_candle::{Borrowed, Output, Space};

use crate::config::Config;

/// The residual stream, with the first half of the norm that follows it. A row is a token.
pub struct Residual {
    values: Tensor,
    /// `values` times the norm's weights.
    weighted: Tensor,
    /// Of each row of `values`, in `f32`.
    sum_squares: Tensor,
}

impl Residual {
    /// No product precedes the first norm, so candle begins that one.
    pub fn new(values: Tensor, norm_weights: &Tensor) -> Result<Self> {
        let weighted = values.broadcast_mul(norm_weights)?;
        let sum_squares = values.to_dtype(DType::F32)?.sqr()?.sum(1)?;
        Ok(Self { values, weighted, sum_squares })
    }

    /// Adds `x weightᵀ`, and begins the norm that has `norm_weights`.
    pub fn add(
        &self,
        on: &impl Backend<Space: Space>,
        x: &Tensor,
        weight: &Tensor,
        norm_weights: &Tensor,
    ) -> Result<Self> {
        let (shape, device) = (self.values.shape(), x.device());
        let mut values = Output::<bf16, _>::zeros(shape, device)?;
        let mut weighted = Output::<bf16, _>::zeros(shape, device)?;
        let mut sum_squares = Output::<f32, _>::zeros(x.dim(0)?, device)?;
        let (x, weight) = (Borrowed::<bf16, _>::new(x)?, Borrowed::<bf16, _>::new(weight)?);
        let earlier = Borrowed::<bf16, _>::new(&self.values)?;
        let norm_weights = Borrowed::<bf16, _>::new(norm_weights)?;
        let arguments = ResidualSumSquares::new(
            values.matrix_mut()?,
            earlier.matrix()?,
            norm_weights.vector()?,
            weighted.matrix_mut()?,
            sum_squares.vector_mut()?,
        );
        Prebuilt.run(on, x.matrix()?, weight.matrix()?, arguments)?;
        Ok(Self {
            values: values.into_tensor()?,
            weighted: weighted.into_tensor()?,
            sum_squares: sum_squares.into_tensor()?,
        })
    }

    /// The norm's factor for each token, for the fusions that take a scale and not a sum of squares.
    fn inverse_rms(&self, config: &Config) -> Result<Tensor> {
        let mean = (&self.sum_squares / config.hidden_size as f64)?;
        Ok((mean + f64::from(config.rms_norm_eps))?.sqrt()?.recip()?)
    }
}

/// A row for each position: the cosines of its angles, and then their sines.
pub fn rope_table(config: &Config, positions: usize, device: &Device) -> Result<Tensor> {
    let (pairs, theta) = (config.head_size() / 2, config.rope_theta());
    let row = |position: usize| {
        let angle = move |pair| position as f64 / theta.powf(pair as f64 / pairs as f64);
        let angles = (0..pairs).map(angle);
        angles.clone().map(f64::cos).chain(angles.map(f64::sin)).map(|value| value as f32)
    };
    Ok(Tensor::from_vec((0..positions).flat_map(row).collect(), (positions, 2 * pairs), device)?)
}

/// Ends the norm, and gives queries, keys and values side by side, with RoPE on the first two.
pub fn rotated_qkv(
    on: &impl Backend<Space: Space>,
    residual: &Residual,
    weight: &Tensor,
    cos_sin: &Tensor,
    positions: &Tensor,
    config: &Config,
) -> Result<Tensor> {
    let mut qkv = Output::<bf16, _>::zeros((positions.dim(0)?, weight.dim(0)?), weight.device())?;
    let inverse_rms = residual.inverse_rms(config)?;
    let inverse_rms = Borrowed::<f32, _>::new(&inverse_rms)?;
    let x = Borrowed::<bf16, _>::new(&residual.weighted)?;
    let weight = Borrowed::<bf16, _>::new(weight)?;
    let cos_sin = Borrowed::<f32, _>::new(cos_sin)?;
    let positions = Borrowed::<i64, _>::new(positions)?;
    let (x, weight, scale) = (x.matrix()?, weight.matrix()?, inverse_rms.vector()?);
    let (d, cos_sin, positions) = (qkv.matrix_mut()?, cos_sin.matrix()?, positions.vector()?);
    let rotated = 0..(config.query_width() + config.key_width()) as u32;
    // The head size is part of the kernel's type, so each has a call of its own.
    match config.head_size() {
        64 => {
            let rotary = Rotary::<64>::split_halves(rotated);
            let arguments = RotaryEmbedding::new(d, rotary, cos_sin, positions);
            Prebuilt.run(on, x, weight, arguments.scale_a(scale))?;
        }
        128 => {
            let rotary = Rotary::<128>::split_halves(rotated);
            let arguments = RotaryEmbedding::new(d, rotary, cos_sin, positions);
            Prebuilt.run(on, x, weight, arguments.scale_a(scale))?;
        }
        other => bail!("RoPE is not prebuilt for a head size of {other}"),
    }
    Ok(qkv.into_tensor()?)
}

/// Ends the norm, and gives `silu(gate) * up`.
pub fn swiglu(
    on: &impl Backend<Space: Space>,
    residual: &Residual,
    gate_up: &Tensor,
    config: &Config,
) -> Result<Tensor> {
    let shape = (residual.values.dim(0)?, config.intermediate_size);
    let mut hidden = Output::<bf16, _>::zeros(shape, gate_up.device())?;
    let x = Borrowed::<bf16, _>::new(&residual.weighted)?;
    let gate_up = Borrowed::<bf16, _>::new(gate_up)?;
    let sum_squares = Borrowed::<f32, _>::new(&residual.sum_squares)?;
    let norm = InverseRms { width: config.hidden_size as u32, epsilon: config.rms_norm_eps };
    let (d, order) = (hidden.matrix_mut()?, GateOrder::GateFirst);
    let arguments = RmsScaledGatedAct::new(d, Silu, order, sum_squares.vector()?, norm);
    Prebuilt.run(on, x.matrix()?, gate_up.matrix()?, arguments)?;
    Ok(hidden.into_tensor()?)
}

/// Ends the last token's norm, and gives its logits.
///
/// The prebuilt `RmsScaled` would round them to `bf16`, whose steps of 1/8 from 16 up make close
/// tokens tie. `ScaledAcc` writes `f32`, and its one factor is enough for one row.
pub fn last_logits(
    on: &impl Backend<Space: Space>,
    residual: &Residual,
    head: &Tensor,
    config: &Config,
) -> Result<Tensor> {
    let last = residual.values.dim(0)? - 1;
    let x = residual.weighted.narrow(0, last, 1)?;
    let inverse_rms = residual.inverse_rms(config)?.narrow(0, last, 1)?;
    let mut logits = Output::<f32, _>::zeros((1, config.vocab_size), head.device())?;
    let (x, head) = (Borrowed::<bf16, _>::new(&x)?, Borrowed::<bf16, _>::new(head)?);
    let inverse_rms = Borrowed::<f32, _>::new(&inverse_rms)?;
    let arguments = ScaledAcc::new(logits.matrix_mut()?).alpha(inverse_rms.vector()?);
    Prebuilt.run(on, x.matrix()?, head.matrix()?, arguments)?;
    Ok(logits.into_tensor()?.squeeze(0)?)
}
