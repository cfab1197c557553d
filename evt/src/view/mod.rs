//! Borrowed, strided views of memory: what a caller passes for each operand.
//!
//! Making a view never fails. A launch checks each one against its buffer and the problem, and
//! its error names the operand.

mod arguments;
mod foreign;
pub(crate) mod image;
mod matrix;
pub(crate) mod raw;
mod vector;

pub use arguments::{Broadcast, Reduced, Source};
pub use image::{ImageLayout, Patches};
pub use matrix::{MatMut, MatRef};
pub use vector::{VecMut, VecRef};

/// Host memory, as a view's last type parameter.
#[derive(Clone, Copy, Debug)]
pub enum Host {}

/// GPU memory, as a view's last type parameter.
#[derive(Clone, Copy, Debug)]
pub enum Device {}

/// Defines a pair of view types, shared and exclusive, with what they have in common.
macro_rules! view_pair {
    ($(#[$shared_doc:meta])* $shared:ident, $(#[$exclusive_doc:meta])* $exclusive:ident) => {
        $(#[$shared_doc])*
        #[derive(Debug)]
        pub struct $shared<'a, T, S> {
            pub(super) raw: RawView<'a>,
            types: core::marker::PhantomData<fn() -> (T, S)>,
        }

        $(#[$exclusive_doc])*
        #[derive(Debug)]
        pub struct $exclusive<'a, T, S> {
            pub(super) raw: RawView<'a>,
            types: core::marker::PhantomData<fn() -> (T, S)>,
        }

        impl<T, S> Clone for $shared<'_, T, S> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T, S> Copy for $shared<'_, T, S> {}

        impl<T, S> $exclusive<'_, T, S> {
            /// The same view for a shorter time, so that this one can be used again.
            pub fn reborrow(&mut self) -> $exclusive<'_, T, S> {
                $exclusive::from_raw(self.raw)
            }
        }

        view_pair!(@each $shared Read);
        view_pair!(@each $exclusive Write);
    };
    (@each $view:ident $access:ident) => {
        impl<'a, T, S> $view<'a, T, S> {
            #[doc(hidden)]
            pub fn from_raw(raw: RawView<'a>) -> Self {
                Self { raw, types: core::marker::PhantomData }
            }

            #[doc(hidden)]
            pub fn into_raw(self) -> RawView<'a> {
                self.raw
            }

            /// `count` of these, one for each batch or group, `stride` elements apart. A view
            /// that is not batched is shared by them all.
            #[must_use]
            pub fn batched(mut self, count: usize, stride: usize) -> Self {
                (self.raw.shape[0], self.raw.strides[0]) = (count, stride);
                self
            }
        }

        impl<'a, S> $view<'a, u8, S> {
            /// The same bytes as another one-byte type, such as fp8 that a library holds as `u8`.
            pub fn cast<T: Element>(mut self) -> $view<'a, T, S> {
                const { assert!(size_of::<T>() == 1, "only a type of one byte can be cast to") };
                self.raw.dtype = T::DTYPE;
                $view::from_raw(self.raw)
            }
        }

        impl<'a, T, S> IntoArgument<'a> for $view<'a, T, S> {
            fn into_argument(self) -> Argument<'a> {
                Argument::$access(self.raw)
            }
        }

        view_pair!(@any $view AnyFloat: f32 bf16 f16 e4m3 e5m2);
        view_pair!(@any $view AnyInt: i32 i64);
    };
    (@any $view:ident $any:ident: $($element:ident)*) => {$(
        impl<'a, S> From<$view<'a, $element, S>> for $view<'a, $any, S> {
            fn from(view: $view<'a, $element, S>) -> Self {
                Self::from_raw(view.raw)
            }
        }
    )*};
}
use view_pair;
