//! Views of cudarc's slices, and keeping launches in order with cudarc's own uses of them.

use super::driver::{Current, During};
use super::order::join;
use super::stream::Stream;
use crate::Error;
use crate::check::Access;
use crate::error::ensure;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop, result, sys};
use evt_core::__private::{Location, Memory, Owner, RawView};
use evt_core::element::{Bits, Element, S4x2, U4x2, bf16, e4m3, e5m2, f16, tf32};
use evt_core::view::{Device, MatMut, MatRef, VecMut, VecRef};
use std::mem::ManuallyDrop;

/// Views of a [`CudaSlice`].
///
/// A launch on any stream comes after cudarc's earlier uses of the slice, and before its later ones
/// and its drop. Keep fp8 in a `CudaSlice<u8>`, and `cast` its views.
#[expect(private_bounds, reason = "the private supertrait seals it")]
pub trait CudaViews<T>: Slice {
    /// The row-major matrix at the start of the slice, to read.
    fn matrix(&self, rows: usize, cols: usize) -> MatRef<'_, T, Device>;
    /// The row-major matrix at the start of the slice, to write.
    fn matrix_mut(&mut self, rows: usize, cols: usize) -> MatMut<'_, T, Device>;
    /// All the elements, to read.
    fn vector(&self) -> VecRef<'_, T, Device>;
    /// All the elements, to write.
    fn vector_mut(&mut self) -> VecMut<'_, T, Device>;
}

impl<T: Element> CudaViews<T> for CudaSlice<T> {
    fn matrix(&self, rows: usize, cols: usize) -> MatRef<'_, T, Device> {
        // SAFETY: the view only reads.
        MatRef::from_raw(unsafe { view(self, false, rows, cols) })
    }

    fn matrix_mut(&mut self, rows: usize, cols: usize) -> MatMut<'_, T, Device> {
        // SAFETY: the borrow is exclusive.
        MatMut::from_raw(unsafe { view(self, true, rows, cols) })
    }

    fn vector(&self) -> VecRef<'_, T, Device> {
        VecRef::from_raw(self.matrix(1, self.len()).into_raw())
    }

    fn vector_mut(&mut self) -> VecMut<'_, T, Device> {
        VecMut::from_raw(self.matrix_mut(1, self.len()).into_raw())
    }
}

/// # Safety
///
/// If the view is `writable`, the slice must be borrowed exclusively for as long.
unsafe fn view<T: Element>(
    slice: &CudaSlice<T>,
    writable: bool,
    rows: usize,
    cols: usize,
) -> RawView<'_> {
    // cudarc makes the slice's context current.
    let _previous = Current::save();
    let (address, guard) = slice.device_ptr(slice.stream());
    // Nothing has read the slice yet, so there is no event to record.
    disarm(guard);
    let location = Location::Device(slice.ordinal());
    // SAFETY: a launch finds the slice through its owner, and orders its drop after the kernels.
    let memory =
        unsafe { Memory::new(address, slice.num_bytes(), location, writable, Some(slice)) };
    RawView::new(memory, T::DTYPE, rows, cols)
}

/// The event that `guard` would have recorded.
fn disarm(mut guard: SyncOnDrop<'_>) -> Option<sys::CUevent> {
    match &mut guard {
        SyncOnDrop::Record(target) => target.take().map(|(event, _)| event.cu_event()),
        SyncOnDrop::Sync(_) => None,
    }
}

/// A [`CudaSlice`] of any element type.
pub(super) trait Slice {
    /// The stream that it was allocated on, and will be freed on.
    fn home(&self) -> &CudaStream;

    /// Makes `stream` wait for the uses that cudarc has tracked. Returns the event for this one.
    fn await_uses(&self, stream: &CudaStream, writes: bool) -> Option<sys::CUevent>;
}

impl<T> Slice for CudaSlice<T> {
    fn home(&self) -> &CudaStream {
        self.stream()
    }

    fn await_uses(&self, stream: &CudaStream, writes: bool) -> Option<sys::CUevent> {
        if !writes {
            return disarm(self.device_ptr(stream).1);
        }
        // SAFETY: a view holds only a shared reference, even to a slice that it has borrowed
        // exclusively. The copy is never dropped, and `device_ptr_mut` changes nothing in it.
        let mut copy = ManuallyDrop::new(unsafe { std::ptr::read(self) });
        disarm(copy.device_ptr_mut(stream).1)
    }
}

/// The slice that `owner` is, if it is one.
pub(super) fn of(owner: &Owner) -> Option<&dyn Slice> {
    macro_rules! try_each {
        ($($element:ty)*) => {$(
            if let Some(slice) = owner.downcast_ref::<CudaSlice<$element>>() {
                return Some(slice);
            }
        )*};
    }
    try_each!(u8 bf16 f32 f16 i8 i32 i64 u64 e4m3 e5m2 tf32 Bits S4x2 U4x2);
    None
}

/// One launch's use of a slice.
pub(super) struct Loan<'a> {
    slice: &'a dyn Slice,
    writes: bool,
    /// cudarc's event for this kind of use, if it tracks the slice.
    event: Option<sys::CUevent>,
}

impl<'a> Loan<'a> {
    /// Orders what follows on `stream`, which is not being captured, after the slice's other uses.
    pub fn begin(
        slice: &'a dyn Slice,
        access: &Access<'_>,
        stream: &Stream,
    ) -> Result<Self, Error> {
        let (home, writes) = (slice.home(), access.writes);
        let is_ours = home.context() == stream.gpu().cudarc();
        ensure!(
            is_ours,
            access.operand,
            "a slice of the primary context",
            "one of another context"
        );
        let mut event = None;
        if home.context().is_managing_stream_synchronization() {
            event = slice.await_uses(stream.cudarc(), writes);
            stream.cudarc().context().check_err().during("waiting for a slice's earlier uses")?;
        }
        if event.is_none() && home.cu_stream() != stream.raw() {
            join(stream.gpu(), home.cu_stream(), stream.raw())?;
        }
        Ok(Self { slice, writes, event })
    }

    /// Orders the slice's later uses, and its drop, after what `stream` has been given.
    pub fn end(&self, stream: &Stream) -> Result<(), Error> {
        if let Some(event) = self.event {
            // SAFETY: the event is the slice's, which is still borrowed, and the stream is alive.
            unsafe { result::event::record(event, stream.raw()) }
                .during("recording a slice's use")?;
        }
        // A slice has one event for all its readers, so the next reader's would hide this one.
        let is_recorded = self.event.is_some() && self.writes;
        let home = self.slice.home().cu_stream();
        if !is_recorded && home != stream.raw() {
            join(stream.gpu(), stream.raw(), home)?;
        }
        Ok(())
    }
}
