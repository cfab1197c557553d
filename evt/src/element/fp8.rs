//! The two 8-bit floating-point formats, and their conversions in software.

use super::Element;

macro_rules! fp8_types {
    ($($(#[$doc:meta])* $name:ident, max $max:literal;)*) => {$(
        $(#[$doc])*
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The largest finite value, at which stores saturate.
            pub const MAX: f32 = $max;

            /// The value with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The value's bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                self.to_f32().fmt(formatter)
            }
        }
    )*};
}

fp8_types! {
    /// An 8-bit float with 4 bits of exponent and 3 of mantissa. It has NaN but no infinity.
    e4m3, max 448.0;
    /// An 8-bit float with 5 bits of exponent and 2 of mantissa, laid out as IEEE 754 would.
    e5m2, max 57344.0;
}

/// What the GPU's `cvt` instructions do, for the host and for GPUs before Ada.
pub(super) mod software {
    use crate::element::DType;

    const NAN: u8 = 0x7f;

    /// Rounds to nearest even and saturates, for `e4m3` or else `e5m2`.
    #[inline(always)]
    pub fn encode(dtype: DType, value: f32) -> u8 {
        let (mantissa, max) =
            if dtype == DType::E4m3 { (3, super::e4m3::MAX) } else { (2, super::e5m2::MAX) };
        if value.is_nan() {
            return NAN;
        }
        let bias = (1 << (6 - mantissa)) - 1;
        let magnitude = value.abs().min(max);
        // Subnormals share the exponent of the least normal number.
        let exponent = (magnitude.to_bits() >> 23).max(128 - bias);
        // Adding a number whose last bit weighs one step makes the hardware do the rounding.
        let anchor = f32::from_bits((exponent + 23 - mantissa) << 23);
        let steps = (magnitude + anchor).to_bits() - anchor.to_bits();
        let code = ((exponent - (128 - bias)) << mantissa) + steps;
        code as u8 | (value.to_bits() >> 24) as u8 & 0x80
    }

    #[inline]
    pub fn decode_e4m3(code: u8) -> f32 {
        if code & NAN == NAN {
            return f32::NAN;
        }
        let (exponent, mantissa) = (code >> 3 & 15, code & 7);
        let steps = if exponent == 0 { mantissa } else { mantissa + 8 };
        let magnitude = f32::from(steps) * f32::from_bits((u32::from(exponent.max(1)) + 117) << 23);
        if code & 0x80 == 0 { magnitude } else { -magnitude }
    }
}
