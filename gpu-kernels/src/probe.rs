//! What the builder compiles first, to learn which lines of `kernels!` an edit has changed.
//!
//! A line's kernels are compiled again only if its probe or evt's own source has changed. So whatever
//! a kernel comes to call or read of a user's must be named here.
#![cfg(target_arch = "nvptx64")]

use crate::block::{Compiled, Config, for_each_operand};
use crate::epilogue::site::Visit;
use crate::instance::{Description, Instance};
use crate::spec::launch::MAX_VARIANTS;
use core::hint::black_box;
use evt_core::__private::Signature;
use evt_core::fold::Fold;

/// How many variants `I` has, and one that visits the tree in chunks of another width than variant 0,
/// or else 0. There are at most two widths.
pub const fn variants<I: Instance>() -> (usize, usize) {
    let (Description { variants, needs, .. }, mut count, mut other) = (I::DESCRIPTION, 0, 0);
    while count < MAX_VARIANTS
        && let (Some(first), Some(variant)) = (variants[0], variants[count])
    {
        other = if variant.chunk_cols(needs) == first.chunk_cols(needs) { other } else { count };
        count += 1;
    }
    (count, other)
}

/// It is never run. `OTHER` is from [`variants`].
pub fn line<I: Instance, const OTHER: usize>() {
    black_box((I::DESCRIPTION, code::<Compiled<I, 0>> as fn(), code::<Compiled<I, OTHER>> as fn()));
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
