//! Named barriers, the cluster barrier, mbarriers and fences.

use super::converge;

/// `bar.sync`: waits until `threads` threads have reached barrier `id`. All that wait must do so at
/// the same instruction.
#[inline(always)]
pub unsafe fn named_barrier_sync(id: u32, threads: u32) {
    converge();
    ptx!("bar.sync {}, {};", reg32 id, reg32 threads);
}

/// `barrier.sync`: [`named_barrier_sync`] for warps that wait at different instructions.
#[inline(always)]
pub unsafe fn named_barrier_meet(id: u32, threads: u32) {
    converge();
    ptx!("barrier.sync {}, {};", reg32 id, reg32 threads);
}

/// `bar.arrive`: counts towards barrier `id` and goes on.
#[inline(always)]
pub unsafe fn named_barrier_arrive(id: u32, threads: u32) {
    converge();
    ptx!("bar.arrive {}, {};", reg32 id, reg32 threads);
}

/// `barrier.cluster.arrive` and `.wait`, by every thread of the cluster that has not exited.
#[inline(always)]
pub unsafe fn sync_cluster() {
    converge();
    ptx!("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;");
}

/// [`sync_cluster`] without the costly fence that releases the thread's earlier writes.
#[inline(always)]
pub unsafe fn meet_cluster() {
    converge();
    ptx!("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");
}

/// `mbarrier.init`: each phase takes `arrivals` arrivals.
#[inline(always)]
pub unsafe fn mbarrier_init(barrier: u32, arrivals: u32) {
    ptx!("mbarrier.init.shared::cta.b64 [{}], {};", reg32 barrier, reg32 arrivals);
}

/// `fence.mbarrier_init`: with the next cluster barrier, shows new mbarriers to the cluster.
#[inline(always)]
pub unsafe fn fence_mbarrier_init() {
    ptx!("fence.mbarrier_init.release.cluster;");
}

/// `mbarrier.arrive`, which releases the thread's earlier accesses.
#[inline(always)]
pub unsafe fn mbarrier_arrive(barrier: u32) {
    ptx!("mbarrier.arrive.shared::cta.b64 _, [{}];", reg32 barrier);
}

/// `mbarrier.arrive` on a barrier of any block in the cluster, at an address from
/// `shared_address_in`, in the lanes where `active`. Taking that here spares a divergent branch.
#[inline(always)]
pub unsafe fn mbarrier_arrive_in_cluster(barrier: u32, active: bool) {
    ptx!("{{ .reg .pred p; setp.ne.u32 p, {1}, 0; @p mbarrier.arrive.shared::cluster.b64 _, [{0}]; }}",
         reg32 barrier, reg32 u32::from(active));
}

/// `mbarrier.arrive.expect_tx`: arrives, and holds the phase open until `bytes` more have landed.
#[inline(always)]
pub unsafe fn mbarrier_arrive_expecting(barrier: u32, bytes: u32) {
    ptx!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", reg32 barrier, reg32 bytes);
}

/// Spins on `mbarrier.try_wait.parity` until the current phase's parity differs from `parity`.
/// The lanes that call it together must name the same barrier.
#[inline(always)]
pub unsafe fn mbarrier_wait(barrier: u32, parity: u32) {
    ptx!("{{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [{}], {}; \
          @!done bra.uni retry; }}", reg32 barrier, reg32 parity);
}

/// `fence.proxy.async`: orders ordinary shared-memory writes before later reads by TMA or wgmma.
#[inline(always)]
pub unsafe fn fence_async_proxy() {
    ptx!("fence.proxy.async.shared::cta;");
}
