//! Sets memory to work at the very start of a launch that is bound by reading B.

use crate::block::{Context, lane};
use crate::isa;
use crate::spec::launch::{HeadStart, K_BLOCK_BYTES};

/// By each consumer warp. L2 is coherent, so it is harmless even if the kernel before is writing B.
#[inline(always)]
pub unsafe fn head_start(cx: &Context, warp: u32) {
    let (HeadStart { stride, lines, shift }, warps) = (cx.schedule.head_start, cx.consumer_warps());
    let mut line = 32 * (warp * isa::block_count() + isa::block_index());
    while line < lines {
        let own = (line + lane()).min(lines - 1);
        let within = K_BLOCK_BYTES * (own & ((1 << shift) - 1));
        isa::prefetch_into_l2(
            cx.problem.b.address + u64::from(own >> shift) * stride + u64::from(within),
        );
        line += 32 * warps * isa::block_count();
    }
}
