use evt::prelude::*;

#[epilogue(Greedy)]
fn greedy(acc: AccFetch, p: In, q: In, r: In, s: In, t: In, u: In, d: Out<f32>) -> impl Epilogue {
    (acc + p + q + r + s + t + u).store(d)
}

evt::kernels! { GREEDY: Greedy, inputs = (bf16, bf16), tiles = [(128, 128)] }

fn main() {}
