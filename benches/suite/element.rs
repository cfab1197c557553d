//! The number formats of the operands, written apart from evt's own so that they can judge it.

use std::sync::LazyLock;

use half::{bf16, f16};

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    E4m3,
    Bf16,
    F16,
    F32,
    I8,
    /// Small enough to be exact as an `f32`.
    I32,
}

/// The value of each e4m3 code without its sign bit, ascending. The one code left out is NaN.
static E4M3_MAGNITUDES: LazyLock<[f32; 127]> = LazyLock::new(|| {
    std::array::from_fn(|code| match (code as i32 >> 3, (code & 7) as f32) {
        (0, fraction) => fraction / 512.0,
        (exponent, fraction) => (8.0 + fraction) * 2f32.powi(exponent - 10),
    })
});

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::E4m3 | Self::I8 => 1,
            Self::Bf16 | Self::F16 => 2,
            Self::F32 | Self::I32 => 4,
        }
    }

    /// The largest relative error of rounding a normal number to this format.
    pub fn rounding(self) -> f64 {
        match self {
            Self::E4m3 => 2f64.powi(-4),
            Self::Bf16 => 2f64.powi(-8),
            Self::F16 => 2f64.powi(-11),
            Self::F32 => 2f64.powi(-24),
            Self::I8 | Self::I32 => 0.0,
        }
    }

    /// Appends the bytes of the number nearest to `value`.
    pub fn encode(self, value: f32, bytes: &mut Vec<u8>) {
        match self {
            Self::E4m3 => {
                let (table, magnitude) = (&*E4M3_MAGNITUDES, value.abs());
                let above = table.partition_point(|&x| x < magnitude).clamp(1, table.len() - 1);
                let below_is_nearer = magnitude - table[above - 1] < table[above] - magnitude;
                let code = (above - usize::from(below_is_nearer)) as u8;
                bytes.push(code | u8::from(value < 0.0) << 7);
            }
            Self::Bf16 => bytes.extend(bf16::from_f32(value).to_le_bytes()),
            Self::F16 => bytes.extend(f16::from_f32(value).to_le_bytes()),
            Self::F32 => bytes.extend(value.to_le_bytes()),
            Self::I8 => bytes.extend((value.round() as i8).to_le_bytes()),
            Self::I32 => bytes.extend((value.round() as i32).to_le_bytes()),
        }
    }

    /// The element at `index` of an array held in `bytes`.
    pub fn decode(self, bytes: &[u8], index: usize) -> f32 {
        let x = &bytes[index * self.bytes()..];
        match self {
            Self::E4m3 => {
                let magnitude = *E4M3_MAGNITUDES.get(usize::from(x[0] & 0x7f)).unwrap_or(&f32::NAN);
                if x[0] & 0x80 == 0 { magnitude } else { -magnitude }
            }
            Self::Bf16 => bf16::from_le_bytes([x[0], x[1]]).to_f32(),
            Self::F16 => f16::from_le_bytes([x[0], x[1]]).to_f32(),
            Self::F32 => f32::from_le_bytes([x[0], x[1], x[2], x[3]]),
            Self::I8 => x[0].cast_signed().into(),
            Self::I32 => i32::from_le_bytes([x[0], x[1], x[2], x[3]]) as f32,
        }
    }
}
