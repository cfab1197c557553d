//! Nodes with no inputs. Most are operands too: an epilogue function receives them ready made.

use super::backend::PERMIT;
use super::edges::{mirrored, padded};
use super::{Fragment, Full, Node, Profile, Site, Width};
use crate::element::{AnyFloat, Number, Stored, Value};
use crate::operand::signature::{Kind, OperandType, handle};

/// The accumulator: `acc[m, n] = Σ A[m, k] * B[n, k]`, summed over `k`.
///
/// `AccFetch<i32>` is the exact product of integer inputs.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Product)]
/// fn product(acc: AccFetch<i32>, d: Out<i32>) -> impl Epilogue {
///     acc.store(d)
/// }
/// evt::kernels! { KERNEL: Product, inputs = (i8, i8) }
///
/// let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0; 4];
/// KERNEL.run(&Cpu, a, b, Product::new(MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [1, 10, 2, 20]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AccFetch<V = f32>(core::marker::PhantomData<V>);

impl<V> AccFetch<V> {
    pub(crate) const NEW: Self = Self(core::marker::PhantomData);
}

impl<V: Number> Node for AccFetch<V> {
    type Value = V;
    const PROFILE: Profile = Profile::of::<Full>();
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<V, N> {
        padded(site, Self::PROFILE, site.accumulator::<V>(PERMIT))
    }
}

handle! {
    /// `s`: one value for the whole matrix, from the host or from memory. As an operand it is
    /// called [`Scalar`](crate::operand::Scalar).
    ///
    /// ```
    /// # use evt::prelude::*;
    /// #[epilogue(Scaled)]
    /// fn scaled(acc: AccFetch, alpha: Scalar, d: Out<f32>) -> impl Epilogue {
    ///     (acc * alpha).store(d)
    /// }
    /// # evt::kernels! { KERNEL: Scaled, inputs = (i8, i8) }
    ///
    /// // acc is [[1, 10], [2, 20]].
    /// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
    /// let mut d = [0.0; 4];
    /// KERNEL.run(&Cpu, a, b, Scaled::new(0.5, MatMut::new(&mut d, 2, 2)))?;
    /// assert_eq!(d, [0.5, 5.0, 1.0, 10.0]);
    /// # Ok::<(), evt::Error>(())
    /// ```
    ScalarBroadcast[T: Stored = f32] = OperandType::new::<T, Full>(Kind::Scalar);
    /// `v[n]`: one value for each column. As an operand it is called
    /// [`PerCol`](crate::operand::PerCol).
    ///
    /// ```
    /// # use evt::prelude::*;
    /// #[epilogue(Biased)]
    /// fn biased(acc: AccFetch, bias: PerCol, d: Out<f32>) -> impl Epilogue {
    ///     (acc + bias).store(d)
    /// }
    /// # evt::kernels! { KERNEL: Biased, inputs = (i8, i8) }
    ///
    /// // acc is [[1, 10], [2, 20]].
    /// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
    /// let bias = VecRef::new(&[100.0f32, 200.0]);
    /// let mut d = [0.0; 4];
    /// KERNEL.run(&Cpu, a, b, Biased::new(bias, MatMut::new(&mut d, 2, 2)))?;
    /// assert_eq!(d, [101.0, 210.0, 102.0, 220.0]);
    /// # Ok::<(), evt::Error>(())
    /// ```
    #[doc(alias = "PerCol")]
    RowBroadcast[T: Stored = AnyFloat, W: Width = Full] = OperandType::new::<T, W>(Kind::PerCol);
    /// `v[m]`: one value for each row. As an operand it is called
    /// [`PerRow`](crate::operand::PerRow).
    ///
    /// ```
    /// # use evt::prelude::*;
    /// #[epilogue(Biased)]
    /// fn biased(acc: AccFetch, bias: PerRow, d: Out<f32>) -> impl Epilogue {
    ///     (acc + bias).store(d)
    /// }
    /// # evt::kernels! { KERNEL: Biased, inputs = (i8, i8) }
    ///
    /// // acc is [[1, 10], [2, 20]].
    /// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
    /// let bias = VecRef::new(&[100.0f32, 200.0]);
    /// let mut d = [0.0; 4];
    /// KERNEL.run(&Cpu, a, b, Biased::new(bias, MatMut::new(&mut d, 2, 2)))?;
    /// assert_eq!(d, [101.0, 110.0, 202.0, 220.0]);
    /// # Ok::<(), evt::Error>(())
    /// ```
    #[doc(alias = "PerRow")]
    ColBroadcast[T: Stored = AnyFloat] = OperandType::new::<T, Full>(Kind::PerRow);
    /// `X[m, n]`: a matrix that is read. As an operand it is called [`In`](crate::operand::In).
    ///
    /// ```
    /// # use evt::prelude::*;
    /// #[epilogue(Weighted)]
    /// fn weighted(acc: AccFetch, x: In, d: Out<f32>) -> impl Epilogue {
    ///     (acc * x).store(d)
    /// }
    /// # evt::kernels! { KERNEL: Weighted, inputs = (i8, i8) }
    ///
    /// // acc is [[1, 10], [2, 20]].
    /// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
    /// let x = MatRef::new(&[1.0f32, 2.0, 3.0, 4.0], 2, 2);
    /// let mut d = [0.0; 4];
    /// KERNEL.run(&Cpu, a, b, Weighted::new(x, MatMut::new(&mut d, 2, 2)))?;
    /// assert_eq!(d, [1.0, 20.0, 6.0, 80.0]);
    /// # Ok::<(), evt::Error>(())
    /// ```
    AuxLoad[T: Stored = AnyFloat, W: Width = Full] = OperandType::new::<T, W>(Kind::In);
    /// `C[m, n]`: the source matrix, which may be the first output itself. As an operand it is
    /// called [`Src`](crate::operand::Src).
    ///
    /// ```
    /// # use evt::prelude::*;
    /// #[epilogue(Added)]
    /// fn added(acc: AccFetch, c: Src, d: Out<f32>) -> impl Epilogue {
    ///     (acc + c).store(d)
    /// }
    /// # evt::kernels! { KERNEL: Added, inputs = (i8, i8) }
    ///
    /// // acc is [[1, 10], [2, 20]].
    /// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
    /// let mut d = [100.0; 4];
    /// KERNEL.run(&Cpu, a, b, Added::new(Source::InPlace, MatMut::new(&mut d, 2, 2)))?;
    /// assert_eq!(d, [101.0, 110.0, 102.0, 120.0]);
    /// # Ok::<(), evt::Error>(())
    /// ```
    SrcFetch[T: Stored = AnyFloat] = OperandType::new::<T, Full>(Kind::Src);
}

