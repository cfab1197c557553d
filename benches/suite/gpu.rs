//! The card, and untyped memory on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, sys};

pub struct Gpu {
    /// The one stream that all work runs on.
    pub stream: Arc<CudaStream>,
    /// The same stream, as evt takes it.
    pub evt: evt::Stream,
    pub name: String,
    pub sm_count: i32,
    pub l2_bytes: usize,
}

impl Gpu {
    /// Opens the first card.
    pub fn open() -> Result<Self> {
        // SAFETY: this loads NVIDIA's driver library, whose initialisers ask nothing of us.
        ensure!(unsafe { sys::is_culib_present() }, "there is no NVIDIA driver");
        let context = CudaContext::new(0).context("the driver found no GPU")?;
        let name = context.name()?;
        // SAFETY: events only order work across streams, and the suite has one stream.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        Ok(Self {
            evt: evt::Stream::from_cudarc(Arc::clone(&stream))?,
            stream,
            name,
            sm_count: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            l2_bytes: context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
        })
    }
}

/// An allocation that contenders reach by raw address.
pub struct Buffer {
    bytes: Option<CudaSlice<u8>>,
    pub address: u64,
    pub len: usize,
}

impl Buffer {
    pub fn zeroed(gpu: &Gpu, len: usize) -> Result<Self> {
        let bytes = gpu.stream.alloc_zeros(len).context("allocating GPU memory")?;
        let address = bytes.device_ptr(&gpu.stream).0;
        Ok(Self { bytes: Some(bytes), address, len })
    }

    /// Addresses that no other buffer has, with no memory behind them. They serve for planning.
    pub fn imaginary(len: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
        Self { bytes: None, address: NEXT.fetch_add(len as u64, Ordering::Relaxed), len }
    }

    pub fn bytes(&self) -> Result<&CudaSlice<u8>> {
        self.bytes.as_ref().context("the buffer is imaginary")
    }

    /// `len` bytes that repeat `block`, which is uploaded once and then doubled on the device.
    pub fn tiled(gpu: &Gpu, block: &[u8], len: usize) -> Result<Self> {
        let mut buffer = Self::zeroed(gpu, len)?;
        let bytes = buffer.bytes.as_mut().expect("it was just allocated");
        let mut filled = block.len().min(len);
        gpu.stream.memcpy_htod(&block[..filled], &mut bytes.slice_mut(..filled))?;
        while filled < len {
            let count = filled.min(len - filled);
            let (done, mut rest) = bytes.split_at_mut(filled);
            gpu.stream.memcpy_dtod(&done.slice(..count), &mut rest.slice_mut(..count))?;
            filled += count;
        }
        gpu.stream.synchronize()?;
        Ok(buffer)
    }
}
