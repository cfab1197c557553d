//! Asynchronous copies. `map` is the address of a `TensorMap`, and `at` the coordinates of a
//! box's first element, innermost first, whose address must be a multiple of 16. `policy` is an
//! [`Eviction`](crate::spec::launch::Eviction)'s word.

/// `prefetch.tensormap`.
#[inline(always)]
pub unsafe fn prefetch_tensor_map(map: u64) {
    ptx!("prefetch.tensormap [{}];", reg64 map);
}

/// `cp.async.bulk.prefetch.tensor`: brings a box into L2.
#[inline(always)]
pub unsafe fn tma_prefetch(map: u64, at: [u32; 3], policy: u64) {
    ptx!("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [{}, {{{}, {}, {}}}], {};",
         reg64 map, reg32 at[0], reg32 at[1], reg32 at[2], reg64 policy);
}

/// `cp.async.bulk.tensor` into shared memory. The whole box's bytes complete on `barrier`.
#[inline(always)]
pub unsafe fn tma_load(to: u32, map: u64, at: [u32; 3], barrier: u32, policy: u64) {
    ptx!("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes\
          .L2::cache_hint [{}], [{}, {{{}, {}, {}}}], [{}], {};",
         reg32 to, reg64 map, reg32 at[0], reg32 at[1], reg32 at[2], reg32 barrier, reg64 policy);
}

/// [`tma_load`] into each block of the cluster whose bit is set in `ranks`, at the same offsets.
#[inline(always)]
pub unsafe fn tma_load_multicast(
    to: u32,
    map: u64,
    at: [u32; 3],
    barrier: u32,
    ranks: u16,
    policy: u64,
) {
    ptx!("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes\
          .multicast::cluster.L2::cache_hint [{}], [{}, {{{}, {}, {}}}], [{}], {}, {};",
         reg32 to, reg64 map, reg32 at[0], reg32 at[1], reg32 at[2], reg32 barrier, reg16 ranks, reg64 policy);
}

/// [`tma_load`] by an im2col map of `rank` axes, from `channel` on. Each line is the pixel at `offsets` from a corner, the
/// first of which is `corner`, in the image `corner[3]`. Unless `ranks` is 0 it is a multicast.
#[inline(always)]
pub unsafe fn tma_load_patches(
    to: u32,
    (map, rank): (u64, u32),
    channel: u32,
    [w, h, d, image]: [u32; 4],
    [x, y, z]: [u32; 3],
    barrier: u32,
    ranks: u16,
) {
    macro_rules! load {
        ($dimensions:literal, $corner:literal, $offsets:literal $(, $class:ident $value:expr)*) => {
            if ranks == 0 {
                ptx!(concat!("cp.async.bulk.tensor.", $dimensions, ".shared::cluster.global.im2col\
                     .mbarrier::complete_tx::bytes [{}], [{}, {{", $corner, "}}], [{}], {{", $offsets, "}};"),
                     reg32 to, reg64 map, reg32 channel $(, $class $value)*)
            } else {
                ptx!(concat!("cp.async.bulk.tensor.", $dimensions, ".shared::cluster.global.im2col\
                     .mbarrier::complete_tx::bytes.multicast::cluster [{}], [{}, {{", $corner, "}}], [{}], {{",
                     $offsets, "}}, {};"),
                     reg32 to, reg64 map, reg32 channel $(, $class $value)*, reg16 ranks)
            }
        };
    }
    let [x, y, z] = [x as u16, y as u16, z as u16];
    if rank == 2 {
        load!("4d", "{}, {}, {}, {}", "{}, {}",
              reg32 w, reg32 h, reg32 image, reg32 barrier, reg16 x, reg16 y);
    } else if rank == 1 {
        load!("3d", "{}, {}, {}", "{}", reg32 w, reg32 image, reg32 barrier, reg16 x);
    } else {
        load!("5d", "{}, {}, {}, {}, {}", "{}, {}, {}",
              reg32 w, reg32 h, reg32 d, reg32 image, reg32 barrier, reg16 x, reg16 y, reg16 z);
    }
}

/// No instruction. It declares that these bytes of shared memory, in whole units of 16, will be
/// read whatever they hold.
#[inline(always)]
pub unsafe fn leave_unspecified(_address: u32, _bytes: u32) {}

/// `cp.async.bulk.tensor` out of shared memory, as part of the thread's open bulk group.
#[inline(always)]
pub unsafe fn tma_store(map: u64, at: [u32; 3], from: u32, policy: u64) {
    ptx!("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint \
          [{}, {{{}, {}, {}}}], [{}], {};",
         reg64 map, reg32 at[0], reg32 at[1], reg32 at[2], reg32 from, reg64 policy);
}

/// `cp.async.bulk.commit_group`: closes the thread's bulk group, which may be empty.
#[inline(always)]
pub unsafe fn tma_store_commit() {
    ptx!("cp.async.bulk.commit_group;");
}

/// `cp.async.bulk.wait_group.read`: all but the thread's newest `PENDING` groups have read their
/// shared memory.
#[inline(always)]
pub unsafe fn tma_store_wait<const PENDING: u32>() {
    ptx!("cp.async.bulk.wait_group.read {};"; const PENDING);
}

/// `cp.async` of `BYTES` bytes, 4, 8 or 16: reads the first `valid_bytes` and writes zeros after them.
/// With none valid, `from` is not read. It must still be near the array: the card refuses an address that lies
/// in its window on shared or local memory.
#[inline(always)]
pub unsafe fn copy_async<const BYTES: u32>(to: u32, from: u64, valid_bytes: u32) {
    ptx!("cp.async.ca.shared.global [{0}], [{1}], {3}, {2};",
         reg32 to, reg64 from, reg32 valid_bytes; const BYTES);
}

/// [`copy_async`] of 16 bytes that go round L1, and are all valid or none.
#[inline(always)]
pub unsafe fn copy_unit_async(to: u32, from: u64, is_valid: bool) {
    ptx!("{{ .reg .pred p; setp.eq.u32 p, {2}, 0; cp.async.cg.shared.global [{0}], [{1}], 16, p; }}",
         reg32 to, reg64 from, reg32 u32::from(is_valid));
}

/// `cp.async.mbarrier.arrive.noinc`: arrives once the thread's earlier [`copy_async`]s have landed.
#[inline(always)]
pub unsafe fn copy_async_arrive(barrier: u32) {
    ptx!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", reg32 barrier);
}

/// [`copy_async`] of 16 bytes that go round L1, in the lanes where `active`. Taking that here spares a branch.
#[inline(always)]
pub unsafe fn copy_unit_async_if(active: bool, to: u32, from: u64) {
    ptx!("{{ .reg .pred p; setp.ne.u32 p, {2}, 0; @p cp.async.cg.shared.global.L2::128B [{0}], [{1}], 16; }}",
         reg32 to, reg64 from, reg32 u32::from(active));
}

/// `cp.async.commit_group`: closes the thread's group of [`copy_async`]s, which may be empty.
#[inline(always)]
pub unsafe fn commit_copies() {
    ptx!("cp.async.commit_group;");
}

/// `cp.async.wait_group`: all but the thread's newest `PENDING` groups have landed.
#[inline(always)]
pub unsafe fn await_copies<const PENDING: u32>() {
    ptx!("cp.async.wait_group {};"; const PENDING);
}