impl<T: Stored> Node for ScalarBroadcast<T> {
    type Value = T::Value;
    const PROFILE: Profile = Profile::ANY;
    const UNIFORM: bool = true;
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<T::Value, N> {
        Fragment::splat(Value::from_word(site.scalar::<Self>(PERMIT, self.index) as u32))
    }
}

impl<T: Stored, W: Width> Node for RowBroadcast<T, W> {
    type Value = T::Value;
    const PROFILE: Profile = Profile::of::<W>();
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<T::Value, N> {
        let words = site.per_col::<Self>(PERMIT, self.index);
        mirrored(site, Self::PROFILE, Fragment::from_fn(|_, i| Value::from_word(words[i])))
    }
}

impl<T: Stored> Node for ColBroadcast<T> {
    type Value = T::Value;
    const PROFILE: Profile = Profile::ANY;
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<T::Value, N> {
        let words = site.per_row::<Self>(PERMIT, self.index);
        Fragment::from_fn(|r, _| Value::from_word(words[r]))
    }
}

impl<T: Stored, W: Width> Node for AuxLoad<T, W> {
    type Value = T::Value;
    const PROFILE: Profile = Profile::of::<W>().costing(1);
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<T::Value, N> {
        padded(site, Self::PROFILE, site.load::<Self, T>(PERMIT, self.index))
    }
}

impl<T: Stored> Node for SrcFetch<T> {
    type Value = T::Value;
    const PROFILE: Profile = Profile::of::<Full>().costing(1);
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<T::Value, N> {
        padded(site, Self::PROFILE, site.load::<Self, T>(PERMIT, self.index))
    }
}

/// `m`: each element's row.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Rows)]
/// fn rows(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
///     (acc * RowIndex.apply(functor::ToF32)).store(d)
/// }
/// # evt::kernels! { KERNEL: Rows, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Rows::new(MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [0.0, 0.0, 2.0, 20.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RowIndex;

impl Node for RowIndex {
    type Value = i32;
    const PROFILE: Profile = Profile::ANY;
    const NEVER_PANICS: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<i32, N> {
        let rows = padded::<i32, _, N>(site, Self::PROFILE, Fragment::from_fn(|r, _| site.row(r)));
        Fragment::from_fn(|r, _| rows[r][0])
    }
}

/// `n`: each element's column in the accumulator.
///
/// ```
/// # use evt::prelude::*;
/// #[epilogue(Lower)]
/// fn lower(acc: AccFetch, d: Out<f32>) -> impl Epilogue {
///     let kept = Compute::new(functor::LessEqual, (ColIndex, RowIndex));
///     Compute::new(functor::Select, (kept, acc, 0.0)).store(d)
/// }
/// # evt::kernels! { KERNEL: Lower, inputs = (i8, i8) }
///
/// // acc is [[1, 10], [2, 20]].
/// # let (a, b) = (MatRef::new(&[1i8, 2], 2, 1), MatRef::new(&[1i8, 10], 2, 1));
/// let mut d = [0.0; 4];
/// KERNEL.run(&Cpu, a, b, Lower::new(MatMut::new(&mut d, 2, 2)))?;
/// assert_eq!(d, [1.0, 0.0, 2.0, 20.0]);
/// # Ok::<(), evt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ColIndex;

impl Node for ColIndex {
    type Value = i32;
    const PROFILE: Profile = Profile::of::<Full>();
    const NEVER_PANICS: bool = true;
    const IGNORES_ROW: bool = true;

    #[inline(always)]
    fn visit<const N: usize>(&self, site: &mut impl Site<N>) -> Fragment<i32, N> {
        padded(site, Self::PROFILE, Fragment::from_fn(|_, i| site.col(Self::PROFILE, i)))
    }
}

macro_rules! constants {
    ($($number:ty),*) => {$(
        /// A constant.
        impl Node for $number {
            type Value = Self;
            const PROFILE: Profile = Profile::ANY;
            const UNIFORM: bool = true;
            const NEVER_PANICS: bool = true;
            const IGNORES_ROW: bool = true;

            #[inline(always)]
            fn visit<const N: usize>(&self, _: &mut impl Site<N>) -> Fragment<Self, N> {
                Fragment::splat(*self)
            }
        }
    )*};
}
constants!(f32, i32);
