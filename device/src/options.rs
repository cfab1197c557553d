//! What a caller may ask of a plan.

use crate::error::ensure;
use crate::{Card, Config, Error};
use evt_kernels::instance::Description;

/// Choices that a plan must respect. The CPU needs none of them, and accepts them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Options {
    pub(crate) fast_accumulation: bool,
    pub(crate) batch_invariant: bool,
    pub(crate) max_sms: Option<u32>,
    pub(crate) config: Option<Config>,
    pub(crate) card: Option<Card>,
}

impl Options {
    /// Lets fp8 products accumulate in the tensor cores, which drop low bits as the sum grows.
    /// Otherwise each 128 of K is added in f32. It is an error with any other inputs, or with
    /// block scales. Only Hopper's kernel makes use of it.
    pub fn fast_accumulation(self, fast_accumulation: bool) -> Self {
        Self { fast_accumulation, ..self }
    }

    /// Gives a row the same bits however many other rows or groups the call has, by never
    /// summing K in parts or swapping A and B. That costs most where M is small.
    pub fn batch_invariant(self, batch_invariant: bool) -> Self {
        Self { batch_invariant, ..self }
    }

    /// Uses at most this many multiprocessors, leaving the rest to other work. A configuration that
    /// splits K has a cluster for every tile, and is an error if those do not fit.
    pub fn max_sms(self, count: u32) -> Self {
        Self { max_sms: Some(count), ..self }
    }

    /// Uses this configuration in place of the cost model's choice. It is an error if the kernel
    /// was not compiled for its tile, or if it cannot serve the problem.
    ///
    /// Where the multistage kernel runs, one of Hopper's stands for the most like it that can serve. The plan
    /// says which.
    pub fn config(self, config: Config) -> Self {
        Self { config: Some(config), ..self }
    }

    /// Runs the multistage kernel as `card` would: with its instructions, and within its shared memory and
    /// its number of multiprocessors. Where this GPU has less of any, that holds. The variable `EVT_CARD`
    /// does the same for a whole process.
    pub fn card(self, card: Card) -> Self {
        Self { card: Some(card), ..self }
    }

    /// Refuses what would have no effect on any back end.
    pub(crate) fn check(&self, description: &Description) -> Result<(), Error> {
        let (input, scaled) =
            (description.inputs.0, if description.block_scaled { "block-scaled " } else { "" });
        let can_be_fast = input.is_fp8() && !description.block_scaled;
        ensure!(
            can_be_fast || !self.fast_accumulation,
            "fast_accumulation",
            "fp8 inputs without block scales",
            "{scaled}{input}"
        );
        ensure!(self.max_sms != Some(0), "max_sms", "at least 1", "0");
        ensure!(self.card.is_none_or(|card| card.sms > 0), "card", "a multiprocessor", "none");
        Ok(())
    }
}
