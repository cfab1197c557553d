//! The persistent, warp-specialised GEMM kernel.
//!
//! | warps | job | module |
//! |---|---|---|
//! | 0 | fills the stages by TMA | `producer::tma` |
//! | 1 | picks tiles, and puts each in a *record* | `producer::records` |
//! | 2 | adds the tile's scalars and vectors | `producer::operands` |
//! | 3 | loads block scales, and what TMA cannot reach | `producer::gather` |
//! | 4 to 11 | one or two warpgroups multiply, and then visit the tree | `consumer`, `epilogue` |
//!
//! # Safety
//!
//! Every `unsafe` function under this module has one contract: it runs in a launch whose
//! parameters the planner made from a checked call, in the warps that the table gives it, and all
//! lanes of a warp call it together unless it says otherwise.
#![allow(
    clippy::needless_range_loop,
    reason = "an array stays in registers only if its loops unroll early, as those over indices do"
)]
#![allow(unsafe_op_in_unsafe_fn, reason = "one contract, stated above, covers every operation")]

mod config;
mod consumer;
mod context;
mod elements;
mod epilogue;
mod partials;
mod pipeline;
mod producer;
pub mod service;
mod split_k;
mod stream_k;
mod tile;

pub use config::{Compiled, Config};
pub use context::Context;

use crate::layout::PRODUCER_WARPS;
use crate::sm90;

/// The registers of each thread: 40 + 2 * 232 is all that 3 * 168 gives. A kernel that may
/// run as solo blocks starts with 128.
const PRODUCER_REGISTERS: u32 = 40;
const CONSUMER_REGISTERS: u32 = 232;
const LEAN_CONSUMER_REGISTERS: u32 = 168;

/// The body of one thread.
///
/// # Safety
///
/// See the module.
#[inline]
pub unsafe fn gemm<C: Config>(cx: &Context) {
    let warp = sm90::uniform(sm90::thread_index() / 32);
    if !cx.schedule.yields_late {
        sm90::let_next_kernel_start();
    }

    if warp < PRODUCER_WARPS {
        sm90::release_registers::<PRODUCER_REGISTERS>();
        match warp {
            0 => producer::tma::run(cx),
            1 => producer::records::run(cx),
            2 => producer::operands::run::<C>(cx),
            _ => producer::gather::run(cx),
        }
        sm90::sync_warp();
        split_k::stand_by(cx);
    } else {
        pipeline::init_barriers(cx, warp - PRODUCER_WARPS);
        pipeline::await_barriers(cx);
        if const { C::SHAPE.variant.can_swap() } {
            sm90::acquire_registers::<LEAN_CONSUMER_REGISTERS>();
        } else {
            sm90::acquire_registers::<CONSUMER_REGISTERS>();
        }
        consumer::run::<C>(cx, warp - PRODUCER_WARPS);
    }
}
