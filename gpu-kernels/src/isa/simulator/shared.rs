//! A block's shared memory, and the record of who may touch each byte.

use super::report::{Checked, fail, require};

/// Where dynamic shared memory starts in a block's window; the system keeps what is below.
pub const BASE: u32 = 1024;
/// As on the hardware, the bits of a shared address from this one up name the block.
pub const RANK_SHIFT: u32 = 24;
/// No access spans two aligned chunks of this size, and swizzles move whole ones.
pub const CHUNK: u32 = 16;

/// Where a swizzle of lines `width` bytes long puts `offset`. A width of 16 changes nothing.
pub fn swizzle(offset: u32, width: u32) -> u32 {
    offset ^ ((offset >> 3) & (width - CHUNK))
}

/// An ordinary write, which the asynchronous proxy sees only after a fence.
#[derive(Clone, Copy)]
pub struct Writer {
    pub thread: usize,
    /// The count of proxy fences that the cluster had run by then.
    pub fences: u32,
}

/// The masks have one bit for each byte.
#[derive(Clone, Copy, Default)]
struct Chunk {
    data: [u8; CHUNK as usize],
    written: u16,
    landing: u16,
    mbarrier: u16,
    wgmma_readers: u16,
    store_readers: u16,
    writer: Option<Writer>,
}

/// An operation that reads shared memory until its issuer waits for it.
#[derive(Clone, Copy)]
pub enum Reader {
    Wgmma,
    TmaStore,
}

/// Some bytes of one chunk, known to be in bounds.
#[derive(Clone, Copy)]
pub struct Span {
    index: u32,
    start: u8,
    bytes: u8,
}

impl Span {
    /// Only the first `bytes` bytes.
    pub fn truncated(self, bytes: usize) -> Self {
        Self { bytes: self.bytes().min(bytes) as u8, ..self }
    }

    pub fn bytes(self) -> usize {
        self.bytes.into()
    }

    fn mask(self) -> u16 {
        (((1u32 << self.bytes) - 1) << self.start) as u16
    }

    fn range(self) -> std::ops::Range<usize> {
        usize::from(self.start)..usize::from(self.start + self.bytes)
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "shared_base + {}", self.index * CHUNK + u32::from(self.start))
    }
}

pub struct SharedMemory {
    chunks: Vec<Chunk>,
    bytes: u32,
}

impl SharedMemory {
    pub fn new(bytes: u32) -> Self {
        Self { chunks: vec![Chunk::default(); bytes.div_ceil(CHUNK) as usize], bytes }
    }

    /// An access of `bytes` bytes, a power of two up to 16, at `offset` in the block's window.
    #[inline]
    pub fn span(&self, offset: u32, bytes: u32) -> Checked<Span> {
        let at = i64::from(offset) - i64::from(BASE);
        require!(
            at >= 0 && at + i64::from(bytes) <= i64::from(self.bytes),
            OutOfBounds,
            "{bytes} bytes at shared_base + {at}, but the block has {} bytes",
            self.bytes
        );
        require!(offset & (bytes - 1) == 0, Misaligned, "{bytes} bytes at shared_base + {at}");
        Ok(Span { index: at as u32 / CHUNK, start: (offset % CHUNK) as u8, bytes: bytes as u8 })
    }

    #[inline]
    pub fn read(&self, span: Span) -> Checked<&[u8]> {
        let (chunk, mask) = (&self.chunks[span.index as usize], span.mask());
        require!(chunk.landing & mask == 0, Race, "read of {span}, which a copy has yet to fill");
        require!(chunk.written & mask == mask, Unwritten, "read of {span}, which nothing wrote");
        Ok(&chunk.data[span.range()])
    }

    #[inline]
    fn writable(&mut self, span: Span) -> Checked<&mut Chunk> {
        let chunk = &mut self.chunks[span.index as usize];
        require!(chunk.mbarrier & span.mask() == 0, Misuse, "write over the mbarrier at {span}");
        let owner = if chunk.landing & span.mask() != 0 {
            "a copy has yet to fill"
        } else if chunk.wgmma_readers > 0 {
            "a wgmma may still be reading"
        } else if chunk.store_readers > 0 {
            "a TMA store may still be reading"
        } else {
            return Ok(chunk);
        };
        fail!(Race, "write to {span}, which {owner}")
    }

    pub fn write(&mut self, span: Span, data: &[u8], writer: Writer) -> Checked {
        self.writable(span)?;
        self.land(span, data, Some(writer));
        Ok(())
    }

    /// Gives the bytes to a copy until it calls [`land`](Self::land).
    pub fn begin_copy(&mut self, span: Span) -> Checked {
        self.writable(span)?.landing |= span.mask();
        Ok(())
    }

    /// TMA has no `writer`, as it is in the asynchronous proxy itself.
    #[inline]
    pub fn land(&mut self, span: Span, data: &[u8], writer: Option<Writer>) {
        let chunk = &mut self.chunks[span.index as usize];
        chunk.data[span.range()].copy_from_slice(data);
        chunk.written |= span.mask();
        chunk.landing &= !span.mask();
        chunk.writer = writer;
    }

    pub fn reserve_for_mbarrier(&mut self, span: Span) -> Checked {
        let chunk = self.writable(span)?;
        chunk.mbarrier |= span.mask();
        chunk.written &= !span.mask();
        Ok(())
    }

    /// Reads through the asynchronous proxy, and bars writes until [`end_reads`](Self::end_reads).
    #[inline]
    pub fn begin_read(
        &mut self,
        span: Span,
        reader: Reader,
        is_fenced: impl Fn(Writer) -> bool,
    ) -> Checked<&[u8]> {
        let chunk = &mut self.chunks[span.index as usize];
        *chunk.readers(reader) += 1;
        let fenced = chunk.writer.is_none_or(is_fenced);
        let data = self.read(span)?;
        require!(fenced, MissingFence, "no fence_async_proxy follows the ordinary write to {span}");
        Ok(data)
    }

    pub fn end_reads(&mut self, spans: &[Span], reader: Reader) {
        for span in spans {
            *self.chunks[span.index as usize].readers(reader) -= 1;
        }
    }
}

impl Chunk {
    fn readers(&mut self, reader: Reader) -> &mut u16 {
        match reader {
            Reader::Wgmma => &mut self.wgmma_readers,
            Reader::TmaStore => &mut self.store_readers,
        }
    }
}
