//! A true division takes a warp some 250 cycles, so the host prepares every divisor that it knows.

/// A number that a kernel divides by with one product and a shift.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Divisor {
    pub value: u32,
    /// 2 to the power of `shift` over it, rounded up.
    reciprocal: u32,
    shift: u32,
}

impl Divisor {
    /// Of `value`, or of 1 in place of 0.
    pub const fn new(value: u32) -> Self {
        let value = if value == 0 { 1 } else { value };
        let shift = 31 + u32::BITS - (value - 1).leading_zeros();
        Self { value, reciprocal: (1u64 << shift).div_ceil(value as u64) as u32, shift }
    }

    /// `other` if `is_other`. Choosing between whole ones would take a kernel's parameters to local memory.
    #[inline(always)]
    pub const fn or_if(self, is_other: bool, other: Self) -> Self {
        let mask = (is_other as u32).wrapping_neg();
        Self {
            value: self.value ^ ((self.value ^ other.value) & mask),
            reciprocal: self.reciprocal ^ ((self.reciprocal ^ other.reciprocal) & mask),
            shift: self.shift ^ ((self.shift ^ other.shift) & mask),
        }
    }

    /// The quotient and the remainder of a number under 2³¹.
    #[inline(always)]
    pub const fn divide(&self, number: u32) -> (u32, u32) {
        let quotient = (number as u64 * self.reciprocal as u64).wrapping_shr(self.shift) as u32;
        (quotient, number.wrapping_sub(quotient.wrapping_mul(self.value)))
    }
}

impl Default for Divisor {
    fn default() -> Self {
        Self::new(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_divides_exactly() {
        let near_powers = || (0..32).flat_map(|bit| [-1, 0, 1].map(|by| (1i64 << bit) + by));
        let samples = || (0..300).chain(near_powers()).map(|x| x as u32);
        for value in samples().chain([u32::MAX]).filter(|&value| value > 0) {
            let last_multiple = u32::MAX / 2 / value * value;
            let numbers = samples().chain([last_multiple.wrapping_sub(1), last_multiple]);
            for number in numbers.filter(|&number| number < 1 << 31) {
                let expected = (number / value, number % value);
                assert_eq!(Divisor::new(value).divide(number), expected, "{number} / {value}");
            }
        }
    }
}
