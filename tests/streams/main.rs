//! Streams, buffers and graphs on a GPU, alone and mixed with cudarc's.

#[path = "../support/gpu.rs"]
mod gpu;
mod sharing;

use evt::cudarc::driver::sys::{CUgraphInstantiate_flags, CUgraphNodeType, CUstreamCaptureMode};
use evt::functor::GeluTanh;
use evt::fusions::ScaledLinCombPerColBiasEltActAmaxAux as Flagship;
use evt::prelude::*;
use evt::view::Device;
use evt::{Error, Prebuilt};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The GPU, for one test at a time since some measure its memory.
fn gpu() -> (Gpu, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    (gpu::gpu().gpu().clone(), turn)
}

macro_rules! on_gpu {
    ($(fn $name:ident($gpu:ident) $body:block)*) => {$(
        gpu::gpu_test! {
            fn $name() -> anyhow::Result<()> {
                let ($gpu, _turn) = gpu();
                $body
                Ok(())
            }
        }
    )*};
}
use on_gpu;

/// A square product whose every element is `K` times A's. It needs the counter, for its amax, and
/// workspace, since the rows of its inputs are not aligned.
struct Layer {
    size: usize,
    a: Buffer<bf16, Device>,
    b: Buffer<bf16, Device>,
    d: Buffer<bf16, Device>,
    amax: Buffer<f32, Device>,
}

const K: usize = 63;

impl Layer {
    fn new(stream: &Stream, size: usize, a: f32) -> Result<Self, Error> {
        let filled = |value| stream.upload(&vec![bf16::from_f32(value); size * K]);
        let (d, amax) = (stream.zeros(size * size)?, stream.zeros(1)?);
        Ok(Self { size, a: filled(a)?, b: filled(1.0)?, d, amax })
    }

    fn run(&mut self, stream: &Stream) -> Result<(), Error> {
        let Self { size, a, b, d, amax } = self;
        let layer = Flagship::<_, _, bf16, _>::new(d.matrix_mut(*size, *size), GeluTanh);
        let layer = layer.amax_aux(amax.vector_mut());
        Prebuilt.run(stream, a.matrix(*size, K), b.matrix(*size, K), layer)
    }

    #[track_caller]
    fn expect(&self, stream: &Stream, a: f32) -> Result<(), Error> {
        let expected = a * K as f32;
        assert_eq!(stream.download(&self.amax)?, [expected]);
        assert_eq!(stream.download(&self.d)?.iter().find(|d| d.to_f32() != expected), None);
        Ok(())
    }
}

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    let error = Gpu::new(usize::MAX).unwrap_err();
    assert!(matches!(error, Error::NoDriver(_) | Error::UnsupportedGpu(_)), "{error}");
}

