//! Nodes that write. Each passes its input on, so several can be chained.

use super::backend::PERMIT;
use super::{Fragment, Full, Maybe, Node, Profile, Site, Width};
use crate::element::{DType, Element, Number};
use crate::operand::{Out, PerColOut, PerRowOut, ReductionTarget, ScalarOut};

/// `x`, which it also writes to a matrix of `T`: `out[m, n] = T(x)`, rounded to nearest even. fp8
/// and the integers saturate. [`Node::store`] builds it.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Twice)]
/// fn twice(acc: AccFetch, bytes: Out<i8>, d: Out<f32>) -> impl Epilogue {
///     (acc * 7.25).store(bytes).store(d)
/// }
/// # evt::kernels! { KERNEL: Twice, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let (mut bytes, mut d) = ([0; 4], [0.0; 4]);
/// let arguments = Twice::new(MatMut::new(&mut bytes, 2, 2), MatMut::new(&mut d, 2, 2));
/// KERNEL.run(&Cpu, a, b, arguments)?;
/// assert_eq!((bytes, d), ([7, 72, 14, 127], [7.25, 72.5, 14.5, 145.0]));
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct AuxStore<X, T, W = Full> {
    input: X,
    out: Option<Out<T, W>>,
}

impl<X, T: Element, W: Width> AuxStore<X, T, W> {
    #[inline(always)]
    pub(super) fn new(input: X, out: impl Maybe<Out<T, W>>) -> Self {
        Self { input, out: out.into_option() }
    }
}

impl<X: Node<Value: Number>, T: Element, W: Width> Node for AuxStore<X, T, W> {
    type Value = X::Value;
    const PROFILE: Profile = {
        // Floats are rounded and packed in pairs by one instruction.
        let is_float = !T::DTYPE.is_integer() && !matches!(T::DTYPE, DType::Bits);
        X::PROFILE.and(Profile::of::<W>()).with_output().costing(if is_float { 2 } else { 6 })
    };
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<X::Value, N> {
        let values = self.input.visit(site);
        if let Some(out) = &self.out {
            site.store::<Out<T, W>, T, _>(PERMIT, out.index, &values);
        }
        values
    }
}

/// `x`, which it also folds into `O`: a [`ScalarOut`], a [`PerRowOut`] or a [`PerColOut`], or an
/// `Option` of one. [`Node::reduce`] builds it.
///
/// Its three forms are [`ScalarReduction`], [`ColReduction`] and [`RowReduction`].
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Range)]
/// fn range(acc: AccFetch, min: ScalarOut<Min>, max: ScalarOut<Max>) -> impl Epilogue {
///     acc.reduce(min).reduce(max)
/// }
/// # evt::kernels! { KERNEL: Range, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let (mut min, mut max) = ([0.0f32], [0.0f32]);
/// KERNEL.run(&Cpu, a, b, Range::new(VecMut::new(&mut min), VecMut::new(&mut max)))?;
/// assert_eq!((min, max), ([1.0], [20.0]));
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a node does nothing unless it is part of the tree that the epilogue returns"]
pub struct Reduction<X, O> {
    input: X,
    out: O,
}

/// Folds all of `x` into one value: `out = F(x)` over every `m` and `n`.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Total)]
/// fn total(acc: AccFetch, out: ScalarOut<Sum>) -> ScalarReduction<AccFetch, Sum> {
///     acc.reduce(out)
/// }
/// # evt::kernels! { KERNEL: Total, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut out = [0.0f32; 1];
/// KERNEL.run(&Cpu, a, b, Total::new(VecMut::new(&mut out)))?;
/// assert_eq!(out, [33.0]);
/// # Ok::<(), evt::Error>(())
/// ```
pub type ScalarReduction<X, F> = Reduction<X, ScalarOut<F>>;
/// Folds `x` into a row vector, with one value for each column: `out[n] = F(x)` over every `m`.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(ColumnSums)]
/// fn column_sums(acc: AccFetch, out: PerColOut<Sum>) -> RowReduction<AccFetch, Sum> {
///     acc.reduce(out)
/// }
/// # evt::kernels! { KERNEL: ColumnSums, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut out = [0.0f32; 2];
/// KERNEL.run(&Cpu, a, b, ColumnSums::new(VecMut::new(&mut out)))?;
/// assert_eq!(out, [3.0, 30.0]);
/// # Ok::<(), evt::Error>(())
/// ```
pub type RowReduction<X, F, W = Full> = Reduction<X, PerColOut<F, W>>;
/// Folds `x` into a column vector, with one value for each row: `out[m] = F(x)` over every `n`.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(RowSums)]
/// fn row_sums(acc: AccFetch, out: PerRowOut<Sum>) -> ColReduction<AccFetch, Sum> {
///     acc.reduce(out)
/// }
/// # evt::kernels! { KERNEL: RowSums, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut out = [0.0f32; 2];
/// KERNEL.run(&Cpu, a, b, RowSums::new(VecMut::new(&mut out)))?;
/// assert_eq!(out, [11.0, 22.0]);
/// # Ok::<(), evt::Error>(())
/// ```
pub type ColReduction<X, F> = Reduction<X, PerRowOut<F>>;

impl<X, O> Reduction<X, O> {
    #[inline(always)]
    pub(super) fn new(input: X, out: O) -> Self {
        Self { input, out }
    }
}

impl<X: Node, O: ReductionTarget<X::Value>> Node for Reduction<X, O> {
    type Value = X::Value;
    const PROFILE: Profile = X::PROFILE.and(O::PROFILE).with_output().costing(8);
    const NEVER_PANICS: bool = X::NEVER_PANICS;
    const IGNORES_ROW: bool = X::IGNORES_ROW && O::IGNORES_ROW;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<X::Value, N> {
        let values = self.input.visit(site);
        self.out.fold(site, Self::PROFILE, &values);
        values
    }
}
