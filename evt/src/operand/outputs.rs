//! Matrix outputs and the outputs of reductions.

use super::signature::{Kind, Operand, OperandType, handle};
use crate::audit;
use crate::element::Element;
use crate::fold::{ArgMax, ArgMin, Fold, Sum};
use crate::node::backend::{Backend, PERMIT};
use crate::node::{AuxLoad, Fragment, Full, Maybe, Profile, Site, Width};
use crate::sealed::Sealed;

handle! {
    /// A matrix that is written, by [`store`](crate::node::Node::store).
    Out[T: Element, W: Width = Full] unique Sum = OperandType::new::<T, W>(Kind::Out);
    /// A matrix that is updated: [`load`](InOut::load) reads it, and
    /// [`store`](crate::node::Node::store) writes it.
    ///
    /// ```
    /// # use evt::prelude::*;
    /// #[epilogue(Momentum)]
    /// fn momentum(gradient: AccFetch, w: InOut<f32>, v: InOut<f32>) -> impl Epilogue {
    ///     let v = (0.5 * v.load() + gradient).store(v);
    ///     (w.load() - v).store(w)
    /// }
    /// # evt::kernels! { KERNEL: Momentum, inputs = (i8, i8) }
    ///
    /// // The gradient is [[1, 10]].
    /// # let (a, b) = (MatRef::new(&[1i8], 1, 1), MatRef::new(&[1i8, 10], 2, 1));
    /// let (mut w, mut v) = ([100.0; 2], [4.0; 2]);
    /// KERNEL.run(&Cpu, a, b, Momentum::new(MatMut::new(&mut w, 1, 2), MatMut::new(&mut v, 1, 2)))?;
    /// assert_eq!((w, v), ([97.0, 88.0], [3.0, 12.0]));
    /// # Ok::<(), evt::Error>(())
    /// ```
    InOut[T: Element, W: Width = Full] unique Sum = OperandType::new::<T, W>(Kind::InOut);
    /// The fold of a whole matrix, written by [`reduce`](crate::node::Node::reduce).
    ScalarOut[F: Fold] unique F = OperandType::reduction::<F, Full>(Kind::ScalarOut);
    /// The fold of each row, M values, written by [`reduce`](crate::node::Node::reduce).
    PerRowOut[F: Fold] unique F = OperandType::reduction::<F, Full>(Kind::PerRowOut);
    /// The fold of each column, N values, written by [`reduce`](crate::node::Node::reduce).
    PerColOut[F: Fold, W: Width = Full] unique F = OperandType::reduction::<F, W>(Kind::PerColOut);
}

impl<T: Element, W: Width> InOut<T, W> {
    /// What the matrix holds before the launch, wherever in the tree this stands.
    #[inline(always)]
    #[must_use]
    pub fn load(&self) -> AuxLoad<T, W> {
        AuxLoad::at(self.index)
    }
}

impl<T, W> Maybe<Out<T, W>> for InOut<T, W> {
    #[inline(always)]
    fn into_option(self) -> Option<Out<T, W>> {
        Some(Out { index: self.index, _tracker: self._tracker, types: self.types })
    }
}

impl<T, W> Maybe<Out<T, W>> for Option<InOut<T, W>> {
    #[inline(always)]
    fn into_option(self) -> Option<Out<T, W>> {
        self.and_then(Maybe::into_option)
    }
}

/// An operand that values of type `V` can be folded into, or an `Option` of one.
#[diagnostic::on_unimplemented(
    message = "values of type `{V}` cannot be reduced into `{Self}`",
    note = "`reduce` takes a `ScalarOut`, `PerRowOut` or `PerColOut` whose fold has that `Input`"
)]
pub trait ReductionTarget<V>: Sealed {
    #[doc(hidden)]
    const PROFILE: Profile;
    #[doc(hidden)]
    const IGNORES_ROW: bool;

    #[doc(hidden)]
    fn fold<const N: usize, S: Site<N>>(&self, site: &mut S, of: Profile, values: &Fragment<V, N>);

    /// Tells the host of a problem that it cannot serve.
    #[doc(hidden)]
    #[inline(always)]
    fn audit(&self) {}
}

macro_rules! targets {
    ($([$($width:ident)?] $target:ty, $profile:expr;)*) => {$(
        impl<F: Fold, $($width: Width)?> ReductionTarget<F::Input> for $target {
            const PROFILE: Profile = $profile;
            const IGNORES_ROW: bool = true;

            #[inline(always)]
            fn fold<const N: usize, S: Site<N>>(
                &self,
                site: &mut S,
                of: Profile,
                values: &Fragment<F::Input, N>,
            ) {
                site.reduce::<Self>(PERMIT, self.index, <S as Backend<N>>::PAIRING.parts_of(of), values);
            }
        }
    )*};
}

targets! {
    [] ScalarOut<F>, Profile::ANY;
    [] PerRowOut<F>, Profile::ANY;
    [W] PerColOut<F, W>, Profile::of::<W>();
}

/// Pairs each value with the index that the target folds away, for [`ArgMax`] and [`ArgMin`].
macro_rules! indexed_targets {
    ($($fold:ident)*) => {$(
        indexed_targets!(@one [] PerRowOut<$fold>, |site, of, _r, i| site.col(of, i));
        indexed_targets!(@one [W] PerColOut<$fold, W>, |site, _of, r, _i| site.row(r));
        indexed_targets! {
            @one [] ScalarOut<$fold>,
            |site, of, r, i| site.row(r).wrapping_mul(site.cols(of)).wrapping_add(site.col(of, i));

            #[inline(always)]
            fn audit(&self) {
                audit::record(|audit| {
                    let (most, found) = (1 << 31, audit.elements);
                    let expected = "no more elements than an `i32` index can count";
                    audit.require(found <= most, stringify!($fold), expected, most, found);
                });
            }
        }
    )*};
    (
        @one [$($width:ident)?] $target:ty,
        |$site:ident, $of:ident, $r:ident, $i:ident| $index:expr $(; $audit:item)?
    ) => {
        impl<$($width: Width)?> ReductionTarget<f32> for $target {
            const PROFILE: Profile = <Self as ReductionTarget<(f32, i32)>>::PROFILE;
            const IGNORES_ROW: bool = matches!(Self::TYPE.kind, Kind::PerRowOut);

            #[inline(always)]
            fn fold<const N: usize, S: Site<N>>(
                &self,
                $site: &mut S,
                $of: Profile,
                values: &Fragment<f32, N>,
            ) {
                let pairs = Fragment::from_fn(|$r, $i| (values[$r][$i], $index.cast_signed()));
                self.fold($site, $of, &pairs);
            }

            $($audit)?
        }
    };
}
indexed_targets!(ArgMax ArgMin);

impl<V, O: Operand + ReductionTarget<V>> ReductionTarget<V> for Option<O> {
    const PROFILE: Profile = O::PROFILE;
    const IGNORES_ROW: bool = O::IGNORES_ROW;

    #[inline(always)]
    fn fold<const N: usize, S: Site<N>>(&self, site: &mut S, of: Profile, values: &Fragment<V, N>) {
        if let Some(target) = self {
            target.fold(site, of, values);
        }
    }

    #[inline(always)]
    fn audit(&self) {
        if let Some(target) = self {
            target.audit();
        }
    }
}
