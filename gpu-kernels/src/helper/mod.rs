//! The small kernel that runs before, amid or after the product, when a plan needs it. Its threads
//! stride over the work, so any number of blocks will do.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod fold;
mod repack;
mod strands;
mod sum;

use crate::block::{Config, Context, for_each_operand};
use crate::isa::sm90;
use crate::spec::sm90::{SERVICE_THREADS, Task};

/// The body of one thread.
#[inline]
pub unsafe fn run<C: Config>(cx: &Context, task: Task) {
    sm90::let_next_kernel_start();
    sm90::wait_for_previous_kernel();
    match task {
        Task::Repack => repack::repack::<C>(cx),
        Task::Sum => sum::sum::<C>(cx),
        Task::Prepare | Task::Finish => {
            for_each_operand!(C, [cx: &Context<'_>, task: Task],
                ScalarOut | PerRowOut | PerColOut, |O, AT| fold::serve::<O>(cx, task, AT));
        }
    }
}

/// Calls `each` with this thread's share of `0..count`.
#[inline(always)]
fn for_my_share(count: u64, mut each: impl FnMut(u64)) {
    let mut at = u64::from(sm90::block_index() * SERVICE_THREADS + sm90::thread_index());
    while at < count {
        each(at);
        at += u64::from(sm90::block_count() * SERVICE_THREADS);
    }
}

/// `(at / len, at % len)`, for a quotient that fits.
#[inline(always)]
fn split(at: u64, len: u32) -> (u64, u32) {
    let len = u64::from(len.max(1));
    (at / len, (at % len) as u32)
}
