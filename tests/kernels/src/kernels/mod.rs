mod closures;
mod elements;
mod folds;
mod gates;
mod nodes;
mod spans;
mod updates;

pub use closures::*;
pub use elements::*;
pub use folds::*;
pub use gates::*;
pub use nodes::*;
pub use spans::*;
pub use updates::*;

use evt::fusions::{GatedAct, RotaryEmbedding};
use evt::prelude::*;

/// `D = alpha * row_scale[m] * acc + bias[n] + beta * C`, with a reduction of each kind.
#[epilogue(Layer)]
pub fn layer<D: Element>(
    acc: AccFetch,
    d: Out<D>,
    alpha: Option<Scalar>,
    row_scale: Option<PerRow>,
    bias: Option<PerCol>,
    #[needs(beta)]
    #[unread_if_zero(beta)]
    c: Option<Src>,
    #[needs_unless_zero(c)] beta: Option<Scalar>,
    amax: Option<ScalarOut<AbsMax>>,
    row_max: Option<PerRowOut<Max>>,
    col_sum: Option<PerColOut<Sum>>,
) -> impl Epilogue {
    acc.fma(alpha.or_one() * row_scale.or_one(), bias.or_zero())
        .add_scaled(c, beta.or_zero())
        .reduce(amax)
        .reduce(row_max)
        .reduce(col_sum)
        .store(d)
}

evt::kernels! {
    /// Every tile of every mainloop. One line cannot hold all of fp8's, fast and promoted.
    pub EVERY_TILE {
        Layer<bf16>, inputs = (bf16, bf16),
            tiles = [(64, 64), (64, 128), (64, 96), (64, 256), (128, 64), (128, 128), (128, 192)];
        Layer<f32>, inputs = (e4m3, e4m3), tiles = [(64, 64), (64, 256), (128, 128), (128, 192)];
        Layer<f16>, inputs = (e5m2, e4m3), tiles = [(64, 128), (64, 96), (128, 64)];
        Layer<bf16>, inputs = (e4m3, e4m3), block_scaled,
            tiles = [(64, 64), (64, 128), (64, 256), (128, 64), (128, 128)];
    }

    /// Kernels that stand in for smaller tiles. The second has cuts only where it does not promote.
    pub CUT {
        Layer<bf16>, inputs = (bf16, bf16), tiles = [(128, 128), (64, 224)];
        Layer<f32>, inputs = (e4m3, e4m3), tiles = [(128, 128)];
    }

    /// Every kind of input.
    pub LAYER {
        Layer<f32>, inputs = (bf16, bf16), tiles = [(64, 64), (64, 96), (128, 128)];
        Layer<f16>, inputs = (f16, f16), tiles = [(64, 128)];
        Layer<f32>, inputs = (tf32, tf32), tiles = [(64, 64)];
        Layer<f32>, inputs = (u8, i8), tiles = [(64, 128)];
        Layer<e4m3>, inputs = (e4m3, e5m2), tiles = [(64, 64)];
        Layer<f32>, inputs = (e4m3, e4m3), tiles = [(64, 128)];
        Layer<f32>, inputs = (e4m3, e4m3), block_scaled, tiles = [(64, 128)];
    }

    /// The inputs that only the multistage kernel takes.
    pub NO_WGMMA {
        Layer<f32>, inputs = (f32, f32);
        GatedAct<f32, functor::Relu>, inputs = (f32, f32), tiles = [(64, 128), (128, 128)];
        Nibbles, inputs = (S4x2, S4x2), tiles = [(64, 64), (128, 128)];
        Nibbles, inputs = (U4x2, S4x2), tiles = [(64, 64)];
        Nibbles, inputs = (S4x2, U4x2), tiles = [(64, 64)];
        Nibbles, inputs = (U4x2, U4x2), tiles = [(64, 64)];
    }

    /// The nodes, in small tiles.
    pub NODES {
        Stores, inputs = (bf16, bf16), tiles = [(64, 64), (64, 96)];
        Loads, inputs = (bf16, bf16), tiles = [(64, 64), (64, 96)];
        Integers, inputs = (i8, i8), tiles = [(64, 64)];
        Integers, inputs = (i8, u8), tiles = [(64, 64)];
        Integers, inputs = (u8, u8), tiles = [(64, 64)];
        Folds, inputs = (bf16, bf16), tiles = [(64, 64), (64, 128)];
        Sharing, inputs = (bf16, bf16), tiles = [(64, 64)];
        Wary, inputs = (bf16, bf16), tiles = [(64, 64)];
        Spelled, inputs = (bf16, bf16), tiles = [(64, 64)];
        Positions, inputs = (bf16, bf16), tiles = [(64, 64)];
        AlongRows, inputs = (bf16, bf16), tiles = [(64, 128)];
        GateForward, inputs = (bf16, bf16), tiles = [(64, 64), (64, 128)];
        GateBackward, inputs = (bf16, bf16), tiles = [(64, 64)];
        Adam, inputs = (bf16, bf16), tiles = [(64, 64)];
        Extremes, inputs = (bf16, bf16), tiles = [(64, 64)];
        Quotients, inputs = (i8, i8), tiles = [(64, 64)];
        Methods, inputs = (bf16, bf16), tiles = [(64, 64)];
    }

    /// Every tile of a packed B, and every pair of types in a short tile and in a tall one.
    pub PACKED {
        Layer<f32>, inputs = (bf16, W4);
        Layer<f32>, inputs = (bf16, W8), tiles = [(16, 64), (128, 128)];
        Layer<f32>, inputs = (f16, W4), tiles = [(16, 128), (64, 192)];
        Layer<f32>, inputs = (f16, W8), tiles = [(16, 128), (64, 256)];
        GatedAct<f32, functor::Relu>, inputs = (bf16, W4), tiles = [(16, 64), (64, 128)];
    }

    /// Spans of 96 and 192 columns, which have tiles of their own.
    pub SPAN_96 {
        RotaryEmbedding<bf16, 96>, inputs = (bf16, bf16);
        RotaryEmbedding<bf16, 96>, inputs = (e4m3, e4m3);
        RotaryEmbedding<f32, 96>, inputs = (e4m3, e4m3), block_scaled;
        RotaryEmbedding<f16, 96>, inputs = (f16, f16), tiles = [(64, 96)];
        RotaryEmbedding<f32, 96>, inputs = (tf32, tf32), tiles = [(128, 96)];
        RotaryEmbedding<f32, 96>, inputs = (i8, i8), tiles = [(64, 192)];
        RotaryEmbedding<bf16, 192>, inputs = (bf16, bf16);
        Spanned<96>, inputs = (bf16, bf16), tiles = [(64, 96), (64, 192)];
        Spanned<64>, inputs = (bf16, bf16);
    }
}
