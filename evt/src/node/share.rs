//! Values that are computed once and used more than once.

use super::backend::PERMIT;
use super::{Fragment, Node, Profile, Site, Width};
use crate::element::Value;
use core::convert::Infallible;
use core::marker::PhantomData;

/// `body(x)`, with `x` computed once however often the body uses it. [`Node::share`] builds it.
///
/// This covers CUTLASS's split trees and topological visitors.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Branches)]
/// fn branches(acc: AccFetch, max: ScalarOut<Max>, d: Out<f32>) -> impl Epilogue {
///     (acc + 1.0).share(|z| (z.reduce(max), (-z).store(d)))
/// }
/// # evt::kernels! { KERNEL: Branches, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let (mut max, mut d) = ([0.0f32], [0.0; 4]);
/// KERNEL.run(&Cpu, a, b, Branches::new(VecMut::new(&mut max), MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!((max, d), ([21.0], [-2.0, -11.0, -3.0, -21.0]));
/// # Ok::<(), evt::Error>(())
/// ```
#[doc(alias("SplitTreeVisitor", "TopologicalVisitor"))]
#[derive(Clone, Copy, Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Share<X, Body> {
    value: X,
    body: Body,
}

impl<X: Node, Body: Node> Share<X, Body> {
    /// Every binding inside the body is shallower than the body, so none takes this slot.
    const SLOT: usize = Body::PROFILE.depth;

    #[inline(always)]
    pub(super) fn new(value: X, body: impl FnOnce(Shared<X>) -> Body) -> Self {
        Self { value, body: body(Shared { slot: Self::SLOT, source: PhantomData }) }
    }
}

impl<X: Node<Value: Value>, Body: Node> Node for Share<X, Body> {
    type Value = Body::Value;
    const PROFILE: Profile = X::PROFILE.without_width().and(Body::PROFILE.bound());
    const NEVER_PANICS: bool = X::NEVER_PANICS && Body::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW && Body::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<Body::Value, N> {
        let words = self.value.visit(site).map(Value::to_word);
        let scope = site.scope(PERMIT);
        // On the GPU this folds away.
        assert!(
            scope.taken >> Self::SLOT & 1 == 0,
            "a node's `PROFILE` leaves out an input that holds a `share`"
        );
        scope.words[Self::SLOT] = words;
        scope.taken ^= 1 << Self::SLOT;
        let result = self.body.visit(site);
        site.scope(PERMIT).taken ^= 1 << Self::SLOT;
        result
    }
}

/// `x`, inside the body of its [`Share`]. Copies of it cost nothing.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Squared)]
/// fn squared(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
///     (acc + 1.0).share(|z| z * z).store(d)
/// }
/// # evt::kernels! { KERNEL: Squared, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Squared::new(MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [4.0, 121.0, 9.0, 441.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
pub struct Shared<X> {
    slot: usize,
    source: PhantomData<fn() -> X>,
}

impl<X> Clone for Shared<X> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<X> Copy for Shared<X> {}

impl<X: Node<Value: Value>> Node for Shared<X> {
    type Value = X::Value;
    const PROFILE: Profile = Profile { width: X::PROFILE.width, ..Profile::ANY };
    const UNIFORM: bool = X::UNIFORM;
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<X::Value, N> {
        site.scope(PERMIT).words[self.slot].map(Value::from_word)
    }
}

impl<X: Node> Shared<X> {
    /// The same value, whose type says only that it has the width `W`.
    ///
    /// A `Shared`'s type holds that of its source, once for each use. So where many values are each
    /// made of several uses of the last, the types grow exponentially, and with them the time to
    /// compile. This cuts them short.
    ///
    /// ```
    /// # use evt::prelude::*;
    /// #[epilogue(Fourth)]
    /// fn fourth(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
    ///     (acc * acc).share(|z| z.erase::<Full>() * z.erase::<Full>()).store(d)
    /// }
    /// # evt::kernels! { KERNEL: Fourth, inputs = (i8, i8) }
    ///
    /// // acc is [[1, 10]].
    /// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8, 10], 2, 1));
    /// let mut d = [0.0; 2];
    /// KERNEL.run(&Cpu, a, b, Fourth::new(MatMut::new(&mut d, 1, 2)))?;
    /// assert_eq!(d, [1.0, 10000.0]);
    /// # Ok::<(), evt::Error>(())
    /// ```
    #[inline(always)]
    pub fn erase<W: Width>(self) -> Shared<Erased<X::Value, W>> {
        const {
            let fits = X::PROFILE.and(Profile::of::<W>()).fault.is_none();
            assert!(fits, "`erase` takes the width of the shared value");
        }
        Shared { slot: self.slot, source: PhantomData }
    }

    /// As [`erase`](Self::erase), for a value that is the same in every column.
    #[inline(always)]
    pub fn erase_per_row(self) -> Shared<Erased<X::Value, ()>> {
        const { assert!(X::PROFILE.width.is_none(), "this value has columns: use `erase`") };
        Shared { slot: self.slot, source: PhantomData }
    }
}

/// Stands for the source of a [`Shared`] value, and has no values itself.
#[doc(hidden)]
#[derive(Debug)]
pub struct Erased<V, W>(Infallible, PhantomData<(V, W)>);

macro_rules! erased {
    ($([$($generics:tt)*] $width:ty, $profile:expr;)*) => {$(
        impl<V: Copy, $($generics)*> Node for Erased<V, $width> {
            type Value = V;
            const PROFILE: Profile = $profile;

            fn visit<const N: usize>(&self, _: &mut impl Site<N>) -> Fragment<V, N> {
                match self.0 {}
            }
        }
    )*};
}

erased! {
    [W: Width] W, Profile::of::<W>();
    [] (), Profile::ANY;
}
