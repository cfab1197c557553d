//! Owned memory of a back end.

use crate::Error;
use crate::error::ensure;
use evt_core::__private::{Location, Memory, Owner, RawView};
use evt_core::element::Element;
use evt_core::view::{Host, MatMut, MatRef, VecMut, VecRef};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// Elements of `T` in the memory `S`, which a [`Backend`](crate::Backend) allocates.
///
/// A buffer in host memory is also a slice.
pub struct Buffer<T, S> {
    address: u64,
    len: usize,
    location: Location,
    owner: Box<Owner>,
    types: PhantomData<fn() -> (T, S)>,
}

impl<T: Element, S> Buffer<T, S> {
    /// Every view of the buffer carries `owner`, as [`Memory::owner`].
    ///
    /// # Safety
    ///
    /// `address` must be that of `len` aligned, initialised elements at `location`, which is of the
    /// kind `S`. Nothing else may use them, and they must stay valid until `owner` is dropped and
    /// every launch that uses them has ended.
    pub(crate) unsafe fn from_parts(
        address: u64,
        len: usize,
        location: Location,
        owner: Box<Owner>,
    ) -> Self {
        Self { address, len, location, owner, types: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element, for other libraries and for arrays of pointers.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The row-major matrix at the start of the buffer, to read.
    pub fn matrix(&self, rows: usize, cols: usize) -> MatRef<'_, T, S> {
        MatRef::from_raw(RawView::new(self.memory(), T::DTYPE, rows, cols))
    }

    /// The row-major matrix at the start of the buffer, to write.
    pub fn matrix_mut(&mut self, rows: usize, cols: usize) -> MatMut<'_, T, S> {
        MatMut::from_raw(RawView::new(self.memory_mut(), T::DTYPE, rows, cols))
    }

    /// All the elements, to read.
    pub fn vector(&self) -> VecRef<'_, T, S> {
        VecRef::from_raw(RawView::new(self.memory(), T::DTYPE, 1, self.len))
    }

    /// All the elements, to write.
    pub fn vector_mut(&mut self) -> VecMut<'_, T, S> {
        let len = self.len;
        VecMut::from_raw(RawView::new(self.memory_mut(), T::DTYPE, 1, len))
    }

    pub(crate) fn memory(&self) -> Memory<'_> {
        let bytes = self.len * size_of::<T>();
        // SAFETY: by the contract of `from_parts`; writing takes an exclusive borrow.
        unsafe { Memory::new(self.address, bytes, self.location, false, Some(&*self.owner)) }
    }

    pub(crate) fn memory_mut(&mut self) -> Memory<'_> {
        let bytes = self.len * size_of::<T>();
        // SAFETY: by the contract of `from_parts`, and the borrow is exclusive.
        unsafe { Memory::new(self.address, bytes, self.location, true, Some(&*self.owner)) }
    }

    /// Refuses to copy in data of another length.
    pub(crate) fn check_source(&self, data: &[T]) -> Result<(), Error> {
        let (len, found) = (self.len, data.len());
        ensure!(found == len, "data", "the buffer's {len} elements", "{found}");
        Ok(())
    }
}

impl<T: Element> Buffer<T, Host> {
    /// Zeros, aligned as a GPU's are, so that the simulator takes the paths that a GPU would.
    pub(crate) fn host_zeros(len: usize) -> Result<Self, Error> {
        const ALIGNMENT: usize = 256;
        let bytes = len.saturating_mul(size_of::<T>());
        let mut memory =
            bytemuck::allocation::try_zeroed_vec::<u8>(bytes.saturating_add(ALIGNMENT))
                .map_err(|()| Error::OutOfMemory { bytes })?;
        let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(ALIGNMENT) as u64;
        // SAFETY: the vector is long enough and zeroed, and is not touched until it is dropped.
        Ok(unsafe { Self::from_parts(address, len, Location::Host, Box::new(memory)) })
    }
}

impl<T: Element> Deref for Buffer<T, Host> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let first = std::ptr::with_exposed_provenance(self.address as usize);
        // SAFETY: by the contract of `from_parts`; host launches end before they return.
        unsafe { std::slice::from_raw_parts(first, self.len) }
    }
}

impl<T: Element> DerefMut for Buffer<T, Host> {
    fn deref_mut(&mut self) -> &mut [T] {
        let first = std::ptr::with_exposed_provenance_mut(self.address as usize);
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(first, self.len) }
    }
}

impl<T: Element, S> fmt::Debug for Buffer<T, S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer of {} {} at {:?}", self.len, T::DTYPE, self.location)
    }
}
