//! The epilogue of a quantised convolution.

use crate::element::Number;
use crate::functor::ToF32;
use crate::prelude::*;

/// [`ToF32`] for a value whose type is left open.
#[derive(Clone, Copy)]
struct AnyToF32;

impl<V: Number> Functor<(V,)> for AnyToF32 {
    type Output = f32;
    const COST: u32 = 1;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn call(&self, (x,): (V,)) -> f32 {
        x.as_f32()
    }
}

/// `D = scale_d * act(alpha[n] * acc + beta * bias[n] + gamma * (Z - z_zero_point)) + zero_point`, from integer
/// inputs. An integer result rounds to nearest even and saturates. Unless they are given, all the factors are 1.
#[epilogue(ConvBias)]
#[non_exhaustive]
pub fn conv_bias<D: Element, Act: Activation>(
    acc: AccFetch,
    /// The result.
    d: Out<D>,
    /// The activation function.
    activation: Act,
    /// The product's factor, for each output channel or for all.
    alpha: Option<PerCol>,
    /// In integers, as a quantised model has it.
    bias: Option<PerCol<AnyInt>>,
    /// Added to `bias`, for one that is not in integers.
    float_bias: Option<PerCol>,
    /// The factor of both.
    beta: Option<Scalar>,
    /// A residual, of the result's type.
    z: Option<In<D>>,
    /// Its factor.
    #[needs(z)]
    gamma: Option<Scalar>,
    /// What stands for zero in it.
    #[needs(z)]
    z_zero_point: Option<Scalar<i32>>,
    /// The result's units in a value of 1, for an activation such as hard-swish that needs real values.
    scale_d: Option<Scalar>,
    /// What stands for zero in the result.
    zero_point: Option<Scalar<i32>>,
) -> impl Epilogue {
    let bias = (bias.or_zero().apply(ToF32) + float_bias.or_zero()) * beta.or_one();
    let residual = z.or_zero().apply(AnyToF32) - z_zero_point.or_zero().apply(ToF32);
    let sum = residual.fma(gamma.or_one(), acc.fma(alpha.or_one(), bias));
    sum.activate(activation).fma(scale_d.or_one(), zero_point.or_zero().apply(ToF32)).store(d)
}
