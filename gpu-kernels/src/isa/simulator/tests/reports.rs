//! Each mistake is reported as what it is.

use super::*;
use crate::isa::simulator::Problem::{self, *};

/// Runs `kernel` with the address of 64 read-only bytes, and expects the problem for every seed.
#[track_caller]
fn expect(problem: Problem, text: &str, [blocks, threads]: [u32; 2], kernel: impl Fn(u64)) {
    let mut input = [0u128; 4];
    let buffers = [region("input", &mut input, false)];
    for seed in SEEDS {
        let launch = launch(blocks, threads, &buffers, seed);
        let report = unsafe { run(&launch, &|| kernel(buffers[0].address)) }.unwrap_err();
        let message = report.to_string();
        assert_eq!(report.problem, problem, "{message}");
        assert!(message.contains(text) && message.contains(file!()), "{message}");
    }
}

const WARP: [u32; 2] = [1, 32];

#[test]
fn planted_faults_are_caught() {
    for (fault, problems) in [
        (Fault::SkipWait(""), &[Race, Unwritten, Misuse][..]),
        (Fault::FlipParity("tests"), &[Race, Unwritten, Deadlock]),
        (Fault::SkipStoreWait, &[Race]),
        (Fault::UnmaskedEdge, &[OutOfBounds, ReadOnly]),
    ] {
        for seed in SEEDS {
            let report = gemm::<false>(seed, Some(fault)).unwrap_err();
            assert!(problems.contains(&report.problem), "{fault:?}: {report}");
        }
    }
    assert!(gemm::<false>(0, Some(Fault::SkipWait("another file"))).is_ok());
}

#[test]
fn bad_accesses() {
    let global = |problem, text, access: fn(u64)| {
        expect(problem, text, WARP, |input| {
            unsafe { wait_for_previous_kernel() };
            access(input);
        });
    };
    global(OutOfBounds, "`input` + 64", |input| _ = unsafe { load_global::<u8>(input + 64) });
    global(Misaligned, "8 bytes", |input| _ = unsafe { load_global::<u64>(input + 4) });
    global(ReadOnly, "`input` + 4", |input| unsafe { store_global(input + 4, 0u32) });
    expect(Race, "previous_kernel", WARP, |input| _ = unsafe { load_global::<u8>(input) });
    expect(OutOfBounds, "+ 49152", WARP, |_| unsafe { store_shared(shared_base() + 49152, 0u8) });
    expect(Misaligned, "+ 2", WARP, |_| unsafe { store_shared(shared_base() + 2, 0u32) });
    expect(Unwritten, "+ 0", WARP, |_| unsafe {
        store_shared(shared_base(), 0u16);
        load_shared::<u32>(shared_base());
    });
    expect(Race, "yet to fill", WARP, |input| unsafe {
        let word = shared_base() + 4 * thread_index();
        copy_async::<4>(word, input, 0);
        load_shared::<u32>(word);
    });
    expect(ExitedBlock, "rank 1", [2, 32], |_| unsafe {
        if cluster_rank() == 0 {
            sync_cluster();
            store_cluster(shared_address_in(shared_base(), 1), 0u32);
        }
    });
}

#[test]
fn bad_synchronisation() {
    expect(Deadlock, "warp 1 (32 of 32 lanes)", [1, 64], |_| unsafe { named_barrier_sync(1, 96) });
    expect(Deadlock, "lacks 1 of 33 arrivals", WARP, |_| unsafe {
        if elect_one() {
            mbarrier_init(shared_base(), 33);
        }
        sync_warp();
        mbarrier_arrive(shared_base());
        mbarrier_wait(shared_base(), 0);
    });
    expect(Misuse, "no mbarrier", WARP, |_| unsafe { mbarrier_arrive(shared_base()) });
    expect(Misuse, "too many", WARP, |_| unsafe {
        if elect_one() {
            mbarrier_init(shared_base(), 1);
        }
        sync_warp();
        mbarrier_arrive_expecting(shared_base(), 16);
    });
    expect(Misuse, "while others", WARP, |_| unsafe {
        if thread_index() < 16 { sync_warp() } else { _ = shuffle_xor(0, 1) }
    });
    expect(Panic, "thread 3", WARP, |_| unsafe {
        sync_warp();
        assert_ne!(thread_index(), 3);
    });
}

#[test]
fn bad_use_of_wgmma() {
    let after_issue = |problem, text, fences: [bool; 2], then: fn(&mut [f32])| {
        expect(problem, text, [1, 128], |_| unsafe {
            (0..4).for_each(|i| store_shared(shared_base() + 64 * thread_index() + 16 * i, [0; 4]));
            fences[0].then(|| fence_async_proxy());
            named_barrier_sync(0, 128);
            fences[1].then(|| wgmma_fence());
            let (mut d, operand) = ([0.0; 32], descriptor(shared_base(), 0));
            wgmma::<Bf16<64, false>>(&mut d, operand, operand, false);
            wgmma_commit();
            then(&mut d);
        });
    };
    after_issue(MissingFence, "fence_async_proxy", [false, true], |_| {});
    after_issue(MissingFence, "wgmma_fence", [true, false], |_| {});
    after_issue(Race, "before their wgmma", [true; 2], |d| unsafe {
        wgmma_wait::<1>();
        wgmma_collect(d);
    });
    after_issue(Race, "were written", [true; 2], |d| unsafe {
        wgmma_wait::<0>();
        d[3] = 1.0;
        wgmma_collect(d);
    });
    after_issue(Race, "a wgmma may still", [true; 2], |_| unsafe {
        store_shared(shared_base(), 0u8)
    });
}

#[test]
fn bad_use_of_tma() {
    let mut output = [0u128; 2];
    let buffers = [region("output", &mut output, true)];
    let spec = matrix_spec(buffers[0], [16, 1], 16, [16, 1]);
    let map = encode_tensor_map(&spec).unwrap();
    for (column, problem, text) in [(1, Misaligned, "2 bytes into"), (8, Race, "exits")] {
        let kernel = || unsafe {
            if elect_one() {
                wait_for_previous_kernel();
                store_shared(shared_base(), [0; 4]);
                fence_async_proxy();
                tma_store(address_of(&map), [column, 0, 0], shared_base(), 0);
            }
        };
        let report = unsafe { run(&launch(1, 32, &buffers, 0), &kernel) }.unwrap_err();
        assert!(report.problem == problem && report.detail.contains(text), "{report}");
    }
    for spec in [
        TensorMapSpec { address: spec.address + 8, ..spec },
        TensorMapSpec { extents: [16, 0, 1], ..spec },
        TensorMapSpec { stride_bytes: [24, 0], ..spec },
        TensorMapSpec { box_extents: [16, 257], ..spec },
        TensorMapSpec { box_extents: [128, 1], ..spec },
    ] {
        assert_eq!(encode_tensor_map(&spec).unwrap_err().problem, InvalidLaunch);
    }
}

#[test]
fn bad_launches() {
    let good = launch(2, 32, &[], 0);
    for bad in [
        Launch { blocks: 3, ..good },
        Launch { cluster: 0, ..good },
        Launch { threads: 33, ..good },
        Launch { shared_bytes: 228 << 10, ..good },
    ] {
        assert_eq!(unsafe { run(&bad, &|| {}) }.unwrap_err().problem, InvalidLaunch);
    }
}
