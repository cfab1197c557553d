//! Views and arguments with their types erased, as the host checks and launches them.
#![allow(missing_docs, reason = "public only for the macros and the back ends")]

use super::ImageLayout;
use crate::element::DType;
use crate::operand::signature::MAX_FIELDS;
use crate::operand::{GateOrder, Parameter};
use core::any::Any;
use core::marker::PhantomData;

/// Where memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host,
    /// On the GPU with this ordinal.
    Device(usize),
}

/// What a view's memory belongs to, for a launch to keep alive or to order itself after.
pub type Owner = dyn Any + Send + Sync;

/// A run of bytes that is borrowed for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Memory<'a> {
    address: u64,
    bytes: usize,
    location: Location,
    writable: bool,
    owner: Option<&'a Owner>,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Memory<'a> {
    /// # Safety
    ///
    /// The bytes must be valid at `location` for `'a`, and for as long as a launch uses them
    /// unless `owner` sees to that. Nothing else may write them meanwhile, nor read them if they
    /// are `writable`. A host address must have its provenance exposed.
    pub unsafe fn new(
        address: u64,
        bytes: usize,
        location: Location,
        writable: bool,
        owner: Option<&'a Owner>,
    ) -> Self {
        Self { address, bytes, location, writable, owner, borrow: PhantomData }
    }

    pub fn of_slice<T: bytemuck::Pod>(slice: &'a [T]) -> Self {
        let address = slice.as_ptr().expose_provenance() as u64;
        // SAFETY: the slice is borrowed for `'a`, and host launches end before they return.
        unsafe { Self::new(address, size_of_val(slice), Location::Host, false, None) }
    }

    pub fn of_mut_slice<T: bytemuck::Pod>(slice: &'a mut [T]) -> Self {
        let address = slice.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: as in `of_slice`, and the borrow is exclusive.
        unsafe { Self::new(address, size_of_val(slice), Location::Host, true, None) }
    }

    pub fn address(&self) -> u64 {
        self.address
    }
    pub fn bytes(&self) -> usize {
        self.bytes
    }
    pub fn location(&self) -> Location {
        self.location
    }
    pub fn is_writable(&self) -> bool {
        self.writable
    }
    pub fn owner(&self) -> Option<&'a Owner> {
        self.owner
    }
}

/// A batch of matrices. A vector is a matrix of one row. Nothing here has been checked.
#[derive(Clone, Copy, Debug)]
pub struct RawView<'a> {
    pub memory: Memory<'a>,
    pub dtype: DType,
    /// Of the first element, in elements.
    pub offset: usize,
    /// Batches, rows and columns.
    pub shape: [usize; 3],
    /// In elements, in the same order.
    pub strides: [usize; 3],
    pub layout: ImageLayout,
    /// What went wrong as the view was made, for the launch to report.
    pub fault: Option<&'static str>,
    indirect: Option<Indirect<'a>>,
}

/// Marks a view whose memory holds one 64-bit address for each group, in place of elements.
#[derive(Clone, Copy, Debug)]
pub struct Indirect<'a> {
    /// One 64-bit leading dimension for each group, in elements. It replaces the stride that is
    /// not 1.
    pub leading: Option<Memory<'a>>,
}

impl<'a> RawView<'a> {
    /// A row-major matrix at the start of `memory`.
    pub fn new(memory: Memory<'a>, dtype: DType, rows: usize, cols: usize) -> Self {
        let (shape, strides) = ([1, rows, cols], [0, cols, 1]);
        let layout = ImageLayout::Nhwc;
        Self { memory, dtype, offset: 0, shape, strides, layout, fault: None, indirect: None }
    }

    /// # Safety
    ///
    /// Each address in the view's memory must be aligned for the element type and be valid, as
    /// [`Memory::new`] describes, for every element that its group's shape and strides reach.
    pub unsafe fn into_indirect(self, indirect: Indirect<'a>) -> Self {
        Self { indirect: Some(indirect), ..self }
    }

    pub fn indirect(&self) -> Option<Indirect<'a>> {
        self.indirect
    }

    /// Keeps `range` of dimension `axis`.
    pub fn narrowed(mut self, axis: usize, range: core::ops::Range<usize>) -> Self {
        if range.start > range.end || range.end > self.shape[axis] || self.indirect.is_some() {
            self.fault = Some("a sub-view reaches outside the view that it was cut from");
        }
        if self.layout != ImageLayout::Nhwc {
            self.fault = Some("a sub-view was cut from an image whose channels are not last");
        }
        self.offset = self.offset.saturating_add(range.start.saturating_mul(self.strides[axis]));
        self.shape[axis] = range.len();
        self
    }
}

/// How a reduction's partial results are joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum ReduceMode {
    Deterministic,
    Atomic,
    Partials,
}

/// What a caller passed for one operand.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    Absent,
    /// A [`Parameter`]'s words.
    Words([u32; MAX_FIELDS]),
    /// A host value: the word of an `f32` or an `i32`, or a seed.
    Number(u64),
    Gate(GateOrder),
    Count(usize),
    Read(RawView<'a>),
    Write(RawView<'a>),
    InPlace,
    Reduce {
        view: RawView<'a>,
        mode: ReduceMode,
        accumulate: bool,
    },
}

/// The type of a field of an argument struct.
#[doc(hidden)]
pub trait IntoArgument<'a> {
    fn into_argument(self) -> Argument<'a>;
}

impl<'a, T: IntoArgument<'a>> IntoArgument<'a> for Option<T> {
    fn into_argument(self) -> Argument<'a> {
        self.map_or(Argument::Absent, T::into_argument)
    }
}

impl<'a, P: Parameter> IntoArgument<'a> for P {
    fn into_argument(self) -> Argument<'a> {
        Argument::Words(self.to_words())
    }
}

impl<'a> IntoArgument<'a> for GateOrder {
    fn into_argument(self) -> Argument<'a> {
        Argument::Gate(self)
    }
}

impl<'a> IntoArgument<'a> for usize {
    fn into_argument(self) -> Argument<'a> {
        Argument::Count(self)
    }
}
