//! Linear combinations with a bias, along either axis.

use super::kept::{Kept, mask_is_enough};
use crate::prelude::*;

macro_rules! with_bias {
    (
        $Axis:ident[$at:literal]:
        $Bias:ident $bias:ident,
        $EltAct:ident $elt_act:ident,
        $EltActAux:ident $elt_act_aux:ident,
        $Vectors:ident $vectors:ident
    ) => {
        #[doc = concat!("`D = alpha * acc + beta * C + bias[", $at, "]`.")]
        #[epilogue($Bias)]
        #[non_exhaustive]
        pub fn $bias<D: Element>(
            acc: AccFetch,
            /// The result.
            d: Out<D>,
            /// The product's factor.
            alpha: Option<Scalar>,
            /// The source matrix.
            #[needs(beta)]
            #[unread_if_zero(beta)]
            c: Option<Src>,
            /// C's factor.
            #[needs_unless_zero(c)]
            beta: Option<Scalar>,
            /// Added to the result.
            bias: Option<$Axis>,
        ) -> impl Epilogue {
            acc.fma(alpha.or_one(), bias.or_zero()).add_scaled(c, beta.or_zero()).store(d)
        }

        #[doc = concat!("`D = act(alpha * acc + beta * C + bias[", $at, "])`.")]
        #[epilogue($EltAct)]
        #[non_exhaustive]
        pub fn $elt_act<D: Element, Act: Activation>(
            acc: AccFetch,
            /// The result.
            d: Out<D>,
            /// The activation function.
            activation: Act,
            /// The product's factor.
            alpha: Option<Scalar>,
            /// The source matrix.
            #[needs(beta)]
            #[unread_if_zero(beta)]
            c: Option<Src>,
            /// C's factor.
            #[needs_unless_zero(c)]
            beta: Option<Scalar>,
            /// Added before the activation.
            bias: Option<$Axis>,
        ) -> impl Epilogue {
            let z = acc.fma(alpha.or_one(), bias.or_zero()).add_scaled(c, beta.or_zero());
            z.activate(activation).store(d)
        }

        #[doc = concat!("`Aux = alpha * acc + beta * C + bias[", $at, "]` and `D = act(Aux)`.")]
        #[epilogue($EltActAux)]
        #[non_exhaustive]
        pub fn $elt_act_aux<D: Element, Aux: Element, Act: Activation>(
            acc: AccFetch,
            /// The result.
            d: Out<D>,
            /// The activation function.
            activation: Act,
            /// The product's factor.
            alpha: Option<Scalar>,
            /// The source matrix.
            #[needs(beta)]
            #[unread_if_zero(beta)]
            c: Option<Src>,
            /// C's factor.
            #[needs_unless_zero(c)]
            beta: Option<Scalar>,
            /// Added before the activation.
            bias: Option<$Axis>,
            /// The pre-activation, or as `Bits` the mask that its derivative needs.
            #[only_if(mask_is_enough::<Aux, Act>(), "the activation's derivative needs only a mask")]
            aux: Option<Out<Aux>>,
        ) -> impl Epilogue {
            let z = acc.fma(alpha.or_one(), bias.or_zero()).add_scaled(c, beta.or_zero());
            let kept = Kept::<Aux, _>::new(activation);
            z.share(|z| (z.apply(kept).store(aux), z.activate(activation).store(d)))
        }

        #[doc = concat!("`D = act(alpha[", $at, "] * acc + beta[", $at, "] * C + bias[", $at, "])`.")]
        ///
        /// `alpha` and `beta` may each be a vector or a single value.
        #[epilogue($Vectors)]
        #[non_exhaustive]
        pub fn $vectors<D: Element, Act: Activation>(
            acc: AccFetch,
            /// The result.
            d: Out<D>,
            /// The activation function.
            activation: Act,
            /// The product's factor.
            alpha: Option<$Axis>,
            /// The source matrix.
            #[needs(beta)]
            #[unread_if_zero(beta)]
            c: Option<Src>,
            /// C's factor.
            #[needs_unless_zero(c)]
            beta: Option<$Axis>,
            /// Added before the activation.
            bias: Option<$Axis>,
        ) -> impl Epilogue {
            let z = acc.fma(alpha.or_one(), bias.or_zero()).add_scaled(c, beta.or_zero());
            z.activate(activation).store(d)
        }
    };
}

with_bias! {
    PerRow["m"]:
    LinCombPerRowBias lin_comb_per_row_bias,
    LinCombPerRowBiasEltAct lin_comb_per_row_bias_elt_act,
    LinCombPerRowBiasEltActAux lin_comb_per_row_bias_elt_act_aux,
    PerRowLinCombPerRowBiasEltAct per_row_lin_comb_per_row_bias_elt_act
}

with_bias! {
    PerCol["n"]:
    LinCombPerColBias lin_comb_per_col_bias,
    LinCombPerColBiasEltAct lin_comb_per_col_bias_elt_act,
    LinCombPerColBiasEltActAux lin_comb_per_col_bias_elt_act_aux,
    PerColLinCombPerColBiasEltAct per_col_lin_comb_per_col_bias_elt_act
}

/// `D = beta[n] * C + act(alpha[n] * acc + bias[n])`.
#[epilogue(PerColResAddPerColBiasEltAct)]
#[non_exhaustive]
pub fn per_col_res_add_per_col_bias_elt_act<D: Element, Act: Activation>(
    acc: AccFetch,
    /// The result.
    d: Out<D>,
    /// The activation function.
    activation: Act,
    /// The product's factor.
    alpha: Option<PerCol>,
    /// The source matrix.
    #[needs(beta)]
    #[unread_if_zero(beta)]
    c: Option<Src>,
    /// C's factor.
    #[needs_unless_zero(c)]
    beta: Option<PerCol>,
    /// Added before the activation.
    bias: Option<PerCol>,
) -> impl Epilogue {
    let activated = acc.fma(alpha.or_one(), bias.or_zero()).activate(activation);
    activated.add_scaled(c, beta.or_zero()).store(d)
}
