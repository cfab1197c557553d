//! What the builder compiles first, to learn which lines of `kernels!` an edit has changed.
//!
//! A line's kernels are compiled again only if its probe or evt's own source has changed. So whatever
//! a kernel comes to call or read of a user's must be named here.
#![cfg(target_arch = "nvptx64")]

use crate::block::{Compiled, Config, for_each_operand};
use crate::epilogue::site::Visit;
use crate::instance::{Description, Instance};
use crate::spec::launch::{ENTRIES, FIRST_MULTISTAGE};
use core::hint::black_box;
use evt_core::__private::{Signature, Target};
use evt_core::fold::Fold;

/// What the builder needs to know of a line, and its probe.
pub struct Facts {
    /// How many variants it has of Hopper's kernel, and of the multistage one.
    pub counts: [usize; 2],
    /// What it is compiled for on a GPU that has each [`Target`], as its place in that enum.
    pub targets: [usize; 4],
    /// Two entry points that between them visit the tree in chunks of every width. There are at most two.
    pub visitors: [usize; 2],
}

pub const fn facts<I: Instance>() -> Facts {
    const fn on(description: &Description, best: Target) -> usize {
        description.target(best) as usize
    }
    let (line, mut entry) = (I::DESCRIPTION, 0);
    let targets = [
        on(line, Target::Sm80),
        on(line, Target::Sm89),
        on(line, Target::Sm90),
        on(line, Target::Sm90a),
    ];
    let first = if line.suits_wgmma() { 0 } else { FIRST_MULTISTAGE };
    let mut facts = Facts { counts: [0; 2], targets, visitors: [first; 2] };
    while entry < ENTRIES {
        if let (Some(first), Some(variant)) = (line.variant(first), line.variant(entry)) {
            facts.counts[variant.is_multistage() as usize] += 1;
            if variant.chunk_cols(&line.needs) != first.chunk_cols(&line.needs) {
                facts.visitors[1] = entry;
            }
        }
        entry += 1;
    }
    facts
}

/// It is never run. The entry points are [`Facts::visitors`].
pub fn line<I: Instance, const ONE: usize, const OTHER: usize>() {
    black_box((
        I::DESCRIPTION,
        code::<Compiled<I, ONE>> as fn(),
        code::<Compiled<I, OTHER>> as fn(),
    ));
}

fn code<C: Config>() {
    black_box(match const { C::SHAPE.fragment_len() } {
        8 => tree::<C, 8> as *const (),
        16 => tree::<C, 16> as _,
        24 => tree::<C, 24> as _,
        32 => tree::<C, 32> as _,
        48 => tree::<C, 48> as _,
        _ => tree::<C, 64> as _,
    });
    for_each_operand!(C, [], ScalarOut | PerRowOut | PerColOut, |O, AT| {
        black_box([O::Fold::push as *const (), O::Fold::push_all as _, O::Fold::merge as _]);
        black_box((O::Fold::finish as *const (), O::Fold::IDENTITY))
    });
}

fn tree<C: Config, const N: usize>(visit: &mut Visit<C, N>) {
    C::Epilogue::evaluate(visit);
}
