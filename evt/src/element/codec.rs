//! Conversions between stored bits and values, with the same results on the CPU and the GPU.
//!
//! They take the type as a value. Where it is a constant, inlining leaves only its arm.
#![allow(missing_docs, reason = "public only for the macros and the back ends")]

use super::{DType, Number};

/// The element types that an operand accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeSet {
    One(DType),
    Floats,
    Integers,
}

impl TypeSet {
    /// Whether `dtype` is one of them.
    pub const fn contains(self, dtype: DType) -> bool {
        self.narrow(dtype) as u8 == dtype as u8
    }

    /// Narrows a type that came at run time, so that the optimiser drops the impossible arms.
    #[inline(always)]
    pub const fn narrow(self, dtype: DType) -> DType {
        match (self, dtype) {
            (Self::One(only), _) => only,
            (Self::Floats, DType::Bf16 | DType::F16 | DType::E4m3 | DType::E5m2) => dtype,
            (Self::Floats, _) => DType::F32,
            (Self::Integers, DType::I64) => dtype,
            (Self::Integers, _) => DType::I32,
        }
    }
}

/// The stored bits of `value`, in the low bytes.
#[inline(always)]
pub fn encode<V: Number>(dtype: DType, value: V) -> u64 {
    match dtype {
        DType::F32 | DType::Tf32 => value.as_f32().to_bits().into(),
        DType::I32 | DType::W4 | DType::W8 => value.as_i32().cast_unsigned().into(),
        DType::I64 => i64::from(value.as_i32()).cast_unsigned(),
        DType::U64 => value.as_i32().max(0) as u64,
        DType::Bits => (value.as_f32() > 0.0).into(),
        _ => encode_pair(dtype, [value, V::ZERO]).into(),
    }
}

/// The stored bits of two neighbours of up to two bytes each, packed in the low bytes.
#[inline(always)]
pub fn encode_pair<V: Number>(dtype: DType, [low, high]: [V; 2]) -> u32 {
    let byte = |value: V, min: i32| value.as_i32().clamp(min, min + 255) as u32 & 0xff;
    let nibble = |value: V, min: i32| value.as_i32().clamp(min, min + 15) as u32 & 0xf;
    match dtype {
        DType::S4x2 => nibble(low, -8) | nibble(high, -8) << 4,
        DType::U4x2 => nibble(low, 0) | nibble(high, 0) << 4,
        DType::I8 => byte(low, -128) | byte(high, -128) << 8,
        DType::U8 => byte(low, 0) | byte(high, 0) << 8,
        _ => narrow_floats::encode_pair(dtype, low.as_f32(), high.as_f32()),
    }
}

/// The value of the element in the low bytes of `bits`, as the word of an `f32` or an `i32`.
#[inline(always)]
pub fn decode(dtype: DType, bits: u64) -> u32 {
    match dtype {
        DType::F32 | DType::Tf32 | DType::I32 | DType::W4 | DType::W8 => bits as u32,
        DType::I64 => bits.cast_signed().clamp(i32::MIN.into(), i32::MAX.into()) as u32,
        DType::U64 => bits.min(i32::MAX as u64) as u32,
        DType::Bits => f32::from(bits as u8 & 1).to_bits(),
        _ => decode_pair(dtype, bits as u32)[0],
    }
}

/// The inverse of [`encode_pair`].
#[inline(always)]
pub fn decode_pair(dtype: DType, bits: u32) -> [u32; 2] {
    match dtype {
        DType::S4x2 => [((bits << 4) as i8 >> 4) as u32, (bits as i8 >> 4) as u32],
        DType::U4x2 => [bits & 0xf, bits >> 4 & 0xf],
        DType::I8 => [bits as i8 as u32, (bits >> 8) as i8 as u32],
        DType::U8 => [bits & 0xff, bits >> 8 & 0xff],
        DType::Bf16 => [bits << 16, bits & 0xffff_0000],
        _ => {
            let [low, high] = narrow_floats::decode_pair(dtype, bits);
            [low.to_bits(), high.to_bits()]
        }
    }
}

