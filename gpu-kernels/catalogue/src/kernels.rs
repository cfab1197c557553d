//! The table of prebuilt instances. A line is compiled with its family's Cargo feature, or with the
//! one that has its fusion's name.
#![allow(unused_imports, dead_code, reason = "which names are used depends on the features")]

use evt::__private::{
    ChooseExperts, CombineExperts, GroupByExpert, MeasureTiles, ScaleRows, ScaleTiles,
};
use evt::functor::*;
use evt::fusions::*;
use evt::prelude::*;

/// For the lines that are used less, since each tile is another kernel to build.
const ONE: [(usize, usize); 1] = [(128, 128)];
/// For those that are used at large sizes: with the widest tile, or the widest that can read a matrix.
const TWO: [(usize, usize); 2] = [(128, 128), (128, 192)];
const TWO_READING: [(usize, usize); 2] = [(128, 128), (128, 160)];

/// For convolutions, which often have few output channels.
const NARROW: [(usize, usize); 2] = [(128, 128), (128, 64)];
/// The same where the epilogue would spill registers beside 128 × 128 accumulators.
const SMALL: [(usize, usize); 2] = [(64, 128), (128, 64)];

evt::kernels! {
    /// The kernels that come with evt. A call picks the line whose types match its arguments.
    pub Prebuilt {
        #[feature_or_own("linear")] {
            ScaledAcc<bf16>, inputs = (bf16, bf16);
            ScaledAcc<f32>, inputs = (bf16, bf16), tiles = ONE;
            ScaledAcc<f16>, inputs = (f16, f16);
            LinearCombination<bf16>, inputs = (bf16, bf16);
            LinearCombination<f32>, inputs = (bf16, bf16), tiles = ONE;
            LinearCombination<f16>, inputs = (f16, f16), tiles = ONE;
            LinearCombination<f32>, inputs = (tf32, tf32), tiles = ONE;
            LinearCombinationGroupedWgrad<bf16>, inputs = (bf16, bf16), tiles = ONE;
            LinCombEltAct<bf16, Relu>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerRowBias<bf16>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerColBias<bf16>, inputs = (bf16, bf16);
            LinCombPerRowBiasEltAct<bf16, Relu>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerColBiasEltAct<bf16, GeluTanh>, inputs = (bf16, bf16);
            LinCombPerColBiasEltAct<bf16, GeluErf>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerColBiasEltAct<bf16, Relu>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerColBiasEltAct<bf16, Silu>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerColBiasEltAct<bf16, LeakyRelu>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerRowBiasEltActAux<bf16, bf16, GeluTanh>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerColBiasEltActAux<bf16, bf16, GeluTanh>, inputs = (bf16, bf16);
            LinCombPerColBiasEltActAux<bf16, bf16, GeluErf>, inputs = (bf16, bf16), tiles = ONE;
            LinCombPerColBiasEltActAux<bf16, Bits, Relu>, inputs = (bf16, bf16), tiles = ONE;
            PerRowLinCombPerRowBiasEltAct<bf16, Relu>, inputs = (bf16, bf16), tiles = ONE;
            PerColLinCombPerColBiasEltAct<bf16, Relu>, inputs = (bf16, bf16), tiles = ONE;
            PerColResAddPerColBiasEltAct<bf16, Relu>, inputs = (bf16, bf16), tiles = ONE;
            LinCombDeEltAct<bf16, bf16, GeluTanh>, inputs = (bf16, bf16), tiles = TWO_READING;
            LinCombDeEltActDePerRowBias<bf16, bf16, GeluTanh>, inputs = (bf16, bf16), tiles = ONE;
            LinCombDeEltActDePerColBias<bf16, bf16, GeluTanh>, inputs = (bf16, bf16);
            LinCombDeEltActDePerColBias<bf16, bf16, GeluErf>, inputs = (bf16, bf16), tiles = ONE;
            LinCombDeEltActDePerColBias<bf16, Bits, Relu>, inputs = (bf16, bf16), tiles = ONE;
        }

        #[feature_or_own("scaled")] {
            ScaledAcc<bf16>, inputs = (e4m3, e4m3);
            ScaledLinCombPerRowBiasEltAct<e4m3, Relu>, inputs = (e4m3, e4m3), tiles = ONE;
            ScaledLinCombPerColBiasEltAct<bf16, GeluTanh>, inputs = (e4m3, e4m3), tiles = ONE;
            ScaledLinCombPerRowBiasEltActAmaxAux<e4m3, Bits, Relu>, inputs = (e4m3, e4m3), tiles = ONE;
            ScaledLinCombPerColBiasEltActAmaxAux<e4m3, e4m3, GeluTanh>, inputs = (e4m3, e4m3);
            ScaledLinCombPerColBiasEltActAmaxAux<bf16, bf16, GeluTanh>, inputs = (bf16, bf16);
            ScaledLinCombPerColBiasEltActAmaxAux<e4m3, e4m3, Relu>, inputs = (e4m3, e4m3), tiles = ONE;
            ScaledLinCombPerColBiasEltActAmaxAux<bf16, bf16, GeluTanh>, inputs = (e4m3, e4m3), tiles = ONE;
            ScaledLinCombPerColBiasEltActAmaxAux<e5m2, e5m2, Identity>, inputs = (e5m2, e4m3), tiles = ONE;
            ScaledLinCombPerColBiasEltActAmaxAux<f32, f32, Identity>, inputs = (e5m2, e5m2), tiles = ONE;
            ScaledLinCombPerColBiasEltActAmaxAux<f16, f16, Silu>, inputs = (f16, f16), tiles = ONE;
            DelayedScale, inputs = (bf16, bf16), tiles = [(64, 64)];
        }

        #[feature_or_own("rowwise")] {
            RowwiseScaled<bf16>, inputs = (e4m3, e4m3);
            RowwiseScaled<f16>, inputs = (e4m3, e4m3), tiles = ONE;
            RowwiseScaled<f32>, inputs = (e4m3, e4m3), tiles = ONE;
            RowwiseScaled<e4m3>, inputs = (e4m3, e4m3), tiles = ONE;
            RowwiseScaled<bf16>, inputs = (e5m2, e4m3), tiles = ONE;
            RowwiseScaled<bf16>, inputs = (e4m3, e5m2), tiles = ONE;
            RowwiseScaled<bf16>, inputs = (i8, i8);
            RowwiseScaledEltAct<bf16, GeluTanh>, inputs = (e4m3, e4m3), tiles = ONE;
            RowwiseScaledZeroPoint<bf16>, inputs = (i8, i8), tiles = ONE;
            Requantize<i8, Relu>, inputs = (i8, i8), tiles = ONE;
            Requantize<u8, HardSwish>, inputs = (u8, u8), tiles = ONE;
            GatedAct<bf16, Silu>, inputs = (e4m3, e4m3);
            RowAmax, inputs = (bf16, bf16), tiles = [(64, 256)];
            QuantizeRows<e4m3>, inputs = (bf16, bf16), tiles = [(64, 256)];
        }

        #[feature_or_own("blockwise")] {
            ScaledAcc<bf16>, inputs = (e4m3, e4m3), block_scaled;
            RowwiseScaled<bf16>, inputs = (e4m3, e4m3), block_scaled;
            RowwiseScaled<f32>, inputs = (e4m3, e4m3), block_scaled, tiles = ONE;
            GatedAct<bf16, Silu>, inputs = (e4m3, e4m3), block_scaled, tiles = [(64, 128)];
            EltActBlockQuant<e4m3, GeluTanh>, inputs = (e4m3, e4m3), block_scaled, tiles = ONE;
            GatedActBlockQuant<e4m3, Silu>, inputs = (e4m3, e4m3), block_scaled;
            QuantizeBlocks<e4m3>, inputs = (bf16, bf16), tiles = [(64, 128)];
        }

        // A fusion's lines keep their released order, so these follow its others.
        #[feature_or_own("linear")] {
            ScaledAcc<f32>, inputs = (f32, f32);
            ScaledAcc<f32>, inputs = (S4x2, S4x2), tiles = ONE;
        }

        #[feature_or_own("layers")] {
            GatedAct<bf16, Silu>, inputs = (bf16, bf16);
            GatedAct<bf16, GeluTanh>, inputs = (bf16, bf16), tiles = ONE;
            GatedAct<bf16, Relu>, inputs = (bf16, bf16), tiles = ONE;
            GatedActBackward<bf16, Silu>, inputs = (bf16, bf16), tiles = TWO_READING;
            ResidualSumSquares<bf16>, inputs = (bf16, bf16);
            RmsScaled<bf16>, inputs = (bf16, bf16);
            RmsScaledGatedAct<bf16, Silu>, inputs = (bf16, bf16), tiles = TWO;
            RotaryEmbedding<bf16, 128>, inputs = (bf16, bf16), tiles = ONE;
            RotaryEmbedding<bf16, 64>, inputs = (bf16, bf16), tiles = ONE;
            LinCombTopKSoftmaxCol<bf16>, inputs = (bf16, bf16);
            TopKRouter, inputs = (bf16, bf16);
            CrossEntropy, inputs = (bf16, bf16);
            EltActDropout<bf16, Identity>, inputs = (bf16, bf16), tiles = ONE;
            LinCombStochasticRound<bf16>, inputs = (bf16, bf16), tiles = ONE;
        }
    }

    /// The convolutions that come with evt. A line whose A is patches also makes a data gradient.
    #[cfg(feature = "convolution")]
    pub PrebuiltConvolutions {
        LinCombPerColBias<bf16>, inputs = (Patches<bf16>, bf16), tiles = NARROW;
        LinCombPerColBias<f16>, inputs = (Patches<f16>, f16), tiles = NARROW;
        LinCombPerColBias<f32>, inputs = (Patches<tf32>, tf32), tiles = NARROW;
        LinCombPerColBiasEltAct<bf16, Relu>, inputs = (Patches<bf16>, bf16), tiles = NARROW;
        ScaledAcc<bf16>, inputs = (Patches<bf16>, bf16);
        ScaledAcc<bf16>, inputs = (bf16, Patches<bf16>);
        ScaledAcc<f16>, inputs = (f16, Patches<f16>), tiles = ONE;
        RowwiseScaled<bf16>, inputs = (Patches<e4m3>, e4m3), tiles = SMALL;

        ConvBias<i8, Identity>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<i8, Relu>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<i8, HardSwish>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<f32, Identity>, inputs = (Patches<i8>, i8), tiles = SMALL;
        ConvBias<f32, Relu>, inputs = (Patches<i8>, i8), tiles = SMALL;
        ConvBias<f32, HardSwish>, inputs = (Patches<i8>, i8), tiles = SMALL;
        ConvBias<S4x2, Identity>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<S4x2, Relu>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<S4x2, HardSwish>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<U4x2, Identity>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<U4x2, Relu>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<U4x2, HardSwish>, inputs = (Patches<i8>, i8), tiles = NARROW;
        ConvBias<S4x2, Identity>, inputs = (Patches<S4x2>, S4x2), tiles = NARROW;
        ConvBias<S4x2, Relu>, inputs = (Patches<S4x2>, S4x2), tiles = NARROW;
        ConvBias<S4x2, HardSwish>, inputs = (Patches<S4x2>, S4x2), tiles = NARROW;
        ConvBias<U4x2, Identity>, inputs = (Patches<U4x2>, S4x2), tiles = NARROW;
        ConvBias<U4x2, Relu>, inputs = (Patches<U4x2>, S4x2), tiles = NARROW;
        ConvBias<U4x2, HardSwish>, inputs = (Patches<U4x2>, S4x2), tiles = NARROW;
    }

    /// The launches that have no product.
    #[cfg(feature = "routines")]
    pub Routines {
        ScaleRows<bf16, e4m3>, inputs = (bf16, e4m3);
        ScaleRows<bf16, e5m2>, inputs = (bf16, e5m2);
        ScaleRows<bf16, i8>, inputs = (bf16, i8);
        ScaleRows<bf16, bf16>, inputs = (bf16, bf16);
        ScaleRows<f16, e4m3>, inputs = (f16, e4m3);
        ScaleRows<f16, e5m2>, inputs = (f16, e5m2);
        ScaleRows<f16, i8>, inputs = (f16, i8);
        ScaleRows<f16, f16>, inputs = (f16, f16);
        ScaleRows<f32, e4m3>, inputs = (f32, e4m3);
        ScaleRows<f32, e5m2>, inputs = (f32, e5m2);
        ScaleRows<f32, i8>, inputs = (f32, i8);
        ScaleRows<f32, f32>, inputs = (f32, f32);
        ScaleTiles<bf16, e4m3>, inputs = (bf16, e4m3);
        ScaleTiles<bf16, e5m2>, inputs = (bf16, e5m2);
        ScaleTiles<f16, e4m3>, inputs = (f16, e4m3);
        ScaleTiles<f16, e5m2>, inputs = (f16, e5m2);
        ScaleTiles<f32, e4m3>, inputs = (f32, e4m3);
        ScaleTiles<f32, e5m2>, inputs = (f32, e5m2);
        MeasureTiles<bf16>, inputs = (bf16, bf16);
        MeasureTiles<f16>, inputs = (f16, f16);
        MeasureTiles<f32>, inputs = (f32, f32);
        ChooseExperts, inputs = (f32, f32);
        GroupByExpert, inputs = (i32, i32);
        CombineExperts<bf16>, inputs = (bf16, bf16);
        CombineExperts<f16>, inputs = (f16, f16);
        CombineExperts<f32>, inputs = (f32, f32);
    }
}
