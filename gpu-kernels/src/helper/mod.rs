//! The small kernel that runs before, amid or after the product, when a plan needs it, or runs a
//! routine. Its threads stride over the work, so any number of blocks will do.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

mod choosing;
mod combine;
mod filter;
mod fold;
mod grouping;
mod repack;
mod scale_rows;
mod strands;
mod sum;
mod tiles;
mod unfold;
mod units;

use crate::block::{CONSUMERS_BARRIER, Config, Context, for_each_operand};
use crate::isa;
use crate::spec::launch::{SERVICE_THREADS, Task};
use evt_core::__private::{Routine, Signature};

/// The body of one thread.
#[inline]
pub unsafe fn run<C: Config>(cx: &Context) {
    isa::let_next_kernel_start();
    if const { matches!(C::Epilogue::ROUTINE, Some(Routine::ScaleRows)) } {
        scale_rows::run::<C>(cx);
    } else if const { matches!(C::Epilogue::ROUTINE, Some(Routine::ScaleTiles)) } {
        tiles::scale::<C>(cx);
    } else if const { matches!(C::Epilogue::ROUTINE, Some(Routine::MeasureTiles)) } {
        tiles::measure::<C>(cx);
    } else if const { matches!(C::Epilogue::ROUTINE, Some(Routine::GroupByExpert)) } {
        grouping::run(cx);
    } else if const { matches!(C::Epilogue::ROUTINE, Some(Routine::ChooseExperts)) } {
        choosing::run(cx);
    } else if const { matches!(C::Epilogue::ROUTINE, Some(Routine::CombineExperts)) } {
        combine::run::<C>(cx);
    } else {
        serve::<C>(cx, cx.schedule.task);
    }
}

#[inline(always)]
unsafe fn serve<C: Config>(cx: &Context, task: Task) {
    isa::wait_for_previous_kernel();
    match task {
        Task::Repack if const { !C::SHAPE.has_patches() } => repack::repack::<C>(cx),
        Task::Unfold if const { C::SHAPE.has_patches() } => unfold::unfold(cx),
        Task::PackFilter if const { C::SHAPE.convolves() } => filter::pack(cx),
        Task::SumFilter if const { C::SHAPE.convolves() && C::SHAPE.inputs.0.is_integer() } => {
            filter::sum(cx)
        }
        Task::Sum if cx.regroups() => sum::regroup(cx),
        Task::Sum => sum::sum::<C>(cx),
        _ => {
            for_each_operand!(C, [cx: &Context<'_>, task: Task],
                ScalarOut | PerRowOut | PerColOut, |O, AT| fold::serve::<O>(cx, task, AT));
        }
    }
}

/// By all the block's threads.
#[inline(always)]
unsafe fn meet() {
    isa::sync_warp();
    isa::named_barrier_sync(CONSUMERS_BARRIER, SERVICE_THREADS);
}

/// The value of the lane whose number differs in bit `level`.
#[inline(always)]
unsafe fn across(value: f32, level: u32) -> f32 {
    f32::from_bits(isa::shuffle_xor(value.to_bits(), 1 << level))
}

/// Calls `each` with this thread's share of `0..count`.
#[inline(always)]
fn for_my_share(count: u64, mut each: impl FnMut(u64)) {
    let mut at = u64::from(isa::block_index() * SERVICE_THREADS + isa::thread_index());
    while at < count {
        each(at);
        at += u64::from(isa::block_count() * SERVICE_THREADS);
    }
}

/// `(at / len, at % len)`, for a quotient that fits.
#[inline(always)]
fn split(at: u64, len: u32) -> (u64, u32) {
    let len = u64::from(len.max(1));
    (at / len, (at % len) as u32)
}
