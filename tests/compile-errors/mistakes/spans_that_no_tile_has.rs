use evt::prelude::*;

#[epilogue(Both)]
fn both(acc: AccFetch, heads: PerBlockOut<Full, 96>, blocks: PerBlockOut<Full, 128>) -> impl Epilogue {
    let scale_of = functor::ScaleOfAmax::to::<e4m3>();
    BlockQuantize::new(BlockQuantize::new(acc, heads, scale_of), blocks, scale_of)
}

evt::kernels! { BOTH: Both, inputs = (bf16, bf16); }

evt::kernels! {
    POWER_OF_TWO: evt::fusions::RotaryEmbedding<bf16, 96>, inputs = (bf16, bf16), tiles = [(128, 128)];
}

fn main() {}
