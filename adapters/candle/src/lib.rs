//! Runs evt's kernels on candle's tensors, with no copies.
//!
//! [`Borrowed`] gives views of a tensor to read, and [`Output`] gives views to write and then
//! becomes a tensor. Tensors on the CPU run on [`evt::Cpu`]. With the `cuda` feature, those on a
//! GPU run on `stream(&device)`.

#[cfg(feature = "cuda")]
mod cuda;
mod element;
mod host;
mod layout;
mod space;

#[cfg(feature = "cuda")]
pub use cuda::stream;
pub use element::TensorElement;
pub use space::Space;

use candle_core::{Device, Layout, Result, Shape, Storage, Tensor, WithDType, bail};
use evt::view::{MatMut, MatRef, VecMut, VecRef};
use std::ops::Deref;

/// A tensor of `T` in the memory `S`, locked for reading.
///
/// candle's in-place operations on the same storage block until this is dropped.
pub struct Borrowed<'t, T: TensorElement, S: Space> {
    // It comes first so that it is dropped while the storage is still locked.
    loan: S::Loan<T>,
    // The type of the lock's guard differs between candle's versions.
    storage: Box<dyn Deref<Target = Storage> + 't>,
    layout: &'t Layout,
}

impl<'t, T: TensorElement, S: Space> Borrowed<'t, T, S> {
    /// Borrows `tensor`, whatever its strides.
    ///
    /// # Errors
    ///
    /// If its elements are not `T`, or it is not in the memory `S`.
    pub fn new(tensor: &'t Tensor) -> Result<Self> {
        let (expected, found) = (<T::Native as WithDType>::DTYPE, tensor.dtype());
        if found != expected {
            bail!("expected a tensor of {expected:?}, found one of {found:?}");
        }
        let (storage, layout) = tensor.storage_and_layout();
        // SAFETY: the result holds the lock, and drops the loan first.
        let loan = unsafe { S::lend(&storage) }?;
        Ok(Self { loan, storage: Box::new(storage), layout })
    }

    /// A tensor of rank 2 as a matrix, or one of rank 3 as a batch of them.
    ///
    /// # Errors
    ///
    /// If it has another rank.
    pub fn matrix(&self) -> Result<MatRef<'_, T, S>> {
        layout::matrix(self.elements()?.into_raw(), self.layout).map(MatRef::from_raw)
    }

    /// A tensor of rank 0 or 1 as a vector, or one of rank 2 as a batch of them.
    ///
    /// # Errors
    ///
    /// If it has another rank.
    pub fn vector(&self) -> Result<VecRef<'_, T, S>> {
        layout::vector(self.elements()?.into_raw(), self.layout).map(VecRef::from_raw)
    }

    /// Images `[N, C, ..]`, with one to three more axes, as a convolution's matrix of pixels by channels.
    ///
    /// # Errors
    ///
    /// If it has another rank, or is not contiguous and does not have its channels last.
    pub fn image(&self) -> Result<MatRef<'_, T, S>> {
        layout::image(self.elements()?.into_raw(), self.layout).map(MatRef::from_raw)
    }

    /// A convolution's weight `[K, C, ..]` as its matrix.
    ///
    /// # Errors
    ///
    /// As [`image`](Self::image).
    pub fn filter(&self) -> Result<MatRef<'_, T, S>> {
        layout::filter(self.elements()?.into_raw(), self.layout).map(MatRef::from_raw)
    }

    fn elements(&self) -> Result<VecRef<'_, T, S>> {
        S::read(&self.storage, &self.loan)
    }
}

/// A dense tensor of `T` in the memory `S` that nothing shares yet, for kernels to write.
pub struct Output<T: TensorElement, S: Space> {
    elements: S::Owned<T>,
    layout: Layout,
    has_channels_last: bool,
}

impl<T: TensorElement, S: Space> Output<T, S> {
    /// Allocates zeros on `device`.
    ///
    /// # Errors
    ///
    /// If the device's memory is not `S`, or is too small.
    pub fn zeros(shape: impl Into<Shape>, device: &Device) -> Result<Self> {
        let shape = shape.into();
        let bytes = shape.dims().iter().try_rfold(size_of::<T>(), |all, &n| all.checked_mul(n));
        let Some(bytes) = bytes else { bail!("the shape {shape:?} is too large") };
        let elements = S::zeros(bytes / size_of::<T>(), device)?;
        Ok(Self { elements, layout: Layout::contiguous(shape), has_channels_last: false })
    }

    /// The same for images or a filter `[N, C, ..]`, whose channels lie last. Convolutions are fastest so.
    ///
    /// # Errors
    ///
    /// Also if the rank is not 3 to 5.
    pub fn zeros_channels_last(shape: impl Into<Shape>, device: &Device) -> Result<Self> {
        let own = Self::zeros(shape, device)?;
        Ok(Self { layout: layout::channels_last(&own.layout)?, has_channels_last: true, ..own })
    }

    /// As [`Borrowed::matrix`], to write.
    pub fn matrix_mut(&mut self) -> Result<MatMut<'_, T, S>> {
        let elements = S::write(&mut self.elements).into_raw();
        layout::matrix(elements, &self.layout).map(MatMut::from_raw)
    }

    /// As [`Borrowed::vector`], to write.
    pub fn vector_mut(&mut self) -> Result<VecMut<'_, T, S>> {
        let elements = S::write(&mut self.elements).into_raw();
        layout::vector(elements, &self.layout).map(VecMut::from_raw)
    }

    /// As [`Borrowed::image`], to write.
    pub fn image_mut(&mut self) -> Result<MatMut<'_, T, S>> {
        let elements = S::write(&mut self.elements).into_raw();
        layout::image(elements, &self.layout).map(MatMut::from_raw)
    }

    /// As [`Borrowed::filter`], for a weight's gradient. That needs its channels last.
    pub fn filter_mut(&mut self) -> Result<MatMut<'_, T, S>> {
        let elements = S::write(&mut self.elements).into_raw();
        layout::filter(elements, &self.layout).map(MatMut::from_raw)
    }

    /// Hands the memory to candle, whose work on it follows the launches so far. No gradient
    /// flows through the tensor.
    pub fn into_tensor(self) -> Result<Tensor> {
        if !self.has_channels_last {
            return S::into_tensor(self.elements, self.layout.shape());
        }
        let mut stored = self.layout.dims().to_vec();
        stored[1..].rotate_left(1);
        let mut axes = Vec::from_iter(0..stored.len());
        axes[1..].rotate_right(1);
        S::into_tensor(self.elements, &stored.into())?.permute(axes)
    }
}