on_gpu! {
    fn running_out_of_memory_leaves_the_stream_usable(gpu) {
        let stream = gpu.stream()?;
        for bytes in [gpu.free_memory()? + (1 << 24), usize::MAX] {
            assert!(matches!(stream.zeros::<u8>(bytes), Err(Error::OutOfMemory { .. })));
        }
        assert_eq!(stream.download(&stream.upload(&[1, 2, 3])?)?, [1, 2, 3]);
        assert!(stream.download(&stream.zeros::<i32>(0)?)?.is_empty());
    }

    fn a_download_waits_for_another_stream_even_one_that_is_gone(gpu) {
        let (busy, idle) = (gpu.stream()?, gpu.stream()?);
        let mut delay = Layer::new(&busy, 8192, 1.0)?;
        let (mut first, mut second) = (Layer::new(&idle, 200, 2.0)?, Layer::new(&idle, 200, 4.0)?);
        (0..200).try_for_each(|_| delay.run(&busy))?;
        first.run(&busy)?;
        first.expect(&idle, 2.0)?;

        let shared = Stream::from_cudarc(busy.cudarc().clone())?;
        (0..200).try_for_each(|_| delay.run(&shared))?;
        second.run(&shared)?;
        drop(shared);
        second.expect(&idle, 4.0)?;
    }

    fn threads_share_streams_of_every_kind(gpu) {
        let streams = [
            gpu.stream()?,
            Stream::from_cudarc(gpu.cudarc().per_thread_stream())?,
            // SAFETY: the legacy default stream lasts as long as the context.
            unsafe { Stream::from_raw(&gpu, std::ptr::null_mut()) },
        ];
        let work = |stream: &Stream, a: f32| {
            let mut layer = Layer::new(stream, 300, a)?;
            (0..20).try_for_each(|_| {
                (0..10).try_for_each(|_| layer.run(stream))?;
                layer.expect(stream, a)
            })
        };
        std::thread::scope(|scope| {
            let jobs = streams.iter().flat_map(|stream| [(stream, 1.0), (stream, 2.0)]);
            let threads: Vec<_> =
                jobs.map(|(stream, a)| scope.spawn(move || work(stream, a))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })?;
    }

    fn a_graph_holds_only_kernels_and_keeps_its_buffers(gpu) {
        let (stream, other) = (gpu.stream()?, gpu.stream()?);
        let (mut small, mut large) = (Layer::new(&other, 72, 1.0)?, Layer::new(&other, 999, 4.0)?);
        let graph = stream.capture(|| small.run(&stream).and_then(|()| large.run(&stream)))?;
        let nodes = graph.node_types()?;
        assert!(nodes.len() >= 2);
        assert!(nodes.iter().all(|&node| node == CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL));
        small.expect(&stream, 0.0)?;

        large.b = other.zeros(999 * K)?;
        for (a, replayer) in [(2.0, &stream), (0.5, &other)] {
            other.copy_into(&mut small.a, &[bf16::from_f32(a); 72 * K])?;
            graph.launch(replayer)?;
            small.expect(&other, a)?;
            large.expect(&stream, 4.0)?;
        }
    }

    fn a_failed_capture_leaves_the_stream_usable(gpu) {
        let stream = gpu.stream()?;
        let mut layer = Layer::new(&stream, 72, 1.0)?;
        let failed = stream.capture(|| {
            layer.run(&stream)?;
            stream.download(&layer.d).map(drop)
        });
        assert!(failed.unwrap_err().to_string().contains("being captured"));
        layer.expect(&stream, 0.0)?;
        layer.run(&stream)?;
        layer.expect(&stream, 1.0)?;
    }

    fn another_librarys_capture_works(gpu) {
        let stream = Stream::from_cudarc(gpu.cudarc().new_stream()?)?;
        let mut layer = Layer::new(&stream, 136, 2.0)?;
        stream.synchronize()?;
        stream.cudarc().begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        let captured = layer.run(&stream);
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = stream.cudarc().end_capture(flags)?.expect("a graph");
        captured?;
        layer.expect(&stream, 0.0)?;
        graph.launch()?;
        layer.expect(&stream, 2.0)?;
    }

    fn cudarc_reads_and_drops_its_slices_after_our_launch(gpu) {
        // A context with only its default stream tracks nothing, and ours tracks every slice.
        let untracked = evt::cudarc::driver::CudaContext::new(0)?.default_stream();
        for home in [untracked, gpu.cudarc().new_stream()?] {
            let stream = gpu.stream()?;
            let mut delay = Layer::new(&stream, 8192, 1.0)?;
            let ones = home.clone_htod(&[e4m3::from_f32(1.0).to_bits(); 64 * 64])?;
            let mut d = home.alloc_zeros::<u8>(64 * 64)?;
            (0..200).try_for_each(|_| delay.run(&stream))?;
            let mut product = |stream: &Stream| {
                let input = ones.matrix(64, 64).cast::<e4m3>();
                let out = d.matrix_mut(64, 64).cast::<e4m3>();
                Prebuilt.run(stream, input, input, Flagship::<_, _, e4m3, _>::new(out, GeluTanh))
            };
            let refused = stream.capture(|| product(&stream)).unwrap_err();
            assert!(refused.to_string().contains("CudaSlice"), "{refused}");
            product(&stream)?;
            drop(ones);
            let _reused = home.alloc_zeros::<u8>(64 * 64)?;
            assert_eq!(home.clone_dtoh(&d)?, [e4m3::from_f32(64.0).to_bits(); 64 * 64]);
        }
    }

    fn short_lived_streams_and_graphs_leave_no_memory_behind(gpu) {
        let mut layer = Layer::new(&gpu.stream()?, 8192, 1.0)?;
        let mut churn = |rounds| {
            for _ in 0..rounds {
                let own = gpu.stream()?;
                own.capture(|| layer.run(&own))?.launch(&own)?;
                layer.run(&own)?;
                layer.run(&Stream::from_cudarc(own.cudarc().clone())?)?;
                own.synchronize()?;
            }
            gpu.free_memory()
        };
        // The arenas of borrowed streams are kept until they hold 256 MiB. Each is some 2 MiB.
        let (before, after) = (churn(150)?, churn(100)?);
        assert!(before.saturating_sub(after) < 32 << 20, "{before} bytes were free, then {after}");
    }
}
