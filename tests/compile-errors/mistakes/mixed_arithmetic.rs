use evt::prelude::*;

#[epilogue(Scaled)]
fn scaled(acc: AccFetch<i32>, scale: Scalar, d: Out<f32>) -> impl Epilogue {
    (acc * scale).store(d)
}

fn main() {}
