//! The backward pass through an activation.

use super::kept::{Kept, mask_is_enough};
use crate::prelude::*;

/// `D = (alpha * acc + beta * C) * act'(Aux)`.
#[epilogue(LinCombDeEltAct)]
#[non_exhaustive]
pub fn lin_comb_de_elt_act<D: Element, Aux: Element<Value = f32>, Act: Activation>(
    acc: AccFetch,
    /// The result.
    d: Out<D>,
    /// The activation function.
    activation: Act,
    /// The forward pass's pre-activation, or its one-bit mask.
    aux: In<Aux>,
    /// The product's factor.
    alpha: Option<Scalar>,
    /// The source matrix.
    #[needs(beta)]
    #[unread_if_zero(beta)]
    c: Option<Src>,
    /// C's factor.
    #[needs_unless_zero(c)]
    beta: Option<Scalar>,
) -> impl Node<Value = f32> {
    const { assert!(mask_is_enough::<Aux, Act>(), "this derivative needs more than a mask") };
    let gradient = (acc * alpha.or_one()).add_scaled(c, beta.or_zero());
    Compute::new(Kept::<Aux, _>::new(activation), (gradient, aux)).store(d)
}

macro_rules! with_bias_gradient {
    ($Sums:ident[$at:literal]: $Name:ident $name:ident) => {
        /// `D = (alpha * acc + beta * C) * act'(Aux)`, and
        #[doc = concat!("`dbias[", $at, "]`, the sum of D along the other axis before it is rounded.")]
        #[epilogue($Name)]
        #[non_exhaustive]
        pub fn $name<D: Element, Aux: Element<Value = f32>, Act: Activation>(
            acc: AccFetch,
            /// The result.
            d: Out<D>,
            /// The activation function.
            activation: Act,
            /// The forward pass's pre-activation, or its one-bit mask.
            aux: In<Aux>,
            /// The gradient of the bias.
            dbias: $Sums<Sum>,
            /// The product's factor.
            alpha: Option<Scalar>,
            /// The source matrix.
            #[needs(beta)]
            #[unread_if_zero(beta)]
            c: Option<Src>,
            /// C's factor.
            #[needs_unless_zero(c)]
            beta: Option<Scalar>,
        ) -> impl Epilogue {
            lin_comb_de_elt_act(acc, d, activation, aux, alpha, c, beta).reduce(dbias)
        }
    };
}

with_bias_gradient!(PerRowOut["m"]: LinCombDeEltActDePerRowBias lin_comb_de_elt_act_de_per_row_bias);
with_bias_gradient!(PerColOut["n"]: LinCombDeEltActDePerColBias lin_comb_de_elt_act_de_per_col_bias);
