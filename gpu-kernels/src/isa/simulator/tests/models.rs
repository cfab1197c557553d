//! Correct kernels give correct results, whatever the seed.

use super::*;
use std::cell::RefCell;

#[test]
fn a_pipelined_gemm_is_right_in_both_major_orders() {
    for seed in SEEDS {
        for result in [gemm::<false>(seed, None), gemm::<true>(seed, None)] {
            let [found, expected] = result.unwrap();
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}

/// The bits of a wgmma's results where every word of A is `a` and every word of B is `b`.
fn uniform_product<S: MmaShape>(a: u32, b: u32) -> u32 {
    let results = RefCell::new(Vec::new());
    let kernel = || unsafe {
        for at in (16 * thread_index()..8192).step_by(16 * 128) {
            store_shared(shared_base() + at, [a; 4]);
            store_shared(shared_base() + 8192 + at, [b; 4]);
        }
        named_barrier_sync(1, 128);
        fence_async_proxy();
        let mut d = [0.0; 32];
        wgmma_fence();
        wgmma::<S>(&mut d, descriptor(shared_base(), 0), descriptor(shared_base() + 8192, 0), true);
        wgmma_commit();
        wgmma_wait::<0>();
        assert!(d[0].is_nan(), "results are hidden until collected");
        wgmma_collect(&mut d);
        results.borrow_mut().extend(d.map(f32::to_bits));
    };
    unsafe { run(&launch(1, 128, &[], 0), &kernel) }.unwrap();
    let results = results.into_inner();
    assert_eq!(results, [results[0]; 64 * 64]);
    results[0]
}

#[test]
fn each_element_type_is_decoded() {
    macro_rules! product {
        ($a_type:ident $a:literal, $b_type:ident $b:literal) => {{
            struct Shape;
            impl MmaShape for Shape {
                const N: usize = 64;
                const TYPES: (MmaType, MmaType) = (MmaType::$a_type, MmaType::$b_type);
                const TRANSPOSED: (bool, bool) = (false, false);
            }
            uniform_product::<Shape>($a, $b)
        }};
    }
    let float = f32::from_bits;
    assert_eq!(float(product!(F16 0x7bff, F16 0x8001)), 8.0 * -65504.0 / 16_777_216.0);
    assert_eq!(float(product!(Tf32 0x3f80_3fff, Tf32 0x4000_0000)), 16.0 * (1.0 + 1.0 / 1024.0));
    assert_eq!(float(product!(E4m3 0x7e, E5m2 0xfb)), 8.0 * 448.0 * -57344.0);
    assert_eq!(float(product!(E4m3 0x01, E4m3 0x38)), 8.0 / 512.0);
    assert_eq!(float(product!(E5m2 0x7c, E4m3 0x38)), f32::INFINITY);
    assert!(float(product!(E4m3 0x7f, E4m3 0x38)).is_nan());
    assert_eq!(product!(S8 0x8080_8080, U8 0xffff_ffff).cast_signed(), 32 * -128 * 255);
}

#[test]
fn tma_rounds_to_tf32_and_fills_both_edges_with_zeros() {
    let mut values = [[0x3f80_1000u32, 0x3f80_3000, 0x3f80_1001, 7]].map(bytemuck::cast::<_, u128>);
    let buffers = [region("x", &mut values, false)];
    let spec = matrix_spec(buffers[0], [3, 1], 8, [8, 1]);
    let map = encode_tensor_map(&TensorMapSpec { element_bytes: 4, rounds_to_tf32: true, ..spec })
        .unwrap();
    let kernel = || unsafe {
        let (line, barrier) = (shared_base(), shared_base() + 128);
        if elect_one() {
            wait_for_previous_kernel();
            mbarrier_init(barrier, 1);
            mbarrier_arrive_expecting(barrier, 32);
            tma_load(line, address_of(&map), [(-4i32).cast_unsigned(), 0, 0], barrier, 0);
            mbarrier_wait(barrier, 0);
            assert_eq!(load_shared::<[u32; 4]>(line), [0; 4]);
            assert_eq!(
                load_shared::<[u32; 4]>(line + 16),
                [0x3f80_0000, 0x3f80_4000, 0x3f80_2000, 0]
            );
        }
    };
    unsafe { run(&launch(1, 32, &buffers, 0), &kernel) }.unwrap();
}

#[test]
fn lanes_and_blocks_exchange_values() {
    for seed in SEEDS {
        let (mut values, mut count) = (Vec::from_iter(0x100..0x180u32), [0u32]);
        let buffers = [region("values", &mut values, false), region("count", &mut count, true)];
        let kernel = || unsafe {
            let (lane, rank) = (thread_index(), cluster_rank());
            let (word, barrier) = (shared_base() + 4 * lane, shared_base() + 2048);
            assert_eq!([shuffle_xor(lane, 5), shuffle_from(lane, 7)], [lane ^ 5, 7]);
            if lane == 0 {
                mbarrier_init(barrier, 32);
            }
            sync_warp();
            wait_for_previous_kernel();
            // Only the low byte is valid.
            copy_async::<4>(word, buffers[0].address + u64::from(4 * (32 * rank + lane)), 1);
            copy_async_arrive(barrier);
            mbarrier_wait(barrier, 0);
            let first_matrix = load_matrices(shared_base() + lane % 8 * 16)[0];
            assert_eq!(first_matrix, 32 * rank + lane);
            sync_cluster();
            store_cluster(shared_address_in(word, 3 - rank), rank);
            sync_cluster();
            assert_eq!(load_shared::<u32>(word), 3 - rank);
            atomic_count(buffers[1].address, 99);
            sync_cluster();
        };
        unsafe { run(&launch(4, 32, &buffers, seed), &kernel) }.unwrap();
        assert_eq!(count, [128 % 100]);
    }
}

#[test]
fn the_seed_alone_picks_the_order() {
    let order = |seed| {
        let order = RefCell::new(Vec::new());
        let kernel = || order.borrow_mut().push((block_index(), thread_index()));
        unsafe { run(&Launch { cluster: 2, ..launch(4, 64, &[], seed) }, &kernel) }.unwrap();
        order.into_inner()
    };
    assert_eq!(order(1).len(), 256);
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}
