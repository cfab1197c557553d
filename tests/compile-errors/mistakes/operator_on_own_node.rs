use evt::prelude::*;

fn squared(x: AccFetch) -> impl Node<Value = f32> {
    x * x
}

#[epilogue(Biased)]
fn biased(acc: AccFetch, bias: PerCol, d: Out<f32>) -> impl Epilogue {
    (squared(acc) + bias).store(d)
}

fn main() {}
