//! The GPU that a plan is for.

use crate::Card;
use evt_core::__private::Target;
use evt_kernels::instance::Description;

/// The most graphics processing clusters (GPCs) that a Hopper has. A cluster lies within one.
pub(crate) const MOST_GPCS: u32 = 8;

/// What the planner knows of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// Its multiprocessors.
    pub sms: u32,
    /// How many clusters of each size run at once.
    pub clusters: [u32; 9],
    pub(crate) capability: u32,
    /// The most that a block may have.
    pub(crate) shared_bytes: u32,
    /// The best that it may run.
    pub(crate) best: Target,
}

impl Machine {
    /// An H100 or an H200.
    pub fn hopper(sms: u32, clusters: [u32; 9]) -> Self {
        Self { clusters, ..Self::of(Card::SM_90.sms(sms)) }
    }

    /// With no clusters.
    pub(crate) fn of(card: Card) -> Self {
        let Card { capability, sms, shared_bytes } = card;
        let best = if capability == 90 { Target::Sm90a } else { card.target() };
        Self { sms, clusters: [0, sms, 0, 0, 0, 0, 0, 0, 0], capability, shared_bytes, best }
    }

    /// As it is when it stands in for `card`, if there is one.
    pub(crate) fn acting_as(&self, card: Option<Card>) -> Self {
        let Some(card) = card else { return *self };
        let (sms, shared_bytes) =
            (card.sms.min(self.sms), card.shared_bytes.min(self.shared_bytes));
        Self { best: card.target().min(self.best), ..Self::of(Card { sms, shared_bytes, ..card }) }
    }

    /// What the line's code is compiled for here.
    pub fn target(&self, description: &Description) -> Target {
        description.target(self.best)
    }

    /// The clusters of `size` that are sure to run at once, with `blocks` on each multiprocessor.
    pub(super) fn clusters_at(&self, blocks: u32, size: u32) -> u32 {
        let of = |size: u32| self.clusters[size as usize];
        let together = (1..=blocks).filter(|&count| size.is_multiple_of(count));
        together.map(|count| of(size / count) + (blocks - count) * of(size)).max().unwrap_or(0)
    }
}