#[cfg(target_arch = "nvptx64")]
mod narrow_floats {
    use super::DType;
    use crate::element::fp8::software;
    use crate::target::{Target, is_compiled_for};
    use core::arch::asm;

    macro_rules! convert {
        ($op:literal -> $class:ident $result:ty, $($input:ident $value:expr),*) => {{
            let result: $result;
            // SAFETY: a conversion between registers.
            unsafe { asm!($op, out($class) result, $(in($input) $value,)* options(pure, nomem, nostack)) };
            result
        }};
    }

    #[inline(always)]
    pub fn encode_pair(dtype: DType, low: f32, high: f32) -> u32 {
        match dtype {
            DType::Bf16 => convert!("cvt.rn.bf16x2.f32 {}, {}, {};" -> reg32 u32, reg32 high, reg32 low),
            DType::F16 => convert!("cvt.rn.f16x2.f32 {}, {}, {};" -> reg32 u32, reg32 high, reg32 low),
            _ if !is_compiled_for(Target::Sm89) => {
                u32::from(software::encode(dtype, low)) | u32::from(software::encode(dtype, high)) << 8
            }
            DType::E4m3 => convert!("cvt.rn.satfinite.e4m3x2.f32 {}, {}, {};" -> reg16 u16, reg32 high, reg32 low).into(),
            _ => convert!("cvt.rn.satfinite.e5m2x2.f32 {}, {}, {};" -> reg16 u16, reg32 high, reg32 low).into(),
        }
    }

    #[inline(always)]
    pub fn decode_pair(dtype: DType, bits: u32) -> [f32; 2] {
        let halves = match dtype {
            DType::F16 => bits,
            DType::E4m3 if !is_compiled_for(Target::Sm89) => {
                return [
                    software::decode_e4m3(bits as u8),
                    software::decode_e4m3((bits >> 8) as u8),
                ];
            }
            _ if !is_compiled_for(Target::Sm89) => (bits & 0xff) << 8 | (bits & 0xff00) << 16,
            DType::E4m3 => convert!("cvt.rn.f16x2.e4m3x2 {}, {};" -> reg32 u32, reg16 bits as u16),
            _ => convert!("cvt.rn.f16x2.e5m2x2 {}, {};" -> reg32 u32, reg16 bits as u16),
        };
        let widen = |half: u32| convert!("cvt.f32.f16 {}, {};" -> reg32 f32, reg16 half as u16);
        [widen(halves), widen(halves >> 16)]
    }
}

#[cfg(not(target_arch = "nvptx64"))]
mod narrow_floats {
    use crate::element::fp8::software;
    use crate::element::{DType, bf16, f16};

    /// The one NaN that the GPU's 16-bit conversions produce.
    const NAN: u16 = 0x7fff;

    #[inline]
    pub fn encode_pair(dtype: DType, low: f32, high: f32) -> u32 {
        let encode = |value: f32| match dtype {
            DType::E4m3 | DType::E5m2 => software::encode(dtype, value).into(),
            _ if value.is_nan() => NAN,
            DType::Bf16 => bf16::from_f32(value).to_bits(),
            _ => f16::from_f32(value).to_bits(),
        };
        u32::from(encode(low)) | u32::from(encode(high)) << (8 * dtype.bytes())
    }

    #[inline]
    pub fn decode_pair(dtype: DType, bits: u32) -> [f32; 2] {
        let decode = |bits: u32| match dtype {
            DType::F16 => f16::from_bits(bits as u16).to_f32(),
            DType::E4m3 => software::decode_e4m3(bits as u8),
            _ => f16::from_bits((bits as u16) << 8).to_f32(),
        };
        [decode(bits), decode(bits >> (8 * dtype.bytes()))]
    }
}
