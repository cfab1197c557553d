//! The arithmetic of the tensor cores: matrix descriptors, element formats, and one warp's product.

use super::report::{Checked, require};
use super::shared::{CHUNK, swizzle};
use crate::isa::MmaType;
use std::{ops::Range, sync::LazyLock};

/// The rows of A and of the result that each warp of a warpgroup has.
pub const WARP_ROWS: usize = 16;
/// The extent of one instruction along K.
const K_BYTES: usize = 32;

/// One operand of a wgmma. A's rows and B's columns are both called lines here.
pub struct Operand {
    pub descriptor: u64,
    pub element: MmaType,
    pub mn_major: bool,
    pub lines: Range<usize>,
}

impl Operand {
    /// Fetches the operand by calling `read` with the shared offset of each chunk, and returns its
    /// values with one row for each k.
    pub fn fetch(&self, mut read: impl FnMut(u32) -> Checked<[u8; 16]>) -> Checked<Vec<f32>> {
        let descriptor = self.descriptor;
        require!(
            descriptor & !0xc000_3fff_3fff_3fff == 0,
            Misuse,
            "descriptor {descriptor:#018x} sets reserved bits, or a base offset, which is not modelled"
        );
        let [start, leading, stride] =
            [0, 16, 32].map(|bit| u32::from((descriptor >> bit) as u16) << 4);
        let width = [CHUNK, 128, 64, 32][(descriptor >> 62) as usize];
        let (first, count) = (self.lines.start as u32, self.lines.len() as u32);
        let mut chunks = Vec::with_capacity(2 * count as usize);
        let mut push =
            |offset| read(swizzle(start + offset, width)).map(|chunk| chunks.push(chunk));

        // The canonical layouts of the PTX manual, in bytes.
        if self.mn_major {
            require!(
                matches!(self.element, MmaType::Bf16 | MmaType::F16),
                Misuse,
                "{:?} operands must be K-major",
                self.element
            );
            let (mn_step, k_step) =
                if width == CHUNK { (stride, leading) } else { (leading, stride) };
            for k in 0..16 {
                for byte in (2 * first..2 * (first + count)).step_by(CHUNK as usize) {
                    push(byte % width + byte / width * mn_step + k % 8 * width + k / 8 * k_step)?;
                }
            }
        } else {
            for k_offset in [0, if width == CHUNK { leading } else { CHUNK }] {
                for line in first..first + count {
                    push(line % 8 * width + line / 8 * stride + k_offset)?;
                }
            }
        }
        Ok(self.decode(&chunks))
    }

    /// As [`fetch`](Self::fetch), for an operand of which `read` gives each lane's registers.
    pub fn of_registers(&self, read: impl Fn(usize, usize) -> u32) -> Vec<f32> {
        let chunk = |at: usize| {
            let word = |q| read(at % 8 * 4 + q, at / 8);
            bytemuck::cast::<[u32; 4], _>(std::array::from_fn(word))
        };
        self.decode(&Vec::from_iter((0..2 * self.lines.len()).map(chunk)))
    }

    fn decode(&self, chunks: &[[u8; 16]]) -> Vec<f32> {
        static F16: LazyLock<Vec<f32>> = LazyLock::new(|| small_floats(5, 10));
        static E4M3: LazyLock<Vec<f32>> = LazyLock::new(|| small_floats(4, 3));
        static E5M2: LazyLock<Vec<f32>> = LazyLock::new(|| small_floats(5, 2));
        match self.element {
            MmaType::Bf16 => self.arrange(chunks, |[lo, hi]| f32::from_le_bytes([0, 0, lo, hi])),
            MmaType::F16 => {
                let table = &F16[..1 << 16];
                self.arrange(chunks, |code| table[usize::from(u16::from_le_bytes(code))])
            }
            MmaType::Tf32 => {
                self.arrange(chunks, |code| f32::from_bits(u32::from_le_bytes(code) & !0x1fff))
            }
            MmaType::E4m3 | MmaType::E5m2 => {
                let table = if self.element == MmaType::E4m3 { &E4M3[..256] } else { &E5M2[..256] };
                self.arrange(chunks, |[code]| table[usize::from(code)])
            }
            // 32 products of bytes sum to less than 2^24, so f32 holds them exactly.
            MmaType::S8 => self.arrange(chunks, |[code]| code.cast_signed().into()),
            MmaType::U8 => self.arrange(chunks, |[code]| code.into()),
            // The order along K makes no difference to integers.
            MmaType::S4 | MmaType::U4 => {
                let sign = if self.element == MmaType::S4 { 8 } else { 0 };
                let value = |code: u8| f32::from(code & 15 ^ sign) - f32::from(sign);
                [0, 4].map(|shift| self.arrange(chunks, |[code]| value(code >> shift))).concat()
            }
        }
    }

    fn arrange<const BYTES: usize>(
        &self,
        chunks: &[[u8; 16]],
        value: impl Fn([u8; BYTES]) -> f32,
    ) -> Vec<f32> {
        if self.mn_major {
            return chunks.as_flattened().as_chunks().0.iter().map(|&code| value(code)).collect();
        }
        let mut values = Vec::with_capacity(self.lines.len() * K_BYTES / BYTES);
        for half in chunks.chunks(self.lines.len()) {
            for k in 0..CHUNK as usize / BYTES {
                values.extend(half.iter().map(|chunk| value(chunk.as_chunks().0[k])));
            }
        }
        values
    }
}

/// The value of every code of a format. With four exponent bits (e4m3) there is no infinity, and
/// only the last code of each sign is NaN.
fn small_floats(exponent_bits: u32, fraction_bits: u32) -> Vec<f32> {
    let (top, one) = ((1 << exponent_bits) - 1, 1 << fraction_bits);
    let magnitude = |code: i32| {
        let (exponent, fraction) = (code / one, code % one);
        let scale = 2f32.powi(exponent.max(1) - top / 2) / one as f32;
        match exponent {
            0 => fraction as f32 * scale,
            _ if exponent < top || (exponent_bits == 4 && fraction < one - 1) => {
                (one + fraction) as f32 * scale
            }
            _ if fraction == 0 => f32::INFINITY,
            _ => f32::NAN,
        }
    };
    let magnitudes = (0..(top + 1) * one).map(magnitude);
    magnitudes.clone().chain(magnitudes.map(|value| -value)).collect()
}

/// Sets `product` to the [`WARP_ROWS`] rows of `columns` values that two fetched operands give.
pub fn multiply(a: &[f32], b: &[f32], columns: usize, product: &mut Vec<f32>) {
    // As many sums as stay in vector registers.
    let in_runs = match columns {
        ..16 => multiply_in_runs::<8>,
        16..32 => multiply_in_runs::<16>,
        _ => multiply_in_runs::<32>,
    };
    in_runs(a, b, columns, product);
}

fn multiply_in_runs<const RUN: usize>(
    a: &[f32],
    b: &[f32],
    columns: usize,
    product: &mut Vec<f32>,
) {
    let (a, b) = (a.as_chunks::<WARP_ROWS>().0, b.as_chunks::<RUN>().0);
    let runs = columns / RUN;
    product.clear();
    for row in 0..WARP_ROWS {
        for run in 0..runs {
            let mut sums = [0.0; RUN];
            for (a, b) in a.iter().zip(b.chunks_exact(runs)) {
                for (sum, b) in sums.iter_mut().zip(&b[run]) {
                    *sum += a[row] * b;
                }
            }
            product.extend_from_slice(&sums);
        }
    }
}
