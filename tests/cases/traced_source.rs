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
    let v5 = (acc + bias).share(|v1| {
        SplitPairs::ups(v1, order).share(|v2| {
            let v3 = RowIndex.apply(functor::NeverPanics::<_, 6>(|x: i32| x.rem_euclid(2)));
            let v4 = SplitPairs::gates(v1, order).activate(functor::Silu) * v2;
            Compute::new(functor::Select, (Compute::new(functor::Equal, (v3, 0_i32)), v4, -v2)).reduce(out1)
        })
    });
    v5.share(|v6| {
        let v6 = v6.erase::<Half>();
        (old_state.fma(0.5_f32, v6).store(state), (v6 * scale).store(out0))
    })
}

evt::kernels! { pub LAYER_KERNEL: LayerEpilogue, inputs = (bf16, bf16) }
