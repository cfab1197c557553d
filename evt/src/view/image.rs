//! Matrices that are images, as a convolution reads and writes them.

use super::{MatMut, MatRef};
use crate::element::{DType, Element};
use crate::stated::StatedElement;
use core::marker::PhantomData;

/// How the elements of a packed matrix lie, where a row is a pixel of a batch of images and a column is a
/// channel. With other than two axes, their pixels take the place of H and W.
///
/// A filter lies as a batch with an image for each output channel, so PyTorch's usual one is `Nchw`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum ImageLayout {
    /// As the view's strides say, so usually channels last. It is the fastest.
    #[default]
    Nhwc,
    /// `[N, C, H, W]`.
    Nchw,
    /// `[N, C / 4, H, W, 4]`.
    Nchw4,
    /// `[N, C / 32, H, W, 32]`.
    Nchw32,
    /// `[N, C / 64, H, W, 64]`.
    Nchw64,
    /// A filter as `reorder_filter` leaves it for 32 ways.
    Reordered32,
    /// The same for 64 ways.
    Reordered64,
}

impl ImageLayout {
    /// The channels of a pixel that lie together, unless all do.
    #[doc(hidden)]
    pub const fn plane_channels(self) -> Option<usize> {
        match self {
            Self::Nhwc => None,
            Self::Nchw => Some(1),
            Self::Nchw4 => Some(4),
            Self::Nchw32 | Self::Reordered32 => Some(32),
            Self::Nchw64 | Self::Reordered64 => Some(64),
        }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub const fn is_reordered(self) -> bool {
        matches!(self, Self::Reordered32 | Self::Reordered64)
    }
}

macro_rules! laying_out {
    ($($view:ident)*) => {$(
        impl<T, S> $view<'_, T, S> {
            /// The same packed matrix, with its elements in another order. Only a convolution takes it,
            /// which knows how many pixels an image has.
            #[must_use]
            pub fn in_layout(mut self, layout: ImageLayout) -> Self {
                self.raw.layout = layout;
                self
            }
        }
    )*};
}
laying_out!(MatRef MatMut);

/// The type of an input that is the patches of an image of `T`.
///
/// In `kernels!`, `inputs = (Patches<T>, T)` makes a convolution and its data gradient, and
/// `inputs = (T, Patches<T>)` its weight gradient.
#[derive(Clone, Copy, Debug)]
pub struct Patches<T>(PhantomData<T>);

impl<T: StatedElement> StatedElement for Patches<T> {
    type Same = Patches<T::Same>;
}

/// What `inputs` names: an element type, or patches of one.
#[doc(hidden)]
#[diagnostic::on_unimplemented(message = "`{Self}` is not an element type of evt")]
pub trait InputType {
    const ELEMENT: DType;
    const IS_PATCHES: bool;
}

#[diagnostic::do_not_recommend]
impl<T: Element> InputType for T {
    const ELEMENT: DType = T::DTYPE;
    const IS_PATCHES: bool = false;
}

impl<T: Element> InputType for Patches<T> {
    const ELEMENT: DType = T::DTYPE;
    const IS_PATCHES: bool = true;
}
