//! Who a thread is, what a warp does together, and the life of a grid.

use super::{converge, is_compiled_for};
use core::arch::asm;
use evt_core::__private::Target;

macro_rules! special_registers {
    ($($(#[$doc:meta])* $name:ident = $register:literal $(or $alone:expr)?;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() -> u32 {
            // Before there are clusters, each block is one.
            $(if !is_compiled_for(Target::Sm90) {
                return $alone;
            })?
            let value: u32;
            // SAFETY: reads a value that is fixed for the thread's life.
            unsafe {
                asm!(concat!("mov.u32 {}, ", $register, ";"), out(reg32) value,
                     options(pure, nomem, nostack));
            }
            value
        }
    )*};
}

special_registers! {
    thread_index = "%tid.x";
    block_index = "%ctaid.x";
    block_count = "%nctaid.x";
    cluster_index = "%clusterid.x" or block_index();
    cluster_count = "%nclusterid.x" or block_count();
    /// This block's place in its cluster. Clusters are runs of consecutive blocks.
    cluster_rank = "%cluster_ctarank" or 0;
    /// Where dynamic shared memory starts: a multiple of 1024. The builder declares the symbol.
    shared_base = "evt_smem";
}

/// `elect.sync`: true in one lane of the warp, the same lane every time.
#[inline(always)]
pub unsafe fn elect_one() -> bool {
    if !is_compiled_for(Target::Sm90) {
        return thread_index().is_multiple_of(32);
    }
    converge();
    ptx_u32!("{{ .reg .pred p; elect.sync _|p, -1; selp.u32 {}, 1, 0, p; }}") != 0
}

/// `bar.warp.sync`, which also orders memory among the lanes.
#[inline(always)]
pub unsafe fn sync_warp() {
    converge();
    ptx!("bar.warp.sync -1;");
}

/// `shfl.sync.bfly`: the value of lane `own ^ mask`.
#[inline(always)]
pub unsafe fn shuffle_xor(value: u32, mask: u32) -> u32 {
    converge();
    ptx_u32!("shfl.sync.bfly.b32 {}, {}, {}, 31, -1;", reg32 value, reg32 mask)
}

/// `shfl.sync.idx`: the value of `lane`.
#[inline(always)]
pub unsafe fn shuffle_from(value: u32, lane: u32) -> u32 {
    converge();
    ptx_u32!("shfl.sync.idx.b32 {}, {}, {}, 31, -1;", reg32 value, reg32 lane)
}

/// `redux.sync.add`: the wrapping sum over the warp.
#[inline(always)]
pub unsafe fn warp_sum(value: u32) -> u32 {
    converge();
    ptx_u32!("redux.sync.add.u32 {}, {}, -1;", reg32 value)
}

/// `redux.sync.max`, of unsigned numbers.
#[inline(always)]
pub unsafe fn warp_max(value: u32) -> u32 {
    converge();
    ptx_u32!("redux.sync.max.u32 {}, {}, -1;", reg32 value)
}

/// `value`, which must be the same in every lane, in a form that shows ptxas as much.
#[inline(always)]
pub unsafe fn uniform(value: u32) -> u32 {
    converge();
    // The comment lets the builder drop it where the result goes unused.
    if !is_compiled_for(Target::Sm90) {
        // For these GPUs, ptxas does not take a shuffle's result to be uniform.
        return ptx_u32!("redux.sync.or.b32 {}, {}, -1; // evt-if-used", reg32 value);
    }
    ptx_u32!("shfl.sync.idx.b32 {}, {}, 0, 31, -1; // evt-if-used", reg32 value)
}

/// `setmaxnreg.dec`, by a whole warpgroup.
#[inline(always)]
pub unsafe fn release_registers<const KEEP: u32>() {
    converge();
    ptx!("setmaxnreg.dec.sync.aligned.u32 {};"; const KEEP);
}

/// `setmaxnreg.inc`, by a whole warpgroup.
#[inline(always)]
pub unsafe fn acquire_registers<const TOTAL: u32>() {
    converge();
    ptx!("setmaxnreg.inc.sync.aligned.u32 {};"; const TOTAL);
}

/// `griddepcontrol.wait`. The kernel before this one in the stream may still be running, so a
/// thread must not touch global memory until this returns, prefetches aside.
#[inline(always)]
pub unsafe fn wait_for_previous_kernel() {
    if is_compiled_for(Target::Sm90) {
        ptx!("griddepcontrol.wait;");
    }
}

/// `griddepcontrol.launch_dependents`: the next kernel may start, as far as its own wait.
#[inline(always)]
pub unsafe fn let_next_kernel_start() {
    if is_compiled_for(Target::Sm90) {
        ptx!("griddepcontrol.launch_dependents;");
    }
}

/// `mad.wide.u32`: `a * b + c`, wrapping. LLVM would also multiply the upper halves, which are zeros.
#[inline(always)]
pub fn wide_multiply_add(a: u32, b: u32, c: u64) -> u64 {
    let result;
    // SAFETY: arithmetic between registers.
    unsafe {
        asm!("mad.wide.u32 {}, {}, {}, {};", out(reg64) result, in(reg32) a, in(reg32) b, in(reg64) c,
             options(pure, nomem, nostack));
    }
    result
}

/// Returns `value` and hides where it came from, so that the optimiser neither unrolls a loop
/// that it bounds nor hoists work that depends on it.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    // SAFETY: a move between registers.
    unsafe { ptx_u32!("mov.b32 {}, {};", reg32 value) }
}
