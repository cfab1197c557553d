//! The types that matrices and vectors hold, and the values that nodes compute with.

pub(crate) mod codec;
mod fp8;
mod value;

pub use fp8::{e4m3, e5m2};
pub use half::{bf16, f16};
pub use value::{Number, Value};

use crate::sealed::Sealed;
use crate::stated::StatedElement;
use bytemuck::{Pod, Zeroable};

/// What an operand is declared to hold: an [`Element`], or a choice left to run time.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an element type of evt")]
pub trait Stored: Copy + Send + Sync + 'static + Sealed + StatedElement<Same = Self> {
    /// What a node sees after a load: `i32` for the integers and `f32` for the rest.
    type Value: Number;
    #[doc(hidden)]
    const TYPES: codec::TypeSet;
}

/// A type that buffers hold.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an element type of evt")]
pub trait Element: Stored + Pod {
    /// The same type as a run-time value.
    const DTYPE: DType;

    /// Converts as a store does: to nearest with ties to even. fp8 and the integers saturate.
    #[inline]
    fn from_f32(value: f32) -> Self {
        let bytes = codec::encode(Self::DTYPE, value).to_le_bytes();
        bytemuck::pod_read_unaligned(&bytes[..size_of::<Self>()])
    }

    /// Converts as a load does.
    #[inline]
    fn to_f32(self) -> f32 {
        let mut bytes = [0; 8];
        bytes[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
        Self::Value::from_word(codec::decode(Self::DTYPE, u64::from_le_bytes(bytes))).as_f32()
    }
}

/// `f32`, `bf16`, `f16`, `e4m3` or `e5m2`, whichever the caller passes.
#[derive(Clone, Copy, Debug)]
pub enum AnyFloat {}

/// `i32` or `i64`, whichever the caller passes. Nodes see it saturated to `i32`.
#[derive(Clone, Copy, Debug)]
pub enum AnyInt {}

/// An `f32` input that the tensor cores round to 11 significant bits. Inputs of plain `f32` are multiplied
/// exactly, on the CUDA cores.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct tf32(pub f32);

/// Eight columns of a one-bit matrix, the first in the lowest bit.
///
/// A row of `N` columns is `N.div_ceil(8)` of these. A store sets a bit where the value is above
/// zero and clears the last byte's spare bits; a load gives 1 or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bits(pub u8);

/// Two columns of a matrix of integers from -8 to 7, the first in the low four bits.
///
/// A row of `N` columns is `N.div_ceil(2)` of these, so an input's K is twice its view's columns. A store
/// rounds and saturates, and clears the last byte's spare bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct S4x2(pub u8);

/// As [`S4x2`], for integers from 0 to 15.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct U4x2(pub u8);

/// Eight 4-bit codes of a packed weight, in the order that the kernels read. Only B holds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct W4(u32);

/// Four 8-bit codes of a packed weight, in the order that the kernels read. Only B holds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct W8(u32);

macro_rules! plain_data {
    ($($name:ty),*) => {$(
        // SAFETY: a transparent wrapper of a number, for which every bit pattern is valid.
        unsafe impl Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl Pod for $name {}
    )*};
}
plain_data!(e4m3, e5m2, tf32, Bits, W4, W8, S4x2, U4x2);

macro_rules! stored {
    ($name:ty, $value:ty, $types:expr) => {
        impl Sealed for $name {}
        impl StatedElement for $name {
            type Same = Self;
        }
        impl Stored for $name {
            type Value = $value;
            const TYPES: codec::TypeSet = $types;
        }
    };
}
stored!(AnyFloat, f32, codec::TypeSet::Floats);
stored!(AnyInt, i32, codec::TypeSet::Integers);

macro_rules! elements {
    ($($variant:ident $name:ident $value:ty;)*) => {
        /// An [`Element`] type as a run-time value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($name), "`")] $variant,)*
        }

        impl DType {
            /// The size of one element.
            #[inline(always)]
            pub const fn bytes(self) -> usize {
                // A `match` would become a table in the GPU's global memory.
                const LOGARITHMS: u32 = 0 $(| size_of::<$name>().ilog2() << (2 * DType::$variant as u32))*;
                1 << (LOGARITHMS >> (2 * self as u32) & 3)
            }

            /// The type's name in Rust.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($name),)*
                }
            }
        }

        $(
            stored!($name, $value, codec::TypeSet::One(DType::$variant));
            impl Element for $name {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

elements! {
    F32 f32 f32;
    Bf16 bf16 f32;
    F16 f16 f32;
    E4m3 e4m3 f32;
    E5m2 e5m2 f32;
    Tf32 tf32 f32;
    Bits Bits f32;
    I8 i8 i32;
    U8 u8 i32;
    I32 i32 i32;
    I64 i64 i32;
    U64 u64 i32;
    W4 W4 i32;
    W8 W8 i32;
    S4x2 S4x2 i32;
    U4x2 U4x2 i32;
}

impl DType {
    /// Whether this is `e4m3` or `e5m2`.
    #[inline(always)]
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// The largest finite value, as the nearest `f32`.
    #[inline(always)]
    pub const fn largest(self) -> f32 {
        match self {
            Self::F32 => f32::MAX,
            Self::Bf16 => f32::from_bits(0x7f7f_0000),
            Self::Tf32 => f32::from_bits(0x7f7f_e000),
            Self::F16 => 65504.0,
            Self::E4m3 => e4m3::MAX,
            Self::E5m2 => e5m2::MAX,
            Self::Bits => 1.0,
            Self::S4x2 => 7.0,
            Self::U4x2 => 15.0,
            Self::I8 => i8::MAX as f32,
            Self::U8 => u8::MAX as f32,
            Self::I32 | Self::W4 | Self::W8 => i32::MAX as f32,
            Self::I64 => i64::MAX as f32,
            Self::U64 => u64::MAX as f32,
        }
    }

    /// The bits of each code that it packs, or 0 if it is not `W4` or `W8`.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn code_bits(self) -> u32 {
        match self {
            Self::W4 => 4,
            Self::W8 => 8,
            _ => 0,
        }
    }

    /// The columns of a matrix that one element holds.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn columns(self) -> usize {
        match self {
            Self::Bits => 8,
            Self::S4x2 | Self::U4x2 => 2,
            _ => 1,
        }
    }

    /// Whether this is one of the integer types.
    #[inline(always)]
    pub const fn is_integer(self) -> bool {
        matches!(
            self,
            Self::I8 | Self::U8 | Self::I32 | Self::I64 | Self::U64 | Self::S4x2 | Self::U4x2
        )
    }
}

impl core::fmt::Display for DType {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.pad(self.name())
    }
}
