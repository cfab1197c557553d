//! Plain data that the instructions take.

/// The 128 opaque bytes that describe a tensor to the copy engine (TMA).
///
/// The hardware wants 64-byte alignment. rustc cannot pass a kernel parameter aligned above 16,
/// so the builder raises it in the PTX.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug)]
pub struct TensorMap(pub [u8; 128]);

/// What a [`TensorMap`] is encoded from: a tiled map of rank three, innermost dimension first.
/// Loads past the edge give zeros and stores past it are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorMapSpec {
    /// A multiple of 16.
    pub address: u64,
    /// 1, 2 or 4.
    pub element_bytes: u32,
    /// Whether loads round f32 elements to the nearest tf32.
    pub rounds_to_tf32: bool,
    /// In elements; none is zero.
    pub extents: [u64; 3],
    /// Of the two outer dimensions; multiples of 16, below 2^40.
    pub stride_bytes: [u64; 2],
    /// The elements that one copy moves along the two inner dimensions, at most 256 each. A line
    /// of the box is 32, 64 or 128 bytes, and shared memory is swizzled with that same width.
    pub box_extents: [u32; 2],
    /// With these it is an im2col map, whose three dimensions are channels, an image's pixels and images.
    pub axes: Option<ImageAxes>,
}

/// How an im2col map divides an image's pixels, the innermost axis first. The lines of a box are consecutive
/// *corners*: along each axis every `step`-th pixel from the first to the last, and then on to the next image.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageAxes {
    /// 1 to 3. Later axes have one pixel and one corner.
    pub rank: u16,
    /// 1 to 8.
    pub steps: [u16; 3],
    pub sizes: [u32; 3],
    /// The first corner from the first pixel, and the last from the last.
    pub first: [i16; 3],
    pub last: [i16; 3],
}

// SAFETY: it is integers, with no padding between them.
unsafe impl bytemuck::Zeroable for ImageAxes {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for ImageAxes {}

impl ImageAxes {
    /// The most pixels between corners.
    pub const MOST_STEP: u32 = 8;

    /// The bits that a map of this rank has for each of `first` and `last`, and a copy for each offset.
    pub const fn bits(rank: u32) -> u32 {
        16 / rank
    }
}

/// The element type of one operand of the tensor cores. wgmma takes no 4-bit ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in PTX")]
pub enum MmaType {
    Bf16,
    F16,
    Tf32,
    E4m3,
    E5m2,
    S8,
    U8,
    S4,
    U4,
}

/// The immediate operands of a `wgmma.mma_async` of 64 rows and 32 bytes of K.
pub trait MmaShape {
    /// 16, or a multiple of 32 from 64 to 256. A thread holds `N / 2` results, as `f32` or as the bits of an `i32`.
    const N: usize;
    /// The types of A and of B.
    const TYPES: (MmaType, MmaType);
    /// Whether A and B are MN-major in shared memory, which only 16-bit types may be.
    const TRANSPOSED: (bool, bool);
}

/// What one load or store instruction moves: `u8`, `u16`, `u32`, `u64` or `[u32; 4]`, aligned to
/// its size.
pub trait Word: bytemuck::Pod {
    /// The bytes, least significant first, padded with zeros.
    fn widen(self) -> [u32; 4];
    /// The inverse of [`widen`](Word::widen).
    fn narrow(wide: [u32; 4]) -> Self;
}

macro_rules! integer_words {
    ($($word:ty),*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn widen(self) -> [u32; 4] {
                let bits = u64::from(self);
                [bits as u32, (bits >> 32) as u32, 0, 0]
            }
            #[inline(always)]
            fn narrow(wide: [u32; 4]) -> Self {
                (u64::from(wide[0]) | u64::from(wide[1]) << 32) as Self
            }
        }
    )*};
}
integer_words!(u8, u16, u32, u64);

impl Word for [u32; 4] {
    #[inline(always)]
    fn widen(self) -> [u32; 4] {
        self
    }
    #[inline(always)]
    fn narrow(wide: [u32; 4]) -> Self {
        wide
    }
}
