//! Functions that `#[epilogue]` calls only for their bounds, whose messages give the remedy.
#![allow(missing_docs, reason = "public only for the macros")]

use crate::node::Node;
use core::ops;

#[diagnostic::on_unimplemented(
    message = "this node is used twice, but cannot be copied; `.share` computes it once for several uses: `z.share(|z| (z.store(a), (z * 2.0).store(b)))`",
    label = "used again here"
)]
pub trait Reusable {}

#[diagnostic::do_not_recommend]
impl<T: Copy> Reusable for T {}

#[inline(always)]
pub fn used_again<T: Reusable>(value: T) -> T {
    value
}

/// Says why arithmetic is not a node, where a method call would only say that it is not.
#[inline(always)]
pub fn node<X: Node>(node: X) -> X {
    node
}

macro_rules! operators {
    ($($Has:ident $Op:ident $method:ident($($right:ident: $Right:ident)?);)*) => {$(
        #[diagnostic::on_unimplemented(
            message = "this operator does not apply to `{Self}` here",
            note = "a node of your own, or an `impl Node`, gets the arithmetic operators from `Expr`: `Expr(node) * 2.0`"
        )]
        pub trait $Has<$($Right)?>: ops::$Op<$($Right)?> {}

        #[diagnostic::do_not_recommend]
        impl<Left: ops::$Op<$($Right)?>, $($Right)?> $Has<$($Right)?> for Left {}

        #[inline(always)]
        pub fn $method<Left: $Has<$($Right)?>, $($Right)?>(left: Left, $($right: $Right)?) -> Left::Output {
            ops::$Op::$method(left, $($right)?)
        }
    )*};
}

operators! {
    HasAdd Add add(right: Right);
    HasSub Sub sub(right: Right);
    HasMul Mul mul(right: Right);
    HasDiv Div div(right: Right);
    HasNeg Neg neg();
}

/// The size of a field of a fold's state.
pub const fn plain_size<T: bytemuck::Pod>() -> usize {
    size_of::<T>()
}
