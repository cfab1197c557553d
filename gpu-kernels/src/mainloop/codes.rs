//! From the codes of a [packed](crate::spec::packed) B to pairs of weights in A's type.

use crate::isa;
use crate::spec::packed::{code_of, scale_of};
use evt_core::__private::encode_pair;
use evt_core::element::DType;

/// A row's scale, and its zero point as [`shifted`] gives it. Each is there twice.
#[derive(Clone, Copy, Default)]
pub struct Scale {
    factor: u32,
    zero: u32,
}

impl Scale {
    #[inline(always)]
    pub fn of(inputs: (DType, DType), word: u32) -> Self {
        let zero = shifted(inputs, code_of(word, inputs.1.code_bits()) * BOTH);
        Self { factor: encode_pair(inputs.0, [scale_of(word); 2]), zero }
    }

    /// The weights of the codes at the bottom of a word's halves.
    #[inline(always)]
    pub fn widen(self, inputs: (DType, DType), word: u32) -> u32 {
        let centred = isa::subtract_pairs(inputs.0, shifted(inputs, word), self.zero);
        isa::multiply_pairs(inputs.0, centred, self.factor)
    }
}

/// Times a 16-bit number, a pair of it.
const BOTH: u32 = 0x1_0001;

/// The codes at the bottom of a word's halves as floats, each exactly the same constant away from its code.
#[inline(always)]
fn shifted((dtype, codes): (DType, DType), word: u32) -> u32 {
    // In 1024 as an f16, and in 128 as a bf16, the fraction's last bit is worth 1.
    let base = BOTH * if dtype == DType::F16 { 0x6400 } else { 0x4300 };
    if (dtype, codes) != (DType::Bf16, DType::W8) {
        return isa::mask_and_set(word, BOTH * code_of(u32::MAX, codes.code_bits()), base);
    }
    // A bf16 has seven bits of fraction. The next one doubles the base, so it stands for 128.
    let low = isa::mask_and_set(word, BOTH * 0x7f, base);
    isa::subtract_pairs(dtype, low, isa::mask_and_set(!word, BOTH * 0x80, base))
}
