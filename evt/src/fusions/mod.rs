//! Ready-made epilogues, composed from the public nodes.
//!
//! In the formulas `acc` is `A Bᵀ`, `m` is the row and `n` the column. An absent factor counts as
//! 1 and an absent term as 0, except that `beta` is 0 unless given. C is not read where `beta`
//! is 0. An argument that would have no effect, such as C without `beta`, is an error.
//!
//! Each is a struct of arguments: `new` takes the required ones, and each optional one has a method
//! of its name. `S` is the memory that the views are in. The other type parameters name the
//! outputs' elements and then the activation. Vectors and C may be of any float type.

mod affine;
mod backward;
mod bias;
mod convolution;
mod gated;
mod kept;
mod linear;
mod norm;
mod quantize;
mod random;
mod rotary;
mod rowwise;
mod scaled;
mod softmax;

// The functions stay private: a new optional operand would change their signatures.
pub use backward::{LinCombDeEltAct, LinCombDeEltActDePerColBias, LinCombDeEltActDePerRowBias};
pub use bias::{
    LinCombPerColBias, LinCombPerColBiasEltAct, LinCombPerColBiasEltActAux, LinCombPerRowBias,
    LinCombPerRowBiasEltAct, LinCombPerRowBiasEltActAux, PerColLinCombPerColBiasEltAct,
    PerColResAddPerColBiasEltAct, PerRowLinCombPerRowBiasEltAct,
};
pub use convolution::ConvBias;
pub use gated::{GatedAct, GatedActBackward};
pub use linear::{LinCombEltAct, LinearCombination, LinearCombinationGroupedWgrad, ScaledAcc};
pub use norm::{ResidualSumSquares, RmsScaled, RmsScaledGatedAct};
pub use quantize::{EltActBlockQuant, GatedActBlockQuant, QuantizeBlocks, QuantizeRows, RowAmax};
pub use random::{EltActDropout, LinCombStochasticRound};
pub use rotary::{RotaryEmbedding, RotaryEmbeddingByTable};
pub use rowwise::{Requantize, RowwiseScaled, RowwiseScaledEltAct, RowwiseScaledZeroPoint};
pub use scaled::{
    DelayedScale, ScaledLinCombPerColBiasEltAct, ScaledLinCombPerColBiasEltActAmaxAux,
    ScaledLinCombPerRowBiasEltAct, ScaledLinCombPerRowBiasEltActAmaxAux,
};
pub use softmax::{CrossEntropy, LinCombTopKSoftmaxCol, TopKRouter};

use crate::prelude::*;

/// The factor of an output of type `T`. Unless that is fp8 it is the constant 1, and costs nothing.
#[inline(always)]
fn output_scale<T: Element>(scale: Option<Scalar>) -> OrValue<Scalar> {
    if T::DTYPE.is_fp8() { scale } else { None }.or_one()
}

/// `scale_a[m] * scale_b[n] * product + bias[n]`.
#[inline(always)]
fn rowwise(
    product: impl Node<Value = f32>,
    scale_a: Option<PerRow>,
    scale_b: Option<PerCol>,
    bias: Option<PerCol>,
) -> impl Node<Value = f32> {
    (Expr(product) * scale_a.or_one()).fma(scale_b.or_one(), bias.or_zero())
}
