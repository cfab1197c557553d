//! Calls on a GPU that other work holds part of, and on a thread that has another context or none.

use crate::{Layer, gpu, on_gpu};
use evt::Prebuilt;
use evt::cudarc::driver::{result, sys};
use evt::fusions::ScaledAcc;
use evt::prelude::*;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicU32, Ordering};

/// Each block counts itself in word 0, and spins until word 1 is set. After 20 s it sets word 2 and
/// gives up, so that a call that waits for it fails and does not hang.
const HOLD: &CStr = c"
.version 8.0
.target sm_90
.address_size 64
.visible .entry hold(.param .u64 words)
{
    .reg .u64 words_at, now, end;
    .reg .u32 is_released;
    .reg .pred p;
    ld.param.u64 words_at, [words];
    red.sys.add.u32 [words_at], 1;
    mov.u64 now, %globaltimer;
    add.u64 end, now, 20000000000;
spin:
    ld.volatile.u32 is_released, [words_at + 4];
    setp.ne.u32 p, is_released, 0;
    @p ret;
    mov.u64 now, %globaltimer;
    setp.lt.u64 p, now, end;
    @p bra spin;
    st.volatile.u32 [words_at + 8], 1;
}";

/// Runs `work` while another kernel holds all the shared memory of `sms` multiprocessors.
fn while_held(
    gpu: &Gpu,
    sms: u32,
    work: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    const BYTES: u32 = 227 << 10;
    let stream = gpu.stream()?;
    gpu.cudarc().bind_to_thread()?;
    // SAFETY: the kernel takes one address, of three words that are zeroed and never freed.
    let [started, released, gave_up] = unsafe {
        let kernel = result::module::load_data(HOLD.as_ptr().cast())?;
        let kernel = result::module::get_function(kernel, c"hold".into())?;
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        sys::cuFuncSetAttribute(kernel, limit, BYTES.cast_signed()).result()?;
        let mut words = result::malloc_host(12, sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
        words.write_bytes(0, 12);
        let (on, mut parameters) =
            (stream.cudarc().cu_stream(), [(&raw mut words).cast::<c_void>()]);
        result::launch_kernel(kernel, (sms, 1, 1), (1, 1, 1), BYTES, on, &mut parameters)?;
        &*words.cast::<[AtomicU32; 3]>()
    };
    while started.load(Ordering::Relaxed) < sms {
        std::thread::yield_now();
    }
    let outcome = work();
    released.store(1, Ordering::Relaxed);
    stream.synchronize()?;
    assert_eq!(gave_up.load(Ordering::Relaxed), 0, "it waited for the kernel that held {sms} SMs");
    outcome
}

on_gpu! {
    fn a_growing_workspace_waits_for_no_other_stream(gpu) {
        let own = gpu.stream()?;
        let borrowed = Stream::from_cudarc(gpu.cudarc().new_stream()?)?;
        let layers = [600, 2000, 5000, 9000].map(|size| Layer::new(&own, size, 2.0));
        let mut layers = layers.into_iter().collect::<Result<Vec<_>, _>>()?;
        // Loading a kernel does wait.
        let loader = gpu.stream()?;
        layers.iter_mut().try_for_each(|layer| layer.run(&loader))?;
        loader.synchronize()?;
        while_held(&gpu, 1, || {
            for layer in &mut layers {
                for stream in [&own, &borrowed, &gpu.stream()?] {
                    layer.run(stream)?;
                }
                own.capture(|| layer.run(&own))?.launch(&own)?;
            }
            Ok(())
        })?;
        layers.iter().try_for_each(|layer| layer.expect(&own, 2.0))?;
    }

    fn a_call_ends_on_the_multiprocessors_that_are_free(gpu) {
        let (stream, all) = (gpu.stream()?, gpu.sm_count());
        let ones = stream.upload(&vec![bf16::ONE; 1 << 24])?;
        for [m, n, k] in [[8, 512, 8192], [16, 4096, 4096], [128, 128, 8192], [1500, 3000, 2048]] {
            let (a, b) = (ones.matrix(m, k), ones.matrix(n, k));
            let limited = [all / 2, 32, 9, 2, 1].map(|free| (free, Options::default().max_sms(free)));
            for (free, options) in limited.into_iter().chain([(all / 2, Options::default())]) {
                let mut d = stream.zeros::<bf16>(m * n)?;
                let plan = Prebuilt.plan(&stream, a, b, ScaledAcc::new(d.matrix_mut(m, n)), &options)?;
                println!("{m} x {n} x {k}: {plan}");
                while_held(&gpu, all - free, || {
                    for _ in 0..3 {
                        plan.launch(&stream, a, b, ScaledAcc::new(d.matrix_mut(m, n)))?;
                    }
                    Ok(stream.synchronize()?)
                })?;
                assert!(stream.download(&d)?.iter().all(|d| d.to_f32() == k as f32));
            }
        }
    }

    fn a_thread_is_left_without_a_context(gpu) {
        let work = move || {
            let stream = gpu.stream()?;
            let mut layer = Layer::new(&stream, 300, 1.0)?;
            layer.run(&stream)?;
            stream.capture(|| layer.run(&stream))?.launch(&stream)?;
            layer.expect(&gpu.stream()?, 1.0)?;
            assert_eq!(result::ctx::get_current()?, None);
            drop((layer, stream));
            assert_eq!(result::ctx::get_current()?, None);
            anyhow::Ok(())
        };
        std::thread::spawn(work).join().unwrap()?;
    }
}
