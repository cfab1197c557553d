//! Single elements, of a size that may be known only at run time, and swizzled boxes of them.
#![cfg(any(target_arch = "nvptx64", feature = "simulator"))]

use crate::isa;

macro_rules! sized_accesses {
    ($($load:ident = $word_load:ident, $store:ident = $word_store:ident, $address:ty;)*) => {$(
        #[inline(always)]
        #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
        pub unsafe fn $load(address: $address, bytes: u32) -> u64 {
            match bytes {
                1 => isa::$word_load::<u8>(address).into(),
                2 => isa::$word_load::<u16>(address).into(),
                4 => isa::$word_load::<u32>(address).into(),
                _ => isa::$word_load(address),
            }
        }

        #[inline(always)]
        #[cfg_attr(not(target_arch = "nvptx64"), track_caller)]
        pub unsafe fn $store(address: $address, bytes: u32, bits: u64) {
            match bytes {
                1 => isa::$word_store(address, bits as u8),
                2 => isa::$word_store(address, bits as u16),
                4 => isa::$word_store(address, bits as u32),
                _ => isa::$word_store(address, bits),
            }
        }
    )*};
}

sized_accesses! {
    load_global = load_global, store_global = store_global, u64;
    load_shared = load_shared, store_shared = store_shared, u32;
}

/// The offset of a byte of a line in a box whose lines of `line_bytes` are swizzled, as TMA and
/// wgmma lay them out. The box must start at a multiple of eight lines.
#[inline(always)]
pub fn swizzled(line: u32, byte: u32, line_bytes: u32) -> u32 {
    let offset = line * line_bytes + byte;
    offset ^ (offset >> 3 & (line_bytes - 16))
}

/// What TMA does on the way in. wgmma would truncate.
#[inline(always)]
pub fn round_to_tf32(bits: u64) -> u64 {
    let is_nan = f32::from_bits(bits as u32).is_nan();
    // With the low bits cleared, TMA leaves a repacked value as it is.
    (if is_nan { 0x7fff_ffff } else { bits + 0xfff + (bits >> 13 & 1) }) & !0x1fff
}
