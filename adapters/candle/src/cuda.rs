//! Tensors on a GPU. They are cudarc's slices, whose uses a launch keeps in order.

use crate::TensorElement;
use crate::space::{Memory, misplaced};
use candle_core::cuda::CudaDType;
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, Device, Error, Result, Shape, Storage, Tensor};
use evt::cudarc::driver::{CudaSlice, DevicePtr, DevicePtrMut, DeviceRepr, ValidAsZeroBits};
use evt::view::{self, VecMut, VecRef};
use evt::{CudaViews, Stream};
use std::any::{Any, TypeId};

const PLACE: &str = "a CUDA device";

/// The stream on which candle queues the work of `device`, as a back end.
///
/// # Errors
///
/// Unless the device is an Ampere GPU or later.
pub fn stream(device: &Device) -> Result<Stream> {
    Stream::from_cudarc(device.as_cuda_device()?.cuda_stream()).map_err(Error::wrap)
}

pub trait OnGpu: CudaDType + DeviceRepr + ValidAsZeroBits {}

impl<T: CudaDType + DeviceRepr + ValidAsZeroBits> OnGpu for T {}

/// A slice of evt's type over the memory of one of candle's. It is empty where the two types are
/// the same, and the original serves.
pub struct Alias<T>(Option<CudaSlice<T>>);

impl<T: TensorElement> Alias<T> {
    /// # Safety
    ///
    /// `original` must outlive every use of the result, and have no conflicting use meanwhile.
    unsafe fn of(original: &CudaSlice<T::Native>) -> Self {
        const { assert!(size_of::<T>() == size_of::<T::Native>()) };
        if TypeId::of::<T>() == TypeId::of::<T::Native>() {
            return Self(None);
        }
        let home = original.stream();
        let (address, _reading) = original.device_ptr(home);
        // SAFETY: the memory is valid by the contract, any bits are a `T`, and `drop` frees nothing.
        let mut alias = unsafe { home.upgrade_device_ptr::<T>(address, original.len()) };
        // Its events are new. This records one, so that other streams wait for the original's writes.
        drop(alias.device_ptr_mut(home));
        Self(Some(alias))
    }
}

impl<T> Drop for Alias<T> {
    fn drop(&mut self) {
        // This also makes the original's stream wait for the alias's uses.
        self.0.take().map(CudaSlice::leak);
    }
}

pub struct Allocation<T: TensorElement> {
    // It comes first so that it is dropped first.
    alias: Alias<T>,
    slice: CudaSlice<T::Native>,
    device: CudaDevice,
}

const SAME_TYPE: &str = "only a slice of the same type has no alias";

fn slice_of<T: TensorElement>(storage: &Storage) -> Result<&CudaSlice<T::Native>> {
    match storage {
        Storage::Cuda(storage) => storage.as_cuda_slice(),
        _ => Err(misplaced(PLACE, &storage.device())),
    }
}

impl Memory for view::Device {
    type Loan<T: TensorElement> = Alias<T>;
    type Owned<T: TensorElement> = Allocation<T>;

    unsafe fn lend<T: TensorElement>(storage: &Storage) -> Result<Alias<T>> {
        // SAFETY: by the contract; and a loan only reads.
        Ok(unsafe { Alias::of(slice_of::<T>(storage)?) })
    }

    fn read<'a, T: TensorElement>(
        storage: &'a Storage,
        alias: &'a Alias<T>,
    ) -> Result<VecRef<'a, T, Self>> {
        let original: &dyn Any = slice_of::<T>(storage)?;
        Ok(alias.0.as_ref().or(original.downcast_ref()).expect(SAME_TYPE).vector())
    }

    fn zeros<T: TensorElement>(len: usize, device: &Device) -> Result<Allocation<T>> {
        let Device::Cuda(device) = device else { return Err(misplaced(PLACE, device)) };
        let slice = device.alloc_zeros(len)?;
        // SAFETY: the result owns the slice, and leaves it alone until the alias is dropped.
        Ok(Allocation { alias: unsafe { Alias::of(&slice) }, slice, device: device.clone() })
    }

    fn write<T: TensorElement>(owned: &mut Allocation<T>) -> VecMut<'_, T, Self> {
        let original: &mut dyn Any = &mut owned.slice;
        owned.alias.0.as_mut().or(original.downcast_mut()).expect(SAME_TYPE).vector_mut()
    }

    fn into_tensor<T: TensorElement>(owned: Allocation<T>, shape: &Shape) -> Result<Tensor> {
        let Allocation { alias, mut slice, device } = owned;
        if alias.0.is_some() {
            drop(alias);
            // Records the alias's writes in the original's event.
            drop(slice.device_ptr_mut(&device.cuda_stream()));
        }
        let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(slice, device));
        Ok(Tensor::from_storage(storage, shape, BackpropOp::none(), false))
    }
}
