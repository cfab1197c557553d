//! Runs of elements in host memory, to and from the words that nodes compute with.

use evt_core::__private::{decode, decode_pair, encode, encode_pair};
use evt_core::element::{DType, Number};
use std::ptr;
use std::sync::LazyLock;

/// # Safety
///
/// `address` must be that of an aligned `T` which no other thread is writing.
#[inline(always)]
pub(crate) unsafe fn read<T: bytemuck::Pod>(address: u64) -> T {
    // SAFETY: by the contract.
    unsafe { ptr::with_exposed_provenance::<T>(address as usize).read() }
}

/// # Safety
///
/// `address` must be that of an aligned, writable `T` which no other thread is using.
#[inline(always)]
unsafe fn write<T>(address: u64, value: T) {
    // SAFETY: by the contract.
    unsafe { ptr::with_exposed_provenance_mut::<T>(address as usize).write(value) }
}

/// The words of all the `e4m3` codes, and of all the `e5m2` codes.
static FP8_WORDS: LazyLock<[[u32; 256]; 2]> = LazyLock::new(|| {
    [DType::E4m3, DType::E5m2].map(|dtype| std::array::from_fn(|code| decode(dtype, code as u64)))
});

/// Elements that are evenly spaced. Eight of [`DType::Bits`] share each place, and two of 4 bits.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub dtype: DType,
    pub address: u64,
    pub stride: u64,
}

impl Line {
    #[inline(always)]
    fn at(&self, index: usize) -> u64 {
        self.address + index as u64 * self.stride
    }

    /// # Safety
    ///
    /// As [`read`], for an element for each of `words`.
    pub unsafe fn load(self, words: &mut [u32]) {
        // A loop for each type, in which `decode` has only one arm left.
        macro_rules! each {
            ($bits:ty, $decode:expr) => {
                for (index, word) in words.iter_mut().enumerate() {
                    // SAFETY: by the contract.
                    *word = $decode(u64::from(unsafe { read::<$bits>(self.at(index)) }));
                }
            };
        }
        match self.dtype {
            DType::Bf16 => each!(u16, |bits| decode(DType::Bf16, bits)),
            DType::F16 => each!(u16, |bits| decode(DType::F16, bits)),
            DType::E4m3 | DType::E5m2 => {
                let table = &FP8_WORDS[usize::from(self.dtype == DType::E5m2)];
                each!(u8, |bits| table[bits as usize]);
            }
            DType::I8 => each!(u8, |bits| decode(DType::I8, bits)),
            DType::U8 => each!(u8, |bits| decode(DType::U8, bits)),
            DType::Bits => {
                for (index, word) in words.iter_mut().enumerate() {
                    // SAFETY: by the contract.
                    let byte = unsafe { read::<u8>(self.at(index / 8)) };
                    *word = decode(DType::Bits, u64::from(byte >> (index % 8)));
                }
            }
            DType::S4x2 | DType::U4x2 => {
                for (index, word) in words.iter_mut().enumerate() {
                    // SAFETY: by the contract.
                    let byte = unsafe { read::<u8>(self.at(index / 2)) };
                    *word = decode_pair(self.dtype, byte.into())[index % 2];
                }
            }
            dtype if dtype.bytes() == 8 => each!(u64, |bits| decode(dtype, bits)),
            dtype => {
                assert_eq!(dtype.bytes(), 4, "{dtype} has no loop of its own");
                each!(u32, |bits| bits as u32);
            }
        }
    }

    /// The first element's word.
    ///
    /// # Safety
    ///
    /// As [`read`].
    pub unsafe fn first(self) -> u32 {
        let mut word = [0];
        // SAFETY: by the contract.
        unsafe { self.load(&mut word) };
        word[0]
    }

    /// Rounds and writes the words of `i32`s if `integer`, and else of `f32`s.
    ///
    /// # Safety
    ///
    /// As [`write`], for an element for each of `words`.
    pub unsafe fn store(self, words: &[u32], integer: bool) {
        // SAFETY: by the contract.
        unsafe { if integer { self.store_as::<i32>(words) } else { self.store_as::<f32>(words) } }
    }

    unsafe fn store_as<V: Number>(self, words: &[u32]) {
        macro_rules! each {
            ($bits:ty, $dtype:expr) => {
                for (index, &word) in words.iter().enumerate() {
                    // SAFETY: by the contract of `store`.
                    unsafe { write(self.at(index), encode($dtype, V::from_word(word)) as $bits) };
                }
            };
        }
        match self.dtype {
            DType::F32 => each!(u32, DType::F32),
            DType::Bf16 => each!(u16, DType::Bf16),
            DType::E4m3 => each!(u8, DType::E4m3),
            DType::Bits => {
                for (index, eight) in words.chunks(8).enumerate() {
                    let bit = |&word| encode(DType::Bits, V::from_word(word)) as u8;
                    let byte = eight.iter().rev().map(bit).fold(0, |byte, bit| byte << 1 | bit);
                    // SAFETY: by the contract of `store`.
                    unsafe { write(self.at(index), byte) };
                }
            }
            DType::S4x2 | DType::U4x2 => {
                for (index, two) in words.chunks(2).enumerate() {
                    let pair =
                        [0, 1].map(|at| two.get(at).map_or(V::ZERO, |&word| V::from_word(word)));
                    // SAFETY: by the contract of `store`.
                    unsafe { write(self.at(index), encode_pair(self.dtype, pair) as u8) };
                }
            }
            dtype => match dtype.bytes() {
                1 => each!(u8, dtype),
                2 => each!(u16, dtype),
                4 => each!(u32, dtype),
                _ => each!(u64, dtype),
            },
        }
    }
}
