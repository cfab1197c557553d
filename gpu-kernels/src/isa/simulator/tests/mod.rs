//! Tiny kernels that prove the models and the reports.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the simulator checks each instruction")]

mod models;
mod reports;

use super::instructions::*;
use super::{Fault, Launch, Region, Report, encode_tensor_map, run};
use crate::isa::{MmaShape, MmaType, TensorMap, TensorMapSpec};

const SEEDS: std::ops::Range<u64> = 0..8;

fn region<T>(name: &'static str, values: &mut [T], writable: bool) -> Region {
    let bytes = size_of_val(values) as u64;
    Region { name, address: values.as_mut_ptr().expose_provenance() as u64, bytes, writable }
}

/// One cluster.
fn launch(blocks: u32, threads: u32, buffers: &[Region], seed: u64) -> Launch<'_> {
    let (shared_bytes, target) = (48 << 10, evt_core::__private::Target::Sm90a);
    Launch { blocks, cluster: blocks, threads, shared_bytes, target, buffers, seed, fault: None }
}

/// A matrix of 16-bit elements, whose `extents` and box are innermost first.
fn matrix_spec(
    region: Region,
    extents: [u64; 2],
    stride: u64,
    box_extents: [u32; 2],
) -> TensorMapSpec {
    TensorMapSpec {
        address: region.address,
        element_bytes: 2,
        rounds_to_tf32: false,
        extents: [extents[0], extents[1], 1],
        stride_bytes: [2 * stride, 0],
        box_extents,
        axes: None,
    }
}

fn address_of(map: &TensorMap) -> u64 {
    std::ptr::from_ref(map).expose_provenance() as u64
}

/// With the 128-byte swizzle, and 1024 bytes between groups of eight lines.
fn descriptor(address: u32, leading_bytes: u64) -> u64 {
    u64::from(address & 0x3ffff) >> 4 | leading_bytes >> 4 << 16 | 1024 >> 4 << 32 | 1 << 62
}

struct Bf16<const N: usize, const MN_MAJOR: bool>;

impl<const N: usize, const MN_MAJOR: bool> MmaShape for Bf16<N, MN_MAJOR> {
    const N: usize = N;
    const TYPES: (MmaType, MmaType) = (MmaType::Bf16, MmaType::Bf16);
    const TRANSPOSED: (bool, bool) = (MN_MAJOR, MN_MAJOR);
}

fn bf16(value: f32) -> u16 {
    (value.to_bits() >> 16) as u16
}

const M: usize = 100;
const N: usize = 120;
const K: usize = 200;

/// A ragged product by a cluster of two blocks, which share B by multicast through one stage and
/// store through one staging box for each warp. Returns the result and what it should be.
fn gemm<const MN_MAJOR: bool>(seed: u64, fault: Option<Fault>) -> Result<[Vec<u16>; 2], Report> {
    const STRIDE: usize = 208;
    let mut rng = fastrand::Rng::with_seed(seed);
    let [a, b] = [(); 2].map(|()| Vec::from_iter((0..STRIDE * STRIDE).map(|_| rng.i8(-1..=1))));
    let at = |line: usize, k: usize| if MN_MAJOR { k * STRIDE + line } else { line * STRIDE + k };
    let dot = |i: usize| (0..K).map(|k| f64::from(a[at(i / N, k)] * b[at(i % N, k)])).sum::<f64>();
    let expected = (0..M * N).map(|i| bf16(dot(i) as f32)).collect();

    let [mut a, mut b] =
        [&a, &b].map(|values| Vec::from_iter(values.iter().map(|&x| bf16(x.into()))));
    let mut d = vec![u16::MAX; M * N];
    let buffers =
        [region("a", &mut a, false), region("b", &mut b, false), region("d", &mut d, true)];
    let operand = |region, lines: usize| {
        let extents = if MN_MAJOR { [lines, K] } else { [K, lines] };
        encode_tensor_map(&matrix_spec(region, extents.map(|x| x as u64), STRIDE as u64, [64, 64]))
    };
    let output = matrix_spec(buffers[2], [N as u64, M as u64], N as u64, [16, 16]);
    let maps = [operand(buffers[0], M)?, operand(buffers[1], N)?, encode_tensor_map(&output)?];
    let launch = Launch { fault, ..launch(2, 160, &buffers, seed) };
    unsafe { run(&launch, &|| gemm_kernel::<MN_MAJOR>(maps.each_ref().map(address_of))) }?;
    Ok([d, expected])
}

fn gemm_kernel<const MN_MAJOR: bool>([a_map, b_map, d_map]: [u64; 3]) {
    let (warp, lane, rank) = (thread_index() / 32, thread_index() % 32, cluster_rank());
    let [a, b, staging, full, empty] = [0, 8192, 24576, 32768, 32776].map(|at| shared_base() + at);
    let steps = K.div_ceil(64) as u32;
    unsafe {
        if thread_index() == 0 {
            mbarrier_init(full, 1);
            mbarrier_init(empty, 8);
        }
        sync_cluster();
        wait_for_previous_kernel();
        let leads = elect_one();
        if warp == 4 && leads {
            for step in 0..steps {
                let at =
                    if MN_MAJOR { [64 * rank, 64 * step, 0] } else { [64 * step, 64 * rank, 0] };
                mbarrier_wait(empty, (step + 1) % 2);
                mbarrier_arrive_expecting(full, 3 * 8192);
                tma_load(a, a_map, at, full, 0);
                tma_load_multicast(b + 8192 * rank, b_map, at, full, 0b11, 0);
            }
        } else if warp < 4 {
            let mut sums = [0.0; 64];
            wgmma_fence();
            for step in 0..steps {
                mbarrier_wait(full, step % 2);
                for slice in 0..4 {
                    let advance = slice * if MN_MAJOR { 2048 } else { 32 };
                    let [a, b] = [a, b].map(|start| descriptor(start + advance, 8192));
                    wgmma::<Bf16<128, MN_MAJOR>>(&mut sums, a, b, step + slice > 0);
                }
                wgmma_commit();
                wgmma_wait::<0>();
                if leads {
                    (0..2).for_each(|rank| {
                        mbarrier_arrive_in_cluster(shared_address_in(empty, rank), true)
                    });
                }
            }
            wgmma_collect(&mut sums);

            let staging = staging + 512 * warp;
            for (column, sums) in (0..).step_by(16).zip(sums.chunks(8)) {
                let pair = |i: usize| {
                    u32::from(bf16(sums[2 * i])) | u32::from(bf16(sums[2 * i + 1])) << 16
                };
                // The 32-byte swizzle swaps the halves of lines 4 to 7 of every eight.
                let row = staging + lane % 16 * 32 + ((lane / 16) ^ (lane / 4 % 2)) * 16;
                store_matrices(row, std::array::from_fn(pair));
                fence_async_proxy();
                sync_warp();
                if leads {
                    tma_store(d_map, [column, 64 * rank + 16 * warp, 0], staging, 0);
                    tma_store_commit();
                    tma_store_wait::<0>();
                }
            }
        }
        sync_cluster();
    }
}
