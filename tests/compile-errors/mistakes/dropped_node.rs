use evt::prelude::*;

#[epilogue(Statement)]
fn statement(acc: AccFetch, amax: ScalarOut<AbsMax>, d: Out<f32>) -> impl Epilogue {
    let z = acc * 2.0;
    z.reduce(amax);
    z.store(d)
}

fn main() {}
