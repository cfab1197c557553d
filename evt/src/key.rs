//! The order in which top-k and the folds of indices rank values.

/// A value as an integer of the same order. NaN is the greatest.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Key(pub u32);

impl Key {
    /// Below every value.
    pub const MISSING: Self = Self(0);
    const SIGN: u32 = 1 << 31;

    #[inline(always)]
    pub fn of(value: f32) -> Self {
        // Adding zero turns -0 into +0, so that they tie.
        let bits = if value.is_nan() { 0x7fc0_0000 } else { (value + 0.0).to_bits() };
        Self(if bits < Self::SIGN { bits | Self::SIGN } else { !bits })
    }

    #[inline(always)]
    pub fn value(self) -> f32 {
        f32::from_bits(if self.0 < Self::SIGN { !self.0 } else { self.0 ^ Self::SIGN })
    }

    /// A number that orders by value, and then puts the lower place first.
    #[inline(always)]
    pub fn rank(self, place: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(!place)
    }

    #[inline(always)]
    pub fn and_place(rank: u64) -> (Self, u32) {
        (Self((rank >> 32) as u32), !(rank as u32))
    }
}
