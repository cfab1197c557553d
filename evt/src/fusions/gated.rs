//! Gated activations, forward and backward.

use super::affine::Affine;
use crate::functor::{Glu, GluBackward};
use crate::prelude::*;

/// `D = act(gate) * up`, where the gates and ups are the columns of
/// `Z = scale_a[m] * scale_b[n] * acc + bias[n]`.
///
/// It is SwiGLU with `Silu`, GeGLU with either GELU, and ReGLU with `Relu`.
#[doc(alias("SwiGLU", "GeGLU", "ReGLU"))]
#[epilogue(GatedAct)]
#[non_exhaustive]
pub fn gated_act<D: Element, Act: Activation>(
    acc: AccFetch,
    /// The result, with N/2 columns.
    d: Out<D, Half>,
    /// The activation function.
    activation: Act,
    /// Where gates and ups lie in B and in every operand as wide as it.
    order: Gate,
    /// One for each row of A, or a single value.
    scale_a: Option<PerRow>,
    /// One for each row of B, or a single value.
    scale_b: Option<PerCol>,
    /// Added to the scaled product.
    bias: Option<PerCol>,
    /// Z, for the backward pass.
    pre_activation: Option<Out<D>>,
    /// Each row's greatest magnitude, before the result is rounded.
    row_amax: Option<PerRowOut<AbsMax>>,
) -> impl Epilogue {
    let z = Affine { input: acc * scale_a.or_one(), scale: scale_b, bias }.store(pre_activation);
    Gated::new(z, order, Glu(activation)).reduce(row_amax).store(d)
}

/// The backward step of [`GatedAct`], where `g = alpha * acc` is the gradient of its result:
/// `d_gate = g * up * act'(gate)` and `d_up = g * act(gate)`.
#[epilogue(GatedActBackward)]
#[non_exhaustive]
pub fn gated_act_backward<D: Element<Value = f32>, Act: Activation>(
    acc: AccFetch,
    /// The gradients of the gates and ups, with 2 N columns.
    d: Out<D, Double>,
    /// The activation function.
    activation: Act,
    /// Where gates and ups lie in `d` and `pre_activation`.
    order: Gate,
    /// The gates and ups that the forward pass kept.
    pre_activation: In<D, Double>,
    /// The product's factor.
    alpha: Option<Scalar>,
) -> impl Epilogue {
    GatedBackward::new(acc * alpha.or_one(), pre_activation, order, GluBackward(activation))
        .store(d)
}
