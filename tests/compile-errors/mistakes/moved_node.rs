use evt::prelude::*;

#[epilogue(Twice)]
fn twice(acc: AccFetch, amax: ScalarOut<AbsMax>, d: Out<f32>) -> impl Epilogue {
    let z = acc.reduce(amax);
    (z * z).store(d)
}

fn main() {}
