use evt::prelude::*;

#[epilogue(Ignored)]
fn ignored(acc: AccFetch, aux: Option<Out<f32>>, d: Out<f32>) -> impl Epilogue {
    let _ = acc.store(aux);
    acc.store(d)
}

fn keep(z: AccFetch, amax: ScalarOut<AbsMax>) -> AccFetch {
    drop(z.reduce(amax));
    z
}

#[epilogue(InHelper)]
fn in_helper(acc: AccFetch, amax: ScalarOut<AbsMax>, d: Out<f32>) -> impl Epilogue {
    keep(acc, amax).store(d)
}

#[epilogue(OnlyRead)]
fn only_read(acc: AccFetch, w: InOut<f32>, d: Out<f32>) -> impl Epilogue {
    (acc + w.load()).store(d)
}

evt::kernels! {
    K {
        Ignored, inputs = (bf16, bf16);
        InHelper, inputs = (bf16, bf16);
        OnlyRead, inputs = (bf16, bf16);
    }
}

fn main() {}
