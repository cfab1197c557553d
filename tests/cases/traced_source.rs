// A gate, a running mean of it, and its amax.

use evt::prelude::*;

#[epilogue(LayerEpilogue)]
pub fn layer(
    acc: AccFetch,
    state: InOut<bf16, Half>,
    scale: Scalar<AnyFloat>,
    bias: PerCol,
    out0: Out<bf16, Half>,
    out1: ScalarOut<AbsMax>,
    order: Gate,
) -> impl Epilogue {
    let old_state = state.load();
    let v4 = (acc + bias).share(|v1| {
        SplitPairs::ups(v1, order).share(|v2| {
            let v3 = RowIndex.apply(functor::NeverPanics::<_, 6>(|x: i32| x.rem_euclid(2)));
            Compute::new(functor::Select, (Compute::new(functor::Equal, (v3, 0_i32)), SplitPairs::gates(v1, order).activate(functor::Silu) * v2, -v2)).reduce(out1)
        })
    });
    v4.share(|v5| {
        let v5 = v5.erase::<Half>();
        (old_state.fma(0.5_f32, v5).store(state), (v5 * scale).store(out0))
    })
}

evt::kernels! { pub LAYER_KERNEL: LayerEpilogue, inputs = (bf16, bf16) }
