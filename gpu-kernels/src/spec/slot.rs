//! What the epilogue's operands are.

use super::problem::View;
use evt_core::__private::{MAX_FIELDS, ReduceMode};

/// Where an operand's value is.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Absent,
    /// In [`Slot::fields`]: a parameter, or a number in the first word (a seed in the first two).
    Host,
    /// In [`Slot::view`].
    Memory,
}

/// One operand's argument.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// A reduction gives one result for each group if the group stride is not 0, and otherwise
    /// folds the groups together.
    pub view: View,
    pub words: [u32; 4],
    pub origin: Origin,
    pub mode: ReduceMode,
    pub accumulate: bool,
}

impl Slot {
    pub const ABSENT: Self = Self {
        view: View::NONE,
        words: [0; 4],
        origin: Origin::Absent,
        mode: ReduceMode::Deterministic,
        accumulate: false,
    };

    /// A value from the host. It needs no view, so its fields after the fourth lie in the view's
    /// addresses and strides.
    pub fn on_host(fields: [u32; MAX_FIELDS]) -> Self {
        let [a, b, c, d, rest @ ..] = fields;
        let [address, strides @ .., leading] = core::array::from_fn::<_, 5, _>(|at| {
            u64::from(rest[2 * at]) | u64::from(rest[2 * at + 1]) << 32
        });
        let view = View { address, strides, leading, ..View::NONE };
        Self { view, words: [a, b, c, d], origin: Origin::Host, ..Self::ABSENT }
    }

    /// The inverse of [`on_host`](Self::on_host).
    #[inline(always)]
    pub fn fields(&self) -> [u32; MAX_FIELDS] {
        let View { address, strides: [x, y, z], leading, .. } = self.view;
        let (pairs, mut fields) = ([address, x, y, z, leading], [0; _]);
        fields[..4].copy_from_slice(&self.words);
        for at in 0..2 * pairs.len() {
            fields[4 + at] = (pairs[at / 2] >> (at % 2 * 32)) as u32;
        }
        fields
    }
}
