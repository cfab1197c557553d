//! The numbers from which a cluster finds its tiles. A launch's first load waits for that, and a true
//! division takes a warp some 250 cycles, so the host prepares every divisor that it knows.

/// A number that a kernel divides by with one product and a shift.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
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

/// How tiles are numbered. Each is as large as a cluster's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    /// Tiles are visited in bands of this many rows of them, so that operands stay in L2.
    pub band: Divisor,
    /// The parts of each tile's K, and the clusters that take one part.
    pub ways: Divisor,
    pub per_part: Divisor,
    /// Whether each cluster's first tile has its own number, in groups that have all of M, N and K.
    pub foreseen: bool,
    /// The rest is of such groups: the tiles of all, and of one along M and along N,
    pub tiles: u32,
    pub grid: [u32; 2],
    /// those in one group and in one band,
    pub per_group: Divisor,
    pub per_band: Divisor,
    /// and the rows of them that are left for a last, shorter band.
    pub last_band: Divisor,
}

impl Order {
    const ONE_WAY: Divisor = Divisor::new(1);
    const ALL_CLUSTERS: Divisor = Divisor::new(u32::MAX);

    /// The same, with each tile's K in one part.
    pub const fn undivided(self) -> Self {
        Self { ways: Self::ONE_WAY, per_part: Self::ALL_CLUSTERS, ..self }
    }

    /// With each tile's K in one part, and no tile foreseen.
    pub const fn new(groups: u32, grid: [u32; 2], band: u32) -> Self {
        Self {
            band: Divisor::new(band),
            ways: Self::ONE_WAY,
            per_part: Self::ALL_CLUSTERS,
            foreseen: false,
            tiles: groups.saturating_mul(grid[0]).saturating_mul(grid[1]),
            grid,
            per_group: Divisor::new(grid[0].saturating_mul(grid[1])),
            per_band: Divisor::new(band.saturating_mul(grid[1])),
            last_band: Divisor::new(grid[0] % band),
        }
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
