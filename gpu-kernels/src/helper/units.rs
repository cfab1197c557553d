//! How a routine's thread moves a *unit*: eight neighbours in a row.

use crate::block::{Config, Context};
use crate::isa;
use crate::isa::elements::{load_global, store_global};
use crate::spec::launch::UNIT;
use crate::spec::{Origin, View};
use evt_core::__private::{TypeSet, decode, decode_pair, encode, encode_pair};
use evt_core::element::DType;

/// The most units that a thread holds at once.
pub const MOST_HELD: usize = 8;

pub type Values = [f32; UNIT as usize];
/// A unit as it was read. Only the words that it fills take registers.
pub type Words = [u32; UNIT as usize];

/// An operand's view, if it was given.
#[inline(always)]
pub fn given<'a>(cx: &Context<'a>, operand: usize) -> Option<&'a View> {
    let slot = &cx.operands[operand].slot;
    (slot.origin == Origin::Memory).then_some(&slot.view)
}

#[inline(always)]
pub fn address(view: &View, row: u32, col: u32) -> u64 {
    view.address + u64::from(row) * view.strides[1] + u64::from(col) * view.strides[2]
}

/// An element of any float type.
#[inline(always)]
pub unsafe fn read_float(view: &View, row: u32, col: u32) -> f32 {
    let dtype = TypeSet::Floats.narrow(view.dtype);
    f32::from_bits(decode(dtype, load_global(address(view, row, col), dtype.bytes() as u32)))
}

/// A unit in a type of one byte.
#[inline(always)]
pub fn bytes_of(dtype: DType, values: Values) -> u64 {
    let pair = |at: usize| encode_pair(dtype, [values[2 * at], values[2 * at + 1]]);
    u64::from(pair(2) | pair(3) << 16) << 32 | u64::from(pair(0) | pair(1) << 16)
}

/// A way to move the unit at `col` of a row of `cols`.
#[derive(Clone, Copy)]
pub enum Access {
    /// Whole, aligned units, which are read in the first type and written in the second.
    Vectors((DType, DType)),
    /// One element at a time, at any strides. It reads any float type, and writes this one.
    Elements(DType),
}

/// Whether [`Access::Vectors`] can move a view's rows of `cols`.
#[inline(always)]
pub fn is_in_vectors(view: &View, dtype: DType, cols: u32) -> bool {
    let bytes = dtype.bytes() as u64;
    let alignment = if bytes == 1 { 8 } else { 16 };
    let is_aligned = (view.address | view.strides[1]) & (alignment - 1) == 0;
    is_aligned
        & (view.dtype == dtype)
        & (view.strides[2] == bytes)
        & cols.is_multiple_of(UNIT)
        & (cols > 0)
}

impl Access {
    /// A constant, so that every loop over what a thread holds unrolls.
    pub const fn of<C: Config>(in_vectors: bool) -> Self {
        if in_vectors { Self::Vectors(C::SHAPE.inputs) } else { Self::Elements(C::SHAPE.inputs.1) }
    }

    /// How many units a thread holds at once.
    #[inline(always)]
    pub const fn held(self) -> usize {
        if let Self::Vectors((read, _)) = self { 2 * MOST_HELD / read.bytes() } else { 1 }
    }

    /// The unit must start within the row. Past the row's end it gives zeros.
    #[inline(always)]
    pub unsafe fn load(self, view: &View, row: u32, col: u32, cols: u32) -> Words {
        let mut words = [0; _];
        let Self::Vectors((dtype, _)) = self else {
            for at in 0..UNIT {
                if col + at < cols {
                    words[at as usize] = read_float(view, row, col + at).to_bits();
                }
            }
            return words;
        };
        let from = address(view, row, 0) + u64::from(col) * dtype.bytes() as u64;
        for half in 0..dtype.bytes() / 2 {
            let four: [u32; 4] = isa::load_global(from + 16 * half as u64);
            for at in 0..4 {
                words[4 * half + at] = four[at];
            }
        }
        words
    }

    #[inline(always)]
    pub fn values(self, words: Words) -> Values {
        let mut values = [0.0; _];
        for at in 0..values.len() {
            values[at] = f32::from_bits(match self {
                Self::Vectors((DType::F32, _)) | Self::Elements(_) => words[at],
                Self::Vectors((dtype, _)) => decode_pair(dtype, words[at / 2])[at % 2],
            });
        }
        values
    }

    /// The unit must start within the row.
    #[inline(always)]
    pub unsafe fn store(self, view: &View, row: u32, col: u32, cols: u32, values: Values) {
        let (Self::Vectors((_, dtype)) | Self::Elements(dtype)) = self;
        if matches!(self, Self::Elements(_)) {
            for at in 0..UNIT {
                if col + at < cols {
                    let bits = encode(dtype, values[at as usize]);
                    store_global(address(view, row, col + at), dtype.bytes() as u32, bits);
                }
            }
            return;
        }
        let to = address(view, row, 0) + u64::from(col) * dtype.bytes() as u64;
        let pair = |at: usize| encode_pair(dtype, [values[2 * at], values[2 * at + 1]]);
        match dtype.bytes() {
            1 => isa::store_global(to, bytes_of(dtype, values)),
            2 => isa::store_global(to, [pair(0), pair(1), pair(2), pair(3)]),
            _ => {
                let [first, second]: [[u32; 4]; 2] = bytemuck::cast(values);
                isa::store_global(to, first);
                isa::store_global(to + 16, second);
            }
        }
    }
}
