//! Operands, cut from a few large allocations that are filled once and serve every problem.
//!
//! A pool repeats one block of random numbers, which the host keeps. So the host knows every input
//! without reading it back, and setting up a problem is address arithmetic.

use anyhow::{Result, ensure};
use cudarc::driver::result::memset_d8_async;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Normal, Uniform};

use crate::element::Element;
use crate::gpu::{Buffer, Gpu};

/// A prime, so that no two rows of a matrix hold the same numbers.
const BLOCK_LEN: usize = 4_194_301;
/// On a card of 24 GiB or more. The outputs have four times as much.
const MOST_POOL_BYTES: usize = 1 << 31;
const SCALE_POOL_BYTES: usize = 1 << 26;
/// Operands start where an allocation of their own would, which cuBLASLt's heuristics assume.
const ALIGNMENT: usize = 1024;

/// The product of the scales of A and B, or the deviation of bf16 weights. It keeps results near 1
/// at the suite's K, where an activation is not yet linear.
const WEIGHT_SCALE: f32 = 1.0 / 64.0;

/// Indices count up to this, as the tokens of one sequence after another do.
pub const POSITIONS: usize = 4096;

pub struct Pool {
    element: Element,
    block: Vec<f32>,
    buffer: Buffer,
}

impl Pool {
    fn new(
        gpu: Option<&Gpu>,
        element: Element,
        bytes: usize,
        values: impl Iterator<Item = f32>,
    ) -> Result<Self> {
        let mut encoded = Vec::with_capacity(BLOCK_LEN * element.bytes());
        values.take(BLOCK_LEN).for_each(|x| element.encode(x, &mut encoded));
        let block = (0..BLOCK_LEN).map(|index| element.decode(&encoded, index)).collect();
        let buffer = gpu.map(|gpu| Buffer::tiled(gpu, &encoded, bytes)).transpose()?;
        Ok(Self { element, block, buffer: buffer.unwrap_or_else(|| Buffer::imaginary(bytes)) })
    }
}

pub struct Memory {
    /// Standard normal.
    e4m3: Pool,
    /// Standard normal.
    bf16: Pool,
    bf16_weights: Pool,
    int8: Pool,
    f16: Pool,
    f16_weights: Pool,
    input_scales: Pool,
    /// Small enough that no result saturates e4m3.
    output_scales: Pool,
    indices: Pool,
    outputs: Buffer,
}

impl Memory {
    /// With no GPU, the operands are [imaginary](Buffer::imaginary).
    pub fn new(gpu: Option<&Gpu>) -> Result<Self> {
        use Element::*;
        let free = gpu.map_or(Ok(usize::MAX), |gpu| gpu.evt.gpu().free_memory())?;
        let pool_bytes = MOST_POOL_BYTES.min(1 << (free / 11).max(1).ilog2());
        let rng = SmallRng::seed_from_u64;
        let normal =
            |deviation, seed| Normal::new(0.0, deviation).map(|x| x.sample_iter(rng(seed)));
        let around = |middle: f32, seed| {
            Uniform::new(0.5 * middle, 1.5 * middle).map(|x| x.sample_iter(rng(seed)))
        };
        let indices = (0..POSITIONS).cycle().map(|index| index as f32);
        Ok(Self {
            e4m3: Pool::new(gpu, E4m3, pool_bytes, normal(1.0, 0)?)?,
            bf16: Pool::new(gpu, Bf16, pool_bytes, normal(1.0, 1)?)?,
            bf16_weights: Pool::new(gpu, Bf16, pool_bytes, normal(WEIGHT_SCALE, 2)?)?,
            int8: Pool::new(gpu, I8, pool_bytes, normal(32.0, 7)?)?,
            f16: Pool::new(gpu, F16, pool_bytes, normal(1.0, 5)?)?,
            f16_weights: Pool::new(gpu, F16, pool_bytes, normal(WEIGHT_SCALE, 6)?)?,
            input_scales: Pool::new(gpu, F32, SCALE_POOL_BYTES, around(WEIGHT_SCALE.sqrt(), 3)?)?,
            output_scales: Pool::new(gpu, F32, SCALE_POOL_BYTES, around(8.0, 4)?)?,
            indices: Pool::new(gpu, I32, SCALE_POOL_BYTES, indices)?,
            outputs: match gpu {
                Some(gpu) => Buffer::zeroed(gpu, 4 * pool_bytes)?,
                None => Buffer::imaginary(4 * pool_bytes),
            },
        })
    }

