//! fp8 with one scale for each tensor.

use super::kept::{Kept, mask_is_enough};
use super::output_scale;
use crate::functor::{Clamp, NeverPanics};
use crate::prelude::*;

macro_rules! scaled {
    ($Axis:ident[$at:literal]: $EltAct:ident $elt_act:ident, $AmaxAux:ident $amax_aux:ident) => {
        /// `D = scale_d * act(scale_a * scale_b * alpha * acc + scale_c * beta * C +
        #[doc = concat!(" bias[", $at, "])`.")]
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
            /// A's scale.
            scale_a: Option<Scalar>,
            /// B's scale.
            scale_b: Option<Scalar>,
            /// The source matrix.
            #[needs(beta)]
            #[unread_if_zero(beta)]
            c: Option<Src>,
            /// C's factor.
            #[needs_unless_zero(c)]
            beta: Option<Scalar>,
            /// C's scale.
            #[needs(c)]
            scale_c: Option<Scalar>,
            /// Added before the activation.
            bias: Option<$Axis>,
            /// Multiplies an fp8 result before it is rounded.
            #[only_if(D::DTYPE.is_fp8(), "`d` is fp8")]
            scale_d: Option<Scalar>,
        ) -> impl Epilogue {
            let z = acc
                .fma(scale_a.or_one() * scale_b.or_one() * alpha.or_one(), bias.or_zero())
                .add_scaled(c, scale_c.or_one() * beta.or_zero());
            (z.activate(activation) * output_scale::<D>(scale_d)).store(d)
        }

        /// A scaled fp8 layer that also keeps its pre-activation and both outputs' amax.
        ///
        /// ```text
        #[doc = concat!(" Z   = scale_a * scale_b * alpha * acc + scale_c * beta * C + bias[", $at, "]")]
        /// D   = scale_d * act(Z)     amax_d   = max |act(Z)|
        /// Aux = scale_aux * Z        amax_aux = max |Z|
        /// ```
        #[epilogue($AmaxAux)]
        #[non_exhaustive]
        pub fn $amax_aux<D: Element, Aux: Element, Act: Activation>(
            acc: AccFetch,
            /// The result.
            d: Out<D>,
            /// The activation function.
            activation: Act,
            /// The product's factor.
            alpha: Option<Scalar>,
            /// A's scale.
            scale_a: Option<Scalar>,
            /// B's scale.
            scale_b: Option<Scalar>,
            /// The source matrix.
            #[needs(beta)]
            #[unread_if_zero(beta)]
            c: Option<Src>,
            /// C's factor.
            #[needs_unless_zero(c)]
            beta: Option<Scalar>,
            /// C's scale.
            #[needs(c)]
            scale_c: Option<Scalar>,
            /// Added before the activation.
            bias: Option<$Axis>,
            /// Multiplies an fp8 result before it is rounded.
            #[only_if(D::DTYPE.is_fp8(), "`d` is fp8")]
            scale_d: Option<Scalar>,
            /// The result's greatest magnitude, before scaling and rounding.
            amax_d: Option<ScalarOut<AbsMax>>,
            /// The pre-activation, or as `Bits` the mask that its derivative needs.
            #[only_if(mask_is_enough::<Aux, Act>(), "the activation's derivative needs only a mask")]
            aux: Option<Out<Aux>>,
            /// Multiplies an fp8 `aux` before it is rounded.
            #[needs(aux)]
            #[only_if(Aux::DTYPE.is_fp8(), "`aux` is fp8")]
            scale_aux: Option<Scalar>,
            /// The pre-activation's greatest magnitude, before scaling and rounding.
            amax_aux: Option<ScalarOut<AbsMax>>,
        ) -> impl Epilogue {
            acc.fma(scale_a.or_one() * scale_b.or_one() * alpha.or_one(), bias.or_zero())
                .add_scaled(c, scale_c.or_one() * beta.or_zero())
                .share(|z| {
                    let activated = z.activate(activation).reduce(amax_d);
                    let scaled = z.reduce(amax_aux) * output_scale::<Aux>(scale_aux);
                    (
                        scaled.apply(Kept::<Aux, _>::new(activation)).store(aux),
                        (activated * output_scale::<D>(scale_d)).store(d),
                    )
                })
        }
    };
}

scaled! {
    PerRow["m"]:
    ScaledLinCombPerRowBiasEltAct scaled_lin_comb_per_row_bias_elt_act,
    ScaledLinCombPerRowBiasEltActAmaxAux scaled_lin_comb_per_row_bias_elt_act_amax_aux
}

scaled! {
    PerCol["n"]:
    ScaledLinCombPerColBiasEltAct scaled_lin_comb_per_col_bias_elt_act,
    ScaledLinCombPerColBiasEltActAmaxAux scaled_lin_comb_per_col_bias_elt_act_amax_aux
}

/// `scale = largest / amax` and `inverse = 1 / scale`, so that one step's amax can set the next
/// step's scales without leaving the device. Run it with M = N = 1 and K = 0.
///
/// The scale is 1 where `amax` is zero or not finite, and both results are always normal numbers.
#[epilogue(DelayedScale)]
#[non_exhaustive]
pub fn delayed_scale(
    /// The factor for the next output, as `scale_d` takes it.
    scale: ScalarOut<Max>,
    /// The greatest magnitude that the last step saw.
    amax: Scalar,
    /// What that should become: the type's largest value, less any margin.
    largest: Scalar,
    /// The factor for a product that reads that output, as `scale_a` takes it.
    inverse: Option<ScalarOut<Max>>,
) -> impl Epilogue {
    let ratio = |largest: f32, amax: f32| {
        let normal = Clamp { min: f32::MIN_POSITIVE, max: 1.0 / f32::MIN_POSITIVE };
        if amax > 0.0 && amax.is_finite() { normal.value(largest / amax) } else { 1.0 }
    };
    (1.0 / Compute::new(NeverPanics::<_>(ratio), (largest, amax)).reduce(scale)).reduce(inverse)
}
