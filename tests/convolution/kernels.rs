use evt::fusions::{GatedAct, ScaledAcc};
use evt::prelude::*;

/// `D = row_scale[m] * acc + bias[n] + C`, with each kind of output that follows rows or columns.
#[epilogue(Layer)]
pub fn layer(
    acc: AccFetch,
    d: Out<f32>,
    row_scale: Option<PerRow>,
    bias: Option<PerCol>,
    c: Option<In<bf16>>,
    half: Option<Out<bf16>>,
    signs: Option<Out<Bits>>,
    rows: Option<Out<i32>>,
    amax: Option<ScalarOut<AbsMax>>,
    row_max: Option<PerRowOut<Max>>,
    col_sum: Option<PerColOut<Sum>>,
) -> impl Epilogue {
    let sum = acc.fma(row_scale.or_one(), bias.or_zero()) + c.or_zero();
    (
        sum.reduce(amax).reduce(row_max).reduce(col_sum).store(half).store(signs).store(d),
        RowIndex.store(rows),
    )
}

const SMALL: [(usize, usize); 1] = [(64, 64)];

evt::kernels! {
    pub TESTED {
        Layer, inputs = (Patches<bf16>, bf16), tiles = [(64, 64), (64, 128)];
        Layer, inputs = (bf16, Patches<bf16>), tiles = SMALL;
        GatedAct<f32, functor::Relu>, inputs = (Patches<bf16>, bf16), tiles = [(64, 128)];

        ScaledAcc<f32>, inputs = (Patches<bf16>, bf16);
        ScaledAcc<f32>, inputs = (bf16, Patches<bf16>);
        ScaledAcc<f32>, inputs = (Patches<f16>, f16), tiles = SMALL;
        ScaledAcc<f32>, inputs = (f16, Patches<f16>), tiles = SMALL;
        ScaledAcc<f32>, inputs = (Patches<tf32>, tf32), tiles = SMALL;
        ScaledAcc<f32>, inputs = (tf32, Patches<tf32>), tiles = SMALL;
        ScaledAcc<f32>, inputs = (Patches<f32>, f32);
        ScaledAcc<f32>, inputs = (f32, Patches<f32>), tiles = SMALL;
        ScaledAcc<f32>, inputs = (Patches<e4m3>, e4m3), tiles = SMALL;
        ScaledAcc<f32>, inputs = (e4m3, Patches<e4m3>), tiles = SMALL;
        ScaledAcc<f32>, inputs = (Patches<i8>, i8), tiles = SMALL;
        ScaledAcc<f32>, inputs = (i8, Patches<i8>), tiles = SMALL;
        ScaledAcc<f32>, inputs = (Patches<U4x2>, S4x2), tiles = SMALL;
    }
}
