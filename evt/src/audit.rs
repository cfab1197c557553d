//! What shows only when a tree is built from a call's arguments.
//!
//! An epilogue function may choose among outputs by a parameter, so no type says which it keeps.
//! Before each launch the host therefore calls it once, without visiting the tree, and listens.
#![allow(missing_docs, reason = "public only for the back ends")]

/// What was found while one tree was built.
#[derive(Clone, Copy, Debug, Default)]
pub struct Audit {
    /// The problem's narrow columns, and the elements of its widest value.
    pub cols: u32,
    pub elements: u64,
    /// The operands whose handles were dropped, with a bit for each.
    pub dropped: u32,
    /// The tables that must have a row for each of the problem's, likewise.
    pub row_tables: u32,
    pub refusal: Option<Refusal>,
}

/// The first thing that a node could not serve: `operand` should be `expected`, which is `bound`.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    pub operand: &'static str,
    pub expected: &'static str,
    pub bound: u64,
    pub found: u64,
}

impl Audit {
    pub(crate) fn require(
        &mut self,
        holds: bool,
        operand: &'static str,
        expected: &'static str,
        bound: u64,
        found: u64,
    ) {
        if !holds {
            self.refusal.get_or_insert(Refusal { operand, expected, bound, found });
        }
    }
}

/// Part of an output's handle. On the host, it reports its operand's index when it is dropped.
#[derive(Debug)]
pub(crate) struct Tracker(
    #[cfg_attr(target_arch = "nvptx64", expect(dead_code, reason = "only the host reads it"))]
    pub  usize,
);

#[cfg(not(target_arch = "nvptx64"))]
pub(crate) use host::record;

/// The GPU runs only calls that have passed.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub(crate) fn record(_: impl FnOnce(&mut Audit)) {}

#[cfg(not(target_arch = "nvptx64"))]
mod host {
    use super::{Audit, Tracker};
    use crate::operand::signature::{Bindings, MAX_FIELDS, Signature};
    use crate::view::raw::Argument;
    use core::cell::Cell;

    std::thread_local! {
        static CURRENT: Cell<Option<Audit>> = const { Cell::new(None) };
    }

    /// Lets `note` add to the audit, if this thread is making one.
    #[inline]
    pub(crate) fn record(note: impl FnOnce(&mut Audit)) {
        if let Some(mut audit) = CURRENT.get() {
            note(&mut audit);
            CURRENT.set(Some(audit));
        }
    }

    impl Drop for Tracker {
        fn drop(&mut self) {
            record(|audit| audit.dropped |= 1u32.unbounded_shl(self.0 as u32));
        }
    }

    impl Audit {
        /// Builds `E`'s tree from `arguments`, and adds what that shows.
        pub fn of<E: Signature>(self, arguments: &[Argument<'_>]) -> Self {
            CURRENT.set(Some(self));
            E::with_tree(&arguments, || CURRENT.take()).unwrap_or(self)
        }
    }

    impl Bindings for &[Argument<'_>] {
        fn is_present(&self, index: usize) -> bool {
            !matches!(self[index], Argument::Absent)
        }

        fn words(&self, index: usize) -> [u32; MAX_FIELDS] {
            if let Argument::Words(words) = self[index] { words } else { [0; _] }
        }
    }
}