    /// Starts handing out operands from the beginning. Those of one `Allocator` never overlap.
    pub fn allocator(&self) -> Allocator<'_> {
        let inputs = |pool| Inputs { pool, used: 0 };
        Allocator {
            e4m3: inputs(&self.e4m3),
            bf16: inputs(&self.bf16),
            bf16_weights: inputs(&self.bf16_weights),
            int8: inputs(&self.int8),
            f16: inputs(&self.f16),
            f16_weights: inputs(&self.f16_weights),
            input_scales: inputs(&self.input_scales),
            output_scales: inputs(&self.output_scales),
            indices: inputs(&self.indices),
            outputs: Outputs { buffer: &self.outputs, used: 0 },
        }
    }
}

pub struct Allocator<'a> {
    pub e4m3: Inputs<'a>,
    pub bf16: Inputs<'a>,
    pub bf16_weights: Inputs<'a>,
    pub int8: Inputs<'a>,
    pub f16: Inputs<'a>,
    pub f16_weights: Inputs<'a>,
    pub input_scales: Inputs<'a>,
    pub output_scales: Inputs<'a>,
    pub indices: Inputs<'a>,
    pub outputs: Outputs<'a>,
}

/// Reserves the next `bytes` of `buffer` and returns their offset.
fn reserve(buffer: &Buffer, used: &mut usize, bytes: usize) -> Result<usize> {
    let (offset, capacity) = (*used, buffer.len);
    ensure!(offset + bytes <= capacity, "the operands outgrow a pool of {} MiB", capacity >> 20);
    *used += bytes.next_multiple_of(ALIGNMENT);
    Ok(offset)
}

pub struct Inputs<'a> {
    pool: &'a Pool,
    used: usize,
}

impl<'a> Inputs<'a> {
    pub fn take(&mut self, len: usize) -> Result<Input<'a>> {
        let Pool { element, block, buffer } = self.pool;
        let offset = reserve(buffer, &mut self.used, len * element.bytes())?;
        let first = offset / element.bytes();
        Ok(Input { address: buffer.address + offset as u64, element: *element, len, block, first })
    }
}

pub struct Outputs<'a> {
    buffer: &'a Buffer,
    used: usize,
}

impl<'a> Outputs<'a> {
    pub fn take(&mut self, element: Element, len: usize) -> Result<Output<'a>> {
        let buffer = self.buffer;
        let offset = reserve(buffer, &mut self.used, len * element.bytes())?;
        Ok(Output { address: buffer.address + offset as u64, element, len, buffer })
    }
}

/// An array on the device that nothing may write, and whose values the host knows.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub address: u64,
    pub element: Element,
    pub len: usize,
    block: &'a [f32],
    first: usize,
}

impl Input<'_> {
    pub fn at(&self, index: usize) -> f64 {
        self.block[(self.first + index) % BLOCK_LEN].into()
    }

    /// Every `step`-th value from `index` on, without end.
    pub fn values_from(&self, index: usize, step: usize) -> impl Iterator<Item = f64> {
        let (mut next, step) = ((self.first + index) % BLOCK_LEN, step % BLOCK_LEN);
        std::iter::repeat_with(move || {
            let value = self.block[next];
            next = if next + step < BLOCK_LEN { next + step } else { next + step - BLOCK_LEN };
            value.into()
        })
    }
}

/// An array on the device for a contender to write.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    pub address: u64,
    pub element: Element,
    pub len: usize,
    buffer: &'a Buffer,
}

impl Output<'_> {
    /// Sets every bit, which is NaN in every format, so that an unwritten element fails its check.
    pub fn poison(&self) -> Result<()> {
        let (bytes, stream) = (self.len * self.element.bytes(), self.buffer.bytes()?.stream());
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: `Outputs::take` placed the array inside `buffer`, and the host never borrows it.
        Ok(unsafe { memset_d8_async(self.address, 0xff, bytes, stream.cu_stream()) }?)
    }

    /// The bytes of `len` elements from `index` on, once the stream's work is done.
    pub fn read(&self, index: usize, len: usize) -> Result<Vec<u8>> {
        let (all, size) = (self.buffer.bytes()?, self.element.bytes());
        let start = (self.address - self.buffer.address) as usize + index * size;
        let bytes = all.stream().clone_dtoh(&all.slice(start..start + len * size))?;
        all.stream().synchronize()?;
        Ok(bytes)
    }
}
